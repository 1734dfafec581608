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
