"""Update rules for gradients that are already summed over replicas.

Keras's optimizers sum gradients themselves, after clipping, and make sparse ones dense. These give
the same updates, and take the clipping factor as a scalar, which saves a pass over every weight.
"""

from collections.abc import Mapping

import tensorflow as tf

from grounded_lm.config import TrainConfig

type Gradient = tf.Tensor | tf.IndexedSlices  # Slices have no repeated index.


def state_variable(value: tf.Tensor | float, dtype: tf.DType = tf.float32) -> tf.Variable:
    return tf.Variable(value, dtype=dtype, trainable=False)


def _rms(values: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(2 * tf.nn.l2_loss(values) / values.shape.num_elements())


class Rule:
    """The update of one weight, and the state that it keeps."""

    def __init__(self, weight: tf.Variable) -> None:
        self.weight = weight
        self.slots = {
            name: state_variable(tf.zeros(shape)) for name, shape in self.shapes().items()
        }

    def shapes(self) -> Mapping[str, tf.TensorShape]:
        raise NotImplementedError

    def apply(self, gradient: Gradient, scale: tf.Tensor, rate: tf.Tensor, step: tf.Tensor) -> None:
        """Takes a step, counted from 1, for the gradient `scale * gradient`."""
        raise NotImplementedError


class Adafactor(Rule):
    """Shazeer and Stern (2018), without momentum, so rows with no gradient are never touched."""

    def shapes(self) -> Mapping[str, tf.TensorShape]:
        shape = self.weight.shape
        return {"rows": shape[:1], "columns": shape[1:]} if len(shape) == 2 else {"squares": shape}

    def apply(self, gradient: Gradient, scale: tf.Tensor, rate: tf.Tensor, step: tf.Tensor) -> None:
        size = tf.maximum(_rms(tf.convert_to_tensor(self.weight)), 1e-3)
        size *= tf.minimum(rate, tf.math.rsqrt(step))

        def track(name: str, mean_squares: tf.Tensor) -> tf.Tensor:
            share, old = step**-0.8, self.slots[name]
            new = (1 - share) * old + share * (scale**2 * mean_squares + 1e-30)
            old.assign(new)
            return new

        if "squares" in self.slots:
            gradient = tf.convert_to_tensor(gradient)
            update = scale * gradient * tf.math.rsqrt(track("squares", tf.square(gradient)))
            self.weight.assign_sub(size / tf.maximum(_rms(update), 1.0) * update)
            return

        height, width = self.weight.shape
        indices = gradient.indices if isinstance(gradient, tf.IndexedSlices) else None
        values = gradient if indices is None else gradient.values
        squares = tf.square(values)
        row_means = tf.reduce_mean(squares, axis=1)
        if indices is not None:
            row_means = tf.scatter_nd(tf.cast(indices, tf.int32)[:, None], row_means, [height])
        rows = track("rows", row_means)
        by_row = tf.reduce_mean(rows) / (rows if indices is None else tf.gather(rows, indices))
        by_column = 1 / track("columns", tf.reduce_sum(squares, axis=0) / height)
        # The update's RMS, without forming the update.
        total = tf.reduce_sum(by_row * tf.linalg.matvec(squares, by_column))
        size *= scale / tf.maximum(scale * tf.sqrt(total / (height * width)), 1.0)
        update = values * (size * tf.sqrt(by_row))[:, None] * tf.sqrt(by_column)
        if indices is None:
            self.weight.assign_sub(update)
        else:
            self.weight.scatter_sub(tf.IndexedSlices(update, indices))


class Momentum(Rule):
    def shapes(self) -> Mapping[str, tf.TensorShape]:
        return {"velocity": self.weight.shape}

    def apply(self, gradient: Gradient, scale: tf.Tensor, rate: tf.Tensor, step: tf.Tensor) -> None:
        tf.raw_ops.ResourceApplyKerasMomentum(
            var=self.weight.handle,
            accum=self.slots["velocity"].handle,
            lr=rate * scale,
            grad=tf.convert_to_tensor(gradient),
            momentum=0.9,
        )


class Adam(Rule):
    def shapes(self) -> Mapping[str, tf.TensorShape]:
        return {"mean": self.weight.shape, "squares": self.weight.shape}

    def apply(self, gradient: Gradient, scale: tf.Tensor, rate: tf.Tensor, step: tf.Tensor) -> None:
        tf.raw_ops.ResourceApplyAdam(
            var=self.weight.handle,
            m=self.slots["mean"].handle,
            v=self.slots["squares"].handle,
            beta1_power=0.9**step,
            beta2_power=0.999**step,
            lr=rate,
            beta1=0.9,
            beta2=0.999,
            epsilon=1e-7,
            grad=scale * tf.convert_to_tensor(gradient),
        )


def rule(config: TrainConfig, weight: tf.Variable) -> Rule:
    return {"adafactor": Adafactor, "sgd": Momentum, "adam": Adam}[config.optimizer](weight)
