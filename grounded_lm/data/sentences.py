"""Pieces, aligned to frames and laid out for teacher forcing, alike in training and in serving."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from grounded_lm.data import alignment
from grounded_lm.text import splitting
from grounded_lm.text.tokenizer import Encoded, Tokenizer


class Sentences(NamedTuple):
    """B right-padded sentences. A row of length 0 is only padding."""

    inputs: tf.Tensor  # [B, T] the start id, then the pieces.
    targets: tf.Tensor  # [B, T] the pieces, then the end id.
    frame_index: tf.Tensor  # [B, T] the frame that goes with each step.
    lengths: tf.Tensor  # [B]
    clip: tf.Tensor  # [B]

    @property
    def mask(self) -> tf.Tensor:
        return tf.sequence_mask(self.lengths, tf.shape(self.targets)[1])


def spread_evenly(pieces: tf.RaggedTensor, num_frames: tf.Tensor) -> tf.RaggedTensor:
    """The frame of each piece [B, (pieces)], for texts without word times."""
    text = pieces.value_rowids()
    first_piece = tf.cast(tf.gather(pieces.row_splits, text), tf.int32)
    num_pieces = tf.cast(tf.gather(pieces.row_lengths(), text), tf.int32)
    position = tf.range(tf.size(text)) - first_piece
    return pieces.with_values(alignment.uniform(position, num_pieces, tf.gather(num_frames, text)))


def piece_frames(
    tokenizer: Tokenizer,
    texts: tf.Tensor,
    encoded: Encoded,
    word_frames: tf.RaggedTensor,
    num_frames: tf.Tensor,
) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """The frame of each piece [B, (pieces)], and which texts' word frames were used [B].

    `word_frames` [B, (written words)] are used where a text has one for each written word. The
    pieces of other texts are spread evenly over their `num_frames` [B].
    """
    num_given = word_frames.row_lengths()
    written = splitting.split_written_words(tf.where(num_given > 0, texts, ""))
    timed = (num_given > 0) & tf.equal(num_given, written.row_lengths())

    # To a tokenizer, a written word may be several words, like "well-known", or none, like "-".
    sizes = tokenizer.encode(written.values).num_words
    words_before = tf.concat([[0], tf.cumsum(sizes)], axis=0)
    timed_pieces = tf.where(tf.gather(timed, encoded.pieces.value_rowids()))
    text = tf.gather_nd(encoded.pieces.value_rowids(), timed_pieces)
    first_written = tf.gather(written.row_splits, text)
    word = tf.gather(words_before, first_written)
    word += tf.gather_nd(encoded.piece_words.values, timed_pieces)
    written_word = tf.searchsorted(words_before, word, side="right", out_type=tf.int64) - 1
    place = tf.minimum(written_word - first_written, tf.gather(num_given, text) - 1)
    frames = tf.gather(word_frames.values, tf.gather(word_frames.row_splits, text) + place)

    even = spread_evenly(encoded.pieces, num_frames)
    return even.with_values(tf.tensor_scatter_nd_update(even.values, timed_pieces, frames)), timed


def align(
    tokenizer: Tokenizer,
    texts: Sequence[str],
    word_frames: Sequence[Sequence[int]],
    num_frames: Sequence[int],
) -> tuple[list[list[int]], list[list[int]]]:
    """The pieces of each text and the frame of each piece, as a record stores them."""
    strings = tf.constant(texts, tf.string)
    encoded = tokenizer.encode(strings)
    given = tf.RaggedTensor.from_row_lengths(
        tf.constant(list(itertools.chain.from_iterable(word_frames)), tf.int32),
        tf.constant([len(frames) for frames in word_frames], tf.int64),
    )
    frames, _ = piece_frames(tokenizer, strings, encoded, given, tf.constant(num_frames, tf.int32))
    return encoded.pieces.to_list(), frames.to_list()


def from_released_word_frames(text: str, frames: Sequence[int]) -> list[int]:
    """A frame for each written word, from those of a version 1 record: one a normalised word."""
    if not frames:
        return []
    parts = text.split()
    words = splitting.split_words(tf.constant(parts, tf.string), splitting.Normalization.RELEASED)
    first_words = words.row_splits.numpy()
    if first_words[-1] != len(frames):
        return []  # Such a text was stored spread evenly.
    part_frames = np.take(frames, first_words[:-1], mode="clip").tolist()
    return alignment.by_written_word(text, parts, part_frames)


def lay_out(
    tokenizer: Tokenizer,
    pieces: tf.Tensor,
    piece_frames: tf.Tensor,
    num_pieces: tf.Tensor,
    clip: tf.Tensor,
    frame_lag: int,
    steps: tf.Tensor | int,
) -> Sentences:
    """Fits pieces and their frames [B, N] into `steps` steps. A cut sentence gets no end id.

    A `num_pieces` of -1 marks a row of padding.
    """
    padding = [[0, 0], [0, tf.maximum(steps - tf.shape(pieces)[1], 0)]]
    pieces = tf.pad(pieces, padding)[:, :steps]
    piece_frames = tf.pad(piece_frames, padding)[:, :steps]
    position = tf.range(steps)[None]
    count = num_pieces[:, None]

    ending = tf.where(tf.equal(position, count), tokenizer.end_id, 0)
    targets = tf.where(position < count, pieces, ending)
    inputs = tf.pad(targets[:, :-1], [[0, 0], [1, 0]], constant_values=tokenizer.start_id)

    # A step sees the frame of the piece `frame_lag` before its target. The end has the last one's.
    piece = tf.maximum(tf.minimum(position - frame_lag, count - 1), 0)
    frame_index = tf.gather(piece_frames, piece, batch_dims=1)
    return Sentences(inputs, targets, frame_index, tf.minimum(num_pieces + 1, steps), clip)


def from_pieces(
    tokenizer: Tokenizer,
    pieces: tf.RaggedTensor,
    clip: tf.Tensor,
    num_frames: tf.Tensor,
    frame_lag: int,
    frames: tf.RaggedTensor | None = None,
) -> Sentences:
    """Lays out whole sentences. Without the `frames` of their pieces, they are spread evenly."""
    if frames is None:
        frames = spread_evenly(pieces, tf.gather(num_frames, clip))
    num_pieces = tf.cast(pieces.row_lengths(), tf.int32)
    padded = pieces.to_tensor()
    steps = tf.shape(padded)[1] + 1
    return lay_out(tokenizer, padded, frames.to_tensor(), num_pieces, clip, frame_lag, steps)
