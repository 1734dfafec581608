"""What passes between shared code and a model: clips, the state of a text, and steps to read."""

from typing import Any, NamedTuple

import tensorflow as tf

from grounded_lm.data import alignment
from grounded_lm.layers.tree import Tree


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

    def mean_features(self, most: int) -> tf.Tensor:
        """The float32 mean [C, D] of those frames, which is zero for a clip without video."""
        frames, present = self.evenly_spaced(most)
        present = tf.cast(present, tf.float32)[..., None]
        total = tf.reduce_sum(tf.cast(frames, tf.float32) * present, axis=1)
        return total / tf.maximum(tf.reduce_sum(present, axis=1), 1)


class State(NamedTuple):
    """B rows of text on C clips. All rows advance together, so a clip's part is held once.

    During search, an axis may grow if it has size 0, or no static size, after `start`.
    """

    clip: tf.Tensor  # [B]
    per_clip: Any  # A nest of tensors that lead with C.
    per_row: Any  # A nest of tensors that lead with B.

    def take(self, rows: tf.Tensor) -> "State":
        """Repeats, drops or reorders rows."""
        per_row = tf.nest.map_structure(lambda part: tf.gather(part, rows), self.per_row)
        return State(tf.gather(self.clip, rows), self.per_clip, per_row)


class Steps(NamedTuple):
    """N positions to read, ordered by step: a full grid of rows, or a prefix tree.

    A tree grows from the state that `start` gave, and the state after it is of no use.
    """

    tokens: tf.Tensor  # [N]
    clip: tf.Tensor  # [N]
    frame_index: tf.Tensor  # [N] the frame that an aligned model sees.
    depth: tf.Tensor  # [N] the step, counted from the state.
    num_steps: tf.Tensor  # [] T
    tree: Tree | None = None
    # An aligned model's tree divides wherever frames differ. This is the smaller tree of the
    # tokens alone, for a layer below the video, and each position's node in it [N].
    text_only: "tuple[Steps, tf.Tensor] | None" = None

    @classmethod
    def grid(
        cls, tokens: tf.Tensor, clip: tf.Tensor, frame_index: tf.Tensor | None = None
    ) -> "Steps":
        """From tokens [B, T], clip [B] and frame_index [B, T]."""
        if frame_index is None:
            frame_index = tf.zeros_like(tokens)
        rows, num_steps = tf.shape(tokens)[0], tf.shape(tokens)[1]
        depth = tf.range(num_steps * rows) // rows
        clip = tf.tile(clip, [num_steps])
        return cls(by_step(tokens), clip, by_step(frame_index), depth, num_steps)

    def rows(self) -> tf.Tensor:
        """The row of the state that each position continues, [N]."""
        if self.tree is not None:
            return self.clip
        num_positions = tf.size(self.tokens)
        return tf.range(num_positions) % (num_positions // self.num_steps)

    def paths(self) -> tf.Tensor:
        """The position at each step on the way to each position, and then itself, [N, T]."""
        if self.tree is not None:
            return self.tree.paths
        num_rows = tf.size(self.tokens) // self.num_steps
        step = tf.minimum(tf.range(self.num_steps), self.depth[:, None])
        return step * num_rows + self.rows()[:, None]


def by_step(values: tf.Tensor) -> tf.Tensor:
    """Flattens [B, T] into the order of `Steps.grid`."""
    return tf.reshape(tf.transpose(values), [-1])
