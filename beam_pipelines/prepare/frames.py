"""The frames of a part's rows, from videos or feature files. A row without any gets a reason."""

import collections
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from beam_pipelines.prepare.parts import NO_FRAMES
from grounded_lm.data import sources
from grounded_lm.errors import FileError, MediaError
from grounded_lm.formats import feature_files
from grounded_lm.formats.rows import Row
from grounded_lm.formats.sorted_rows import is_stills
from grounded_lm.storage import files
from grounded_lm.video import extraction, sampling, stills
from grounded_lm.video.encoders import Encoder
from grounded_lm.video.feature_cache import FeatureCache

# A time is far past a video's end if it is this many times its length, and some seconds more.
_FAR_FACTOR, _FAR_SECONDS = 5, 10


class Framed(NamedTuple):
    row: Row  # With its `problem`, if it names a video and has no frames.
    moments: Sequence[int] = ()
    frames: np.ndarray = NO_FRAMES


@dataclasses.dataclass
class Video:
    """What became of the rows of one video or feature array."""

    rows: list[Framed]
    key: str = ""  # Of its content.
    overrun: str = ""  # Says so, if most of its rows' times cannot be seconds of this video.
    origin: str = ""  # "encoded", or "reused" from the cache.


def _failed(rows: Sequence[Row], reason: str) -> Video:
    return Video([Framed(row._replace(problem=f"{row.media} {reason}")) for row in rows])


def _overrun(rows: Sequence[Row], length: float) -> str:
    times = [max(row.start, row.end or 0.0) for row in rows]
    far = [time for time in times if time > _FAR_FACTOR * length + _FAR_SECONDS]
    if 2 * len(far) <= len(times):
        return ""
    return f"ends at {length:g} s, but the times of its rows run to {max(far):g}"


def _cut(
    rows: Sequence[Row],
    segment: Callable[[sampling.Span], tuple[list[int], np.ndarray]],
    length: float | None,
) -> Video:
    """`length` is the video's in seconds, if the file is whole."""
    overrun = _overrun(rows, length) if length else ""
    if overrun:  # Its first rows would fit, and get the wrong frames.
        return dataclasses.replace(_failed(rows, overrun), overrun=f"{rows[0].media} {overrun}")
    video = Video([])
    for row in rows:
        try:
            video.rows.append(Framed(row, *segment((row.start, row.end))))
        except MediaError as error:
            video.rows += _failed([row], error.reason).rows
    return video


@contextlib.contextmanager
def _blaming(path: str) -> Iterator[None]:
    """A file that is missing or forbidden costs its own rows. Any other fault stops the job."""
    try:
        yield
    except FileError as error:
        if not error.is_lasting or not str(error).startswith(path):
            raise
        raise MediaError(path, str(error)[len(path) :].strip(" .")) from error


def from_features(videos: Sequence[Sequence[Row]], rate: float, max_frames: int) -> Iterator[Video]:
    """Takes the rows of each video. A file that holds many videos is fetched once."""

    def file_of(rows: Sequence[Row]) -> str:
        path, _ = feature_files.split_address(rows[0].media)
        return path

    for path, in_file in itertools.groupby(videos, file_of):
        with contextlib.ExitStack() as stack:
            local = ""
            for rows in in_file:
                try:
                    with _blaming(path):
                        local = local or stack.enter_context(files.local_file(path))
                    values = feature_files.read(local + rows[0].media[len(path) :])
                except MediaError as error:
                    yield _failed(rows, error.reason)
                    continue
                segment = functools.partial(
                    sampling.stored_segment, path, values, rate=rate, max_frames=max_frames
                )
                # One vector stands for a whole clip, of any length.
                video = _cut(rows, segment, len(values) / rate if len(values) > 1 else None)
                video.key = sources.array_key(values)
                yield video


def _fetch(
    request: extraction.Request, cache: FeatureCache, stack: contextlib.ExitStack
) -> tuple[str, str]:
    """Fills a request from the cache, or points it at a local copy. Gives its entry and key."""
    path = request.path
    with _blaming(path):
        pictures = stills.paths(path) if is_stills(path) else []
        # The rate decides which picture of a folder a moment shows.
        stamp = [request.rate, *map(files.stamp, pictures)] if pictures else files.stamp(path)
    entry = cache.entry(path, stamp)
    key = cache.restore(entry, request)
    with _blaming(path):
        if pictures:
            return entry, key or sources.folder_key(pictures)
        if not request.is_complete():
            request.path = stack.enter_context(files.local_file(path))
        return entry, key or sources.file_key(request.path)


def from_videos(
    videos: Sequence[Sequence[Row]],
    encoder: Encoder,
    cache: FeatureCache,
    on_frame: Callable[[extraction.Request], None],
) -> Iterator[Video]:
    """Takes the rows of each video."""
    fetched: collections.deque[tuple[str, str]] = collections.deque()

    def requests() -> Iterator[extraction.Request]:
        for rows in videos:
            spans = [(row.start, row.end) for row in rows]
            request = extraction.Request(
                rows[0].media, spans, cache.spec.frame_rate, max_frames=cache.spec.max_frames
            )
            with contextlib.ExitStack() as stack:  # A copy lasts for as long as it is decoded.
                try:
                    fetched.append(_fetch(request, cache, stack))
                except MediaError as error:
                    request.error = error
                    fetched.append(("", ""))
                yield request

    finished = extraction.extract(encoder, requests(), on_frame)
    for rows, request in zip(videos, finished, strict=True):
        entry, key = fetched.popleft()
        video = _cut(rows, request.segment, None if request.cut else request.length)
        video.key = key
        if request.encoded:
            cache.save(entry, request, key)
            video.origin = "encoded"
        elif request.features:
            video.origin = "reused"
        yield video
