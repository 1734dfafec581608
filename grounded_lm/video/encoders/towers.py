"""Vision transformers in Keras: SigLIP, SmolVLM2's SigLIP with its connector, and DINOv2.

B is the batch, N the tokens of one picture and W their width. Tokens travel as one matrix
[B * N, W], because only then does oneDNN fuse a product with its bias and activation. That
pays only with AVX-512: with AVX2 alone, fusing is prevented.

With `in_int8`, the layers that read normalised tokens multiply in eight bits. They do 7/12 of a
block's dense arithmetic, and only their inputs have a known range.
"""

import math
from typing import Any

import keras
import tensorflow as tf

from grounded_lm import int8, precision
from grounded_lm.video import architecture
from grounded_lm.video.architecture import Architecture
from grounded_lm.video.encoders.encoder import on_gpu
from grounded_lm.video.encoders.spreading import spread, spread_limit


class UnfusedDense(keras.layers.Dense):
    """A dense layer whose product oneDNN cannot fuse with what follows."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        # The check stands between the product and its bias, and the optimiser keeps it.
        product = tf.ensure_shape(inputs @ self.kernel, [None, self.units])
        return product + self.bias if self.use_bias else product


def _unfused_gelu(values: tf.Tensor, approximate: bool) -> tf.Tensor:
    """`tf.nn.gelu`, whose `erfc` and `pow` are slow as ops of their own."""
    if not approximate:
        return values * (0.5 + 0.5 * tf.math.erf(values * math.sqrt(0.5)))
    slope = 2 * math.sqrt(2 / math.pi)  # (1 + tanh x) / 2 is the sigmoid of 2x.
    return values * tf.sigmoid(values * (slope + slope * 0.044715 * tf.square(values)))


def _dense(inputs: int, outputs: int, dtype: Any, **options: Any) -> keras.layers.Dense:
    """Starts from zeros, since drawing random weights would take longer than loading real ones."""
    kind = UnfusedDense if precision.has_only_avx2() and not on_gpu() else keras.layers.Dense
    layer = kind(outputs, kernel_initializer="zeros", dtype=dtype, **options)
    layer.build((None, inputs))
    return layer


class Int8Dense(keras.layers.Layer):
    """A dense layer on normalised tokens in int8. It has no weights until it is filled."""

    def __init__(self, inputs: int, outputs: int, **options: Any) -> None:
        super().__init__(**options)
        self.weight_shape = (outputs, inputs)
        self.built = True

    def fill(self, weight: Any, bias: Any) -> None:
        if weight.shape != self.weight_shape:
            raise ValueError(f"a weight is {weight.shape}, not {self.weight_shape}")
        self.matrix = int8.Matrix.of(weight, transposed=True)
        self.bias = tf.Variable(bias, dtype=tf.float32, trainable=False)

    def call(self, levels: tf.Tensor, activation: str | None = None) -> tf.Tensor:
        limit = spread_limit(levels.shape[1])
        return int8.dense(levels, limit, self.matrix, self.bias, self.dtype, activation)


def _after_norm(inputs: int, outputs: int, dtype: Any, in_int8: bool) -> keras.layers.Layer:
    return Int8Dense(inputs, outputs, dtype=dtype) if in_int8 else _dense(inputs, outputs, dtype)


def _unit_variance(tokens: tf.Tensor, epsilon: float, in_int8: bool) -> tf.Tensor:
    """What is left of layer normalisation when the next layer's weights hold its linear part."""
    exact = tf.cast(tokens, tf.float32)
    mean = tf.reduce_mean(exact, axis=1, keepdims=True)
    variance = tf.reduce_mean(tf.square(exact), axis=1, keepdims=True) - tf.square(mean)
    scaled = exact * tf.math.rsqrt(tf.maximum(variance, 0.0) + epsilon)
    if in_int8:
        return int8.quantize(scaled, spread_limit(tokens.shape[1]))
    return tf.cast(scaled, tokens.dtype)


