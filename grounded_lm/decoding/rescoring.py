"""Chooses among a recogniser's hypotheses with the help of a language model."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from grounded_lm.errors import UserError
from grounded_lm.formats.archives import Span
from grounded_lm.formats.nbest import Utterance
from grounded_lm.serving.predictor import BadText, Predictor, Score

_FLOORS = (None, -16.0, -13.0, -12.0, -11.0, -10.0, -9.0, -7.0)  # In nats a word.
_ERROR_COST = 3.0  # In nats: how much less a hypothesis counts as right for each further error.
_UNTUNED_FLOOR = -10.0
_LISTS_AT_ONCE = 256

# For each span that has video, in any order: its index, its source video's name and its frames.
Footage = Callable[[Sequence[Span]], Iterator[tuple[int, str, np.ndarray]]]


class Evidence(NamedTuple):
    """What is known of one utterance's N hypotheses, with the first pass's choice first."""

    first_pass: np.ndarray  # [N]
    word_log_probs: np.ndarray  # [N, W], with the end of the sentence, and padded with 0.
    num_words: np.ndarray  # [N]

    @classmethod
    def of(cls, utterance: Utterance, scores: Sequence[Score]) -> "Evidence":
        rows = [[sum(s.token_log_probs[word]) for word in s.word_slices()] for s in scores]
        padded = np.array([*itertools.zip_longest(*rows, fillvalue=0.0)]).T
        return cls(np.array(utterance.scores), padded, np.array([s.num_words for s in scores]))

    def log_prob(self, floor: float | None) -> np.ndarray:
        """A model spells an unfamiliar word at a cost that would outvote any acoustic evidence."""
        return np.asarray(self.word_log_probs.clip(min=floor or -math.inf).sum(axis=1))


def gather(
    model: Predictor, utterances: Sequence[Utterance], source: Footage | None, name: str
) -> tuple[list[Evidence], list[str | None]]:
    """Scores every hypothesis once. Also returns each utterance's source video, if it has one."""
    videos: dict[int, str | None] = {}

    def jobs() -> Iterator[tuple[int, np.ndarray | None]]:
        spans = [utterance.place for utterance in utterances]
        for index, video, frames in source(spans) if source else ():
            videos[index] = video
            yield index, frames
        if source and not videos:
            raise UserError(
                f"no utterance of {name} has video: nothing usable is named like "
                f'{spans[0].recording!r}. Name the clips with --segments or a "clip" key.'
            )
        for index in sorted(set(range(len(utterances))) - videos.keys()):
            videos[index] = None
            yield index, None

    evidence: dict[int, Evidence] = {}
    pending = jobs()
    while batch := list(itertools.islice(pending, _LISTS_AT_ONCE)):
        indices, clips = zip(*batch, strict=True)
        try:
            scored = model.score_nbest([utterances[i].texts for i in indices], clips, tokens=True)
        except BadText as error:
            id = next(utterance.id for utterance in utterances if error.text in utterance.texts)
            raise UserError(f"{name}, utterance {id!r}: {error}") from error
        for index, scores in zip(indices, scored, strict=True):
            evidence[index] = Evidence.of(utterances[index], scores)
    order = range(len(utterances))
    return [evidence[index] for index in order], [videos[index] for index in order]


@dataclasses.dataclass(frozen=True)
class Weights:
    """A hypothesis scores first_pass + lm_weight * log_prob + word_bonus * num_words."""

    lm_weight: float
    word_bonus: float = 0.0
    word_floor: float | None = None  # The least that one word adds to log_prob. It is negative.

    def choose(self, evidence: Evidence) -> int:
        added = self.lm_weight * evidence.log_prob(self.word_floor)
        return int(np.argmax(evidence.first_pass + added + self.word_bonus * evidence.num_words))


def balanced(lists: Sequence[Evidence]) -> Weights:
    """Gives the two scores the same spread within a typical list. It needs no references."""

    def spread(scores: Sequence[np.ndarray]) -> float:
        varied = [float(np.std(row)) for row in scores if np.ptp(row) > 0]
        return float(np.median(varied)) if varied else 1.0

    own = spread([known.log_prob(_UNTUNED_FLOOR) for known in lists])
    return Weights(spread([known.first_pass for known in lists]) / own, 0.0, _UNTUNED_FLOOR)


def _fit(features: np.ndarray, credit: np.ndarray, sizes: np.ndarray) -> tuple[float, np.ndarray]:
    """Fits a softmax over each list, on features [N, K], to give most mass to `credit` [N].

    The lists lie end to end and have these `sizes`. Returns the loss and the coefficients [K].
    """
    starts = np.cumsum(sizes) - sizes

    def softmax(scores: np.ndarray) -> tuple[np.ndarray, float]:
        normalizers = np.logaddexp.reduceat(scores, starts)
        return np.exp(scores - np.repeat(normalizers, sizes)), float(normalizers.sum())

    def loss(at: np.ndarray) -> float:
        # The small penalty keeps the coefficients finite where they could get every list right.
        return softmax(features @ at)[1] - softmax(features @ at + credit)[1] + 0.01 * at @ at

    at = np.zeros(features.shape[1])
    for _ in range(40):  # Newton's method, with halved steps where a whole one overshoots.
        ours, wanted = softmax(features @ at)[0], softmax(features @ at + credit)[0]
        means = np.add.reduceat(ours[:, None] * features, starts)
        curvature = (ours * features.T) @ features - means.T @ means + 0.02 * np.eye(len(at))
        step = np.linalg.solve(curvature, (wanted - ours) @ features - 0.02 * at)
        before = loss(at)
        at = next((at + s * step for s in 0.5 ** np.arange(12) if loss(at + s * step) < before), at)
        if before - loss(at) < 1e-6:
            break
    return loss(at), at


def tune(lists: Sequence[Evidence], errors: Sequence[np.ndarray]) -> Weights:
    """Finds the weights under which the hypotheses with fewest errors are likeliest.

    The error count itself is a jagged function of the weights, whose lowest point is partly luck.
    If the result does no better than the first pass, the weights are zero.
    """
    sizes = np.array([len(counts) for counts in errors])
    credit = np.concatenate([_ERROR_COST * (counts.min() - counts) for counts in errors])
    fits = []
    for floor in _FLOORS:
        rows = [np.stack([e.first_pass, e.log_prob(floor), e.num_words], axis=1) for e in lists]
        features = np.concatenate([row - row[0] for row in rows])
        scales = np.where(features.any(axis=0), np.sqrt(np.mean(features**2, axis=0)), 1.0)
        loss, fitted = _fit(features / scales, credit, sizes)
        # The first pass keeps a say, however small, since the other weights are relative to it.
        fitted[0] = max(fitted[0], 1e-3)
        first_pass, language, bonus = (fitted / scales).tolist()
        fits.append((loss, Weights(max(language, 0) / first_pass, bonus / first_pass, floor)))
    best = min(fits, key=lambda fit: fit[0])[1]
    change = sum(
        counts[best.choose(e)] - counts[0] for e, counts in zip(lists, errors, strict=True)
    )
    return best if change < 0 else Weights(0.0)
