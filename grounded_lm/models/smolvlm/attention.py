"""Grouped-query attention with rotary positions (Ainslie et al. 2023; Su et al. 2021).

A is the number of query heads, K the number of key heads, and W the width of a head.
"""

import numpy as np
import tensorflow as tf

from grounded_lm.models.smolvlm.blocks import Blocks
from grounded_lm.models.smolvlm.settings import SmolVLMSettings

_HIDDEN = -1e30  # Added to the score of a key that a query must not see.


class Attention:
    """The attention among N tokens. What is the same in every layer is worked out once, here."""

    def __init__(self, config: SmolVLMSettings, positions: tf.Tensor, blocks: Blocks) -> None:
        self._heads, self._key_heads = config.heads, config.key_heads
        self._head_width = config.head_width
        self._cos, self._sin = self._rotations(positions, config.rotary_base)

        # The query heads that share a key head become further queries of the block. So a block is
        # K products of [Q * group, W] and [S, W], which index lists of single heads.
        group = self._heads // self._key_heads
        num_blocks, size = tf.shape(blocks.queries)[0], tf.shape(blocks.queries)[1]
        key_head = tf.range(self._key_heads)[None, :, None]
        first_heads = blocks.queries[:, None, :] * self._heads + key_head * group
        queries = first_heads[..., None] + tf.range(group)
        self._queries = tf.reshape(queries, [num_blocks, self._key_heads, size * group])
        self._keys = blocks.keys[:, None, :] * 2 * self._key_heads + key_head
        self._values = self._keys + self._key_heads
        bias = tf.where(blocks.visible, 0.0, _HIDDEN)[:, None, :, None, :]
        bias = tf.tile(bias, [1, self._key_heads, 1, group, 1])
        self._bias = tf.reshape(
            bias, [num_blocks, self._key_heads, size * group, tf.shape(bias)[4]]
        )

        block, place = blocks.slots[:, None, None] // size, blocks.slots[:, None, None] % size
        first_outputs = ((block * self._key_heads + key_head) * size + place) * group
        self._outputs = first_outputs + tf.range(group)

    def _rotations(self, positions: tf.Tensor, base: float) -> tuple[tf.Tensor, tf.Tensor]:
        """The cosines and signed sines [N, A + 2K, 2, W / 2]. Values turn by an angle of 0."""
        exponents = np.arange(0, self._head_width, 2, dtype=np.float32) / self._head_width
        angles = tf.cast(positions, tf.float32)[:, None, None, None] * (1 / base**exponents)
        turns = np.arange(self._heads + 2 * self._key_heads) < self._heads + self._key_heads
        turns = turns[:, None, None]
        cos = tf.where(turns, tf.tile(tf.cos(angles), [1, 1, 2, 1]), 1.0)
        sin = tf.where(turns, tf.sin(angles) * [[-1.0], [1.0]], 0.0)
        return cos, sin

    def __call__(
        self, projected: tf.Tensor, earlier: list[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes queries, keys and values [N, (A + 2K) W], and earlier keys and values [M, 2K W].

        Returns the heads' outputs [N, A W], and the tokens' own keys and values [N, 2K W].
        """
        halves = tf.reshape(projected, tf.shape(self._cos))
        rotated = halves * self._cos + tf.reverse(halves, [2]) * self._sin
        widths = [self._heads * self._head_width, 2 * self._key_heads * self._head_width]
        queries, own = tf.split(tf.reshape(rotated, [-1, sum(widths)]), widths, axis=1)

        queries = tf.reshape(queries * self._head_width**-0.5, [-1, self._head_width])
        table = tf.reshape(tf.concat([*earlier, own], axis=0), [-1, self._head_width])
        queries = tf.gather(queries, self._queries)
        scores = tf.matmul(queries, tf.gather(table, self._keys), transpose_b=True)
        mixed = tf.matmul(tf.nn.softmax(scores + self._bias), tf.gather(table, self._values))
        outputs = tf.gather(tf.reshape(mixed, [-1, self._head_width]), self._outputs)
        return tf.reshape(outputs, [-1, widths[0]]), own
