"""Source videos, known by their content, so that a copy or a moved file is recognised.

A source has keys. Two sources that share any key are the same footage:
  file:    a sample of a video file's bytes, or a feature array's values
  frames:  the features of all its clips, which another container for the same video keeps
  name:    a `source_id` that the annotations give, or the name of a video that is absent
  text:    a line of plain text
  moved:   the file name of a video in a version-1 dataset, if the file is not there to be read

A file's own name is no key, since unrelated videos are called intro.mp4. It counts only against
a source that is known by name: subtitles whose video was absent are still that video's.
"""

import collections
import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from grounded_lm.data.records import Clip
from grounded_lm.errors import UserError
from grounded_lm.formats.suffixes import VIDEO_SUFFIXES
from grounded_lm.storage import files

_SAMPLES = 8
_SAMPLE_BYTES = 1 << 18


@dataclasses.dataclass(slots=True)
class Source:
    """A line of a dataset's list of sources."""

    id: str  # The `source_id` of its records.
    name: str  # What the annotations last called it.
    keys: Sequence[str]
    splits: Sequence[str]  # Those that hold its clips. A source that has left has none.
    home: str = ""  # The split for its rows that name none.
    # The seconds from which it is validation and then test data, if it is divided by time.
    cuts: Sequence[float] = ()
    trained_in: Sequence[str] = ()  # The hashes of version-1 datasets that had it for training.


def _key(kind: str, content: bytes) -> str:
    return f"{kind}:{hashlib.blake2b(content, digest_size=10).hexdigest()}"


def name_key(name: str) -> str:
    return _key("name", name.encode(errors="replace"))


def is_name(key: str) -> bool:
    return key.startswith("name:")


def _moved_key(name: str) -> str:
    return _key("moved", os.path.basename(name).encode(errors="replace"))


def is_moved(key: str) -> bool:
    """Such a key is only a guess. It keeps a video from passing for unseen, but joins nothing."""
    return key.startswith("moved:")


def is_text(key: str) -> bool:
    return key.startswith("text:")


def _called_key(source: Source) -> str:
    return _key("called", source.name.encode(errors="replace"))


def text_key(text: str) -> str:
    return _key("text", text.encode(errors="replace"))


def file_key(path: str) -> str:
    """Reads a file of up to 2 MB whole, and that much of a larger one, evenly spread."""
    size = files.stamp(path).size
    content = [f"{size} ".encode()]
    with files.open_bytes(path) as stream, files.explained(path, "read"):
        if size <= _SAMPLES * _SAMPLE_BYTES:
            content.append(stream.read())
        else:
            for sample in range(_SAMPLES):
                stream.seek(sample * (size - _SAMPLE_BYTES) // (_SAMPLES - 1))
                content.append(stream.read(_SAMPLE_BYTES))
    return _key("file", b"".join(content))


def array_key(values: np.ndarray) -> str:
    """Takes features [F, D], and gives one key whatever file and precision they came in."""
    step = max(len(values) // 256, 1)
    with np.errstate(over="ignore"):
        sample = np.asarray(values[::step], "<f2")
    return _key("file", f"{values.shape} ".encode() + sample.tobytes())


def folder_key(pictures: Sequence[str]) -> str:
    """For a folder of frames: their number, and a few of them."""
    keys = [str(len(pictures))]
    for path in pictures[:: max(len(pictures) // _SAMPLES, 1)]:
        keys.append(file_key(path))
    return _key("file", " ".join(keys).encode())


def frames_digest(frames: np.ndarray) -> int:
    """Of one clip. A source's digests are added up, so that their order does not matter."""
    content = frames.astype("<f2", copy=False).tobytes()
    return int.from_bytes(hashlib.blake2b(content, digest_size=10).digest())


def frames_key(digests: int) -> str:
    return _key("frames", str(digests).encode())


def is_file_name(name: str, video: str) -> bool:
    """Whether a source's name only repeats its file's, so that it says nothing of the content."""
    base = os.path.basename(video.rpartition("#")[2])
    return bool(video) and os.path.basename(name) in (base, os.path.splitext(base)[0])


def is_line(clip: Clip) -> bool:
    """Whether a record is a line of plain text, which is its own source."""
    return not len(clip.frames) and clip.source_id == clip.id and len(clip.texts) == 1


def _video_keys(video: str) -> list[str]:
    if not video.lower().endswith(VIDEO_SUFFIXES):
        return []
    if not files.is_remote(video):
        with contextlib.suppress(UserError):
            return [file_key(video)]
    # Its frames will not tell it apart if they are encoded again with other rounding.
    return [_moved_key(os.path.splitext(video)[0])]


def from_records(clips: Iterable[tuple[str, Clip]]) -> list[Source]:
    """The sources of a dataset that does not list them, from each clip after its split."""
    splits: dict[str, dict[str, None]] = collections.defaultdict(dict)
    keys: dict[str, set[str]] = collections.defaultdict(set)
    digests: collections.Counter[tuple[str, str]] = collections.Counter()
    for split, clip in clips:
        name = clip.source_id
        if is_line(clip):
            continue
        splits[name][split] = None
        if len(clip.frames):
            digests[name, clip.video] += frames_digest(clip.frames)
        if len(clip.frames) and not is_file_name(name, clip.video):
            keys[name].add(name_key(name))
    for (name, video), digest in digests.items():
        keys[name].update([frames_key(digest), *_video_keys(video)])
    sources = []
    for name, found in splits.items():
        own_keys = sorted(keys[name]) or [name_key(name)]
        sources.append(Source(name, name, own_keys, list(found), next(iter(found))))
    return sources


def fingerprints(sources: Iterable[Source]) -> set[str]:
    """What `having` recognises these sources by. It gives away no name and no content."""
    found: set[str] = set()
    for source in sources:
        found.update([*source.keys, _called_key(source)])
    return found


def having(sources: Iterable[Source], wanted: set[str]) -> set[str]:
    """The ids of the sources that are in their dataset and match any of these fingerprints."""
    found = set()
    for source in sources:
        keys = [*source.keys, name_key(source.name), _moved_key(source.name)]
        if any(map(is_name, source.keys)):
            keys.append(_called_key(source))
        if source.splits and not wanted.isdisjoint(keys):
            found.add(source.id)
    return found


def to_lines(sources: Iterable[Source]) -> Iterator[dict[str, object]]:
    for source in sources:
        yield {field: getattr(source, field) for field in Source.__slots__}


def read(path: str) -> list[Source]:
    try:
        return [Source(**line) for line in files.read_json_lines(path)]
    except TypeError as error:
        raise UserError(f"{path} is damaged. Restore it, or prepare the dataset again.") from error
