"""Means over seeds, differences from the baseline, and the choice made on validation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from grounded_lm.evaluation import caption_totals, intervals, verdicts
from grounded_lm.zoo.rows import Row

Measures = Sequence[Mapping[str, Any]]  # What `Measurer.measure` gives, for each seed.

PERPLEXITY = "perplexity_per_word"
HEADLINES = {"score": PERPLEXITY, "caption": "cider"}
# Each measure as a function of its summed totals. Perplexity is compared by its logarithm.
_FROM_SUMS = {
    "cider": intervals.ratio,
    "meteor": caption_totals.meteor,
    "bleu4": caption_totals.bleu4,
    PERPLEXITY: intervals.ratio,
}


def _mean(values: Sequence[Any]) -> Any:
    """The mean of numbers, or of nested dictionaries of them. Anything else is passed on."""
    if isinstance(values[0], Mapping):
        return {key: _mean([value[key] for value in values]) for key in values[0]}
    if all(isinstance(value, float) for value in values):
        return float(np.mean(values))
    return values[0]


def _totals(seeds: Measures, measure: str) -> np.ndarray:
    """Returns [sources, seeds, K], with the sources in the order of their names."""
    by_seed = []
    for seed in seeds:
        by_source = seed["by_source"][measure]
        by_seed.append([by_source[source] for source in sorted(by_source)])
    return np.swapaxes(by_seed, 0, 1)


def difference(own: Measures, baseline: Measures, measure: str) -> dict[str, Any]:
    """The change in the mean over seeds: in percent for perplexity, and else in points.

    The interval is paired, since both models leave out the same source video each time.
    """
    paired = np.stack([_totals(own, measure), _totals(baseline, measure)], axis=1)
    num_sources = len(paired)
    # A source weighs as much as its words, or for a caption measure, as its clips.
    sizes = _totals(own, PERPLEXITY if measure == PERPLEXITY else "cider")[:, 0, -1]
    totals = np.column_stack([paired.reshape(num_sources, -1), sizes])

    def change(sums: np.ndarray) -> float:
        by_model_and_seed = sums[:-1].reshape(paired.shape[1:])
        values = np.apply_along_axis(_FROM_SUMS[measure], -1, by_model_and_seed)
        ours, theirs = values.mean(axis=1)
        return float(ours - theirs)

    def in_units(value: float) -> float:
        return 0.0 - verdicts.perplexity_drop(-value) if measure == PERPLEXITY else value

    bounds = intervals.interval(totals, range(num_sources), change)
    return {
        "value": in_units(change(totals.sum(axis=0))),
        "interval": [in_units(bound) for bound in bounds] if bounds else None,
    }


def _video_gain(own: Measures, baseline: Measures) -> dict[str, Any] | None:
    """The verdict on video, for a model that sees it against one that does not."""
    if not own[0]["sees_video"] or baseline[0]["sees_video"]:
        return None
    losses, words = _totals(own, PERPLEXITY).mean(axis=1).T
    baseline_losses = _totals(baseline, PERPLEXITY).mean(axis=1)[:, 0]

    def other_clip_losses() -> np.ndarray:
        return _totals(own, "other_clip").mean(axis=1)[:, 0]

    sources = range(len(words))
    return verdicts.perplexity_gain(
        losses, baseline_losses, words, sources, "baseline", other_clip_losses
    ).to_json()


def _result(row: Row, seeds: Measures, baseline: Measures | None) -> dict[str, Any]:
    headline = HEADLINES[row.task]
    validation = _mean([seed["validation"] for seed in seeds])
    differences = {}
    for measure in _FROM_SUMS:
        if baseline and all(measure in seed["by_source"] for seed in [*seeds, *baseline]):
            differences[measure] = difference(seeds, baseline, measure)
    return {
        "name": row.name,
        "title": row.title,
        "task": row.task,
        "runs": [seed["run"] for seed in seeds],
        "validation": validation[headline],
        "validation_measures": validation,
        "test": _mean([seed["test"] for seed in seeds]),
        "by_seed": [seed["test"][headline] for seed in seeds],
        "baseline": row.baseline if baseline else None,
        "difference": differences.get(headline),
        "differences": differences,
        "video_gain": _video_gain(seeds, baseline) if baseline else None,
    }


def compare(rows: Sequence[Row], measured: Mapping[str, Measures]) -> dict[str, Any]:
    results = [_result(row, measured[row.name], measured.get(row.baseline)) for row in rows]
    best = {}
    for task, pick in (("score", min), ("caption", max)):
        candidates = [result for result in results if result["task"] == task]
        if candidates:
            best[task] = pick(candidates, key=lambda result: result["validation"])["name"]
    return {"rows": results, "best_on_validation": best}
