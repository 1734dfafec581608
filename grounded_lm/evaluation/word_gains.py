"""What video adds to each word of a sentence, in nats, for the report."""

import collections
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from grounded_lm.data.records import Clip
from grounded_lm.serving.predictor import Score
from grounded_lm.text import word_pieces

END = "[end]"


class Piece(NamedTuple):
    text: str
    gain: float | None  # None where the baseline's tokenizer parts the text elsewhere.


class Word(NamedTuple):
    text: str
    gain: float | None
    pieces: list[Piece]


class MeanGain(NamedTuple):
    gain: float
    text: str
    uses: int


class Sentence(NamedTuple):
    clip: Clip
    score: Score
    baseline: Score

    @property
    def gain(self) -> float:
        return self.score.log_prob - self.baseline.log_prob

    def _pieces(self, word: str, tokens: slice, word_gain: float | None) -> list[Piece]:
        own, base = self.score, self.baseline
        texts = [token.removeprefix(word_pieces.SUFFIX).strip() for token in own.tokens[tokens]]
        if "".join(texts) != word:  # They are bytes, or the end of the sentence.
            return [Piece(word, word_gain)]
        if own.tokens != base.tokens:
            return [Piece(text, word_gain) for text in texts]
        pairs = zip(texts, own.token_log_probs[tokens], base.token_log_probs[tokens], strict=True)
        return [Piece(text, ours - theirs) for text, ours, theirs in pairs]

    def words(self) -> list[Word]:
        """The last is the end of the sentence."""
        own_slices, base_slices = self.score.word_slices(), self.baseline.word_slices()
        words = []
        for index, text in enumerate([*self.score.words, END]):
            gain = None
            if len(own_slices) == len(base_slices):
                gain = sum(self.score.token_log_probs[own_slices[index]])
                gain -= sum(self.baseline.token_log_probs[base_slices[index]])
            words.append(Word(text, gain, self._pieces(text, own_slices[index], gain)))
        return words


def mean_gains(sentences: Iterable[Sentence], min_uses: int) -> list[MeanGain]:
    """The words that are used often enough, from the least gain to the most."""
    gains = collections.defaultdict(list)
    for sentence in sentences:
        for word in sentence.words()[:-1]:
            if word.gain is not None and word.text not in word_pieces.RESERVED:
                gains[word.text.lower()].append(word.gain)
    means = []
    for text, values in gains.items():
        if len(values) >= min_uses:
            means.append(MeanGain(statistics.fmean(values), text, len(values)))
    return sorted(means)
