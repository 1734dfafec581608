"""A comparison as Markdown tables and as a chart."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import tabulate
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from grounded_lm.evaluation import captions, held_out, intervals, verdicts
from grounded_lm.zoo.comparison import HEADLINES, PERPLEXITY

Result = Mapping[str, Any]  # One of a comparison's rows.

_HEADINGS = {"score": "Language models", "caption": "Captioners"}
_HEADLINE_NAMES = {"score": "perplexity per word", "caption": "CIDEr"}
_AXES = {
    "score": "Change in perplexity per word, % (lower is better)",
    "caption": "Change in CIDEr (higher is better)",
}


def _number(value: float | None) -> str:
    return "unavailable" if value is None else f"{value:.1f}"


def _change(row: Result, measure: str) -> str:
    if measure not in row["differences"]:
        return "unavailable"
    change = row["differences"][measure]
    unit = "%" if measure == PERPLEXITY else ""
    spread = "no interval"
    if change["interval"]:
        spread = "{:+.1f} to {:+.1f}".format(*change["interval"])
    return f"{change['value']:+.1f}{unit} ({spread})"


def _cells(row: Result) -> dict[str, str]:
    test = row["test"]
    headline = HEADLINES[row["task"]]
    cells = {"Model": row["title"], "Name": f"`{row['name']}`"}
    if row["task"] == "caption":
        for name in ("bleu4", "meteor", "rouge_l", "cider"):
            cells[captions.TITLES[name]] = _number(test[name])
    else:
        cells["Per piece"] = _number(test["perplexity_per_piece"])
        cells["Per word"] = _number(test[PERPLEXITY])
        cells["Blinded"] = _number(test["controls"]["blind"][PERPLEXITY])
    cells["Other clip"] = _number(test["controls"]["other_clip"][headline])
    cells["Validation"] = _number(row["validation"])
    cells["Change (95% interval)"] = "baseline"
    if row["baseline"]:
        cells["Change (95% interval)"] = f"{_change(row, headline)} against `{row['baseline']}`"
    return cells


def _further_caption_cells(row: Result) -> dict[str, str]:
    cells = {
        "Name": f"`{row['name']}`",
        "Validation METEOR": _number(row["validation_measures"]["meteor"]),
        "Perplexity per word": _number(row["test"][PERPLEXITY]),
    }
    for measure, title in (("meteor", "METEOR"), ("bleu4", "BLEU-4"), (PERPLEXITY, "perplexity")):
        cells[f"Change in {title}"] = _change(row, measure) if row["baseline"] else "baseline"
    return cells


def _table(rows: Sequence[Mapping[str, str]]) -> str:
    return tabulate.tabulate(rows, "keys", "github", disable_numparse=True)


def _rows_of(comparison: Mapping[str, Any], task: str) -> list[Result]:
    return [row for row in comparison["rows"] if row["task"] == task]


def markdown(comparison: Mapping[str, Any]) -> str:
    parts = []
    for task, best in comparison["best_on_validation"].items():
        rows = _rows_of(comparison, task)
        parts += [
            f"## {_HEADINGS[task]}",
            _table([_cells(row) for row in rows]),
            *held_out.caveats("test", rows[0]["test"]),
            f"The controls, Validation and Change are in {_HEADLINE_NAMES[task]}. "
            f"`{best}` is the best on validation; the test split plays no part in that choice.",
        ]
        if task == "caption":
            parts.append(_table([_further_caption_cells(row) for row in rows]))
        for row in rows:
            if row["video_gain"]:
                parts.append(f"`{row['name']}`: {verdicts.Verdict.from_json(row['video_gain'])}")
    seeds = len(comparison["rows"][0]["runs"])
    parts.append(
        f"Figures are on the test split, as the mean of {seeds} seed{'s' if seeds > 1 else ''}. "
        f"Intervals are over source videos, of which they need {intervals.MIN_SOURCES}, and do not "
        "cover the choice of seed."
    )
    return "\n\n".join(parts)


def _draw_panel(axes: Axes, task: str, rows: Sequence[Result]) -> None:
    labels = []
    for place, row in enumerate(rows):
        change = row["difference"]
        if not change:
            axes.plot(0, place, "o", color="grey")
            labels.append(row["name"])
            continue
        axes.plot(change["value"], place, "o", color="tab:blue")
        if change["interval"]:
            axes.hlines(place, *change["interval"], color="tab:blue")
        labels.append(f"{row['name']} vs {row['baseline']}")
    axes.set_yticks(range(len(rows)), labels)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.set(title=_HEADINGS[task], xlabel=_AXES[task])
    axes.spines[["top", "right"]].set_visible(False)


def chart(comparison: Mapping[str, Any]) -> bytes:
    """A PNG of each row's difference from its baseline."""
    panels = {task: _rows_of(comparison, task) for task in comparison["best_on_validation"]}
    heights = [len(rows) + 2 for rows in panels.values()]
    figure = Figure(figsize=(8, 0.32 * sum(heights) + 0.5), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (task, rows) in zip(grid[:, 0], panels.items(), strict=True):
        _draw_panel(axes, task, rows)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()
