"""One training step on every replica: sum the gradients, then clip, then update."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from grounded_lm.config import TrainConfig
from grounded_lm.data.batches import Batch
from grounded_lm.layers.base import Noise
from grounded_lm.layers.lstm import ProjectedLSTM
from grounded_lm.models.contract import TrainableModel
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
        self, model: TrainableModel, config: TrainConfig, cluster: Cluster, tokens_per_step: float
    ) -> None:
        """`tokens_per_step` is the global mean, by which the summed loss is divided.

        Dividing by each batch's own count would favour the tokens of short-sentence buckets.
        """
        self.model, self.config, self.cluster = model, config, cluster
        self.tokens_per_step = tokens_per_step
        trainable = {id(weight) for weight in model.trainable_weights}
        named = {n: w for n, w in model.named_weights().items() if id(w) in trainable}
        lstms = [n for n, part in model.named_parts().items() if isinstance(part, ProjectedLSTM)]
        self.is_lstm = [name.rpartition("/")[0] in lstms for name in named]
        self.weights = {name: weight.value for name, weight in named.items()}
        self.rules = {name: optimizers.rule(config, w) for name, w in self.weights.items()}
        averaged = self.weights if config.average else {}
        self.averages = {name: state_variable(w.read_value()) for name, w in averaged.items()}
        self.step = state_variable(0, tf.int32)
        self.loss_scale = state_variable(1.0)
        compiled = tf.function(jit_compile=True, autograph=False) if config.xla else lambda f: f
        self._gradients, self._apply = compiled(self.gradients), compiled(self.apply)

    def variables(self) -> dict[str, Any]:
        """All that a checkpoint needs in order to resume."""
        state = {"step": self.step, "loss_scale": self.loss_scale}
        state |= {f"average/{name}": average for name, average in self.averages.items()}
        for name, rule in self.rules.items():
            state |= {f"{slot}/{name}": variable for slot, variable in rule.slots.items()}
        return self.model.named_weights() | {f"optimizer/{n}": v for n, v in state.items()}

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
        noise = Noise(tf.stack([lane, self.step + self.config.seed * 0x9E3779B1 % 2**30]))
        with tf.GradientTape() as tape:
            loss, entropy = losses.summed_loss(self.model, batch, self.config, noise)
            loss *= self.loss_scale
        found = tape.gradient(loss, list(self.weights.values()))
        if self.cluster.replicas > 1 or batch.frames.shape.is_fully_defined():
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
            positions += tf.one_hot(first_lane + index, lanes)[:, None] * tf.cast(
                position, "float32"
            )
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
