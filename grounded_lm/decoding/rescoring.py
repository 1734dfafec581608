"""Chooses among a recogniser's hypotheses with the help of language models.

N is the number of hypotheses in a list, and W the most words that one of them has.
"""

import collections
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

DEFAULT_FLOOR = -10.0  # In nats a word.
# Between these costs of a word, in nats, a model's default weight falls from _FULL_SAY to nothing.
_FITS_WELL, _DOES_NOT_FIT = 3.5, 5.8
_FULL_SAY = 1.5  # In units of the first pass's spread.
_ENOUGH_LISTS = 20  # To judge how a model fits one recording.

_WORD_BYTES = 16  # A longer run of text, as in a script without spaces, stands for several words.
_BYTE_LOG_PROB = -float(np.log(256))  # Of each byte of a word that a model cannot spell.
_STRANGE_WORD = -14.0  # In nats. A model that gives a word less does not recognise it.
_UNREADABLE = 0.8  # A lower share of strange words also hits right sentences with a rare word.
_MARGIN = 1.0  # In nats: how far what a model cannot read stays below what it can.


class Word(NamedTuple):
    log_prob: float
    num_bytes: float  # 0 for the end of the sentence.
    unknown: bool = False  # The tokenizer cannot spell it.


class Reading(NamedTuple):
    """What one model makes of each word of a list. The arrays are [N, W], padded with 0."""

    word_log_probs: np.ndarray
    num_bytes: np.ndarray
    unknown: np.ndarray

    @classmethod
    def of(cls, hypotheses: Sequence[Sequence[Word]]) -> "Reading":
        padded = np.zeros([len(hypotheses), max(map(len, hypotheses)), len(Word._fields)])
        for row, words in zip(padded, hypotheses, strict=True):
            row[: len(words)] = words
        return cls(padded[..., 0], padded[..., 1], padded[..., 2].astype(bool))

    @property
    def _sizes(self) -> np.ndarray:
        """How many ordinary words each word stands for [N, W]."""
        return np.maximum(self.num_bytes / _WORD_BYTES, 1.0)

    @property
    def lengths(self) -> np.ndarray:
        """Each hypothesis's length in ordinary words, with the end of the sentence [N]."""
        return np.sum(self._sizes * (self.num_bytes > 0), axis=1) + 1

    @property
    def strange_share(self) -> np.ndarray:
        """The share of each hypothesis's bytes that are in words the model does not know [N]."""
        strange = self.unknown | (self.word_log_probs < _STRANGE_WORD * self._sizes)
        strange_bytes = np.sum(self.num_bytes * strange, axis=1)
        return strange_bytes / np.maximum(self.num_bytes.sum(axis=1), 1)

    def log_prob(self, floor: float | None) -> np.ndarray:
        """Each hypothesis's log-probability [N], in which no known word counts less than `floor`.

        Without a floor, spelling out one unfamiliar name could outvote any acoustic evidence. But a
        floor makes nonsense cheap, and so does a tokenizer's one token for all unknown words. So
        what the model cannot read never scores above what it can.
        """
        spelling = (self.num_bytes + 1) * _BYTE_LOG_PROB
        words = self.word_log_probs + np.where(self.unknown, spelling, 0.0)
        if floor is not None:
            words = np.maximum(words, floor * self._sizes)
        worst_known_word = words.min(where=~self.unknown, initial=0.0)
        words = np.where(self.unknown, np.minimum(words, worst_known_word - _MARGIN), words)

        totals = words.sum(axis=1)
        unreadable = self.strange_share > _UNREADABLE
        worst_readable = totals.min(where=~unreadable, initial=0.0)
        return np.where(unreadable, np.minimum(totals, worst_readable - _MARGIN), totals)


class Evidence(NamedTuple):
    """What is known of one utterance's hypotheses, with the first pass's choice first."""

    first_pass: np.ndarray  # [N]
    num_words: np.ndarray  # [N]
    with_video: tuple[Reading, ...]  # One for each model.
    # The same without the video. Where a model saw none anyway, it is the very same Reading.
    blind: tuple[Reading, ...]
    source: str | None = None  # The source video, if the utterance has video.
    recording: str = ""

    def blinded(self) -> "Evidence":
        return self._replace(with_video=self.blind)


