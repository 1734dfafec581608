"""Shows what a dataset holds: counts, lengths, unknown tokens, problems and a few examples.

usage: grounded-lm inspect DATASET [--examples=3]
"""

import itertools
from typing import TYPE_CHECKING, Any

from absl import flags

from grounded_lm import cli
from grounded_lm.errors import UserError

if TYPE_CHECKING:
    from grounded_lm.data.dataset import Dataset

DATA = flags.DEFINE_string("data", "", "The dataset's folder. It may be an argument instead.")
EXAMPLES = flags.DEFINE_integer("examples", 3, "How many clips to show.", lower_bound=0)
SAMPLE = flags.DEFINE_integer(
    "sample", 20_000, "How many clips of each split to measure. 0 measures all.", lower_bound=0
)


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


def _table(splits: dict[str, Any]) -> str:
    rows = []
    for name, split in splits.items():
        row = [name]
        for key in ("sources", "clips", "clips_with_video", "texts", "frames"):
            row.append(split[key])
        for key in ("pieces_per_text", "frames_per_clip"):
            row.append("{min}/{median}/{max}".format_map(split[key]))
        rows.append([*row, 100.0 * split["unknown_rate"]])
    counts = ["videos", "clips", "with video", "texts", "frames"]
    return cli.table(rows, ["split", *counts, "pieces/text", "frames/clip", "unknown %"])


def _for_people(dataset: "Dataset", report: dict[str, Any], notes: list[str]) -> str:
    legend = "Lengths are min/median/max."
    if any(split["clips_measured"] < split["clips"] for split in report["splits"].values()):
        legend += f" The last three columns cover {SAMPLE.value:,} clips a split."
    lines = [
        f"{dataset.path}: {dataset.features or 'text only'}, {dataset.tokenizer}",
        "",
        _table(report["splits"]),
        legend,
        *notes,
        "",
        f"Problems: {dataset.problems:,}",
    ]
    for kind in report["problem_kinds"]:
        lines.append(f"  {kind['count']:,} like {kind['id']}: {kind['reason']}")
    for example in report["examples"]:
        lines += _show_example(example)
    return "\n".join(lines)


def main(arguments: list[str]) -> None:
    paths = [DATA.value, *arguments] if DATA.value else arguments
    if len(paths) != 1:
        raise UserError("give one dataset, as in grounded-lm inspect data/cooking.")
    cli.load_tensorflow()
    from grounded_lm.data import inspection, split_notes
    from grounded_lm.data.dataset import Dataset

    dataset = Dataset.open(paths[0])
    report = inspection.inspect(dataset, EXAMPLES.value, SAMPLE.value)
    cli.show(report, _for_people(dataset, report, split_notes.for_people(dataset)))


if __name__ == "__main__":
    cli.run(main)
