"""Gives each row of a request its status, and replaces a bad row by a harmless one.

A server merges requests and pads each tensor with its own first element. So only counts say what
is real, and no op may fail on a bad row.
"""

import tensorflow as tf

from grounded_lm import limits
from grounded_lm.models.contract import Context
from grounded_lm.serving.status import Status
from grounded_lm.text import splitting
from grounded_lm.text.tokenizer import Encoded, Tokenizer

_LARGEST_FEATURE = 65_504.0  # Of float16, in which datasets hold features.


def flag(bad: tf.Tensor, status: Status) -> tf.Tensor:
    """`status` where a row is bad, and OK elsewhere."""
    return tf.cast(bad, tf.int32) * int(status)


def to_width(frames: tf.Tensor, width: int) -> tf.Tensor:
    """Cuts or pads frames [B, F, any] to [B, F, width]."""
    frames = frames[..., :width]
    frames = tf.pad(frames, [[0, 0], [0, 0], [0, width - tf.shape(frames)[2]]])
    return tf.ensure_shape(frames, [None, None, width])


def clips(frames: tf.Tensor, num_frames: tf.Tensor, width: int) -> tuple[Context, tf.Tensor]:
    """Clean clips and their status [B]. A model without video accepts anything."""
    if not width:
        none = tf.zeros_like(num_frames)
        return Context(tf.zeros([tf.size(none), 1, 0]), none), none
    sent = tf.minimum(tf.shape(frames)[1], limits.MAX_FRAMES)
    bad_count = (num_frames < 0) | (num_frames > sent)
    num_frames = tf.where(bad_count, 0, num_frames)
    longest = tf.maximum(tf.reduce_max(num_frames), 1)
    frames = tf.pad(frames[:, :longest], [[0, 0], [0, tf.maximum(longest - sent, 0)], [0, 0]])

    finite = tf.reduce_all(tf.abs(frames) <= _LARGEST_FEATURE, axis=2)
    bad_values = tf.reduce_any(tf.sequence_mask(num_frames, longest) & ~finite, axis=1)
    num_frames = tf.where(bad_values, 0, num_frames)
    frames = tf.where(tf.sequence_mask(num_frames, longest)[..., None], frames, 0.0)

    status = flag(bad_count, Status.BAD_FRAME_COUNT) + flag(bad_values, Status.BAD_FEATURES)
    return Context(tf.ensure_shape(frames, [None, None, width]), num_frames), status


def texts(tokenizer: Tokenizer, given: tf.Tensor) -> tuple[tf.Tensor, Encoded, tf.Tensor]:
    """Clean texts [S], their pieces and their status [S]. A bad text counts as empty."""
    too_long = tf.strings.length(given) > limits.MAX_TEXT_BYTES
    given = tf.where(too_long, "", given)
    invalid = tf.not_equal(splitting.valid_utf8(given), given)
    pieces, piece_words, num_words = tokenizer.encode(given)
    lengths = pieces.row_lengths()
    too_long |= lengths > limits.MAX_PIECES
    status = tf.maximum(flag(too_long, Status.TOO_LONG), flag(invalid, Status.BAD_TEXT))

    good = tf.equal(status, 0)
    kept = tf.where(tf.gather(good, pieces.value_rowids()))[:, 0]
    pieces = tf.RaggedTensor.from_row_lengths(
        tf.gather(pieces.values, kept), lengths * tf.cast(good, lengths.dtype), validate=False
    )
    piece_words = pieces.with_values(tf.gather(piece_words.values, kept))
    encoded = Encoded(pieces, piece_words, tf.where(good, num_words, 0))
    return tf.where(good, given, ""), encoded, status


def word_frames(
    frames: tf.Tensor, counts: tf.Tensor, num_frames: tf.Tensor
) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """The first `counts` [S] of `frames` [S, W], and which rows are bad [S] and left empty.

    A text without video needs none, so one request serves with and without it.
    """
    counts = tf.where(num_frames > 0, counts, 0)
    room = tf.shape(frames)[1]
    outside = (frames < 0) | (frames >= num_frames[:, None])
    bad = (counts < 0) | (counts > room)
    bad |= tf.reduce_any(tf.sequence_mask(counts, room) & outside, axis=1)
    counts = tf.where(bad, 0, counts)
    values = tf.gather_nd(frames, tf.where(tf.sequence_mask(counts, room)))
    return tf.RaggedTensor.from_row_lengths(values, tf.cast(counts, tf.int64), validate=False), bad
