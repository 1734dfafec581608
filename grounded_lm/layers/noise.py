"""Training's randomness, which keeps no state between steps."""

from typing import Any

import tensorflow as tf


class Noise:
    """The random numbers of one training step, as a pure function of a seed [2].

    A resumed run therefore draws what an unbroken one would. Outside training, models get None
    in its place.
    """

    def __init__(self, seed: tf.Tensor) -> None:
        self._seed = tf.cast(seed, tf.int32)
        self._draws = 0

    @classmethod
    def fresh(cls) -> "Noise":
        """Noise from TensorFlow's global seed, for training under Keras's `fit`."""
        return cls(tf.random.uniform([2], maxval=tf.int32.max, dtype=tf.int32))

    def _next_seed(self) -> tf.Tensor:
        self._draws += 1
        return tf.bitwise.bitwise_xor(self._seed, [self._draws << 24, 0])

    def uniform(self, shape: Any) -> tf.Tensor:
        return tf.random.stateless_uniform(shape, self._next_seed(), alg="philox")

    def normal(self, shape: Any) -> tf.Tensor:
        return tf.random.stateless_normal(shape, self._next_seed(), alg="philox")


def dropout(values: tf.Tensor, rate: float, noise: Noise | None) -> tf.Tensor:
    if noise is None or not rate:
        return values
    kept = tf.cast(noise.uniform(tf.shape(values)) >= rate, values.dtype)
    return values * (kept / (1 - rate))
