"""The one recurrence behind training, scoring and search."""

from typing import Any, NamedTuple

import tensorflow as tf

from grounded_lm.config import ModelConfig
from grounded_lm.data import alignment
from grounded_lm.errors import UserError
from grounded_lm.layers import softmax
from grounded_lm.layers.base import Layer, Noise
from grounded_lm.layers.lstm import Tree
from grounded_lm.layers.output import OutputLayer
from grounded_lm.layers.softmax import Readout
from grounded_lm.layers.words import WordEmbedding


class Context(NamedTuple):
    """C clips. F is at least 1, and a `num_frames` of 0 means no video."""

    frames: tf.Tensor  # [C, F, D]
    num_frames: tf.Tensor  # [C]
    source: tf.Tensor | None = None  # [C] hashes of the source videos, in training.

    def evenly_spaced(self, most: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Up to `most` frames of each clip, in order and padded in front, and which are real."""
        slots = tf.minimum(tf.shape(self.frames)[1], most)
        total = self.num_frames[:, None]
        count = tf.minimum(total, slots)
        position = tf.range(slots) - (slots - count)
        picked = alignment.uniform(tf.maximum(position, 0), tf.maximum(count, 1), total)
        return tf.gather(self.frames, picked, batch_dims=1), position >= 0


class State(NamedTuple):
    """B rows of text on C clips. All rows advance together, so a clip's part is held once."""

    clip: tf.Tensor  # [B]
    per_clip: Any  # A nest of tensors that lead with C.
    per_row: Any  # A nest of tensors that lead with B.

    def take(self, rows: tf.Tensor) -> "State":
        """Repeats, drops or reorders rows."""
        per_row = tf.nest.map_structure(lambda part: tf.gather(part, rows), self.per_row)
        return State(tf.gather(self.clip, rows), self.per_clip, per_row)


class Steps(NamedTuple):
    """N positions to read, ordered by step: a full grid of rows, or a prefix tree."""

    tokens: tf.Tensor  # [N]
    clip: tf.Tensor  # [N]
    shown: tf.Tensor  # [N] the frame that an aligned model sees.
    depth: tf.Tensor  # [N] the step, counted from the state.
    count: tf.Tensor  # [] T
    tree: Tree | None = None

    @classmethod
    def grid(cls, tokens: tf.Tensor, clip: tf.Tensor, shown: tf.Tensor) -> "Steps":
        """From tokens [B, T], clip [B] and shown [B, T]."""
        rows, count = tf.shape(tokens)[0], tf.shape(tokens)[1]
        depth = tf.range(count * rows) // rows
        return cls(by_step(tokens), tf.tile(clip, [count]), by_step(shown), depth, count)


def by_step(values: tf.Tensor) -> tf.Tensor:
    """Flattens [B, T] into the order of `Steps.grid`."""
    return tf.reshape(tf.transpose(values), [-1])


class Model(Layer):
    """Keeps nothing about a request: everything that changes is in the `State`."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.built = True

    def start(self, context: Context, noise: Noise | None = None) -> State:
        """Sees the clips, and returns a state with one row for each."""
        raise NotImplementedError

    def read(self, steps: Steps, state: State, noise: Noise | None = None) -> tuple[Any, State]:
        """Returns hidden vectors [N, H], or a nest of them, and the state after the last step."""
        raise NotImplementedError

    def log_probs(self, hidden: Any, state: State) -> tf.Tensor:
        """The distribution of the next token, [N, V]."""
        raise NotImplementedError

    def target_log_probs(
        self, hidden: Any, state: State, rows: tf.Tensor, targets: tf.Tensor
    ) -> tf.Tensor:
        """`log_probs(hidden)[rows, targets]` in bounded memory."""
        raise NotImplementedError

    def advance(
        self, tokens: tf.Tensor, state: State, shown: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, State]:
        """Maps tokens [B, T] to log-probabilities [B, T, V]. Aligned models need `shown`."""
        if shown is None and self.config.aligned:
            raise ValueError("This model needs the frame that goes with each token.")
        steps = Steps.grid(tokens, state.clip, tf.zeros_like(tokens) if shown is None else shown)
        hidden, state = self.read(steps, state)
        shape = [steps.count, -1, self.config.vocabulary_size]
        return tf.transpose(tf.reshape(self.log_probs(hidden, state), shape), [1, 0, 2]), state


class TrainableModel(Model):
    """A subclass writes `start` and `read`, and sets these two layers."""

    words: WordEmbedding
    softmax: OutputLayer

    def output_layer(self, hidden: int) -> OutputLayer:
        tied = self.words.table if self.config.tie_embeddings else None
        if tied is not None and hidden != self.config.embedding:
            raise UserError(
                f"model.tie_embeddings needs embeddings as wide as the output layer's input, "
                f"{hidden}, but they are {self.config.embedding} wide."
            )
        return OutputLayer(self.config.vocabulary_size, hidden, tied)

    def readout(self, state: State) -> Readout:
        return self.softmax.readout()

    def extra_loss(self, hidden: tf.Tensor, targets: tf.Tensor) -> tf.Tensor | None:
        """A further training loss for each position [N], if the model has one."""
        return None

    def log_probs(self, hidden: tf.Tensor, state: State) -> tf.Tensor:
        return tf.nn.log_softmax(softmax.logits(hidden, self.readout(state)))

    def target_log_probs(
        self, hidden: tf.Tensor, state: State, rows: tf.Tensor, targets: tf.Tensor
    ) -> tf.Tensor:
        return softmax.target_log_probs(hidden, self.readout(state), rows, targets)
