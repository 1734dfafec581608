"""Means over seeds, differences from the baseline, and the choice made on validation."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from grounded_lm.evaluation import intervals
from grounded_lm.zoo.rows import Row

Measures = Sequence[Mapping[str, Any]]  # One for each seed.


def _mean(values: Sequence[Any]) -> Any:
    """The mean of numbers, or of nested dictionaries of them. Anything else is passed on."""
    if isinstance(values[0], Mapping):
        return {key: _mean([value[key] for value in values]) for key in values[0]}
    return float(np.mean(values)) if all(isinstance(v, float) for v in values) else values[0]


def difference(own: Measures, baseline: Measures) -> dict[str, Any]:
    """The change in per-word perplexity, in percent, or in CIDEr, in points.

    Seeds are averaged first, and the same source videos are drawn for both models.
    """
    sources = sorted(own[0]["by_source"])
    ours, theirs = (
        np.mean([[seed["by_source"][source] for source in sources] for seed in seeds], axis=0)
        for seeds in (own, baseline)
    )
    totals = np.stack([ours[:, 0] - theirs[:, 0], ours[:, 1]], axis=1)

    def statistic(sums: np.ndarray) -> float:
        gain = float(sums[0] / sums[1])
        return gain if own[0]["task"] == "caption" else 100 * math.expm1(-gain)

    interval = intervals.interval(totals, sources, statistic)
    return {"value": statistic(totals.sum(axis=0)), "interval": interval}


def compare(rows: Sequence[Row], measured: Mapping[str, Measures]) -> dict[str, Any]:
    results = []
    for row in rows:
        seeds = measured[row.name]
        headline = "cider" if seeds[0]["task"] == "caption" else "perplexity_per_word"
        baseline = measured.get(row.baseline)
        results.append(
            {
                "name": row.name,
                "title": row.title,
                "task": seeds[0]["task"],
                "runs": [seed["run"] for seed in seeds],
                "validation": _mean([seed["validation"] for seed in seeds]),
                "test": _mean([seed["test"] for seed in seeds]),
                "by_seed": [seed["test"][headline] for seed in seeds],
                "baseline": row.baseline if baseline else None,
                "difference": difference(seeds, baseline) if baseline else None,
            }
        )
    best = {}
    for task, pick in (("score", min), ("caption", max)):
        if own := [result for result in results if result["task"] == task]:
            best[task] = pick(own, key=lambda result: result["validation"])["name"]
    return {"rows": results, "best_on_validation": best}
