"""The shape of a prefix tree, as layers need it."""

from typing import NamedTuple

import tensorflow as tf


class Tree(NamedTuple):
    """N positions that share prefixes. Step t holds positions splits[t] to splits[t + 1].

    Any positions after the last step are spare: they repeat position 0, and nothing reads them.
    """

    splits: tf.Tensor  # [T + 1]
    parents: tf.Tensor  # [splits[T]], counted within the step before, or within the first state.
    # [N, T] the position at each step on the way to this one, and from its own step on, itself.
    paths: tf.Tensor


def spare_rows(count: tf.Tensor) -> tf.Tensor:
    """How many unused rows round a product up to one of sixteen sizes in each doubling.

    oneDNN compiles and keeps a kernel for each new shape, which costs more than a short list does.
    """
    log2 = tf.math.log(tf.cast(tf.maximum(count, 256), tf.float32)) / tf.math.log(2.0)
    multiple = 2 ** (tf.cast(log2 + 1e-3, tf.int32) - 4)
    return -count % multiple
