"""Chooses among a recogniser's hypotheses with the help of a language model."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from grounded_lm.errors import UserError
from grounded_lm.inference.archives import Span
from grounded_lm.inference.nbest import Utterance
from grounded_lm.inference.predictor import BadText, Predictor, Score

# The tuning grid. Weights are relative to `balanced`. Bonuses and floors are in nats a word.
_WEIGHTS = 2.0 ** np.linspace(-7, 7, 57)
_BONUSES = np.linspace(-6, 12, 37)
_FLOORS = (None, -16.0, -13.0, -11.0, -9.0, -7.0)
_NEIGHBOURS = 2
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
        weight, bonus = np.array(self.lm_weight), np.array(self.word_bonus)
        return int(_best(evidence, weight, bonus, self.word_floor))


def _best(
    known: Evidence, weight: np.ndarray, bonus: np.ndarray, floor: float | None
) -> np.ndarray:
    """Maps weights and bonuses of any one shape to the winning hypothesis of each."""
    added = weight[..., None] * known.log_prob(floor) + bonus[..., None] * known.num_words
    return np.asarray(np.argmax(known.first_pass + added, axis=-1))


def balanced(lists: Sequence[Evidence]) -> Weights:
    """Gives the two scores the same spread within a typical list. It needs no references."""

    def spread(scores: Sequence[np.ndarray]) -> float:
        varied = [float(np.std(row)) for row in scores if np.ptp(row) > 0]
        return float(np.median(varied)) if varied else 1.0

    own = spread([known.log_prob(_UNTUNED_FLOOR) for known in lists])
    return Weights(spread([known.first_pass for known in lists]) / own, 0.0, _UNTUNED_FLOOR)


def tune(lists: Sequence[Evidence], errors: Sequence[np.ndarray]) -> Weights:
    """Finds weights that make few errors, given each hypothesis's count of them.

    The count is a jagged function of the weights, and its lowest point is partly luck. So each
    point of the grid is judged by the mean of its neighbourhood. If none does better than the
    first pass, the weights are zero.
    """
    weights, bonuses = np.meshgrid(balanced(lists).lm_weight * _WEIGHTS, _BONUSES, indexing="ij")
    bonuses = weights * bonuses
    surface = np.zeros([len(_FLOORS), *weights.shape])
    for known, counts in zip(lists, errors, strict=True):
        surface += [counts[_best(known, weights, bonuses, floor)] for floor in _FLOORS]
    padded = np.pad(surface, [(0, 0), *[(_NEIGHBOURS, _NEIGHBOURS)] * 2], mode="edge")
    size = 2 * _NEIGHBOURS + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, (1, size, size))
    smooth = windows.mean(axis=(-3, -2, -1))
    useless = surface >= sum(counts[0] for counts in errors)
    if useless.all():
        return Weights(0.0)
    # On a plateau, stay near the balanced weight and no bonus.
    distance = np.abs(np.log2(_WEIGHTS))[:, None] + np.abs(_BONUSES) + np.zeros_like(surface)
    best = np.lexsort([distance.ravel(), smooth.ravel(), useless.ravel()])[0]
    floor, point = divmod(int(best), weights.size)
    return Weights(float(weights.flat[point]), float(bonuses.flat[point]), _FLOORS[floor])
