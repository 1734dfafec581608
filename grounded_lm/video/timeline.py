"""When each frame of a video is shown, found from its packets without decoding any."""

import array
import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator

import av
import numpy as np

from grounded_lm.errors import MediaError
from grounded_lm.storage import files

MAX_PIXELS = 8192 * 4352
MAX_ASPECT_RATIO = 32
MAX_SECONDS = 24 * 3600

# These state their length in a header. For other containers FFmpeg only estimates it.
_STATES_LENGTH = ("mov", "matroska", "avi", "flv", "asf")
_SLACK = 1.0  # Seconds by which a header, or the sound, may outlast the picture unremarked.
_CLOCK_JUMP = 10.0  # Seconds. FFmpeg's own threshold for broadcast streams.


@contextlib.contextmanager
def opened(path: str) -> Iterator[av.container.InputContainer]:
    """Opens a media file, and turns FFmpeg's errors, then or later, into a `MediaError`."""
    if not files.exists(path):
        raise MediaError(path, "does not exist")
    if os.path.isfile(path) and not os.path.getsize(path):
        raise MediaError(path, "is empty")
    try:
        with contextlib.ExitStack() as stack:
            remote = files.is_remote(path)
            source = (
                stack.enter_context(files.open_bytes(path)) if remote else os.path.abspath(path)
            )
            # A playlist under a video's name must not reach the network.
            options = {"protocol_whitelist": "file"}
            yield stack.enter_context(
                av.open(source, "r", container_options=options, metadata_errors="ignore")
            )
    except av.FFmpegError as error:
        raise MediaError(path, f"is not a readable video ({error.strerror})") from error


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


def _stated_length(container: av.container.InputContainer, stream: av.VideoStream) -> float:
    name = container.format.name.split(",")[0]
    if name == "avi" and stream.time_base:  # FFmpeg scales `duration` to the bytes that are left.
        return float(stream.frames * stream.time_base)
    return (container.duration or 0) / av.time_base if name in _STATES_LENGTH else 0.0


def scan(path: str, until: float = math.inf) -> Timeline:
    """Reads the timestamps of the whole video, or of enough to cover `until` seconds."""
    with opened(path) as container:
        stream = picture_stream(container, path)
        stated = _stated_length(container, stream)
        origin = first = (container.start_time or 0) / av.time_base
        may_jump = bool(av.format.Flags(container.format.flags) & av.format.Flags.ts_discont)
        # These store only the times of decoding, from which FFmpeg guesses the rest.
        unordered = container.format.name in ("avi", "asf")
        step = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        units = [float(s.time_base or 0) for s in container.streams]
        sound = {s.index for s in container.streams.audio}
        times, keyframes = array.array("d"), array.array("b")
        end = sound_end = file_end = 0.0
        stamped, whole, previous = True, True, -step
        # A read error ends the file, as it does in a player.
        with contextlib.suppress(av.InvalidDataError, IndexError):
            for packet in container.demux():
                if stated - first > MAX_SECONDS or end > MAX_SECONDS:
                    raise MediaError(path, f"is over the limit of {MAX_SECONDS // 3600} hours")
                if not packet.size:
                    continue
                index = packet.stream_index
                stamp = packet.dts if packet.pts is None or unordered else packet.pts
                lasts = (packet.duration or 0) * units[index]
                time = previous + step if stamp is None else stamp * units[index] - origin
                file_end = max(file_end, time + lasts)
                if index in sound and not may_jump:
                    sound_end = max(sound_end, time + lasts)
                if index != stream.index:
                    continue
                if may_jump and times and not -_SLACK < time - previous < _CLOCK_JUMP:
                    origin, time = origin + time - end, end
                previous, stamped = time, stamped and packet.pts is not None
                keyframes.append(packet.is_keyframe)
                times.append(math.inf if packet.is_discard else time)
                if not packet.is_discard:
                    end = max(end, time + (lasts or step))
                if time > until + _CLOCK_JUMP:
                    whole = False
                    break
        reordered = unordered and stream.codec_context.has_b_frames
    if end <= 0:
        raise MediaError(path, "holds no frames")
    cut = whole and max(file_end, end) + max(first, 0) + _SLACK < stated
    # A player holds the last frame for as long as the sound goes on.
    length = sound_end if sound_end > end + _SLACK and not cut else end
    exact = stamped and not reordered
    return Timeline(np.array(times), np.array(keyframes, bool), exact, round(length, 6), cut)
