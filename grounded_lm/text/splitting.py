"""Texts to words, in TensorFlow ops.

TF Serving 2.20 is built without ICU's data, so case and accents are folded by tables in the graph.
"""

import enum
from collections.abc import Callable, Iterable

import numpy as np
import tensorflow as tf
import tensorflow_text as tf_text

from grounded_lm.text import normalization
from grounded_lm.text.normalization import UNKNOWN_MARK, UNSPACED

_CODE_POINTS = 0x110000
_MOST_ACCENTS = 3  # On one letter that Unicode has a single character for.

_RELEASED_REWRITES = (
    (r"<unk>|\[unk\]", f" {UNKNOWN_MARK} "),
    ("[\u2019\u02bc]", "'"),
    (f"([{UNSPACED}])", r" \1 "),
    (rf"[^\pL\pN\pM'{UNKNOWN_MARK}]+", " "),
    # Only inner apostrophes survive.
    (r"(^| )'+", " "),
    (r"'+( |$)", " "),
)


class Normalization(enum.IntEnum):
    """Which rules a tokenizer was learned with."""

    RELEASED = 1  # ICU's case folding, then only letters, digits and inner apostrophes.
    SPOKEN = 2  # The rules of `normalization.py`.


def look_up(sorted_keys: np.ndarray, queries: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The place of each query among the keys, and whether it is there.

    A hash table would be a resource, which an export would have to track and initialise.
    """
    keys = tf.constant(sorted_keys, queries.dtype)
    place = tf.minimum(tf.searchsorted(keys, queries), len(sorted_keys) - 1)
    return place, tf.equal(tf.gather(keys, place), queries)


def out_of_line(function: Callable, *specs: tf.TensorSpec) -> Callable:
    """Makes a rare branch one op of a graph. Inlined, each of its ops costs time on every call."""
    return tf.function(
        function, specs, autograph=False, experimental_attributes={"_noinline": True}
    )


def _fold_characters(points: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Replaces each code point [N] by none, one or several. `rows` [N] is the text of each."""
    folds = normalization.character_folds()
    keys = sorted(folds)
    replacements = np.array([ord(character) for key in keys for character in folds[key]], np.int32)
    lengths = np.array([len(folds[key]) for key in keys], np.int32)
    starts = np.cumsum(lengths, dtype=np.int32) - lengths

    place, changes = look_up(np.array(keys), points)
    # A point that does not change is its own replacement, listed after those of the table.
    source = tf.concat([replacements, points], axis=0)
    own_start = len(replacements) + tf.range(tf.size(points))
    start = tf.where(changes, tf.gather(starts, place), own_start)
    length = tf.where(changes, tf.gather(lengths, place), 1)
    picked = tf.ragged.range(start, start + length)
    return tf.gather(source, picked.values), tf.gather(rows, picked.value_rowids())


def _compose(points: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Joins letters with the accents that follow them."""
    table = sorted(normalization.compositions().items())
    keys = np.array([ord(pair[0]) * _CODE_POINTS + ord(pair[1]) for pair, _ in table])
    composed = tf.constant([ord(character) for _, character in table])

    def join_one_accent(points: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        following = tf.cast(tf.roll(points, -1, axis=0), tf.int64)
        place, joins = look_up(keys, tf.cast(points, tf.int64) * _CODE_POINTS + following)
        joins &= tf.equal(rows, tf.concat([rows, [-1]], axis=0)[1:])
        kept = tf.where(~tf.concat([[False], joins], axis=0)[:-1])[:, 0]
        points = tf.where(joins, tf.gather(composed, place), points)
        return tf.gather(points, kept), tf.gather(rows, kept)

    return tf.while_loop(
        lambda *_: True,
        join_one_accent,
        (points, rows),
        shape_invariants=(tf.TensorShape([None]), tf.TensorShape([None])),
        maximum_iterations=_MOST_ACCENTS,
    )


def _fold_by_tables(texts: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    """Folds the texts [B] that are `wanted` [B]."""
    places = tf.where(wanted)
    decoded = tf.strings.unicode_decode(tf.gather_nd(texts, places), "UTF-8")
    points, rows = _compose(*_fold_characters(decoded.values, decoded.value_rowids()))
    by_text = tf.RaggedTensor.from_value_rowids(points, rows, decoded.nrows(), validate=False)
    return tf.tensor_scatter_nd_update(texts, places, tf.strings.unicode_encode(by_text, "UTF-8"))


_FOLD_BY_TABLES = out_of_line(
    _fold_by_tables, tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.bool)
)


def _fold(texts: tf.Tensor) -> tf.Tensor:
    """`normalization.fold` for texts [B]. Only those beyond ASCII need the slower tables."""
    beyond_ascii = ~tf.strings.regex_full_match(texts, r"[[:ascii:]]*")
    lower = tf.strings.lower(texts)  # It changes only A to Z.
    return tf.cond(
        tf.reduce_any(beyond_ascii), lambda: _FOLD_BY_TABLES(lower, beyond_ascii), lambda: lower
    )


def _rewrite_and_split(texts: tf.Tensor, rewrites: Iterable[tuple[str, str]]) -> tf.RaggedTensor:
    for pattern, rewrite in rewrites:
        texts = tf.strings.regex_replace(texts, pattern, rewrite)
    words = tf.raw_ops.StringSplitV2(input=texts, sep="")
    return tf.RaggedTensor.from_value_rowids(
        words.values, words.indices[:, 0], words.shape[0], validate=False
    )


def valid_utf8(texts: tf.Tensor) -> tf.Tensor:
    """Replaces broken bytes by UNKNOWN_MARK."""
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")


def split_words(texts: tf.Tensor, rules: Normalization = Normalization.SPOKEN) -> tf.RaggedTensor:
    """Maps texts [B] to normalised words [B, (words)]."""
    texts = valid_utf8(texts)
    if rules == Normalization.RELEASED:
        return _rewrite_and_split(tf_text.case_fold_utf8(texts), _RELEASED_REWRITES)
    return _rewrite_and_split(_fold(texts), normalization.REWRITES)


def split_written_words(texts: tf.Tensor) -> tf.RaggedTensor:
    """Cuts texts [B] at `normalization.written_word_starts`, into [B, (written words)]."""
    rewrites = (
        (f"({normalization.UNSPACED_CHARACTER})", r" \1 "),
        (f"[{normalization.SPACES}]+", " "),
    )
    return _rewrite_and_split(valid_utf8(texts), rewrites)
