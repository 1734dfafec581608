"""The family's tokenizer: a text is scored as the assistant's answer to the prompt.

Recognisers and subtitles differ in capitals and final marks, which nobody speaks. So "THE CAT",
"the cat" and "The cat?" are all read as " The cat", and the full stop is the end token.
"""

import functools
import re
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from grounded_lm.models.smolvlm import prompt
from grounded_lm.text import normalization, splitting
from grounded_lm.text.byte_pairs import BytePairs
from grounded_lm.text.tokenizer import NO_TOKEN, Encoded

_CASED_POINTS = 0x2000  # Latin, Greek, Cyrillic and Armenian lie below this code point.
_TIDYING = (
    (f"[{normalization.SPACES}]+", " "),
    (r"^ |[ .,;:!?…。，、！？]+$", ""),  # A leading space, and final marks.
)
_ENGLISH_I = (r" i( |'|$)", r" I\1")
# Search writes one line, and can end it only with the full stop. So it must avoid control
# characters, and other ways to end a sentence, such as "?" or the single piece `".`.
_NOT_IN_A_CAPTION = re.compile(rb"[\x00-\x1f\x7f.!?]")


@functools.cache
def _case_table(convert: Callable[[str], str]) -> np.ndarray:
    table = np.arange(_CASED_POINTS, dtype=np.int32)
    for point in range(_CASED_POINTS):
        converted = convert(chr(point))
        if len(converted) == 1:
            table[point] = ord(converted)
    return table


def _change_case(points: tf.Tensor, convert: Callable[[str], str], where: tf.Tensor) -> tf.Tensor:
    converted = tf.gather(_case_table(convert), tf.minimum(points, _CASED_POINTS - 1))
    return tf.where(where & (points < _CASED_POINTS), converted, points)


def as_answers(texts: tf.Tensor) -> tf.Tensor:
    """Writes texts [B] as the model writes a sentence, up to its full stop."""
    texts = splitting.valid_utf8(texts)
    for pattern, rewrite in _TIDYING:
        texts = tf.strings.regex_replace(texts, pattern, rewrite)

    decoded = tf.strings.unicode_decode(texts, "UTF-8")
    rows = decoded.value_rowids()
    all_capitals = tf.strings.regex_full_match(texts, r"\P{Ll}*")
    is_first = tf.equal(tf.range(tf.size(rows, tf.int64)), tf.gather(decoded.row_starts(), rows))
    points = _change_case(decoded.values, str.lower, tf.gather(all_capitals, rows))
    points = _change_case(points, str.title, is_first)
    texts = tf.strings.unicode_encode(decoded.with_values(points), "UTF-8")

    texts = tf.strings.regex_replace(texts, *_ENGLISH_I)
    return tf.where(tf.equal(texts, ""), "", " " + texts)


def _words_of_bytes(answers: tf.Tensor, offsets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Counts words as word pieces do, so that perplexities per word compare.

    Returns the word [P] at each offset into the answers laid end to end, and each answer's count.
    All of "well-known" belongs to its first word, and a lone dash to the word before it.
    """
    written = splitting.split_written_words(answers)
    counts = tf.cast(splitting.split_words(written.values).row_lengths(), tf.int32)
    running = tf.pad(tf.cumsum(counts), [[1, 0]])
    at_answers = tf.gather(running, written.row_splits)
    before = running[:-1] - tf.gather(at_answers, written.value_rowids())
    words = tf.where(counts > 0, before, tf.maximum(before - 1, 0))

    # Written words hold every byte but the spaces. A space goes with what follows it.
    is_written = tf.not_equal(tf.io.decode_raw(tf.strings.reduce_join(answers), tf.uint8), ord(" "))
    written_before = tf.gather(tf.cumsum(tf.cast(is_written, tf.int32), exclusive=True), offsets)
    ends = tf.cumsum(tf.strings.length(written.values))
    holder = tf.searchsorted(ends, written_before, side="right")
    return tf.gather(words, holder), at_answers[1:] - at_answers[:-1]


class Answers:
    """See `text.tokenizer.Tokenizer`. A scored text may hold full stops. A caption cannot."""

    unknown_id = None

    def __init__(self, byte_pairs: BytePairs) -> None:
        for token in (prompt.START, prompt.END, prompt.AROUND_FRAME, prompt.WHOLE_FRAME):
            if token not in byte_pairs.control_ids:
                raise ValueError(f"it lacks {token}")
        self.byte_pairs = byte_pairs
        self.hash = byte_pairs.hash
        self.start_id = byte_pairs.spellings.index(b":")  # The prompt ends in "Assistant:".
        self.end_id = byte_pairs.spellings.index(b".")

    def __len__(self) -> int:
        return len(self.byte_pairs)

    def __str__(self) -> str:
        return f"a byte-pair tokenizer of {len(self):,} entries ({self.hash[:8]})"

    @functools.cached_property
    def reserved_ids(self) -> list[int]:
        reserved = []
        for id, spelling in enumerate(self.byte_pairs.spellings):
            is_control = not spelling
            if is_control or (_NOT_IN_A_CAPTION.search(spelling) and id != self.end_id):
                reserved.append(id)
        return reserved

    def encode(self, texts: tf.Tensor) -> Encoded:
        answers = as_answers(texts)
        pieces, offsets = self.byte_pairs.encode(answers)
        piece_words, num_words = _words_of_bytes(answers, offsets)
        return Encoded(pieces, pieces.with_values(piece_words), num_words)

    def spell(self, ids: tf.Tensor) -> tf.Tensor:
        """A piece keeps its leading space. A byte that is only part of a character reads \\xe4."""
        shown = [piece.decode(errors="backslashreplace") for piece in self.byte_pairs.spellings]
        return tf.gather(tf.constant(["", *shown]), ids - NO_TOKEN)

    def decode(self, ids: tf.Tensor) -> tf.Tensor:
        pieces = tf.gather(tf.constant([b"", *self.byte_pairs.spellings]), ids - NO_TOKEN)
        texts = splitting.valid_utf8(tf.strings.reduce_join(pieces, axis=-1))
        # Pieces of characters can add up to a control character, which no terminal should get.
        texts = tf.strings.regex_replace(texts, r"\p{Cc}", " ")
        return tf.strings.regex_replace(texts, r"^ +|[ .]+$", "")

    def to_files(self) -> dict[str, bytes]:
        """Nothing: it comes with the pretrained weights, and an export holds it in its graph."""
        return {}
