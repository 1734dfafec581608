"""The projected LSTM of Sak et al. (2014), with only the recurrence inside the time loop.

Sequences are flat and time-major: N = T * B positions, step 0 of every row first.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from grounded_lm.layers.base import Layer


class Carry(NamedTuple):
    hidden: tf.Tensor  # [B, H], after the projection.
    cell: tf.Tensor  # [B, U]


class Tree(NamedTuple):
    """N positions that share prefixes. Step t holds positions splits[t] to splits[t + 1].

    Any positions after the last step are spare.
    """

    splits: tf.Tensor  # [T + 1]
    parents: tf.Tensor  # [N], counted within the step before, or within the initial state.


class _Step(NamedTuple):
    """One step's result, followed by what its gradient needs."""

    hidden: tf.Tensor
    cell: tf.Tensor
    input_gate: tf.Tensor
    forget_gate: tf.Tensor
    candidate: tf.Tensor
    output_gate: tf.Tensor
    squashed: tf.Tensor
    unprojected: tf.Tensor


def _step(
    drive: tf.Tensor, carry: Carry, recurrent: tf.Tensor, projection: tf.Tensor | None = None
) -> _Step:
    i, f, g, o = tf.split(drive + tf.matmul(carry.hidden, recurrent), 4, axis=1)
    i, f, g, o = tf.sigmoid(i), tf.sigmoid(f), tf.tanh(g), tf.sigmoid(o)
    cell = f * carry.cell + i * g
    squashed = tf.tanh(cell)
    unprojected = o * squashed
    hidden = unprojected if projection is None else tf.matmul(unprojected, projection)
    return _Step(hidden, cell, i, f, g, o, squashed, unprojected)


def _flat(steps: tf.Tensor) -> tf.Tensor:
    return tf.reshape(steps, [-1, steps.shape[-1]])


def _loop(body: Callable[..., Any], count: tf.Tensor, *values: Any) -> Any:
    """Runs `values = body(t, *values)` for t below `count`. The number of rows may change."""

    def loose(value: Any) -> tf.TensorShape | None:
        return tf.TensorShape([None, value.shape[1]] if isinstance(value, tf.Tensor) else None)

    return tf.while_loop(
        lambda t, *_: t < count,
        lambda t, *rest: (t + 1, *body(t, *rest)),
        (0, *values),
        shape_invariants=(tf.TensorShape([]), *tf.nest.map_structure(loose, values)),
        maximum_iterations=count,
        parallel_iterations=1,
    )[1:]


@tf.custom_gradient
def _unroll_with_gradient(
    drive: tf.Tensor, hidden: tf.Tensor, cell: tf.Tensor, *weights: tf.Tensor
) -> tuple[tuple[tf.Tensor, ...], Callable[..., Any]]:
    """Maps drive [T, B, 4U] to outputs [T, B, H] and the last cell.

    Automatic differentiation would add a small product to each weight gradient at every step.
    Here the backward loop only carries the state's gradient, and each weight takes one product.
    """
    count = tf.shape(drive)[0]

    def array(width: int) -> tf.TensorArray:
        shape = [drive.shape[1], width]
        return tf.TensorArray(drive.dtype, count, element_shape=shape, clear_after_read=False)

    def forward(t: tf.Tensor, carry: Carry, kept: _Step) -> tuple[Carry, _Step]:
        step = _step(drive[t], carry, *weights)
        # The gradient needs the cell that a step read, not the one that it wrote.
        values = zip(kept, step._replace(cell=carry.cell), strict=True)
        return Carry(step.hidden, step.cell), _Step(*(a.write(t, v) for a, v in values))

    width, units = hidden.shape[1], cell.shape[1]
    arrays = _Step(array(width), *(array(units) for _ in _Step._fields[1:]))
    last, kept = _loop(forward, count, Carry(hidden, cell), arrays)
    outputs = kept.hidden.stack()

    def gradient(d_outputs: tf.Tensor, d_last_cell: tf.Tensor) -> tuple[tf.Tensor, ...]:
        d_outputs, d_last_cell = map(tf.convert_to_tensor, (d_outputs, d_last_cell))
        recurrent_t, *projection_t = map(tf.transpose, weights)

        def backward(back: tf.Tensor, d: Carry, d_drives: Any, d_hiddens: Any) -> tuple[Any, ...]:
            t = count - 1 - back
            cell_before, i, f, g, o, squashed = (values.read(t) for values in kept[1:-1])
            d_hidden = d.hidden + d_outputs[t]
            d_unprojected = tf.matmul(d_hidden, projection_t[0]) if projection_t else d_hidden
            d_cell = d.cell + tf.raw_ops.TanhGrad(y=squashed, dy=d_unprojected * o)
            d_gates = [
                tf.raw_ops.SigmoidGrad(y=i, dy=d_cell * g),
                tf.raw_ops.SigmoidGrad(y=f, dy=d_cell * cell_before),
                tf.raw_ops.TanhGrad(y=g, dy=d_cell * i),
                tf.raw_ops.SigmoidGrad(y=o, dy=d_unprojected * squashed),
            ]
            d_drive = tf.concat(d_gates, axis=1)
            d_before = Carry(tf.matmul(d_drive, recurrent_t), d_cell * f)
            return d_before, d_drives.write(t, d_drive), d_hiddens.write(t, d_hidden)

        d_last = Carry(tf.zeros_like(hidden), d_last_cell)
        d_first, d_drives, d_hiddens = _loop(
            backward, count, d_last, array(4 * units), array(width)
        )
        d_drive = d_drives.stack()
        hidden_before = tf.concat([hidden[None], outputs[:-1]], axis=0)
        d_weights = [tf.matmul(_flat(hidden_before), _flat(d_drive), transpose_a=True)]
        if projection_t:
            unprojected, d_hidden = _flat(kept.unprojected.stack()), _flat(d_hiddens.stack())
            d_weights.append(tf.matmul(unprojected, d_hidden, transpose_a=True))
        return d_drive, *d_first, *d_weights

    return (outputs, last.cell), gradient


