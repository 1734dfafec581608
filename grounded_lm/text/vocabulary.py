"""Learning a vocabulary from word counts."""

import collections
import math
import string
from collections.abc import Mapping, Sequence

from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner

from grounded_lm.text.word_pieces import RESERVED, SUFFIX, UNKNOWN_MARK, WordPieces

# Always present, so that a small corpus can still spell the words that it never saw.
_BASIC_ALPHABET = string.ascii_lowercase + string.digits + "'"
_MAX_WORD_BYTES = 100  # The tokenizer maps longer words to UNK.
_MAX_PIECE_LENGTH = 50
_ITERATIONS = 4

_Counts = Sequence[tuple[str, int]]


def _by_count(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def _alphabet(words: _Counts, room: int, min_count: int) -> list[str]:
    """Single characters, as a word's start and as its continuation, most frequent first."""
    counts: collections.Counter[str] = collections.Counter()
    for word, count in words:
        counts[word[0]] += count
        for character in word[1:]:
            counts[SUFFIX + character] += count
    basic = [prefix + character for character in _BASIC_ALPHABET for prefix in ("", SUFFIX)]
    # A character that is common anywhere in a word is kept wherever it was seen.
    totals: collections.Counter[str] = collections.Counter()
    for entry, count in counts.items():
        totals[entry[-1]] += count
    seen = [entry for entry, _ in _by_count(counts) if totals[entry[-1]] >= min_count]
    return list(dict.fromkeys([*seen, *basic]))[:room]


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


def learn(counts: Mapping[str, int], mode: str, size: int, min_count: int) -> WordPieces:
    """A tokenizer of at most `size` entries, each seen `min_count` times or a single character.

    `counts` are of normalised words. Their order does not matter.
    """
    words = [
        (word, count)
        for word, count in _by_count(counts)
        if UNKNOWN_MARK not in word and len(word.encode()) <= _MAX_WORD_BYTES
    ]
    room = size - len(RESERVED)
    if mode == "word":
        # Where no word is frequent, rare words are better than none.
        entries = [word for word, count in words if count >= min_count] or [w for w, _ in words]
    else:
        entries = _alphabet(words, room, min_count)
        entries += _pieces(words, room - len(entries), min_count)
    return WordPieces([*RESERVED, *entries[:room]], mode)
