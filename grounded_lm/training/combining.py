"""Makes one run out of several, with weights that maximise the validation likelihood."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from grounded_lm.data.dataset import Dataset
from grounded_lm.errors import UserError
from grounded_lm.evaluation import perplexity
from grounded_lm.evaluation.held_out import HeldOut
from grounded_lm.models.mixture import mixture_config
from grounded_lm.models.mixture.model import Mixture
from grounded_lm.runs import Run, TrainingSources
from grounded_lm.serving.predictor import Predictor
from grounded_lm.storage import files

TUNING_CLIPS = 20_000


def best_weights(log_probs: np.ndarray) -> np.ndarray:
    """Maps each member's token log-probabilities [M, N] to mixture weights [M].

    The likelihood is concave, so expectation maximisation finds its peak. It only creeps towards
    a corner, so each member alone is a candidate too.
    """
    odds = np.exp(log_probs.astype(np.float64) - log_probs.max(axis=0))
    weights = np.full(len(odds), 1 / len(odds))
    for _ in range(500):
        weights = weights * (odds / (weights @ odds)).mean(axis=1)
    candidates = [*np.eye(len(odds)), weights / weights.sum()]
    return max(candidates, key=lambda each: np.log(each @ odds + 1e-300).sum())


def _token_log_probs(run: Run, validation: HeldOut) -> np.ndarray:
    clips = itertools.islice(validation.clips(), TUNING_CLIPS)
    scores = perplexity.scores_of(Predictor.from_run(run), clips)
    return np.concatenate([score.token_log_probs for score in scores])


def _check(runs: Sequence[Run], weights: Sequence[float]) -> None:
    if len(runs) < 2:
        raise UserError("--models needs at least two runs, separated by commas.")
    for first, second in itertools.combinations(runs, 2):
        first.require_match(second)
    if len({run.config.model.frame_lag for run in runs if run.config.model.aligned}) > 1:
        raise UserError("the models differ in model.frame_lag, so they cannot be mixed.")
    if not weights:
        return
    if len(weights) != len(runs) or min(weights) < 0 or not 0 < sum(weights) < math.inf:
        raise UserError(f"--weights needs {len(runs)} numbers, none negative and not all 0.")


def describe(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """What a mixture records about its members."""
    return [{"path": run.path, "preset": run.config.preset, **run.metrics} for run in runs]


def _mixture_run(runs: Sequence[Run], shares: list[float], validation: HeldOut, out: str) -> Run:
    """It searches as its first captioner does, if it can caption at all."""
    model = mixture_config([run.config.model for run in runs], shares)
    captioners = [run for run in runs if run.config.task == "caption"]
    lead = (captioners or runs)[0].config
    task = lead.task if model.generates else "score"
    config = dataclasses.replace(lead, preset="mixture", task=task, model=model)
    features = next((run.features for run in runs if run.features), None)

    datasets = {}
    for run in runs:
        for recorded in run.provenance.get("datasets", []):
            datasets[recorded["hash"]] = recorded
    tuned_on = {"path": validation.dataset.path, "hash": validation.dataset.hash}
    provenance = {
        "members": describe(runs),
        "datasets": list(datasets.values()),
        "tuned_on": tuned_on | validation.counts,
    }
    return Run(out, config, features, runs[0].tokenizer, provenance)


def combine(runs: Sequence[Run], dataset: Dataset, out: str, weights: Sequence[float] = ()) -> Run:
    """Writes the mixture of `runs` to the new folder `out`. Given `weights` are not tuned.

    Validation videos on which a member has trained are left out, since they would favour it.
    """
    _check(runs, weights)
    validation = HeldOut.of(dataset, "validation", runs)
    with files.claimed(out):
        log_probs = np.stack([_token_log_probs(run, validation) for run in runs])
        shares = np.divide(weights, sum(weights)) if weights else best_weights(log_probs)
        used = shares > 0
        mixed = np.logaddexp.reduce(np.log(shares[used, None]) + log_probs[used], axis=0)

        result = _mixture_run(runs, shares.tolist(), validation, out)
        model = Mixture(result.config.model, [run.model for run in runs])
        result.write(TrainingSources.of(runs))
        result.write_weights(model, best_perplexity=math.exp(-mixed.mean()))
    return result
