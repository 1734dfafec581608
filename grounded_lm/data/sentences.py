"""Word pieces laid out for teacher forcing, the same way in training and in serving."""

from typing import NamedTuple

import tensorflow as tf

from grounded_lm.data import alignment
from grounded_lm.text.tokenizer import Tokenizer


class Sentences(NamedTuple):
    """B right-padded sentences. A row of length 0 is only padding."""

    inputs: tf.Tensor  # [B, T] BOS, then the pieces.
    targets: tf.Tensor  # [B, T] the pieces, then EOS.
    shown: tf.Tensor  # [B, T] the frame that goes with each step.
    lengths: tf.Tensor  # [B]
    clip: tf.Tensor  # [B]

    @property
    def mask(self) -> tf.Tensor:
        return tf.sequence_mask(self.lengths, tf.shape(self.targets)[1])


def lay_out(
    tokenizer: Tokenizer,
    pieces: tf.Tensor,
    piece_frames: tf.Tensor,
    num_pieces: tf.Tensor,
    clip: tf.Tensor,
    frame_lag: int,
    steps: tf.Tensor | int,
) -> Sentences:
    """Fits pieces and their frames [B, N] into `steps` steps. A cut sentence gets no EOS.

    A `num_pieces` of -1 marks a row of padding.
    """
    padding = [[0, 0], [0, tf.maximum(steps - tf.shape(pieces)[1], 0)]]
    pieces, piece_frames = (tf.pad(rows, padding)[:, :steps] for rows in (pieces, piece_frames))
    position, count = tf.range(steps)[None], num_pieces[:, None]
    targets = tf.where(
        position < count, pieces, tf.where(tf.equal(position, count), tokenizer.end_id, 0)
    )
    inputs = tf.pad(targets[:, :-1], [[0, 0], [1, 0]], constant_values=tokenizer.start_id)
    piece = tf.maximum(tf.minimum(position - frame_lag, count - 1), 0)
    shown = tf.gather(piece_frames, piece, batch_dims=1)
    return Sentences(inputs, targets, shown, tf.minimum(num_pieces + 1, steps), clip)


def from_pieces(
    tokenizer: Tokenizer,
    pieces: tf.RaggedTensor,
    clip: tf.Tensor,
    num_frames: tf.Tensor,
    frame_lag: int,
) -> Sentences:
    """Lays out whole sentences, spreading each one evenly over the frames of its clip."""
    num_pieces = tf.cast(pieces.row_lengths(), tf.int32)
    padded = pieces.to_tensor()
    steps = tf.shape(padded)[1] + 1
    count = tf.maximum(num_pieces, 1)[:, None]
    position = tf.minimum(tf.range(steps), count - 1)
    piece_frames = alignment.uniform(position, count, tf.gather(num_frames, clip)[:, None])
    return lay_out(tokenizer, padded, piece_frames, num_pieces, clip, frame_lag, steps)
