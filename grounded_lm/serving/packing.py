"""Packs texts and clips into requests of a bounded size."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from grounded_lm import limits
from grounded_lm.serving import backends

MAX_ROWS = 32  # A batching server refuses more.
MAX_CHARACTERS = 1 << 16
MAX_FEATURES = 1 << 22
# A larger model gets smaller requests in proportion, so that each is answered within the timeout.
_USUAL_PARAMETERS = 1 << 25

_Shape = tuple[int, ...]


class Hypothesis(NamedTuple):
    text: str
    word_frames: tuple[int, ...] = ()  # One for each written word, or none.


class Row(NamedTuple):
    """Hypotheses on one clip."""

    job: int  # Which of the caller's lists they come from.
    hypotheses: list[Hypothesis]
    frames: np.ndarray


def batches[Item](
    items: Iterable[Item],
    most: int,
    budgets: Sequence[int] = (),
    shapes: Callable[[Item], Sequence[_Shape]] = lambda item: (),
) -> Iterator[list[Item]]:
    """Groups up to `most` items while each of their `shapes`, padded, stays within its budget."""
    batch: list[Item] = []
    padded: list[_Shape] = []
    for item in items:
        own = list(shapes(item))
        if batch:
            padded = [tuple(map(max, a, b)) for a, b in zip(own, padded, strict=True)]
            sizes = [(len(batch) + 1) * math.prod(shape) for shape in padded]
            fits = all(size <= budget for size, budget in zip(sizes, budgets, strict=True))
            if not fits or len(batch) == most:
                yield batch
                batch = []
        if not batch:
            padded = own
        batch.append(item)
    if batch:
        yield batch


@dataclasses.dataclass(frozen=True)
class Budget:
    """What one request may hold once it is padded."""

    rows: int
    characters: int

    @classmethod
    def for_model(cls, num_parameters: int) -> "Budget":
        cost = min(max(num_parameters // _USUAL_PARAMETERS, 1), MAX_ROWS)
        return cls(MAX_ROWS // cost, MAX_CHARACTERS // cost)

    def rows_of(
        self, job: int, hypotheses: Iterable[Hypothesis], frames: np.ndarray
    ) -> Iterator[Row]:
        """Each distinct hypothesis once. Sorting brings together those that share a prefix."""
        distinct = sorted(set(hypotheses))
        part: list[Hypothesis] = []
        longest = 0
        for hypothesis in distinct:
            longest = max(longest, len(hypothesis.text))
            is_full = (len(part) + 1) * longest > self.characters
            if part and (is_full or len(part) == limits.MAX_HYPOTHESES):
                yield Row(job, part, frames)
                part, longest = [], len(hypothesis.text)
            part.append(hypothesis)
        if part:
            yield Row(job, part, frames)

    def score_requests(self, rows: Iterable[Row]) -> Iterator[list[Row]]:
        return batches(rows, self.rows, [self.characters, MAX_FEATURES], _row_shapes)

    def caption_requests(self, clips: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        return batches(clips, self.rows, [MAX_FEATURES], lambda frames: [frames.shape])


def _row_shapes(row: Row) -> list[_Shape]:
    longest = max(len(hypothesis.text) for hypothesis in row.hypotheses)
    return [(len(row.hypotheses), max(longest, 1)), row.frames.shape]


def frame_inputs(clips: Sequence[np.ndarray]) -> backends.Arrays:
    counts = np.array([len(clip) for clip in clips], np.int32)
    # JSON cannot spell an empty axis's width, and a batching server cannot pad an empty tensor.
    frames = np.zeros([len(clips), counts.max(initial=1), clips[0].shape[1]], np.float32)
    for row, clip in zip(frames, clips, strict=True):
        row[: len(clip)] = clip
    return {"frames": frames, "num_frames": counts}


def list_inputs(rows: Sequence[Row]) -> backends.Arrays:
    """The inputs of `score_nbest`."""
    counts = np.array([len(row.hypotheses) for row in rows], np.int32)
    texts = np.full([len(rows), counts.max()], "", object)
    for own, row in zip(texts, rows, strict=True):
        own[: len(row.hypotheses)] = [hypothesis.text for hypothesis in row.hypotheses]
    video = frame_inputs([row.frames for row in rows])
    return {"hypotheses": backends.strings(texts), "num_hypotheses": counts, **video}


def aligned_inputs(rows: Sequence[Row]) -> backends.Arrays:
    """The inputs of `score_aligned`."""
    inputs = list_inputs(rows)
    counts = np.zeros(inputs["hypotheses"].shape, np.int32)
    for own, row in zip(counts, rows, strict=True):
        own[: len(row.hypotheses)] = [len(hypothesis.word_frames) for hypothesis in row.hypotheses]
    word_frames = np.zeros([*counts.shape, counts.max(initial=1)], np.int32)
    for own, row in zip(word_frames, rows, strict=True):
        for slot, hypothesis in enumerate(row.hypotheses):
            own[slot, : len(hypothesis.word_frames)] = hypothesis.word_frames
    widths = np.full(len(rows), inputs["frames"].shape[2], np.int32)
    return {**inputs, "frame_width": widths, "word_frames": word_frames, "num_word_frames": counts}
