"""SmolVLM2's text decoder, a Llama, with low-rank adapters (LoRA, Hu et al. 2021).

Each weight is stacked over the L layers, which run as one loop. The graph is then that of a single
layer, which is quick to trace, optimise and load.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from grounded_lm.models.smolvlm.attention import Attention
from grounded_lm.models.smolvlm.blocks import Blocks
from grounded_lm.models.smolvlm.settings import SmolVLMSettings

# Applies the weights of one layer, given by its number, to inputs [N, ...].
LayerFunction = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def pretrained_weight(
    layer: keras.layers.Layer, name: str, shape: tuple[int, ...], dtype: str
) -> keras.Variable:
    """A frozen weight. It starts as zeros, because random values would take seconds to draw."""
    return layer.add_weight(shape, "zeros", dtype, trainable=False, autocast=False, name=name)


def as_array(stack: tf.Tensor) -> tf.TensorArray:
    """The gradient of a slice is as large as the whole stack, but that of an element is not."""
    return tf.TensorArray(stack.dtype, stack.shape[0], clear_after_read=False).unstack(stack)


def _rms_normalize(inputs: tf.Tensor, epsilon: float) -> tf.Tensor:
    return inputs * tf.math.rsqrt(tf.reduce_mean(tf.square(inputs), -1, keepdims=True) + epsilon)


class StackedDense(keras.layers.Layer):
    """For each layer, a frozen kernel plus `adapter_scale * down @ up`, which learns."""

    def __init__(self, config: SmolVLMSettings, inputs: int, outputs: int, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.rank, self.adapter_scale = config.rank, config.adapter_scale
        layers, rank = config.depth, config.rank
        # The published weights are exact in bfloat16, so no wider copy is kept.
        shape = (layers, inputs, outputs)
        self.kernel = pretrained_weight(self, "kernel", shape, self.compute_dtype)
        if rank:
            spread = keras.initializers.RandomUniform(-(inputs**-0.5), inputs**-0.5)
            self.down = self._adapter("down", (layers, inputs, rank), spread)
            self.up = self._adapter("up", (layers, rank, outputs), "zeros")
        self.built = True

    def _adapter(self, name: str, shape: tuple[int, ...], initializer: Any) -> keras.Variable:
        # Every replica applies the same summed gradient, so updates need no aggregation.
        return self.add_weight(shape, initializer, autocast=False, aggregation="none", name=name)

    def adapter_weights(self) -> list[keras.Variable]:
        return [self.down, self.up] if self.rank else []

    def unstack(self) -> LayerFunction:
        """Reads the weights, which must happen before the loop over layers."""
        kernels = tf.stop_gradient(tf.convert_to_tensor(self.kernel))
        if not self.rank:
            return lambda layer, inputs: tf.matmul(inputs, kernels[layer])
        downs = as_array(tf.cast(self.down.value, self.compute_dtype))
        ups = as_array(tf.cast(self.adapter_scale * self.up.value, self.compute_dtype))

        def project(layer: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
            change = tf.matmul(tf.matmul(inputs, downs.read(layer)), ups.read(layer))
            return tf.matmul(inputs, tf.stop_gradient(kernels[layer])) + change

        return project

    def merged_kernel(self) -> tf.Tensor:
        """The kernels with their adapters added in."""
        change = tf.matmul(self.down.value, self.adapter_scale * self.up.value)
        return tf.cast(tf.cast(self.kernel.value, tf.float32) + change, self.kernel.dtype)


class Decoder(keras.layers.Layer):
    """Products are in the compute type. Sums, norms and attention are in float32."""

    def __init__(self, config: SmolVLMSettings, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.config = config
        layers, width = config.depth, config.width
        query_width = config.heads * config.head_width

        def dense(name: str, inputs: int, outputs: int) -> StackedDense:
            return StackedDense(config, inputs, outputs, name=name, dtype=self.dtype_policy)

        self.attention_norm = pretrained_weight(self, "attention_norm", (layers, width), "float32")
        self.attention_in = dense("attention_in", width, query_width + config.cache_width)
        self.attention_out = dense("attention_out", query_width, width)
        self.mlp_norm = pretrained_weight(self, "mlp_norm", (layers, width), "float32")
        self.mlp_in = dense("mlp_in", width, 2 * config.mlp_width)
        self.mlp_out = dense("mlp_out", config.mlp_width, width)
        self.final_norm = pretrained_weight(self, "final_norm", (width,), "float32")
        self.built = True

    def projections(self) -> list[StackedDense]:
        return [self.attention_in, self.attention_out, self.mlp_in, self.mlp_out]

    def merge_from(self, adapted: "Decoder") -> None:
        """Makes this decoder, which has no adapters, equal to one that has."""
        self.attention_norm.assign(adapted.attention_norm)
        self.mlp_norm.assign(adapted.mlp_norm)
        self.final_norm.assign(adapted.final_norm)
        for own, other in zip(self.projections(), adapted.projections(), strict=True):
            own.kernel.assign(other.merged_kernel())

    def call(
        self,
        embeddings: tf.Tensor,
        positions: tf.Tensor,
        blocks: Blocks,
        earlier: Callable[[tf.Tensor], list[tf.Tensor]],
        keep_keys: bool = True,
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Maps embeddings [N, H] at positions [N] to hidden vectors [N, H].

        `earlier` gives a layer's earlier keys and values, as parts [M, cache_width] of the table
        that `blocks` refers to. `keep_keys` also returns the tokens' own, [L, N, cache_width].
        """
        config = self.config
        attention = Attention(config, positions, blocks)
        attention_norm, mlp_norm = self._norm(self.attention_norm), self._norm(self.mlp_norm)
        attention_in, attention_out = self.attention_in.unstack(), self.attention_out.unstack()
        mlp_in, mlp_out = self.mlp_in.unstack(), self.mlp_out.unstack()

        def run_layer(layer: tf.Tensor, hidden: tf.Tensor, keys: tf.TensorArray) -> tuple[Any, ...]:
            projected = attention_in(layer, attention_norm(layer, hidden))
            attended, own_keys = attention(tf.cast(projected, tf.float32), earlier(layer))
            attended = attention_out(layer, tf.cast(attended, self.compute_dtype))
            hidden += tf.cast(attended, tf.float32)

            gate, values = tf.split(mlp_in(layer, mlp_norm(layer, hidden)), 2, axis=1)
            hidden += tf.cast(mlp_out(layer, gate * tf.sigmoid(gate) * values), tf.float32)
            hidden = tf.ensure_shape(hidden, embeddings.shape)
            return layer + 1, hidden, keys.write(layer, own_keys) if keep_keys else keys

        _, hidden, keys = tf.while_loop(
            lambda layer, *_: layer < config.depth,
            run_layer,
            (0, embeddings, tf.TensorArray(tf.float32, config.depth)),
            maximum_iterations=config.depth,
            parallel_iterations=1,
        )
        hidden = _rms_normalize(hidden, config.norm_epsilon) * self.final_norm.value
        return tf.cast(hidden, self.compute_dtype), keys.stack() if keep_keys else None

    def _norm(self, weight: keras.Variable) -> LayerFunction:
        scales = tf.stop_gradient(tf.convert_to_tensor(weight))

        def normalize(layer: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
            normalized = _rms_normalize(inputs, self.config.norm_epsilon)
            return tf.cast(normalized * tf.stop_gradient(scales[layer]), self.compute_dtype)

        return normalize
