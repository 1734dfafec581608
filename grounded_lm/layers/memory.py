"""A memory of the training clips: what each looked like, and which pieces its texts used.

Shapes: M remembered clips, K neighbours, W temperatures.
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from grounded_lm.layers.base import serializable

PIECES_PER_CLIP = 160
NEIGHBOURS = 64
SMOOTHING, FLOOR = 0.1, 3e-5  # They bound the ratios of absent and of very rare pieces.
SHARPNESS = (6.0, 16.0)  # Learned inverse temperatures: a broad view and a close one.
_FORGOTTEN = -1e6  # Far below any cosine.


@serializable
class ClipMemory(keras.layers.Layer):
    """Says how much likelier each piece is in the texts of clips that look like this one."""

    def __init__(self, clips: int, vocabulary_size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.clips = clips
        self.vocabulary_size = vocabulary_size
        self.neighbours = min(NEIGHBOURS, clips)

    def build(self, mean_features_shape: Any) -> None:
        width = mean_features_shape[-1]
        self.centre = self._stored("centre", (width,))
        self.keys = self._stored("keys", (self.clips, width))
        # Not int32, which XLA cannot use on a GPU: TensorFlow keeps such variables on the host.
        self.sources = self._stored("sources", (self.clips,), "int64")
        self.pieces = self._stored("pieces", (self.clips, PIECES_PER_CLIP), "int64")
        self.shares = self._stored("shares", (self.clips, PIECES_PER_CLIP))
        self.totals = self._stored("totals", (self.vocabulary_size,))
        self.log_sharpness = self.add_weight(
            name="log_sharpness", shape=(len(SHARPNESS),), initializer="zeros"
        )
        self.log_sharpness.assign(np.log(SHARPNESS))

    def _stored(self, name: str, shape: tuple[int, ...], dtype: str = "float32") -> keras.Variable:
        return self.add_weight(
            name=name, shape=shape, initializer="zeros", dtype=dtype, trainable=False
        )

    def adapt(
        self, mean_features: np.ndarray, sources: np.ndarray, texts: Sequence[np.ndarray]
    ) -> None:
        """Takes each clip's mean frame [M, D], the hash of its source [M], and all its pieces."""
        if not self.built:
            self.build(mean_features.shape)
        centre = mean_features.mean(axis=0)
        centred = mean_features - centre
        norms = np.linalg.norm(centred, axis=1, keepdims=True)
        self.centre.assign(centre)
        self.keys.assign(centred / np.maximum(norms, 1e-9))
        self.sources.assign(sources.astype(np.int64))

        pieces = np.zeros(self.pieces.shape, np.int64)
        shares = np.zeros(self.shares.shape)
        for clip, text in enumerate(texts):
            ids, counts = np.unique(text, return_counts=True)
            commonest = np.argsort(-counts, kind="stable")[:PIECES_PER_CLIP]
            pieces[clip, : len(commonest)] = ids[commonest]
            shares[clip, : len(commonest)] = counts[commonest] / len(text)
        self.pieces.assign(pieces)
        self.shares.assign(shares)
        self.totals.assign(np.bincount(pieces.ravel(), shares.ravel(), self.vocabulary_size))

    def _weighted_shares(self, weights: tf.Tensor, clips: tf.Tensor) -> tf.Tensor:
        """Maps weights [C, W, K] of clips [C, K] to sums of their piece shares, [C, W, V]."""
        queries, views = tf.shape(weights)[0], weights.shape[1]
        pieces = tf.cast(tf.gather(self.pieces.value, clips), tf.int32)[:, None]
        shares = tf.gather(self.shares.value, clips)[:, None]
        # Each pair of query and view sums into a stretch of V slots of its own.
        stretch = tf.reshape(tf.range(queries * views), [queries, views, 1, 1])
        sums = tf.math.unsorted_segment_sum(
            weights[..., None] * shares,
            stretch * self.vocabulary_size + pieces,
            queries * views * self.vocabulary_size,
        )
        return tf.reshape(sums, [queries, views, self.vocabulary_size])

    def _overall_shares_without(self, forgotten: tf.Tensor) -> tf.Tensor:
        """Each piece's mean share [C, 1, V], leaving out the clips marked in `forgotten` [C, M]."""
        forgotten = tf.cast(forgotten, tf.float32)
        count = tf.reduce_sum(forgotten, axis=1)[:, None, None]
        # Of a source with very many clips, some stand for all.
        marks, clips = tf.math.top_k(forgotten, self.neighbours)
        stands_for = tf.maximum(count / self.neighbours, 1)
        totals = self.totals - self._weighted_shares(marks[:, None] * stands_for, clips)
        return tf.math.divide_no_nan(tf.nn.relu(totals), self.clips - count)

    def call(self, mean_features: tf.Tensor, source: tf.Tensor | None = None) -> tf.Tensor:
        """Maps mean frames [C, D] to log ratios [C, W, V], one set for each sharpness.

        In training, the clips of a query's own `source` [C] are forgotten. The model then meets
        the memory as it will on new video, and learns how far to trust it.
        """
        queries = tf.nn.l2_normalize(mean_features - self.centre, axis=1)
        cosines = tf.matmul(queries, self.keys.value, transpose_b=True)
        overall = self.totals / self.clips
        if source is not None:
            forgotten = tf.equal(tf.cast(source, tf.int64)[:, None], self.sources.value)
            cosines = tf.where(forgotten, _FORGOTTEN, cosines)
            overall = self._overall_shares_without(forgotten)

        cosines, neighbours = tf.math.top_k(cosines, self.neighbours)
        votes = tf.nn.softmax(cosines[:, None] * tf.exp(self.log_sharpness.value)[:, None])
        votes = tf.where(cosines[:, None] > _FORGOTTEN, votes, 0.0)
        local = self._weighted_shares(votes, neighbours)
        smoothed = (local + SMOOTHING * overall) / (1 + SMOOTHING)
        return tf.math.log((smoothed + FLOOR) / (overall + FLOOR))

    def compute_output_shape(self, mean_features_shape: Any) -> Any:
        return (mean_features_shape[0], len(SHARPNESS), self.vocabulary_size)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"clips": self.clips, "vocabulary_size": self.vocabulary_size}