def _nats_per_word(readings: Sequence[Reading]) -> float:
    """What a word costs a model, in the hypothesis of each list that suits it best."""
    choices = [reading for reading in readings if len(reading.lengths) > 1]
    costs = [np.min(-reading.log_prob(DEFAULT_FLOOR) / reading.lengths) for reading in choices]
    return float(np.mean(costs)) if costs else 0.0


def fits(lists: Sequence[Evidence]) -> np.ndarray:
    """How well each model predicts the speech around each list [lists, models], from 0 to 1.

    Each long recording is judged on its own, and the short ones together.
    """
    lengths = collections.Counter(evidence.recording for evidence in lists)
    groups = collections.defaultdict(list)
    for index, evidence in enumerate(lists):
        is_long = lengths[evidence.recording] >= _ENOUGH_LISTS
        groups[evidence.recording if is_long else None].append(index)
    found = np.zeros([len(lists), len(lists[0].with_video)])
    for indices in groups.values():
        for model in range(found.shape[1]):
            cost = _nats_per_word([lists[index].with_video[model] for index in indices])
            found[indices, model] = np.interp(cost, [_FITS_WELL, _DOES_NOT_FIT], [1.0, 0.0])
    return found


@dataclasses.dataclass(frozen=True)
class Weights:
    """A hypothesis scores first_pass + word_bonus * num_words, and for each model
    lm_weight * its log_prob with the video + blind_weight * its log_prob without."""

    lm_weights: tuple[float, ...]
    blind_weights: tuple[float, ...] = ()  # Those left out are 0.
    word_bonus: float = 0.0
    word_floor: float | None = None  # The least that one word adds to a log_prob. It is negative.
    by_fit: bool = False  # `choose_all` scales the weights by each recording's `fits`.

    def totals(self, evidence: Evidence) -> np.ndarray:
        totals = evidence.first_pass + self.word_bonus * evidence.num_words
        for weight, reading in zip(self.lm_weights, evidence.with_video, strict=True):
            totals = totals + weight * reading.log_prob(self.word_floor)
        for weight, reading in zip(self.blind_weights, evidence.blind, strict=False):
            totals = totals + weight * reading.log_prob(self.word_floor)
        return totals

    def choose(self, evidence: Evidence) -> int:
        return int(np.argmax(self.totals(evidence)))

    def _scaled(self, fit: np.ndarray) -> "Weights":
        return Weights(
            tuple(fit * self.lm_weights),
            tuple(fit[: len(self.blind_weights)] * self.blind_weights),
            fit.max() * self.word_bonus,
            self.word_floor,
        )

    def choose_all(self, lists: Sequence[Evidence]) -> list[int]:
        if not self.by_fit:
            return [self.choose(evidence) for evidence in lists]
        pairs = zip(lists, fits(lists), strict=True)
        return [self._scaled(fit).choose(evidence) for evidence, fit in pairs]


def _typical_spread(lists: Sequence[np.ndarray]) -> float:
    spreads = [float(np.std(scores)) for scores in lists if np.ptp(scores) > 0]
    return float(np.median(spreads)) if spreads else 1.0


def default_weights(lists: Sequence[Evidence]) -> Weights:
    """Weights that need no references, and leave the first pass alone if no model fits the speech.

    A model's scores are scaled to the first pass's spread in a typical list, and then by its worst
    fit. The bonus refunds a typical word, so that dropping words gains nothing.
    """
    first_pass_spread = _typical_spread([evidence.first_pass for evidence in lists])
    worst_fits = fits(lists).min(axis=0).tolist()
    lm_weights, word_bonus = [], 0.0
    for model, fit in enumerate(worst_fits):
        readings = [evidence.with_video[model] for evidence in lists]
        cost = _nats_per_word(readings)
        scores = []
        for reading, evidence in zip(readings, lists, strict=True):
            scores.append(reading.log_prob(DEFAULT_FLOOR) + cost * evidence.num_words)
        share = fit / sum(worst_fits) if fit else 0.0  # Several models share one say.
        weight = share * fit * _FULL_SAY * first_pass_spread / _typical_spread(scores)
        lm_weights.append(weight)
        word_bonus += weight * cost
    return Weights(tuple(lm_weights), (), word_bonus, DEFAULT_FLOOR)
