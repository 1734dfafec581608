"""Chooses among a recogniser's hypotheses with the help of a language model."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from grounded_lm.errors import UserError
from grounded_lm.inference.archives import Span
from grounded_lm.inference.nbest import Utterance
from grounded_lm.inference.predictor import BadText, Predictor

# The tuning grid. Weights are relative to `balanced`, and bonuses are in nats a word.
_WEIGHTS = 2.0 ** np.linspace(-7, 7, 57)
_BONUSES = np.linspace(-6, 12, 37)
_NEIGHBOURS = 2

# For each span that has video, in any order: its index, its source video's name and its frames.
Footage = Callable[[Sequence[Span]], Iterator[tuple[int, str, np.ndarray]]]


class Evidence(NamedTuple):
    """What is known of one utterance's hypotheses, each [N], with the first pass's choice first."""

    first_pass: np.ndarray
    log_prob: np.ndarray
    num_words: np.ndarray


def gather(
    model: Predictor, utterances: Sequence[Utterance], source: Footage | None, name: str
) -> tuple[list[Evidence], list[str | None]]:
    """Scores every hypothesis once. Also returns each utterance's source video, if it has one."""
    videos: dict[int, str | None] = {}

    def jobs() -> Iterator[tuple[list[str], np.ndarray | None]]:
        spans = [utterance.place for utterance in utterances]
        for index, video, frames in source(spans) if source else ():
            videos[index] = video
            yield utterances[index].texts, frames
        if source and not videos:
            raise UserError(
                f"no utterance of {name} has video: nothing usable is named like "
                f'{spans[0].recording!r}. Name the clips with --segments or a "clip" key.'
            )
        for index in sorted(set(range(len(utterances))) - videos.keys()):
            videos[index] = None
            yield utterances[index].texts, None

    lists, clips = itertools.tee(jobs())
    try:
        scored = model.score_nbest((job[0] for job in lists), (job[1] for job in clips))
    except BadText as error:
        id = next(utterance.id for utterance in utterances if error.text in utterance.texts)
        raise UserError(f"{name}, utterance {id!r}: {error}") from error
    by_index = dict(zip(videos, scored, strict=True))
    evidence = [
        Evidence(
            np.array(u.scores), *np.transpose([(s.log_prob, s.num_words) for s in by_index[i]])
        )
        for i, u in enumerate(utterances)
    ]
    return evidence, [videos[index] for index in range(len(utterances))]


@dataclasses.dataclass(frozen=True)
class Weights:
    """A hypothesis scores first_pass + lm_weight * log_prob + word_bonus * num_words."""

    lm_weight: float
    word_bonus: float = 0.0

    def choose(self, evidence: Evidence) -> int:
        return int(_best(evidence, np.array(self.lm_weight), np.array(self.word_bonus)))


def _best(evidence: Evidence, lm_weight: np.ndarray, word_bonus: np.ndarray) -> np.ndarray:
    """Maps weights of any one shape to the winning hypothesis of each."""
    added = lm_weight[..., None] * evidence.log_prob + word_bonus[..., None] * evidence.num_words
    return np.asarray(np.argmax(evidence.first_pass + added, axis=-1))


def balanced(lists: Sequence[Evidence]) -> Weights:
    """Gives the two scores the same spread within a typical list. It needs no references."""

    def spread(scores: Sequence[np.ndarray]) -> float:
        varied = [float(np.std(row)) for row in scores if np.ptp(row) > 0]
        return float(np.median(varied)) if varied else 1.0

    return Weights(spread([e.first_pass for e in lists]) / spread([e.log_prob for e in lists]))


def tune(lists: Sequence[Evidence], errors: Sequence[np.ndarray]) -> Weights:
    """Finds weights that make few errors, given each hypothesis's count of them.

    The count is a jagged function of the weights, and its lowest point is partly luck. So each
    point of the grid is judged by the mean of its neighbourhood. If the winner does no better than
    the first pass, the weights are zero.
    """
    weights, bonuses = np.meshgrid(balanced(lists).lm_weight * _WEIGHTS, _BONUSES, indexing="ij")
    bonuses = weights * bonuses
    surface = np.zeros(weights.shape)
    for evidence, counts in zip(lists, errors, strict=True):
        surface += counts[_best(evidence, weights, bonuses)]
    padded = np.pad(surface, _NEIGHBOURS, mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, [2 * _NEIGHBOURS + 1] * 2)
    smooth = windows.mean(axis=(-2, -1))
    # On a plateau, stay near the balanced weight and no bonus.
    distance = np.abs(np.log2(_WEIGHTS))[:, None] + np.abs(_BONUSES)
    first_pass = sum(counts[0] for counts in errors)
    best = np.lexsort([distance.ravel(), smooth.ravel(), surface.ravel() >= first_pass])[0]
    if surface.flat[best] >= first_pass:
        return Weights(0.0)
    return Weights(float(weights.flat[best]), float(bonuses.flat[best]))
