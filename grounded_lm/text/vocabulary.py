"""Learning a vocabulary from word counts."""

import collections
import math
import string
from collections.abc import Mapping, Sequence

from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner

from grounded_lm.text.normalization import UNKNOWN_MARK
from grounded_lm.text.word_pieces import BYTE_ENTRIES, RESERVED, SUFFIX, WordPieces

# Every ASCII character that normalised text can hold. With bytes for the rest, they spell any word.
_ASCII = string.ascii_lowercase + string.digits + "$%+=&@#<>.-" + "',:/*^"
_ASCII_ENTRIES = [prefix + character for character in _ASCII for prefix in ("", SUFFIX)]
_MAX_WORD_BYTES = 100  # Of a whole word that gets an entry in the `word` mode.
_MAX_PIECE_LENGTH = 50
_ITERATIONS = 4

_Counts = Sequence[tuple[str, int]]


def _by_count(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def _alphabet(words: _Counts, room: int, min_count: int) -> list[str]:
    """Characters beyond ASCII, as a word's start and as its continuation, most frequent first."""
    counts: collections.Counter[str] = collections.Counter()
    for word, count in words:
        counts[word[0]] += count
        for character in word[1:]:
            counts[SUFFIX + character] += count
    # A character that is common anywhere in a word is kept wherever it was seen.
    totals: collections.Counter[str] = collections.Counter()
    for entry, count in counts.items():
        totals[entry[-1]] += count
    seen = [entry for entry, _ in _by_count(counts) if totals[entry[-1]] >= min_count]
    return [entry for entry in seen if not entry.isascii()][:room]


def _pieces(words: _Counts, room: int, min_count: int) -> list[str]:
    """Pieces of two or more characters, most frequent first."""
    words = [(word, count) for word, count in words if len(word) <= _MAX_PIECE_LENGTH]
    if not words or not room:
        return []
    settings = dict.fromkeys(learner.Params._fields) | {
        "num_iterations": _ITERATIONS,
        "max_token_length": _MAX_PIECE_LENGTH,
        "include_joiner_token": True,
        "joiner": SUFFIX,
        "reserved_tokens": [],
    }
    # The library bisects for the threshold, with some twenty passes over the words. By Zipf's
    # law the size falls about as the threshold rises, so one or two passes come close enough.
    threshold = max(min_count, words[room][1] if room < len(words) else 0)
    while True:
        learned = learner.learn_with_thresh(words, threshold, learner.Params(**settings))
        pieces = [piece for piece in learned if len(piece.removeprefix(SUFFIX)) > 1]
        if len(pieces) <= 1.25 * room:
            return pieces[:room]
        threshold = math.ceil(threshold * len(pieces) / (1.1 * room))


def _whole_words(words: _Counts, room: int, min_count: int) -> list[str]:
    words = [(word, count) for word, count in words if len(word.encode()) <= _MAX_WORD_BYTES]
    frequent = [word for word, count in words if count >= min_count]
    # Where no word is frequent, rare words are better than none.
    return (frequent or [word for word, _ in words])[:room]


def learn(counts: Mapping[str, int], mode: str, size: int, min_count: int) -> WordPieces:
    """A tokenizer of at most `size` entries, each seen `min_count` times or needed for spelling.

    Word pieces always get ASCII and the bytes, even where `size` is too small for them.
    `counts` are of normalised words. Their order does not matter.
    """
    words = [(word, count) for word, count in _by_count(counts) if UNKNOWN_MARK not in word]
    room = size - len(RESERVED)
    if mode == "word":
        return WordPieces([*RESERVED, *_whole_words(words, room, min_count)], mode)
    room = max(room - len(_ASCII_ENTRIES) - len(BYTE_ENTRIES), 0)
    alphabet = _alphabet(words, room, min_count)
    pieces = _pieces(words, room - len(alphabet), min_count)
    return WordPieces([*RESERVED, *pieces, *alphabet, *_ASCII_ENTRIES, *BYTE_ENTRIES], mode)
