"""Turns a decoded frame into the upright RGB picture that a player shows, at a wanted size."""

from collections.abc import Callable

import av
import numpy as np
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

from grounded_lm.errors import MediaError
from grounded_lm.video import timeline
from grounded_lm.video.preprocessing import FULL_CHROMA

# Gives the new length of a side, from its length and that of the picture's shorter side.
SideRule = Callable[[int, int], int]

# Colour matrices, by their numbers in ITU-T H.273.
_KNOWN_TO_SCALER = (1, 2, 4, 5, 6, 7, 9)
_BT2020_CONSTANT_LUMINANCE = 10


def _stand_in_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """The matrix that the ffmpeg command uses for one that the scaler refuses, such as YCgCo."""
    if frame.colorspace in _KNOWN_TO_SCALER or frame.format.is_rgb:
        return None
    if frame.colorspace == _BT2020_CONSTANT_LUMINANCE:
        return Colorspace.BT2020
    return Colorspace.ITU601


def _upright(image: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Applies the display matrix, which takes the stored point (x, y) to (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if not matrix:
        return image
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]
    across, down = a, d
    if abs(b) > abs(a):  # A quarter turn.
        image, across, down = image.swapaxes(0, 1), c, b
    if across < 0:
        image = image[:, ::-1]
    if down < 0:
        image = image[::-1]
    return image


class Scaler:
    """Scales the frames of one file with FFmpeg, and keeps its filters from frame to frame."""

    def __init__(self, path: str, scaled: SideRule, interpolation: str) -> None:
        self._path, self._scaled = path, scaled
        self._interpolation = int(Interpolation[interpolation.removesuffix(FULL_CHROMA).upper()])
        if interpolation.endswith(FULL_CHROMA):
            self._interpolation |= Interpolation.FULL_CHR_H_INT
        self._reformatter = VideoReformatter()

    def picture(self, frame: av.VideoFrame, pixel_shape: av.AVRational) -> np.ndarray:
        """uint8 [H, W, 3]. `pixel_shape` is a stored pixel's width over its height."""
        width, height = round(frame.width * pixel_shape), frame.height
        timeline.require_size(self._path, width, height)
        shorter = min(width, height)
        try:
            scaled = self._reformatter.reformat(
                frame,
                self._scaled(width, shorter),
                self._scaled(height, shorter),
                "rgb24",
                src_colorspace=_stand_in_matrix(frame),
                interpolation=self._interpolation,
                threads=1,
            )
        except av.FFmpegError as error:
            raise MediaError(self._path, f"cannot be turned to RGB ({error.strerror})") from error
        return _upright(scaled.to_ndarray(), frame)