def _squares(maps: tf.Tensor, side: int) -> tf.Tensor:
    """Cuts maps [B, S, S, C] into squares, row by row: [B * (S / side)², side * side * C]."""
    _, size, _, channels = maps.shape
    rows = tf.reshape(maps, [-1, side, size // side, side * channels])
    return tf.reshape(tf.transpose(rows, [0, 2, 1, 3]), [-1, side * side * channels])


class Attention(keras.layers.Layer):
    """Multi-head attention to the N tokens of each picture. `query` includes the scale."""

    def __init__(self, sizes: Architecture, num_tokens: int, in_int8: bool, **options: Any) -> None:
        super().__init__(**options)
        self.num_tokens = num_tokens
        self.num_heads, self.head_width = sizes.num_heads, sizes.width // sizes.num_heads
        self.query = _after_norm(sizes.width, sizes.width, self.dtype, in_int8)
        self.key = _after_norm(sizes.width, sizes.width, self.dtype, in_int8)
        self.value = _after_norm(sizes.width, sizes.width, self.dtype, in_int8)
        self.merge = _dense(sizes.width, sizes.width, self.dtype)
        self.built = True

    def _heads(self, tokens: tf.Tensor, count: int) -> tf.Tensor:
        split = tf.reshape(tokens, [-1, count, self.num_heads, self.head_width])
        return tf.transpose(split, [0, 2, 1, 3])

    def call(self, tokens: tf.Tensor, probes: tf.Tensor | None = None) -> tf.Tensor:
        """Tokens [B * N, W] read each other, or else probes [B, W] read them."""
        readers, count = (tokens, self.num_tokens) if probes is None else (probes, 1)
        queries = self._heads(self.query(readers), count)
        keys = self._heads(self.key(tokens), self.num_tokens)
        values = self._heads(self.value(tokens), self.num_tokens)
        weights = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True))
        attended = tf.transpose(weights @ values, [0, 2, 1, 3])
        return self.merge(tf.reshape(attended, [-1, tokens.shape[-1]]))


class Block(keras.layers.Layer):
    """A transformer block that normalises before attention and before its MLP."""

    def __init__(self, sizes: Architecture, num_tokens: int, in_int8: bool, **options: Any) -> None:
        super().__init__(**options)
        self.in_int8 = in_int8
        self.tanh_gelu = sizes.family != architecture.DINOV2
        self.epsilon = sizes.epsilon
        self.attention = Attention(sizes, num_tokens, in_int8, dtype=self.dtype)
        self.expand = _after_norm(sizes.width, sizes.mlp_width, self.dtype, in_int8)
        self.contract = _dense(sizes.mlp_width, sizes.width, self.dtype)
        self.built = True

    def _expand(self, inputs: tf.Tensor) -> tf.Tensor:
        if self.in_int8:
            gelu = "GeluApproximate" if self.tanh_gelu else "GeluExact"
            return self.expand(inputs, activation=gelu)
        if isinstance(self.expand, UnfusedDense):
            return _unfused_gelu(self.expand(inputs), self.tanh_gelu)
        # Written out, because after a call of the layer oneDNN does not fuse the tanh GELU.
        hidden = tf.nn.bias_add(inputs @ self.expand.kernel, self.expand.bias)
        return tf.nn.gelu(hidden, approximate=self.tanh_gelu)

    def add_mlp(self, tokens: tf.Tensor) -> tf.Tensor:
        hidden = self._expand(_unit_variance(tokens, self.epsilon, self.in_int8))
        return tokens + self.contract(hidden)

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        attended = self.attention(_unit_variance(tokens, self.epsilon, self.in_int8))
        return self.add_mlp(tokens + attended)


