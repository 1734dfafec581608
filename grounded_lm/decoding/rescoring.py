"""Chooses among a recogniser's hypotheses with the help of language models.

N is the number of hypotheses in a list, and W the most words that one of them has.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

DEFAULT_FLOOR = -10.0  # In nats a word.

_WORD_BYTES = 16  # A longer run of text, as in a script without spaces, stands for several words.
_BYTE_LOG_PROB = -float(np.log(256))  # Of each byte of a word that a model cannot spell.
_STRANGE_WORD = -14.0  # In nats. A model that gives a word less does not recognise it.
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
        unreadable = self.strange_share > 0.5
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

    def blinded(self) -> "Evidence":
        return self._replace(with_video=self.blind)


@dataclasses.dataclass(frozen=True)
class Weights:
    """A hypothesis scores first_pass + word_bonus * num_words, and for each model
    lm_weight * its log_prob with the video + blind_weight * its log_prob without."""

    lm_weights: tuple[float, ...]
    blind_weights: tuple[float, ...] = ()  # Those left out are 0.
    word_bonus: float = 0.0
    word_floor: float | None = None  # The least that one word adds to a log_prob. It is negative.

    def totals(self, evidence: Evidence) -> np.ndarray:
        totals = evidence.first_pass + self.word_bonus * evidence.num_words
        for weight, reading in zip(self.lm_weights, evidence.with_video, strict=True):
            totals = totals + weight * reading.log_prob(self.word_floor)
        for weight, reading in zip(self.blind_weights, evidence.blind, strict=False):
            totals = totals + weight * reading.log_prob(self.word_floor)
        return totals

    def choose(self, evidence: Evidence) -> int:
        return int(np.argmax(self.totals(evidence)))


def _typical_spread(lists: Sequence[np.ndarray]) -> float:
    spreads = [float(np.std(scores)) for scores in lists if np.ptp(scores) > 0]
    return float(np.median(spreads)) if spreads else 1.0


def default_weights(lists: Sequence[Evidence]) -> Weights:
    """Gives the models together the first pass's spread in a typical list, without references."""
    first_pass_spread = _typical_spread([evidence.first_pass for evidence in lists])
    num_models = len(lists[0].with_video)
    lm_weights = []
    for model in range(num_models):
        readings = [evidence.with_video[model] for evidence in lists]
        spread = _typical_spread([reading.log_prob(DEFAULT_FLOOR) for reading in readings])
        lm_weights.append(first_pass_spread / spread / num_models)
    return Weights(tuple(lm_weights), word_floor=DEFAULT_FLOOR)