class ProjectedLSTM(Layer):
    """An LSTM of U cells whose output is projected to H before it feeds the recurrence.

    `drive` multiplies all the inputs at once, and calling the layer runs the recurrence.
    """

    def __init__(self, inputs: int, cells: int, projection: int = 0, side_inputs: int = 0) -> None:
        """A projection of 0 gives a plain LSTM. Side inputs have a kernel of their own."""
        super().__init__()
        self.cells, self.width = cells, projection or cells
        self.kernel = self.weight([inputs, 4 * cells])
        self.side_kernel = self.weight([side_inputs, 4 * cells]) if side_inputs else None
        self.recurrent_kernel = self.weight([self.width, 4 * cells])
        self.projection = self.weight([cells, projection]) if projection else None
        # Gates are ordered input, forget, candidate, output. The forget gate starts open.
        self.bias = self.weight([4 * cells], "zeros")
        self.bias.assign(keras.ops.repeat([0.0, 1.0, 0.0, 0.0], cells))

    def initial(self, rows: tf.Tensor) -> Carry:
        return Carry(*(tf.zeros([rows, n], self.compute_dtype) for n in (self.width, self.cells)))

    def drive(self, inputs: tf.Tensor) -> tf.Tensor:
        """Maps inputs [N, I] to their share of the gates, [N, 4U], bias included."""
        return tf.nn.bias_add(tf.matmul(inputs, self.cast(self.kernel)), self.cast(self.bias))

    def side_drive(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.matmul(inputs, self.cast(self.side_kernel))

    def call(
        self, drive: tf.Tensor, carry: Carry, tree: Tree | None = None, training: bool = False
    ) -> tuple[tf.Tensor, Carry]:
        """Maps drive [N, 4U] to outputs [N, H] and the state after the last step."""
        weights = [self.cast(w) for w in (self.recurrent_kernel, self.projection) if w is not None]
        if tree is None:
            rows = tf.shape(carry.cell)[0]
            count = tf.shape(drive)[0] // rows
        else:
            count = tf.size(tree.splits) - 1

        if training:
            steps = tf.reshape(drive, [count, rows, 4 * self.cells])
            outputs, cell = _unroll_with_gradient(steps, *carry, *weights)
            return _flat(outputs), Carry(outputs[-1], cell)

        def advance(t: tf.Tensor, carry: Carry, outputs: Any) -> tuple[Carry, Any]:
            if tree is None:
                now = tf.slice(drive, [t * rows, 0], [rows, 4 * self.cells])
            else:
                begin, end = tree.splits[t], tree.splits[t + 1]
                now, parents = drive[begin:end], tree.parents[begin:end]
                carry = Carry(*(tf.gather(part, parents) for part in carry))
            step = _step(now, carry, *weights)
            return Carry(step.hidden, step.cell), outputs.write(t, step.hidden)

        shape = [None, self.width]
        outputs = tf.TensorArray(drive.dtype, count, element_shape=shape, infer_shape=False)
        carry, outputs = _loop(advance, count, carry, outputs)
        if tree is None:
            return _flat(outputs.stack()), carry
        return tf.pad(outputs.concat(), [[0, tf.shape(drive)[0] - tree.splits[-1]], [0, 0]]), carry
