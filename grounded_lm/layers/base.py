"""What all our layers share: sizes known at construction, named weights and explicit noise."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf


class Layer(keras.layers.Layer):
    """Weights are float32 and made in `__init__`. `cast` brings them to the compute type."""

    def __init__(self) -> None:
        super().__init__(autocast=False)

    def weight(
        self,
        shape: Sequence[int],
        initializer: Any = "glorot_uniform",
        trainable: bool = True,
        dtype: str = "float32",
    ) -> keras.Variable:
        # Every replica applies the same summed gradient, so updates need no aggregation.
        return self.add_weight(
            tuple(shape),
            initializer,
            dtype,
            trainable=trainable,
            autocast=False,
            aggregation="none",
        )

    def cast(self, value: tf.Tensor | keras.Variable) -> tf.Tensor:
        return tf.cast(tf.convert_to_tensor(value), self.compute_dtype)

    def named_parts(self) -> dict[str, "keras.Variable | Layer"]:
        """Weights and sublayers at any depth, by attribute path, such as `lstms/0/kernel`."""
        found = {}
        for attribute, held in vars(self).items():
            items = {} if attribute.startswith("_") else {attribute: held}
            if items and isinstance(held, list):
                items = {f"{attribute}/{index}": item for index, item in enumerate(held)}
            for name, item in items.items():
                if isinstance(item, keras.Variable | Layer):
                    found[name] = item
                if isinstance(item, Layer):
                    found |= {f"{name}/{k}": v for k, v in item.named_parts().items()}
        return found

    def named_weights(self) -> dict[str, keras.Variable]:
        """Checkpoints store weights under these names, so renaming one needs a migration."""
        return {n: p for n, p in self.named_parts().items() if isinstance(p, keras.Variable)}


class Noise:
    """The randomness of one training step, as a pure function of a seed [2].

    Nothing is stored between steps, so a resumed run draws what an unbroken one would.
    Outside training, models get None in its place.
    """

    def __init__(self, seed: tf.Tensor) -> None:
        self._seed = tf.cast(seed, tf.int32)
        self._draws = 0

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
    return values * (tf.cast(noise.uniform(tf.shape(values)) >= rate, values.dtype) / (1 - rate))
