"""A comparison as Markdown tables and as a chart."""

import io
from collections.abc import Mapping
from typing import Any

import tabulate
from matplotlib.figure import Figure

_HEADINGS = {"score": "Language models", "caption": "Captioners"}
_AXES = {
    "score": "Change in perplexity per word, % (lower is better)",
    "caption": "Change in CIDEr (higher is better)",
}


def _number(value: float | None, digits: int = 1) -> str:
    return "unavailable" if value is None else f"{value:.{digits}f}"


def _change(row: Mapping[str, Any]) -> str:
    if not row["difference"]:
        return "baseline"
    unit, interval = "%" * (row["task"] == "score"), row["difference"]["interval"]
    spread = f"{interval[0]:+.1f} to {interval[1]:+.1f}" if interval else "one source: no interval"
    return f"{row['difference']['value']:+.1f}{unit} ({spread}) against `{row['baseline']}`"


def _cells(row: Mapping[str, Any]) -> dict[str, str]:
    test, cells = row["test"], {"Model": row["title"], "Name": f"`{row['name']}`"}
    if row["task"] == "caption":
        titles = {"bleu4": "BLEU-4", "meteor": "METEOR", "rouge_l": "ROUGE-L", "cider": "CIDEr"}
        cells |= {title: _number(test[name]) for name, title in titles.items()}
        cells["Other clip"] = _number(test["controls"]["other_clip"]["cider"])
    else:
        cells["Per piece"] = _number(test["perplexity_per_piece"])
        columns = {"Per word": test, "Blinded": test["controls"]["blind"]}
        columns["Other clip"] = test["controls"]["other_clip"]
        cells |= {title: _number(part["perplexity_per_word"]) for title, part in columns.items()}
    return {
        **cells,
        "Validation": _number(row["validation"]),
        "Change (95% interval)": _change(row),
    }


def markdown(comparison: Mapping[str, Any]) -> str:
    parts = []
    for task, best in comparison["best_on_validation"].items():
        rows = [_cells(row) for row in comparison["rows"] if row["task"] == task]
        measure = "CIDEr" if task == "caption" else "perplexity per word"
        parts += [
            f"## {_HEADINGS[task]}",
            tabulate.tabulate(rows, "keys", "github", disable_numparse=True),
            f"The controls, Validation and Change are in {measure}. "
            f"`{best}` is the best on validation; the test split plays no part in that choice.",
        ]
    seeds = len(comparison["rows"][0]["runs"])
    parts.append(
        f"Figures are on the test split, as the mean of {seeds} seed{'s' * (seeds > 1)}. Intervals "
        "are bootstrapped over source videos, so they do not cover the choice of seed."
    )
    return "\n\n".join(parts)


def chart(comparison: Mapping[str, Any]) -> bytes:
    """A PNG of each row's difference from its baseline."""
    panels = {
        task: [row for row in comparison["rows"] if row["task"] == task]
        for task in comparison["best_on_validation"]
    }
    heights = [len(rows) + 2 for rows in panels.values()]
    figure = Figure(figsize=(8, 0.32 * sum(heights) + 0.5), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for (axes,), (task, rows) in zip(grid, panels.items(), strict=True):
        for place, row in enumerate(rows):
            change = row["difference"] or {"value": 0, "interval": None}
            colour = "tab:blue" if row["difference"] else "grey"
            axes.plot(change["value"], place, "o", color=colour)
            if change["interval"]:
                axes.hlines(place, *change["interval"], color=colour)
        labels = [f"{r['name']} vs {r['baseline']}" if r["baseline"] else r["name"] for r in rows]
        axes.set_yticks(range(len(rows)), labels)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.set(title=_HEADINGS[task], xlabel=_AXES[task])
        axes.spines[["top", "right"]].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return image.getvalue()
