"""What a dataset holds: counts, lengths, unknown tokens, problems and a few examples."""

import collections
import itertools
import re
import statistics
from collections.abc import Sequence
from typing import Any

from grounded_lm.data import split_notes
from grounded_lm.data.dataset import PROBLEMS_FILE, SPLITS, Dataset
from grounded_lm.data.records import Clip
from grounded_lm.storage import files

_KINDS_OF_PROBLEM = 5
# What differs between reasons of one kind.
_PARTICULARS = re.compile(
    r"""
    ^.*\.\w+\ (?=is\ |has\ |holds\ |does\ |ends\ |cannot\ )  # The path before the verb.
    | named\ .*  # A name.
    | [\d.]+  # A number.
    """,
    re.VERBOSE,
)


def _spread(values: Sequence[int]) -> dict[str, int]:
    values = values or [0]
    return {"min": min(values), "median": statistics.median_high(values), "max": max(values)}


def _measure(dataset: Dataset, split: str, sample: int) -> dict[str, Any]:
    """Records are stored in the order of a hash, so the first ones are a fair sample."""
    lengths, frames, unknown = [], [], 0
    for clip in itertools.islice(dataset.clips(split), sample or None):
        frames.append(len(clip.frames))
        for pieces in clip.pieces:
            lengths.append(len(pieces))
            unknown += pieces.count(dataset.tokenizer.unknown_id)
    counts = dataset.splits[split]
    return {
        "sources": len(dataset.sources(split)),
        "clips": counts.clips,
        "clips_with_video": counts.clips_with_video,
        "texts": counts.texts,
        "pieces": counts.pieces,
        "frames": counts.frames,
        "clips_measured": len(frames),
        "pieces_per_text": _spread(lengths),
        "frames_per_clip": _spread(frames),
        "unknown_rate": unknown / max(sum(lengths), 1),
    }


def _problem_kinds(dataset: Dataset) -> list[dict[str, Any]]:
    """The most frequent kinds of problem, each with its first case."""
    if not dataset.problems:
        return []
    counts: collections.Counter[str] = collections.Counter()
    first: dict[str, dict[str, Any]] = {}
    for problem in files.read_json_lines(dataset.detail(PROBLEMS_FILE)):
        kind = _PARTICULARS.sub("", problem["reason"])
        counts[kind] += 1
        first.setdefault(kind, problem)
    kinds = []
    for kind, count in counts.most_common(_KINDS_OF_PROBLEM):
        kinds.append({"count": count, "id": first[kind]["id"], "reason": first[kind]["reason"]})
    return kinds


def _example(dataset: Dataset, clip: Clip) -> dict[str, Any]:
    return {
        "id": clip.id,
        "text": clip.texts[0],
        "frames": len(clip.frames),
        "pieces": [dataset.tokenizer.vocabulary[piece] for piece in clip.pieces[0]],
        "piece_frames": list(clip.piece_frames[0]) if len(clip.frames) else [],
        "word_times": bool(clip.word_frames[0]),
    }


def inspect(dataset: Dataset, examples: int = 3, sample: int = 20_000) -> dict[str, Any]:
    """Lengths and the unknown rate cover `sample` clips of each split, or all if it is 0."""
    clips = itertools.chain.from_iterable(map(dataset.clips, SPLITS))
    return {
        "features": dataset.info()["features"],
        "tokenizer": {"mode": dataset.tokenizer.mode, "size": len(dataset.tokenizer)},
        "splits": {split: _measure(dataset, split, sample) for split in SPLITS},
        "shared_sources": split_notes.count_shared(dataset),
        "problems": dataset.problems,
        "problem_kinds": _problem_kinds(dataset),
        "examples": [_example(dataset, clip) for clip in itertools.islice(clips, examples)],
    }
