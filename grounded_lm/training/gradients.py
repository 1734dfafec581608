"""Summing gradients over lanes, and the two clipping groups."""

from collections.abc import Sequence

import tensorflow as tf

from grounded_lm.config import TrainConfig
from grounded_lm.training.optimizers import Gradient


def add(first: Gradient, second: Gradient) -> Gradient:
    if isinstance(first, tf.IndexedSlices) and isinstance(second, tf.IndexedSlices):
        values = tf.concat([first.values, second.values], axis=0)
        indices = tf.concat([first.indices, second.indices], axis=0)
        return tf.IndexedSlices(values, indices, first.dense_shape)
    return tf.add_n([first, second])


def merge_repeats(gradient: Gradient) -> Gradient:
    """Adds up the slices of one row. Norms and squares are wrong until that is done."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    indices, places = tf.unique(gradient.indices)
    values = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(indices))
    return tf.IndexedSlices(values, indices, gradient.dense_shape)


def clipping_scales(
    gradients: Sequence[Gradient], is_lstm: Sequence[bool], unit: tf.Tensor, config: TrainConfig
) -> tuple[list[tf.Tensor], tf.Tensor]:
    """The factor for each gradient, and their joint norm. A true gradient is `unit * gradient`."""
    squares = [
        2 * tf.nn.l2_loss(g.values if isinstance(g, tf.IndexedSlices) else g) for g in gradients
    ]
    groups = [lstm and config.clip_lstm > 0 for lstm in is_lstm]
    scales = {}
    for group in sorted(set(groups)):
        members = [square for square, own in zip(squares, groups, strict=True) if own == group]
        limit = config.clip_lstm if group else config.clip_rest
        norm = unit * tf.sqrt(tf.add_n(members))
        scales[group] = unit * limit / tf.maximum(norm, limit) if limit else unit
    return [scales[group] for group in groups], unit * tf.sqrt(tf.add_n(squares))