class Tower(keras.layers.Layer):
    """Maps normalised images [B, S, S, 3] to features [B, D]. A family adds its `pool`."""

    class_tokens = 0

    def __init__(self, sizes: Architecture, in_int8: bool = False, **options: Any) -> None:
        super().__init__(autocast=False, **options)
        self.sizes = sizes
        self.in_int8 = in_int8
        self.num_tokens = self.class_tokens + sizes.grid**2
        # Patches and positions stay in float32. In a plain sky or wall, all patches would be
        # rounded alike, and such errors add up.
        self.patches = _dense(3 * sizes.patch_size**2, sizes.width, "float32")
        # A class token has no patch, so its row here holds both itself and its position.
        self.positions = self.add_weight((self.num_tokens, sizes.width), "zeros", "float32")
        self.blocks = [
            Block(sizes, self.num_tokens, in_int8, dtype=self.dtype)
            for _ in range(sizes.num_layers)
        ]
        self.final_norm = keras.layers.LayerNormalization(epsilon=sizes.epsilon, dtype=self.dtype)
        self.final_norm.build((None, sizes.width))
        self.built = True

    def call(self, images: tf.Tensor) -> tf.Tensor:
        sizes = self.sizes
        covered = sizes.grid * sizes.patch_size  # A remainder at the edges belongs to no patch.
        patches = self.patches(_squares(images[:, :covered, :covered], sizes.patch_size))
        patches = tf.reshape(patches, [-1, sizes.grid**2, sizes.width])
        tokens = tf.pad(patches, [[0, 0], [self.class_tokens, 0], [0, 0]]) + self.positions
        tokens = tf.reshape(tokens, [-1, sizes.width])
        if self.in_int8:
            tokens = spread(tokens)
        tokens = tf.cast(tokens, self.dtype)
        for block in self.blocks:
            tokens = block(tokens)
        if self.in_int8:
            tokens = spread(tokens)  # It is its own inverse.
        return tf.cast(self.pool(self.final_norm(tokens)), tf.float32)

    def pool(self, tokens: tf.Tensor) -> tf.Tensor:
        """Maps tokens [B * N, W] to features [B, D]."""
        raise NotImplementedError


class SmolVlmTower(Tower):
    """Ends in the connector. The features are the decoder's visual tokens, one after another."""

    def __init__(self, sizes: Architecture, **options: Any) -> None:
        super().__init__(sizes, **options)
        joined_width = sizes.width * sizes.shuffle**2
        self.connector = _dense(joined_width, sizes.text_width, self.dtype, use_bias=False)

    def pool(self, tokens: tf.Tensor) -> tf.Tensor:
        sizes = self.sizes
        maps = tf.reshape(tokens, [-1, sizes.grid, sizes.grid, sizes.width])
        visual_tokens = self.connector(_squares(maps, sizes.shuffle))  # The pixel shuffle.
        return tf.reshape(visual_tokens, [-1, sizes.feature_width])


class SiglipTower(Tower):
    """Ends in attention from a learned probe, which gives the vector trained against text."""

    def __init__(self, sizes: Architecture, **options: Any) -> None:
        super().__init__(sizes, **options)
        self.probe = self.add_weight((1, sizes.width), "zeros")
        self.head = Block(sizes, self.num_tokens, in_int8=False, dtype=self.dtype)

    def pool(self, tokens: tf.Tensor) -> tf.Tensor:
        probes = tf.tile(self.probe, [tf.shape(tokens)[0] // self.num_tokens, 1])
        return self.head.add_mlp(self.head.attention(tokens, probes))


def pool_tokens(tokens: tf.Tensor, registers: int = 0) -> tf.Tensor:
    """Maps tokens [B, N, W] to the class token beside the mean of the patches, [B, 2W]."""
    return tf.concat([tokens[:, 0], tf.reduce_mean(tokens[:, 1 + registers :], axis=1)], axis=-1)


class Dinov2Tower(Tower):
    """DINOv2 scales each branch of a block by a vector, which is folded into its last layer."""

    class_tokens = 1

    def pool(self, tokens: tf.Tensor) -> tf.Tensor:
        tokens = tf.cast(tokens, tf.float32)
        return pool_tokens(tf.reshape(tokens, [-1, self.num_tokens, self.sizes.width]))
