"""A rotation that lets a transformer's tokens be rounded to eight bits (Ashkboos et al., 2024).

A few channels of a token are tens of times as large as the rest, and would leave those only a few
levels. The rotation spreads each channel over 64. Its inverse is folded into the weights.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf

_LARGEST_GROUP = 64


def _rotation(width: int) -> np.ndarray:
    """A Hadamard matrix whose size divides `width`.

    It is its own inverse. Its rows sum to 1, so a token keeps its mean and its variance.
    """
    smallest = 0.5 - np.eye(4)
    matrix: np.ndarray = np.ones((1, 1))
    while len(matrix) < _LARGEST_GROUP and width % (4 * len(matrix)) == 0:
        matrix = np.kron(matrix, smallest)
    return matrix


def spread_limit(width: int) -> float:
    """The magnitude at which a spread token of unit variance is clipped.

    It allows for four standard deviations, and for a token that lay in three channels of a group.
    """
    return max(4.0, math.sqrt(3 * width / len(_rotation(width))))


def spread(values: Any, axis: int = -1) -> tf.Tensor:
    """Rotates each group of channels along the last axis, or along a matrix's first."""
    values = tf.convert_to_tensor(values)
    rotation = tf.constant(_rotation(values.shape[axis]), values.dtype)
    size = rotation.shape[0]
    if axis == 0:
        rotated = rotation @ tf.reshape(values, [-1, size, values.shape[1]])
        return tf.reshape(rotated, values.shape)
    return tf.reshape(tf.reshape(values, [-1, size]) @ rotation, [-1, *values.shape[1:]])
