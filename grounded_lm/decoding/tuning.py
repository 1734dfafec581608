"""Tunes the rescoring weights on lists whose errors are known.

The error count is a jagged function of the weights, whose lowest point is partly luck. So this fits
a softmax over each list, under which the hypotheses with the fewest errors are likeliest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from grounded_lm.decoding.rescoring import Evidence, Weights

_FLOORS = (None, -16.0, -13.0, -12.0, -11.0, -10.0, -9.0, -7.0)  # In nats a word.
_ERROR_COST = 3.0  # In nats: how much less a hypothesis counts as right for each further error.
_PENALTY = 0.01  # Keeps the coefficients finite where they could get every list right.
_LEAST_FIRST_PASS = 1e-3  # The first pass keeps a say, since the other weights are relative to it.


class _Fit(NamedTuple):
    loss: float
    weights: Weights


def _features(evidence: Evidence, floor: float | None, apart: bool) -> np.ndarray:
    """Returns [N, K]: the number of words, the first pass, and each model's log-probability.

    If `apart`, that comes as the score without video, and then what video adds to it. No column
    but the first may get a negative coefficient, which would reward unlikely text.
    """
    with_video = [reading.log_prob(floor) for reading in evidence.with_video]
    columns = with_video
    if apart:
        blind = [reading.log_prob(floor) for reading in evidence.blind]
        columns = [*blind, *np.subtract(with_video, blind)]
    features = np.stack([evidence.num_words, evidence.first_pass, *columns], axis=1)
    return features - features[0]


def _softmax_regression(
    features: np.ndarray, credit: np.ndarray, sizes: np.ndarray
) -> tuple[float, np.ndarray]:
    """Returns the loss and the coefficients [K] that give most mass to a high `credit` [N].

    The lists lie end to end in `features` [N, K], and have these `sizes`.
    """
    starts = np.cumsum(sizes) - sizes

    def softmax(scores: np.ndarray) -> tuple[np.ndarray, float]:
        log_normalizers = np.logaddexp.reduceat(scores, starts)
        return np.exp(scores - np.repeat(log_normalizers, sizes)), float(log_normalizers.sum())

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        scores = features @ coefficients
        predicted, log_all = softmax(scores)
        wanted, log_credited = softmax(scores + credit)
        loss = log_all - log_credited + _PENALTY * coefficients @ coefficients
        return loss, (predicted - wanted) @ features + 2 * _PENALTY * coefficients

    num_features = features.shape[1]
    bounds = [(None, None), (_LEAST_FIRST_PASS, None)] + [(0.0, None)] * (num_features - 2)
    found = optimize.minimize(
        loss_and_gradient, np.zeros(num_features), jac=True, method="L-BFGS-B", bounds=bounds
    )
    return float(found.fun), found.x


def _fit(
    lists: Sequence[Evidence], errors: Sequence[np.ndarray], floor: float | None, apart: bool
) -> _Fit:
    sizes = np.array([len(counts) for counts in errors])
    credit = np.concatenate([_ERROR_COST * (counts.min() - counts) for counts in errors])
    features = np.concatenate([_features(evidence, floor, apart) for evidence in lists])
    # Scaled features make the result the same in any unit of first-pass scores.
    scales = np.sqrt(np.mean(features**2, axis=0))
    scales[scales == 0] = 1.0
    loss, coefficients = _softmax_regression(features / scales, credit, sizes)

    coefficients = coefficients / scales
    word_bonus, _, *by_model = (coefficients / coefficients[1]).tolist()
    if not apart:
        return _Fit(loss, Weights(tuple(by_model), (), word_bonus, floor))
    lm_weights, blind_weights = [], []
    for model, (language, video) in enumerate(np.reshape(by_model, [2, -1]).T.tolist()):
        saw_video = any(e.with_video[model] is not e.blind[model] for e in lists)
        lm_weights.append(video if saw_video else language)
        blind_weights.append(language - lm_weights[-1])
    return _Fit(loss, Weights(tuple(lm_weights), tuple(blind_weights), word_bonus, floor))


def tune(
    lists: Sequence[Evidence], errors: Sequence[np.ndarray], apart: bool | None = None
) -> Weights:
    """Finds the weights for lists whose hypotheses have these `errors` [N].

    `apart` says whether the scores with and without video get a weight each. By default they do if
    that fits better by more than chance would. If the result does no better than the first pass,
    the weights are zero.
    """
    fits = [_fit(lists, errors, floor, bool(apart)) for floor in _FLOORS]
    best = min(fits, key=lambda fit: fit.loss)
    num_models = len(best.weights.lm_weights)
    if apart is None:
        separate = _fit(lists, errors, best.weights.word_floor, apart=True)
        # The Bayesian information criterion's price for one more weight for each model.
        if separate.loss < best.loss - num_models * max(np.log(len(lists)) / 2, 2.0):
            best = separate

    change = 0
    for evidence, counts in zip(lists, errors, strict=True):
        change += counts[best.weights.choose(evidence)] - counts[0]
    return best.weights if change < 0 else Weights((0.0,) * num_models)
