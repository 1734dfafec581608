"""Matrix products in eight bits, which a processor with VNNI computes twice as fast as bfloat16.

They are for inference graphs alone. oneDNN packs an op's weights at its first run and keeps them,
so each op must always get the same weights: no loop may feed it those of several layers.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_library

# TensorFlow's one int8 product with a scale for each output. It is not in `tf.raw_ops`.
OP = "_QuantizedMatMul"
NEEDS_VNNI = "it computes in int8, which needs a processor with VNNI"
_LEVELS = 127
_SMALLEST_RANGE = 1e-20  # Keeps a vector of zeros from being divided by zero.


@dataclasses.dataclass(frozen=True)
class Matrix:
    """Weights [I, O], or with `transposed` [O, I]. A weight is its level * its range / 127."""

    levels: tf.Tensor | tf.Variable  # int8
    ranges: tf.Tensor | tf.Variable  # [O] the largest magnitude among each output's weights.
    transposed: bool

    @classmethod
    def of(cls, weights: Any, transposed: bool = False) -> "Matrix":
        weights = np.asarray(weights, np.float32)
        ranges = np.abs(weights).max(axis=1 if transposed else 0, keepdims=True) + _SMALLEST_RANGE
        levels = np.rint(weights * (_LEVELS / ranges)).astype(np.int8)
        return cls(
            tf.Variable(levels, trainable=False),
            tf.Variable(ranges.ravel(), trainable=False),
            transposed,
        )

    @property
    def shape(self) -> tf.TensorShape:
        return self.levels.shape

    def __getitem__(self, rows: slice) -> "Matrix":
        ranges = self.ranges[rows] if self.transposed else self.ranges
        return Matrix(self.levels[rows], ranges, self.transposed)

    def read(self) -> "Matrix":
        """Its values as tensors. Gathering from a variable makes every later read copy it."""
        levels, ranges = tf.convert_to_tensor(self.levels), tf.convert_to_tensor(self.ranges)
        return Matrix(levels, ranges, self.transposed)

    def weights_of(self, outputs: tf.Tensor) -> tf.Tensor:
        """The float32 rows [P, I] of a transposed matrix that belong to outputs [P]."""
        steps = tf.gather(self.ranges, outputs)[:, None] / _LEVELS
        return tf.cast(tf.gather(self.levels, outputs), tf.float32) * steps


def quantize(values: tf.Tensor, limit: float) -> tf.Tensor:
    """Rounds float32 values to int8 levels, of which 127 means `limit`. Larger ones are clipped."""
    levels, _, _ = tf.raw_ops.QuantizeV2(
        input=values,
        min_range=-limit,
        max_range=limit,
        T=tf.qint8,
        mode="SCALED",
        round_mode="HALF_TO_EVEN",
        narrow_range=True,
    )
    return tf.bitcast(levels, tf.int8)


def dense(
    levels: tf.Tensor,
    limit: float,
    matrix: Matrix,
    bias: tf.Tensor | tf.Variable,
    dtype: Any = tf.float32,
    activation: str | None = None,
) -> tf.Tensor:
    """Maps what `quantize` gave, [N, I], to [N, O]. `activation` has oneDNN's name."""
    ranges = tf.convert_to_tensor(matrix.ranges)
    operands = [tf.bitcast(levels, tf.qint8), tf.bitcast(matrix.levels, tf.qint8)]
    # Of a minimum and a maximum, only the magnitudes count. A new tensor in each run would make
    # the op prepare itself again, because it recognises its ranges by their address.
    limits = [tf.constant(-limit), tf.constant(limit), ranges, ranges]
    activations = [activation] if activation else []
    _, [outputs] = op_def_library.apply_op(
        OP,
        name="int8_product",
        device_inputs=[],
        host_inputs=[*operands, tf.convert_to_tensor(bias), *limits],
        Tdevice_outputs=[],
        Thost_outputs=[dtype],
        T1=tf.qint8,
        T2=tf.qint8,
        Tbias=tf.float32,
        U=dtype,
        Tout=dtype,
        transpose_a=False,
        transpose_b=matrix.transposed,
        is_weight_const=True,
        is_bias_const=True,
        fused_ops=["BiasAdd", *activations, "Dequantize"],
        input_quant_mode="SCALED",
        output_quant_mode="SCALED",
        leakyrelu_alpha=0.0,
    )
    outputs.set_shape([levels.shape[0], ranges.shape[0]])
    return outputs


def matmul(inputs: tf.Tensor, matrix: tf.Tensor | Matrix, limit: float | None = None) -> tf.Tensor:
    """Maps inputs [N, I] to [N, O], in eight bits if the matrix is.

    Unless a `limit` to the inputs' magnitude is known, each row is rounded on a scale of its own.
    Either way, its result does not depend on the other rows.
    """
    if not isinstance(matrix, Matrix):
        return tf.matmul(inputs, matrix)
    no_bias = tf.zeros(matrix.ranges.shape)
    if limit is not None:
        return dense(quantize(inputs, limit), limit, matrix, no_bias)
    ranges = tf.reduce_max(tf.abs(inputs), axis=1, keepdims=True) + _SMALLEST_RANGE
    return dense(quantize(inputs / ranges, 1.0), 1.0, matrix, no_bias) * ranges


def exactness_check() -> Callable[[], tf.Operation]:
    """Makes an op that fails where sums of int8 products overflow, as they can without VNNI."""
    width = 64
    matrix = Matrix.of(np.ones([width, width]))

    def check() -> tf.Operation:
        sums = matmul(tf.ones([4, width]), matrix)
        return tf.Assert(tf.reduce_all(tf.abs(sums - width) < 0.1), [NEEDS_VNNI])

    return check
