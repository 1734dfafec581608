"""The files through which the stages of one job, and its workers, pass results."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from grounded_lm.storage import files


@dataclasses.dataclass(frozen=True)
class Part:
    """A share of the input: a file of rows, or a shard of a dataset that is the source."""

    corpus: str  # Its dataset's folder inside the output: "" or "text/NAME".
    stem: str  # Its files' path, without their suffixes.
    size: int  # In rows, without those that are known to fail: they take no time.
    split_exceptions: Mapping[int, str] = dataclasses.field(default_factory=dict)
    shard: tuple[str, str, int] | None = None  # The path, split and feature width.

    @property
    def rows_file(self) -> str:
        return f"{self.stem}.rows"

    @property
    def summary_file(self) -> str:
        return f"{self.stem}.summary"


class Sample(NamedTuple):
    """A clip with its frames, before there is a vocabulary."""

    split: str
    id: str
    source_id: str
    video: str
    start: float
    end: float | None
    texts: Sequence[str]
    word_frames: Sequence[Sequence[int]]
    frames: np.ndarray  # [F, D] float16


NO_FRAMES = np.zeros((0, 0), np.float16)


def write_samples(part: Part, samples: Iterable[Sample]) -> None:
    with files.writing(f"{part.stem}.frames") as local, open(local, "wb") as frames:

        def entries() -> Iterator[Any]:
            for sample in samples:
                frames.write(sample.frames.tobytes())
                yield *sample[:-1], sample.frames.shape

        files.write_json_lines(f"{part.stem}.samples", entries())


def read_samples(part: Part) -> Iterator[Sample]:
    with files.local_file(f"{part.stem}.frames") as local, open(local, "rb") as stream:
        for *fields, (count, width) in files.read_json_lines(f"{part.stem}.samples"):
            frames = NO_FRAMES
            if count:
                frames = np.frombuffer(stream.read(2 * count * width), np.float16).reshape(
                    -1, width
                )
            yield Sample._make([*fields, frames])


def problem(where: str, clip: str, reason: str, kept: bool = False) -> dict[str, Any]:
    """A line of problems.jsonl."""
    return {"id": clip, "where": where, "reason": reason, "kept_as_text": kept}


def read_summary(path: str) -> dict[str, Any]:
    [summary] = files.read_json_lines(path)
    return dict(summary)
