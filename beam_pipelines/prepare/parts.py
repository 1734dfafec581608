"""Parts, the units of work that Beam hands out, and the files that carry them between stages."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from grounded_lm.data import sources, splits
from grounded_lm.storage import files

NO_FRAMES = np.zeros((0, 0), np.float16)
NO_FOOTAGE = -1


class Slice(NamedTuple):
    """One JSON value in a file of many. The launcher uploads one file, whatever the parts."""

    path: str
    offset: int
    size: int

    def read(self) -> Any:
        with files.open_bytes(self.path) as stream, files.explained(self.path, "read"):
            stream.seek(self.offset)
            return json.loads(stream.read(self.size))


@contextlib.contextmanager
def writing_slices(path: str) -> Iterator[Callable[[Any], Slice]]:
    with files.writing(path) as local, open(local, "wb") as stream:

        def add(value: Any) -> Slice:
            offset = stream.tell()
            return Slice(path, offset, stream.write(json.dumps(value).encode()))

        yield add


@dataclasses.dataclass(frozen=True)
class Part:
    """A share of the input: some rows, or a shard of a dataset that is the source."""

    corpus: str
    stem: str  # Its files' path, without their suffixes.
    size: int  # In rows, without those that are known to fail: they take no time.
    rows: Slice | None = None
    shard: tuple[str, str] | None = None  # The split and the path.
    # Known after gathering. "footage" has the id, home and cuts of each footage's source, and
    # "lines" has the split of the lines of text that do not go by their hash.
    assignment: Slice | None = None

    @property
    def summary_file(self) -> str:
        return f"{self.stem}.summary"


class Sample(NamedTuple):
    """A clip with its frames, before there is a vocabulary."""

    id: str
    split: str  # Until it is assigned, only what its row says.
    source_id: str  # The same.
    footage: int  # Its place in its part's list of footage.
    video: str
    start: float
    end: float | None
    texts: Sequence[str]
    word_frames: Sequence[Sequence[int]]
    frames: np.ndarray  # [F, D] float16

    @property
    def line_name(self) -> str:
        """What decides the split of a line of plain text. Copies of one stay together."""
        return self.source_id or self.texts[0]

    @property
    def record_bytes(self) -> int:
        """An estimate: about two bytes for each character, and some for the fields' names."""
        return self.frames.nbytes + 2 * sum(map(len, self.texts)) + 300


def write_samples(part: Part, samples: Iterable[Sample]) -> None:
    with files.writing(f"{part.stem}.frames") as local, open(local, "wb") as frames:

        def entries() -> Iterator[Any]:
            for sample in samples:
                frames.write(sample.frames.tobytes())
                yield *sample[:-1], sample.frames.shape

        files.write_json_lines(f"{part.stem}.samples", entries())


def _assigned(sample: Sample, assignment: Any) -> Sample:
    if sample.footage != NO_FOOTAGE:
        source_id, home, cuts = assignment["footage"][sample.footage]
        split = sample.split or splits.at_time(home, cuts, sample.start)
        return sample._replace(split=split, source_id=source_id)
    split = sample.split
    if not split and assignment["lines"]:
        split = assignment["lines"].get(sources.text_key(sample.line_name))
    split = split or splits.by_hash(sample.line_name)
    return sample._replace(split=split, source_id=sample.source_id or sample.id)


def read_samples(part: Part, with_frames: bool = True) -> Iterator[Sample]:
    """The gathered samples, each with its split and its source."""
    assert part.assignment
    assignment = part.assignment.read()
    with files.open_bytes(f"{part.stem}.frames") as stream:
        for entry in files.read_json_lines(f"{part.stem}.samples"):
            *fields, (count, width) = entry
            frames = NO_FRAMES
            if count and with_frames:
                content = stream.read(2 * count * width)
                frames = np.frombuffer(content, np.float16).reshape(count, width)
            yield _assigned(Sample._make([*fields, frames]), assignment)


def problem(where: str, clip: str, reason: str, kept: bool = False) -> dict[str, Any]:
    """A line of problems.jsonl."""
    return {"id": clip, "where": where, "reason": reason, "kept_as_text": kept}
