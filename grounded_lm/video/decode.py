"""The frames that a player shows at given moments, decoding as few others as possible."""

import collections
import contextlib
import math
import os
from collections.abc import Iterator, Sequence

import av
import numpy as np

from grounded_lm.errors import MediaError
from grounded_lm.formats import containers
from grounded_lm.storage import files
from grounded_lm.video import sampling, stills, timeline
from grounded_lm.video.sampling import SECOND, TOLERANCE
from grounded_lm.video.scaling import Scaler, SideRule

_THREADED_PIXELS = 1280 * 720  # Smaller frames decode faster than any encoder takes them.
_SKIMMED_RATE = 20  # Frames a second. From here up, `skim` can do without a few in a row.


def _decode_packet(codec: av.VideoCodecContext, packet: av.Packet | None) -> list[av.VideoFrame]:
    """None drains the decoder. A player carries on past a damaged packet, and so does this."""
    with contextlib.suppress(av.InvalidDataError):
        return codec.decode(packet)
    return []


class Video:
    """One video file. `until` promises that no later second will be asked for."""

    def __init__(self, path: str, until: float = math.inf) -> None:
        self.path = path
        self.timeline = timeline.scan(path, until)
        self.length, self.cut = self.timeline.length, self.timeline.cut
        self._pixel_shape = av.AVRational(1)

    def images(
        self, moments: Sequence[int], scaled: SideRule, interpolation: str
    ) -> Iterator[np.ndarray]:
        """Upright uint8 RGB [H, W, 3] at each of the rising `moments`."""
        scaler = Scaler(self.path, scaled, interpolation)
        times = (np.array(moments, float) + TOLERANCE) / SECOND
        done = 0
        if self.timeline.exact and len(times):
            for frame in self._sparse(times):
                done += 1
                yield scaler.picture(frame, self._pixel_shape)
        if done < len(times):
            for frame in self._dense(times[done:]):
                yield scaler.picture(frame, self._pixel_shape)

    def skim(self, scaled: SideRule, interpolation: str) -> Iterator[tuple[float, np.ndarray]]:
        """The second and picture of each frame, apart from some that no other frame refers to."""
        scaler = Scaler(self.path, scaled, interpolation)
        can_skip = self.timeline.exact and len(self.timeline.times) >= _SKIMMED_RATE * self.length
        for second, frame in self._in_order(every_frame=not can_skip):
            if math.isfinite(second):
                yield second, scaler.picture(frame, self._pixel_shape)

    def _decode(self, needed: np.ndarray, wanted: np.ndarray) -> Iterator[av.VideoFrame]:
        """Decodes the `needed` packets, of which only the `wanted` ones must give a frame.

        A frame's `pts` becomes the number of its packet.
        """
        with containers.opened(self.path) as container:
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
                yield from _decode_packet(codec, packet)
                if number == last or not needed[number + 1]:
                    yield from _decode_packet(codec, None)
                    codec.flush_buffers()

    def _sparse(self, times: np.ndarray) -> Iterator[av.VideoFrame]:
        """Decodes from the keyframe before each wanted frame. Stops if one does not come out."""
        shown = self.timeline.times
        targets = self.timeline.packets_shown_at(times)
        wanted = np.zeros(len(shown), bool)
        wanted[targets] = True
        queue = collections.deque(targets.tolist())
        for frame in self._decode(self.timeline.packets_needed_for(targets), wanted):
            while queue and queue[0] == frame.pts and not frame.is_corrupt:
                queue.popleft()
                yield frame
            if not queue or (frame.pts is not None and shown[frame.pts] > shown[queue[0]]):
                return

    def _in_order(self, every_frame: bool = True) -> Iterator[tuple[float, av.VideoFrame]]:
        """Decodes from the start, and gives each frame with the second at which it is due."""
        shown = self.timeline.times
        rising = np.sort(shown)
        needed = np.ones(len(shown), bool)
        for count, frame in enumerate(self._decode(needed, needed & every_frame)):
            if self.timeline.exact and frame.pts is not None:
                yield shown[frame.pts], frame
            else:
                yield rising[min(count, len(rising) - 1)], frame

    def _dense(self, times: np.ndarray) -> Iterator[av.VideoFrame]:
        """Decodes every frame, and holds each until the next is due."""
        queue = collections.deque(times.tolist())
        held = None
        for due, frame in self._in_order():
            while queue and queue[0] < due:
                queue.popleft()
                yield held or frame
            if not queue:
                return
            held = frame
        if held is None:
            raise MediaError(self.path, "has no frame that can be decoded")
        shown = self.timeline.times
        if min(queue[-1], shown[np.isfinite(shown)].max()) > due + 1:
            raise MediaError(self.path, f"is damaged: nothing decodes after {due:.1f} s")
        yield from [held] * len(queue)


class FrameFolder:
    """A folder of images as a video. Like the rows of a feature file, image i starts at i/rate."""

    cut = False

    def __init__(self, path: str, rate: float) -> None:
        self.path, self._rate = path, rate
        self._files = stills.paths(path)
        self.length = len(self._files) / rate

    def images(
        self, moments: Sequence[int], scaled: SideRule, interpolation: str
    ) -> Iterator[np.ndarray]:
        for row in sampling.rows_at(moments, self._rate, len(self._files)):
            try:
                [image] = Video(self._files[row]).images([0], scaled, interpolation)
            except MediaError as error:
                name = os.path.basename(self._files[row])
                raise MediaError(self.path, f"holds {name}, which {error.reason}") from error
            yield image

    def skim(self, scaled: SideRule, interpolation: str) -> Iterator[tuple[float, np.ndarray]]:
        seconds = [row / self._rate for row in range(len(self._files))]
        moments = [round(second * SECOND) for second in seconds]
        return zip(seconds, self.images(moments, scaled, interpolation), strict=True)


def open_video(path: str, rate: float, until: float = math.inf) -> Video | FrameFolder:
    """A video file, or a folder of images that holds `rate` of them for each second."""
    return FrameFolder(path, rate) if files.is_folder(path) else Video(path, until)


def duration(path: str, rate: float = 1.0) -> float:
    """The seconds that a player would take."""
    return open_video(path, rate).length


def thumbnails(
    path: str, start: float, end: float | None, count: int, size: int, rate: float = 1.0
) -> list[np.ndarray]:
    """Pictures from the middles of `count` equal parts of a segment, `size` on the shorter side."""
    until = math.inf if end is None else end
    video = open_video(path, rate, until)
    end = min(until, video.length)
    if not 0 <= start <= end:
        raise MediaError(path, f"has no segment from {start:g} s to {end:g} s")
    moments = sampling.middles(start, end, count)
    images = video.images(moments, lambda side, shorter: side * size // shorter, "bicubic")
    return [np.ascontiguousarray(image) for image in images]
