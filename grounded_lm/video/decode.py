"""The frames that a player shows at given moments, decoding as few others as possible."""

import collections
import contextlib
import fractions
import math
from collections.abc import Callable, Iterator, Sequence

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from grounded_lm.errors import MediaError
from grounded_lm.video import sampling, timeline
from grounded_lm.video.sampling import SECOND, TOLERANCE

_THREADED_PIXELS = 1280 * 720  # Smaller frames decode faster than any encoder takes them.


class Video:
    """One video file. `until` promises that no later second will be asked for."""

    def __init__(self, path: str, until: float = math.inf) -> None:
        self.path = path
        self.timeline = timeline.scan(path, until)
        self._scaler = VideoReformatter()
        self._pixel_shape = fractions.Fraction(1)

    def images(
        self, moments: Sequence[int], scaled: Callable[[int, int], int], interpolation: str
    ) -> Iterator[np.ndarray]:
        """Upright RGB [H, W, 3] at rising `moments`, where `scaled(side, shorter)` sizes it."""
        times = (np.array(moments, float) + TOLERANCE) / SECOND
        done = 0
        for method in (self._sparse, self._dense) if self.timeline.exact else (self._dense,):
            if done < len(times):
                for frame in method(times[done:]):
                    done += 1
                    yield self._upright(frame, scaled, interpolation)

    def _decode(self, needed: np.ndarray, wanted: np.ndarray) -> Iterator[av.VideoFrame]:
        """Decodes the `needed` packets. A frame's `pts` becomes the number of its packet."""
        with timeline.opened(self.path) as container:
            stream = timeline.picture_stream(container, self.path)
            self._pixel_shape = stream.sample_aspect_ratio or self._pixel_shape
            codec = stream.codec_context
            codec.thread_type = "AUTO"
            codec.thread_count = 0 if stream.width * stream.height >= _THREADED_PIXELS else 1
            # Other decoders either ignore the setting or read it only once.
            can_skip = codec.name in ("h264", "mpeg2video")
            packets = (packet for packet in container.demux(stream) if packet.size)
            last = int(np.flatnonzero(needed)[-1])
            for number, packet in zip(range(last + 1), packets, strict=False):
                if not needed[number]:
                    continue
                packet.pts = packet.dts = number
                if can_skip:
                    codec.skip_frame = "DEFAULT" if wanted[number] else "NONREF"
                # A player carries on past a damaged packet.
                with contextlib.suppress(av.InvalidDataError):
                    yield from codec.decode(packet)
                if number == last or not needed[number + 1]:
                    with contextlib.suppress(av.InvalidDataError):
                        yield from codec.decode(None)
                    codec.flush_buffers()

    def _sparse(self, times: np.ndarray) -> Iterator[av.VideoFrame]:
        """Decodes from the keyframe before each wanted frame. Stops if one does not come out."""
        shown = self.timeline.times
        order = np.argsort(shown, kind="stable")
        targets = order[np.maximum(np.searchsorted(shown[order], times, "right") - 1, 0)]
        keys = np.union1d([0], np.flatnonzero(self.timeline.keyframes))
        needed, wanted = np.zeros((2, len(shown)), bool)
        wanted[targets] = True
        for target in np.flatnonzero(wanted):
            key = np.searchsorted(keys, target, "right") - 1
            # A frame shown before its keyframe refers to the group before that.
            key -= key > 0 and shown[keys[key]] > shown[target]
            needed[keys[key] : target + 1] = True
        queue = collections.deque(targets.tolist())
        for frame in self._decode(needed, wanted):
            while queue and queue[0] == frame.pts and not frame.is_corrupt:
                queue.popleft()
                yield frame
            if not queue or (frame.pts is not None and shown[frame.pts] > shown[queue[0]]):
                return

    def _dense(self, times: np.ndarray) -> Iterator[av.VideoFrame]:
        """Decodes every frame, and holds each until the next is due."""
        shown = self.timeline.times
        in_order = np.sort(shown)
        everything = np.ones(len(shown), bool)
        queue, held = collections.deque(times.tolist()), None
        for count, frame in enumerate(self._decode(everything, everything)):
            if self.timeline.exact and frame.pts is not None:
                due = shown[frame.pts]
            else:
                due = in_order[min(count, len(shown) - 1)]
            while queue and queue[0] < due:
                queue.popleft()
                yield held or frame
            if not queue:
                return
            held = frame
        if held is None:
            raise MediaError(self.path, "has no frame that can be decoded")
        if queue[-1] > due + 1 and in_order[np.isfinite(in_order)][-1] > due + 1:
            raise MediaError(self.path, f"is damaged: nothing decodes after {due:.1f} s")
        yield from [held] * len(queue)

    def _upright(
        self, frame: av.VideoFrame, scaled: Callable[[int, int], int], interpolation: str
    ) -> np.ndarray:
        width, height = round(frame.width * self._pixel_shape), frame.height
        timeline.require_size(self.path, width, height)
        # The display matrix takes the stored point (x, y) to (ax + cy, bx + dy).
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
        turned = abs(b) > abs(a)
        try:
            image = self._scaler.reformat(
                frame,
                scaled(width, min(width, height)),
                scaled(height, min(width, height)),
                "rgb24",
                interpolation=interpolation.upper(),
                threads=1,
            ).to_ndarray()
        except av.FFmpegError as error:
            raise MediaError(self.path, f"cannot be turned to RGB ({error.strerror})") from error
        image, across, down = (image.swapaxes(0, 1), c, b) if turned else (image, a, d)
        return image[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]


def duration(path: str) -> float:
    """The seconds that a player would take."""
    return timeline.scan(path).length


def thumbnails(
    path: str, start: float, end: float | None, count: int, height: int
) -> list[np.ndarray]:
    """Upright uint8 RGB images from the middles of `count` equal parts of a segment."""
    video = Video(path, math.inf if end is None else end)
    end = video.timeline.length if end is None else min(end, video.timeline.length)
    if not 0 <= start <= end:
        raise MediaError(path, f"has no segment from {start:g} s to {end:g} s")
    moments = sampling.middles(start, end, count)
    images = video.images(moments, lambda side, shorter: side * height // shorter, "bicubic")
    return [np.ascontiguousarray(image) for image in images]
