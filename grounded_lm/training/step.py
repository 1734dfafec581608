"""One training step on every replica: sum the gradients, then clip, then update."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from grounded_lm import checkpoints
from grounded_lm.config import TrainConfig
from grounded_lm.data.batches import Batch
from grounded_lm.layers.noise import Noise
from grounded_lm.models.contract import Model
from grounded_lm.training import gradients as sums
from grounded_lm.training import losses, optimizers
from grounded_lm.training.optimizers import Gradient, state_variable
from grounded_lm.training.strategies import Cluster

LOSS_SCALE_GROWTH = 2 ** (1 / 1000)  # Per step without overflow.


class Report(NamedTuple):
    """What a call of `Stepper.run` did, over all workers."""

    entropy: tf.Tensor
    tokens: tf.Tensor
    faults: tf.Tensor  # Steps whose loss or gradient was not finite.
    stop: tf.Tensor  # Positive if any worker asked to stop.
    positions: tf.Tensor  # [lanes, 2]


class Stepper:
    """Make it inside the strategy's scope."""

    def __init__(
        self, model: Model, config: TrainConfig, cluster: Cluster, tokens_per_step: float
    ) -> None:
        """`tokens_per_step` is the global mean, by which the summed loss is divided.

        Dividing by each batch's own count would favour the tokens of short-sentence buckets.
        """
        self.model, self.config, self.cluster = model, config, cluster
        self.tokens_per_step = tokens_per_step
        trainable = {id(weight) for weight in model.trainable_weights}
        lstm_weights = {id(weight) for weight in model.lstm_weights()}
        self.weights: dict[str, tf.Variable] = {}
        self.is_lstm = []
        for name, weight in checkpoints.named_weights(model).items():
            if id(weight) in trainable:
                self.weights[name] = weight.value
                self.is_lstm.append(id(weight) in lstm_weights)
        if len(self.weights) != len(trainable):
            raise ValueError("A model's stored_weights must include all its trainable weights.")

        self.rules = {name: optimizers.rule(config, w) for name, w in self.weights.items()}
        self.averages = {}
        if config.average:
            self.averages = {
                name: state_variable(w.read_value()) for name, w in self.weights.items()
            }
        # Not int32, which XLA cannot use on a GPU: TensorFlow keeps such variables on the host.
        self.step = state_variable(0, tf.int64)
        self.loss_scale = state_variable(1.0)
        self._gradients, self._apply = self.gradients, self.apply
        if config.xla:
            self._gradients = tf.function(self.gradients, jit_compile=True, autograph=False)
            self._apply = tf.function(self.apply, jit_compile=True, autograph=False)

    def state(self) -> dict[str, tf.Variable]:
        """What resuming needs besides the model's weights."""
        state = {"optimizer/step": self.step, "optimizer/loss_scale": self.loss_scale}
        for name, average in self.averages.items():
            state[f"optimizer/average/{name}"] = average
        for name, rule in self.rules.items():
            for slot, variable in rule.slots.items():
                state[f"optimizer/{slot}/{name}"] = variable
        return state

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """Puts the moving averages, if there are any, in the place of the weights."""

        def swap() -> None:
            for name, average in self.averages.items():
                current = tf.identity(self.weights[name].read_value())
                self.weights[name].assign(average.read_value())
                average.assign(current)

        swap()
        try:
            yield
        finally:
            swap()

    def gradients(self, batch: Batch, lane: tf.Tensor) -> tuple[list[Gradient], tf.Tensor]:
        """The gradient of a batch's scaled, summed loss, and its cross-entropy."""
        seed_offset = self.config.seed * 0x9E3779B1 % 2**30  # Sets the seeds' steps far apart.
        noise = Noise(tf.stack([lane, tf.cast(self.step, tf.int32) + seed_offset]))
        with tf.GradientTape() as tape:
            loss, entropy = losses.summed_loss(self.model, batch, self.config, noise)
            loss *= self.loss_scale
        found = tape.gradient(loss, list(self.weights.values()), unconnected_gradients="zero")
        # Replicas and XLA need dense gradients. On a GPU, a deterministic sparse update would
        # copy the whole table to the host and back.
        static = batch.frames.shape.is_fully_defined()
        if self.cluster.replicas > 1 or self.cluster.on_gpu or static:
            found = [tf.convert_to_tensor(gradient) for gradient in found]
        return found, entropy

    def apply(self, gradients: Sequence[Gradient], rate: tf.Tensor) -> tf.Tensor:
        """Updates the weights, and returns whether the gradient was finite."""
        config, step = self.config, tf.cast(self.step + 1, tf.float32)
        gradients = [sums.merge_repeats(gradient) for gradient in gradients]
        unit = 1 / (self.loss_scale * self.tokens_per_step)
        scales, norm = sums.clipping_scales(gradients, self.is_lstm, unit, config)
        finite = tf.math.is_finite(norm)

        def update() -> None:
            forget = tf.maximum(1 - config.average, 9 / (10 + step))
            for (name, rule), g, scale in zip(self.rules.items(), gradients, scales, strict=True):
                if config.weight_decay and len(rule.weight.shape) == 2:
                    rule.weight.assign(rule.weight * (1 - rate * config.weight_decay))
                rule.apply(g, scale, rate, step)
                if self.averages:
                    self.averages[name].assign_sub(forget * (self.averages[name] - rule.weight))

        if config.precision == "float16":
            # An overflow only means that the loss scale is too high: skip the step and lower it.
            tf.cond(finite, update, lambda: None)
            scale = tf.minimum(self.loss_scale * tf.where(finite, LOSS_SCALE_GROWTH, 0.5), 2.0**15)
            self.loss_scale.assign(scale)
            finite = scale > 2.0**-20
        else:
            update()
        self.step.assign_add(1)
        return finite

    def _on_replica(self, shares: Sequence[Any], rate: tf.Tensor, stop: tf.Tensor) -> Report:
        context = tf.distribute.get_replica_context()
        first_lane = tf.cast(context.replica_id_in_sync_group, tf.int32) * len(shares)
        lanes = self.cluster.replicas * len(shares)
        total: list[Gradient] = []
        entropy, tokens, positions = tf.zeros([]), tf.zeros([]), tf.zeros([lanes, 2])
        for index, (position, batch) in enumerate(shares):
            # One after another, so that accumulation holds one batch's activations at a time.
            with tf.control_dependencies([getattr(g, "values", g) for g in total]):
                batch = tf.nest.map_structure(tf.identity, batch)
            found, more = self._gradients(batch, first_lane + index)
            total = list(map(sums.add, total, found)) if total else found
            entropy += more
            tokens += tf.cast(tf.reduce_sum(batch.sentences.lengths), tf.float32)
            own_lane = tf.one_hot(first_lane + index, lanes)[:, None]
            positions += own_lane * tf.cast(position, tf.float32)
        summed = (total, entropy, tokens, tf.identity(stop), positions)
        if self.cluster.replicas > 1:
            summed = context.all_reduce("SUM", summed)
        total, entropy, tokens, stop, positions = summed
        sound = self._apply(total, rate) & tf.math.is_finite(entropy)
        return Report(entropy, tokens, tf.cast(~sound, tf.float32), stop, positions)

    @tf.function(autograph=False)
    def run(self, batches: Any, count: tf.Tensor | int, rate: tf.Tensor, stop: tf.Tensor) -> Report:
        """Takes `count` steps in one call. `batches` has an iterator for each local replica."""

        def once() -> Report:
            return self.cluster.run(self._on_replica, [*map(next, batches)], rate, stop)[0]

        def again(done: tf.Tensor, total: Report) -> tuple[tf.Tensor, Report]:
            new = once()
            return done + 1, Report(*map(tf.add, total, new))._replace(positions=new.positions)

        if isinstance(count, int) and count == 1:
            return once()
        lanes = self.cluster.replicas * self.config.accumulate
        nothing = Report(*map(tf.zeros, ([], [], [], [], [lanes, 2])))
        return tf.while_loop(
            lambda done, _: done < count, again, (0, nothing), parallel_iterations=1
        )[1]
