"""When each frame of a video is shown, found from its packets without decoding any."""

import array
import contextlib
import dataclasses
import math
from collections.abc import Iterator

import av
import numpy as np

from grounded_lm.errors import MediaError
from grounded_lm.formats.containers import opened

MAX_PIXELS = 8192 * 4352
MAX_ASPECT_RATIO = 32
MAX_SECONDS = 24 * 3600

# These state their length in a header. For other containers FFmpeg only estimates it.
_STATES_LENGTH = ("mov", "matroska", "avi", "flv", "asf")
_SLACK = 1.0  # Seconds by which a header, or the sound, may outlast the picture unremarked.
_CLOCK_JUMP = 10.0  # Seconds. FFmpeg's own threshold for broadcast streams.


def picture_stream(container: av.container.InputContainer, path: str) -> av.VideoStream:
    """The stream that a player would show. An audio file's cover art is not one."""
    flags = av.stream.Disposition
    streams = [s for s in container.streams.video if not s.disposition & flags.attached_pic]
    if not streams:
        raise MediaError(path, "has no video stream")
    streams = [s for s in streams if s.codec_context is not None]
    if not streams:
        raise MediaError(path, "uses a codec that FFmpeg cannot decode")
    stream = max(streams, key=lambda s: (bool(s.disposition & flags.default), s.width * s.height))
    require_size(path, stream.width, stream.height)
    return stream


def require_size(path: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise MediaError(
            path,
            f"is {width}x{height}, past the limit of {MAX_PIXELS:,} pixels and "
            f"{MAX_ASPECT_RATIO}:1. Scale it first",
        )


@dataclasses.dataclass(frozen=True)
class Timeline:
    """The arrays have one entry for each packet of the picture stream, in the file's order."""

    times: np.ndarray  # Seconds on a player's clock; infinite for a frame that is never shown.
    keyframes: np.ndarray
    exact: bool  # False where the file lacks the order in which its frames are shown.
    length: float  # Seconds.
    cut: bool  # The file breaks off before the length that its header states.

    def packets_shown_at(self, seconds: np.ndarray) -> np.ndarray:
        """The number of the packet whose frame is on the screen at each of these times."""
        order = np.argsort(self.times, kind="stable")
        started = np.searchsorted(self.times[order], seconds, "right")
        return order[np.maximum(started - 1, 0)]

    def packets_needed_for(self, targets: np.ndarray) -> np.ndarray:
        """A mask of the packets from the keyframe before each target up to that target."""
        keys = np.union1d([0], np.flatnonzero(self.keyframes))
        needed = np.zeros(len(self.times), bool)
        for target in np.unique(targets):
            key = np.searchsorted(keys, target, "right") - 1
            # A frame shown before its keyframe refers to the group before that.
            if key > 0 and self.times[keys[key]] > self.times[target]:
                key -= 1
            needed[keys[key] : target + 1] = True
        return needed


def _stated_length(container: av.container.InputContainer, stream: av.VideoStream) -> float:
    name = container.format.name.split(",")[0]
    if name == "avi" and stream.time_base:  # FFmpeg scales `duration` to the bytes that are left.
        return float(stream.frames * stream.time_base)
    return (container.duration or 0) / av.time_base if name in _STATES_LENGTH else 0.0


class _Clock:
    """Follows a file's packets, and puts their timestamps on a player's clock, in seconds."""

    def __init__(self, container: av.container.InputContainer, stream: av.VideoStream) -> None:
        self.origin = (container.start_time or 0) / av.time_base
        flags = av.format.Flags(container.format.flags)
        self.may_jump = bool(flags & av.format.Flags.ts_discont)
        # These store only the times of decoding, from which FFmpeg guesses the rest.
        self.unordered = container.format.name in ("avi", "asf")
        self.picture_end = self.sound_end = self.file_end = 0.0
        self._units = [float(each.time_base or 0) for each in container.streams]
        self._sound_streams = {each.index for each in container.streams.audio}
        self._step = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        self._last_time: float | None = None
        self._last_decoding_stamp: int | None = None

    def _read(self, packet: av.Packet) -> tuple[float, float]:
        """When a packet starts, and how long it lasts. One without a stamp follows the last."""
        unit = self._units[packet.stream_index]
        stamp = packet.dts if packet.pts is None or self.unordered else packet.pts
        if stamp is not None:
            start = stamp * unit - self.origin
        else:
            start = 0.0 if self._last_time is None else self._last_time + self._step
        return start, (packet.duration or 0) * unit

    def _jumps(self, packet: av.Packet, start: float) -> bool:
        """Whether another recording, with a clock of its own, is joined on at this packet."""
        if not self.may_jump or self._last_time is None:
            return False
        if not -_SLACK < start - self._last_time < _CLOCK_JUMP:
            return True
        # Frames are shown out of order, but within one recording they are decoded in order.
        if packet.dts is None or self._last_decoding_stamp is None:
            return False
        return packet.is_keyframe and packet.dts <= self._last_decoding_stamp

    def note_other(self, packet: av.Packet) -> None:
        """Takes in a packet of sound, subtitles or data."""
        start, lasts = self._read(packet)
        self.file_end = max(self.file_end, start + lasts)
        if packet.stream_index in self._sound_streams and not self.may_jump:
            self.sound_end = max(self.sound_end, start + lasts)

    def note_picture(self, packet: av.Packet) -> float:
        """Takes in a packet of the picture stream, and returns its time."""
        start, lasts = self._read(packet)
        if self._jumps(packet, start):
            self.origin += start - self.picture_end
            start = self.picture_end
        self._last_time, self._last_decoding_stamp = start, packet.dts
        self.file_end = max(self.file_end, start + lasts)
        if not packet.is_discard:
            self.picture_end = max(self.picture_end, start + (lasts or self._step))
        return start


def _packets(container: av.container.InputContainer) -> Iterator[av.Packet]:
    """A read error ends the file, as it does in a player."""
    with contextlib.suppress(av.InvalidDataError, IndexError):
        for packet in container.demux():
            if packet.size:
                yield packet


def scan(path: str, until: float = math.inf) -> Timeline:
    """Reads the timestamps of the whole video, or of enough to cover `until` seconds."""
    times, keyframes = array.array("d"), array.array("b")
    all_stamped = read_whole = True
    with opened(path) as container:
        stream = picture_stream(container, path)
        clock = _Clock(container, stream)
        stated = _stated_length(container, stream) - max(clock.origin, 0)
        for packet in _packets(container):
            if max(stated, clock.picture_end) > MAX_SECONDS:
                raise MediaError(path, f"is over the limit of {MAX_SECONDS // 3600} hours")
            if packet.stream_index != stream.index:
                clock.note_other(packet)
                continue
            time = clock.note_picture(packet)
            times.append(math.inf if packet.is_discard else time)
            keyframes.append(packet.is_keyframe)
            all_stamped = all_stamped and packet.pts is not None
            if time > until + _CLOCK_JUMP:
                read_whole = False
                break
        reordered = clock.unordered and stream.codec_context.has_b_frames

    length = clock.picture_end
    if length <= 0:
        raise MediaError(path, "holds no frames")
    cut = read_whole and max(clock.file_end, length) + _SLACK < stated
    # A player holds the last frame for as long as the sound goes on.
    if clock.sound_end > length + _SLACK and not cut:
        length = clock.sound_end
    exact = all_stamped and not reordered
    return Timeline(np.array(times), np.array(keyframes, bool), exact, round(length, 6), cut)
