"""The output layer's arithmetic, computed in pieces so that memory stays bounded."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from grounded_lm.layers.base import Noise

PIECE_ELEMENTS = 1 << 26  # Logits held at once.


class Readout(NamedTuple):
    """logits = hidden @ table.T + bias."""

    table: tf.Tensor | tf.Variable  # [V, H] float32
    bias: tf.Tensor | tf.Variable  # [V] float32


def logits(hidden: tf.Tensor, readout: Readout) -> tf.Tensor:
    """Maps hidden [N, H] to float32 logits [N, V]."""
    product = tf.matmul(hidden, tf.cast(readout.table, hidden.dtype), transpose_b=True)
    return tf.nn.bias_add(tf.cast(product, tf.float32), readout.bias)


def _normalize(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The softmax of values [N, V] and its log normaliser [N], from one fused kernel."""
    probabilities = tf.nn.softmax(values)
    # The largest probability is at least 1 / V, so its logarithm is exact enough.
    return probabilities, tf.reduce_max(values, 1) - tf.math.log(tf.reduce_max(probabilities, 1))


def _in_pieces(rows: tf.Tensor, vocabulary: tf.Tensor | int) -> tf.Tensor:
    """Splits rows [N, ...] into equal pieces [P, n, ...], padding with zeros."""
    total = tf.shape(rows)[0]
    count = tf.maximum(-(-total // tf.maximum(PIECE_ELEMENTS // vocabulary, 1)), 1)
    size = tf.maximum(-(-total // count), 1)
    padding = [[0, count * size - total]] + [[0, 0]] * (len(rows.shape) - 1)
    return tf.reshape(tf.pad(rows, padding), tf.concat([[count, size], tf.shape(rows)[1:]], axis=0))


def _target_logits(hidden: tf.Tensor, readout: Readout, targets: tf.Tensor) -> tf.Tensor:
    product = tf.cast(hidden, tf.float32) * tf.gather(readout.table, targets)
    return tf.reduce_sum(product, axis=1) + tf.gather(readout.bias, targets)


def target_log_probs(
    hidden: tf.Tensor, readout: Readout, rows: tf.Tensor, targets: tf.Tensor
) -> tf.Tensor:
    """The log-probability of each of targets [P] after hidden[rows]. Rows may repeat for free."""
    readout = Readout(*map(tf.convert_to_tensor, readout))
    normalizers = tf.map_fn(
        lambda piece: _normalize(logits(piece, readout))[1],
        _in_pieces(hidden, readout.table.shape[0]),
        fn_output_signature=tf.float32,
        parallel_iterations=1,
    )
    normalizers = tf.gather(tf.reshape(normalizers, [-1]), rows)
    return _target_logits(tf.gather(hidden, rows), readout, targets) - normalizers


@tf.custom_gradient
def _summed_normalizers(
    hidden: tf.Tensor, table: tf.Tensor, bias: tf.Tensor, weights: tf.Tensor
) -> tuple[tf.Tensor, Callable[..., Any]]:
    """The weighted sum of log normalisers. Each piece yields its gradient while it is at hand."""
    readout = Readout(tf.cast(table, hidden.dtype), bias)
    pieces, piece_weights = (_in_pieces(rows, tf.shape(table)[0]) for rows in (hidden, weights))
    count = tf.shape(pieces)[0]

    def visit(index: tf.Tensor | int) -> tuple[list[tf.Tensor], tf.Tensor]:
        piece, weight = pieces[index], piece_weights[index]
        probabilities, normalizers = _normalize(logits(piece, readout))
        narrow, scale = tf.cast(probabilities, piece.dtype), tf.cast(weight, piece.dtype)[:, None]
        sums = [
            tf.reduce_sum(weight * normalizers),
            tf.cast(tf.matmul(narrow, scale * piece, transpose_a=True), tf.float32),
            tf.matmul(weight[None], probabilities)[0],
        ]
        return sums, scale * tf.matmul(narrow, readout.table)

    def accumulate(index: tf.Tensor, sums: list[tf.Tensor], d_pieces: Any) -> tuple[Any, ...]:
        more, d_piece = visit(index)
        sums = [tf.ensure_shape(a + b, a.shape) for a, b in zip(sums, more, strict=True)]
        return index + 1, sums, d_pieces.write(index, d_piece)

    sums, d_piece = visit(0)
    _, (total, d_table, d_bias), d_pieces = tf.while_loop(
        lambda index, *_: index < count,
        accumulate,
        (1, sums, tf.TensorArray(hidden.dtype, count).write(0, d_piece)),
        maximum_iterations=count,
        parallel_iterations=1,
    )
    d_hidden = tf.reshape(d_pieces.stack(), [-1, tf.shape(hidden)[1]])[: tf.shape(hidden)[0]]

    def gradient(d_total: tf.Tensor) -> tuple[tf.Tensor | None, ...]:
        scaled = tf.cast(d_total * tf.cast(d_hidden, tf.float32), hidden.dtype)
        return scaled, d_total * d_table, d_total * d_bias, None

    return total, gradient


def cross_entropy(
    hidden: tf.Tensor, readout: Readout, targets: tf.Tensor, weights: tf.Tensor
) -> tf.Tensor:
    """The weighted sum of -log p(target) over hidden [N, H], for training."""
    normalizers = _summed_normalizers(hidden, *map(tf.convert_to_tensor, readout), weights)
    return normalizers - tf.reduce_sum(weights * _target_logits(hidden, readout, targets))


def sample_vocabulary(
    readout: Readout, targets: tf.Tensor, samples: int, noise: Noise, static: bool
) -> tuple[Readout, tf.Tensor]:
    """Narrows a readout to the batch's targets and `samples` other words, and renumbers targets.

    Each sampled word stands for those left out, so the normaliser's estimate is unbiased.
    With `static`, the slots of repeated targets hold further samples, to fix the size.
    """
    size = readout.table.shape[0]
    wanted = tf.math.unsorted_segment_sum(tf.ones_like(targets), targets, size) > 0
    num_wanted = tf.math.count_nonzero(wanted, dtype=tf.int32)
    count = tf.minimum(size, samples + (tf.size(targets) if static else num_wanted))
    chosen = tf.math.top_k(tf.where(wanted, 2.0, noise.uniform([size])), count).indices
    stands_for = tf.maximum(size - num_wanted, 1) / tf.maximum(count - num_wanted, 1)
    boost = tf.where(tf.gather(wanted, chosen), 0.0, tf.math.log(tf.cast(stands_for, tf.float32)))
    narrowed = Readout(tf.gather(readout.table, chosen), tf.gather(readout.bias, chosen) + boost)
    return narrowed, tf.gather(tf.scatter_nd(chosen[:, None], tf.range(count), [size]), targets)
