"""A video's sound as Whisper takes it, on a player's clock, a few seconds at a time."""

import contextlib
from collections.abc import Generator, Iterator

import av
import numpy as np

from grounded_lm.errors import MediaError
from grounded_lm.formats import containers
from grounded_lm.video import timeline

RATE = 16_000  # Samples a second.

_GAP = 0.1  # Seconds. A shorter gap between two frames of sound is only rounding.
# Seconds. A longer step back, or in a broadcast stream forward, is a clock that was set anew.
_CLOCK_RESTART, _CLOCK_JUMP = 1.0, 10.0


def _sound_stream(container: av.container.InputContainer, path: str) -> av.AudioStream:
    """The track that a player would play."""
    if not container.streams.audio:
        raise MediaError(path, "has no sound")
    streams = [stream for stream in container.streams.audio if stream.codec_context is not None]
    if not streams:
        raise MediaError(path, "has sound in a codec that FFmpeg cannot decode")
    return max(streams, key=lambda s: bool(s.disposition & av.stream.Disposition.default))


def _require_length(path: str, seconds: float) -> None:
    if seconds > timeline.MAX_SECONDS:
        raise MediaError(path, f"is over the limit of {timeline.MAX_SECONDS // 3600} hours")


def _may_jump(container: av.container.InputContainer) -> bool:
    return av.format.Flags.ts_discont in av.format.Flags(container.format.flags)


def duration(path: str) -> float | None:
    """The seconds that the file says it lasts. A file without sound is refused."""
    with containers.opened(path) as container:
        _sound_stream(container, path)
        if not container.duration or _may_jump(container):  # Then it is only a guess.
            return None
        _require_length(path, container.duration / av.time_base)
        return container.duration / av.time_base


def _frames(container: av.container.InputContainer, path: str) -> Iterator[av.AudioFrame]:
    """Like a player, carries on past a damaged packet and takes a read error as the end."""
    stream = _sound_stream(container, path)
    decoded = False
    with contextlib.suppress(av.InvalidDataError, IndexError):
        for packet in container.demux(stream):
            with contextlib.suppress(av.FFmpegError):
                for frame in packet.decode():
                    decoded = True
                    yield frame
    if not decoded:
        raise MediaError(path, "has no sound that can be decoded")


def _silence(count: int) -> Iterator[np.ndarray]:
    for start in range(0, count, RATE):
        yield np.zeros(min(RATE, count - start), np.float32)


def blocks(path: str) -> Generator[np.ndarray, None, None]:
    """Mono float32 samples from second 0. A late start and any gap are filled with silence."""
    with containers.opened(path) as container:
        origin = (container.start_time or 0) / av.time_base
        may_jump = _may_jump(container)
        resampler, layout = av.AudioResampler(), None
        elapsed = 0.0
        for frame in _frames(container, path):
            gap = 0.0 if frame.time is None else frame.time - origin - elapsed
            if elapsed and (gap < -_CLOCK_RESTART or (may_jump and gap > _CLOCK_JUMP)):
                origin += gap
                gap = 0.0
            _require_length(path, elapsed + gap)
            if gap > _GAP:
                yield from _silence(round(gap * RATE))
                elapsed += gap
            elif gap < -_GAP:  # Sound that runs ahead of its clock would make every cue late.
                continue
            elapsed += frame.samples / frame.sample_rate

            # A broadcast may change from stereo to surround, which needs a new resampler.
            if layout != (frame.format.name, frame.layout.name, frame.sample_rate):
                layout = (frame.format.name, frame.layout.name, frame.sample_rate)
                resampler = av.AudioResampler("flt", "mono", RATE)
            frame.pts = None
            for resampled in resampler.resample(frame):
                yield np.nan_to_num(resampled.to_ndarray()[0], posinf=0, neginf=0)


class Sound:
    """Reads stretches that never start earlier than the one before, and forgets what is past."""

    def __init__(self, source: Iterator[np.ndarray]) -> None:
        self._source = source
        self._held = np.zeros(0, np.float32)
        self._first = 0  # The number of the first sample that is held.

    def read(self, start: float, seconds: float) -> np.ndarray:
        """The stretch is shorter than `seconds` only at the end of the sound."""
        skipped = round(start * RATE) - self._first
        wanted = skipped + round(seconds * RATE)
        parts, count = [self._held], len(self._held)
        while count < wanted:
            block = next(self._source, None)
            if block is None:
                break
            parts.append(block)
            count += len(block)
        skipped = min(skipped, count)
        self._held = np.concatenate(parts)[skipped:]
        self._first += skipped
        return self._held[: round(seconds * RATE)]
