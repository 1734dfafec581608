"""Makes one run out of several, with weights that maximise the validation likelihood."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from grounded_lm.data.batches import Batch
from grounded_lm.data.dataset import Dataset
from grounded_lm.decoding import scoring
from grounded_lm.errors import UserError
from grounded_lm.evaluation import perplexity
from grounded_lm.models.contract import Context
from grounded_lm.models.mixture import Mixture, mixture_config
from grounded_lm.runs import Run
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


def _token_log_probs(runs: Sequence[Run], dataset: Dataset) -> np.ndarray:
    config = mixture_config([run.config.model for run in runs], ())
    batches = perplexity.batches_of(
        lambda: itertools.islice(dataset.clips("validation"), TUNING_CLIPS), dataset.width, config
    )
    models = [run.model for run in runs]

    @tf.function(input_signature=[batches.element_spec], autograph=False)
    def score(batch: Batch) -> tf.Tensor:
        context = Context(batch.frames, batch.num_frames)
        scores = [scoring.score_tree(model, context, batch.sentences) for model in models]
        return tf.stack([tf.boolean_mask(each, batch.sentences.mask) for each in scores])

    return np.concatenate([score(batch) for batch in batches], axis=1)


def _check(runs: Sequence[Run], dataset: Dataset, weights: Sequence[float]) -> None:
    if len(runs) < 2:
        raise UserError("--models needs at least two runs, separated by commas.")
    for first, second in itertools.combinations(runs, 2):
        first.require_match(second)
    for run in runs:
        run.require_match(dataset)
    if len({run.config.model.frame_lag for run in runs if run.config.model.aligned}) > 1:
        raise UserError("the models differ in model.frame_lag, so they cannot be mixed.")
    if weights and not (len(weights) == len(runs) and min(weights) >= 0 < sum(weights) < math.inf):
        raise UserError(f"--weights needs {len(runs)} numbers, none negative and not all 0.")
    dataset.require("validation")


def describe(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """What a mixture records about its members."""
    return [{"path": run.path, "preset": run.config.preset, **run.metrics} for run in runs]


def combine(runs: Sequence[Run], dataset: Dataset, out: str, weights: Sequence[float] = ()) -> Run:
    """Writes the mixture of `runs` to the new folder `out`. Given `weights` are not tuned."""
    files.require_own_folder(out)
    _check(runs, dataset, weights)
    log_probs = _token_log_probs(runs, dataset)
    shares = np.divide(weights, sum(weights)) if weights else best_weights(log_probs)
    mixed = np.logaddexp.reduce(np.log(shares[shares > 0, None]) + log_probs[shares > 0], axis=0)

    model = mixture_config([run.config.model for run in runs], shares.tolist())
    lead = next((run for run in runs if run.config.task == "caption"), runs[0]).config
    task = lead.task if model.generates else "score"
    provenance = {
        "members": describe(runs),
        "datasets": [
            *{d["hash"]: d for run in runs for d in run.provenance.get("datasets", [])}.values()
        ],
        "tuned_on": {"path": dataset.path, "hash": dataset.hash},
    }
    config = dataclasses.replace(lead, preset="mixture", task=task, model=model)
    features = next((run.features for run in runs if run.features), None)
    result = Run(out, config, features, runs[0].tokenizer, provenance)
    result.write()
    result.write_weights(
        Mixture(model, [run.model for run in runs]), best_perplexity=math.exp(-mixed.mean())
    )
    return result
