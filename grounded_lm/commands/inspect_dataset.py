"""Shows what a dataset holds: counts, lengths, unknown tokens, problems and a few examples.

usage: grounded-lm inspect DATASET [--examples=3]
"""

import collections
import itertools
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from absl import flags

from grounded_lm import cli
from grounded_lm.errors import UserError
from grounded_lm.storage import files

if TYPE_CHECKING:
    from grounded_lm.data.dataset import Dataset

DATA = flags.DEFINE_string("data", "", "The dataset's folder. It may be an argument instead.")
EXAMPLES = flags.DEFINE_integer("examples", 3, "How many clips to show.", lower_bound=0)
SAMPLE = flags.DEFINE_integer(
    "sample", 20_000, "How many clips of each split to measure. 0 measures all.", lower_bound=0
)

_KINDS_OF_PROBLEM = 5


def _spread(values: Sequence[int]) -> dict[str, int]:
    ordered = sorted(values) or [0]
    return {"min": ordered[0], "median": ordered[len(ordered) // 2], "max": ordered[-1]}


def _measure(dataset: "Dataset", split: str, sample: int) -> dict[str, Any]:
    """Records are stored in the order of a hash, so the first ones are a fair sample."""
    from grounded_lm.text.word_pieces import UNK

    lengths: list[int] = []
    frames, unknown = [], 0
    for clip in itertools.islice(dataset.clips(split), sample or None):
        frames.append(len(clip.frames))
        lengths += map(len, clip.pieces)
        unknown += sum(pieces.count(UNK) for pieces in clip.pieces)
    counts = dataset.splits[split]
    names = ("clips", "clips_with_video", "texts", "pieces", "frames")
    return {name: getattr(counts, name) for name in names} | {
        "clips_measured": len(frames),
        "pieces_per_text": _spread(lengths),
        "frames_per_clip": _spread(frames),
        "unknown_rate": unknown / max(sum(lengths), 1),
    }


def _problems(dataset: "Dataset") -> list[dict[str, Any]]:
    """The most frequent kinds of problem, each with its first case."""
    path = os.path.join(dataset.path, "problems.jsonl")
    counts: collections.Counter[str] = collections.Counter()
    first: dict[str, dict[str, Any]] = {}
    for number, line in enumerate(files.read_lines(path) if dataset.problems else (), 1):
        problem = files.parse_json(line, path, number)
        # Reasons of one kind differ only in their paths, names and numbers.
        kind = re.sub(
            r"^.*\.\w+ (?=is |has |holds |does |ends )|named .*|[\d.]+", "", problem["reason"]
        )
        counts[kind] += 1
        first.setdefault(kind, problem)
    return [
        {"count": count, "id": first[kind]["id"], "reason": first[kind]["reason"]}
        for kind, count in counts.most_common(_KINDS_OF_PROBLEM)
    ]


def _examples(dataset: "Dataset", count: int) -> list[dict[str, Any]]:
    clips = itertools.chain.from_iterable(map(dataset.clips, dataset.splits))
    return [
        {
            "id": clip.id,
            "text": clip.texts[0],
            "frames": len(clip.frames),
            "pieces": [dataset.tokenizer.vocabulary[piece] for piece in clip.pieces[0]],
            "piece_frames": list(clip.piece_frames[0]) if len(clip.frames) else [],
            "word_times": bool(clip.word_frames[0]),
        }
        for clip in itertools.islice(clips, count)
    ]


def _show_example(example: dict[str, Any]) -> list[str]:
    lines = ["", f"{example['id']}: {example['text']}"]
    if not example["frames"]:
        return [*lines, f"  no video: {' '.join(example['pieces'])}"]
    how = "by word times" if example["word_times"] else "evenly"
    lines.append(f"  {example['frames']} frames, aligned {how}")
    aligned = zip(example["piece_frames"], example["pieces"], strict=True)
    for frame, pairs in itertools.groupby(aligned, lambda pair: pair[0]):
        lines.append(f"  frame {frame}: {' '.join(piece for _, piece in pairs)}")
    return lines


def _for_people(dataset: "Dataset", report: dict[str, Any]) -> str:
    spread = "{min}/{median}/{max}".format_map
    rows = [
        [
            name,
            *(split[key] for key in ("clips", "clips_with_video", "texts", "frames")),
            spread(split["pieces_per_text"]),
            spread(split["frames_per_clip"]),
            100.0 * split["unknown_rate"],
        ]
        for name, split in report["splits"].items()
    ]
    headers = ["split", "clips", "with video", "texts", "frames", "pieces/text", "frames/clip"]
    sampled = any(split["clips_measured"] < split["clips"] for split in report["splits"].values())
    lines = [
        f"{dataset.path}: {dataset.features or 'text only'}, {dataset.tokenizer}",
        "",
        cli.table(rows, [*headers, "unknown %"]),
        "Lengths are min/median/max."
        + (f" The last three columns cover {SAMPLE.value:,} clips a split." if sampled else ""),
        "",
        f"Problems: {dataset.problems:,}",
        *(f"  {p['count']:,} like {p['id']}: {p['reason']}" for p in report["problem_kinds"]),
    ]
    return "\n".join(itertools.chain(lines, *map(_show_example, report["examples"])))


def main(arguments: list[str]) -> None:
    paths = [*filter(None, [DATA.value]), *arguments]
    if len(paths) != 1:
        raise UserError("give one dataset, as in grounded-lm inspect data/cooking.")
    cli.load_tensorflow()
    from grounded_lm.data.dataset import Dataset

    dataset = Dataset.open(paths[0])
    report = {
        "features": dataset.info()["features"],
        "tokenizer": {"mode": dataset.tokenizer.mode, "size": len(dataset.tokenizer)},
        "splits": {split: _measure(dataset, split, SAMPLE.value) for split in dataset.splits},
        "problems": dataset.problems,
        "problem_kinds": _problems(dataset),
        "examples": _examples(dataset, EXAMPLES.value),
    }
    cli.show(report, _for_people(dataset, report))


if __name__ == "__main__":
    cli.run(main)
