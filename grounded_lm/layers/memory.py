"""A memory of the training clips: what each looked like, and which pieces its texts used."""

import numpy as np
import tensorflow as tf

from grounded_lm.layers.base import Layer

PIECES_PER_CLIP = 160
NEIGHBOURS = 64
SMOOTHING, FLOOR = 0.1, 3e-5  # They bound the ratios of absent and of very rare pieces.
SHARPNESS = (6.0, 16.0)  # Learned inverse temperatures: a broad view and a close one.


class ClipMemory(Layer):
    """Says how much likelier each piece is in the texts of clips that look like this one."""

    def __init__(self, clips: int, width: int, vocabulary_size: int) -> None:
        super().__init__()
        self.centre = self.weight([width], "zeros", trainable=False)
        self.keys = self.weight([clips, width], "zeros", trainable=False)
        self.sources = self.weight([clips], "zeros", trainable=False, dtype="int32")
        self.pieces = self.weight([clips, PIECES_PER_CLIP], "zeros", trainable=False, dtype="int32")
        self.shares = self.weight([clips, PIECES_PER_CLIP], "zeros", trainable=False)
        self.totals = self.weight([vocabulary_size], "zeros", trainable=False)
        self.log_sharpness = self.weight([len(SHARPNESS)], "zeros")
        self.log_sharpness.assign(np.log(SHARPNESS))

    def adapt(self, looks: np.ndarray, sources: np.ndarray, texts: list[np.ndarray]) -> None:
        """Takes each clip's mean frame [M, D], the hash of its source [M], and all its pieces."""
        centred = looks - looks.mean(axis=0)
        self.centre.assign(looks.mean(axis=0))
        self.keys.assign(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9))
        self.sources.assign(sources)
        pieces, shares = np.zeros(self.pieces.shape, np.int32), np.zeros(self.shares.shape)
        for row, text in enumerate(texts):
            ids, counts = np.unique(text, return_counts=True)
            top = np.argsort(-counts, kind="stable")[:PIECES_PER_CLIP]
            pieces[row, : len(top)], shares[row, : len(top)] = ids[top], counts[top] / len(text)
        self.pieces.assign(pieces)
        self.shares.assign(shares)
        self.totals.assign(np.bincount(pieces.ravel(), shares.ravel(), self.totals.shape[0]))

    def _mix(self, weights: tf.Tensor, clips: tf.Tensor) -> tf.Tensor:
        """Maps weights [C, W, K] of clips [C, K] to sums of their piece shares, [C, W, V]."""
        rows, views, size = tf.shape(weights)[0], weights.shape[1], self.totals.shape[0]
        pieces, shares = (tf.gather(t.value, clips)[:, None] for t in (self.pieces, self.shares))
        slots = size * tf.reshape(tf.range(rows * views), [rows, views, 1, 1]) + pieces
        sums = tf.math.unsorted_segment_sum(weights[..., None] * shares, slots, rows * views * size)
        return tf.reshape(sums, [rows, views, size])

    def call(self, looks: tf.Tensor, source: tf.Tensor | None = None) -> tf.Tensor:
        """Maps mean frames [C, D] to log ratios [C, W, V], one set for each sharpness.

        In training, the clips of a query's own `source` are forgotten. The model then meets the
        memory as it will on new video, and learns how far to trust it.
        """
        stored = self.keys.shape[0]
        nearest = min(NEIGHBOURS, stored)
        queries = tf.nn.l2_normalize(looks - self.centre, axis=1)
        cosines = tf.matmul(queries, self.keys.value, transpose_b=True)
        overall = self.totals / stored
        if source is not None:
            own = tf.cast(tf.equal(source[:, None], self.sources.value), tf.float32)
            cosines -= 1e6 * own
            count, some = tf.reduce_sum(own, axis=1)[:, None, None], tf.math.top_k(own, nearest)
            # Of a source with very many clips, some stand for all.
            forgotten = self._mix(
                some.values[:, None] * tf.maximum(count / nearest, 1), some.indices
            )
            overall = tf.math.divide_no_nan(tf.nn.relu(self.totals - forgotten), stored - count)

        cosines, clips = tf.math.top_k(cosines, nearest)
        weights = tf.nn.softmax(cosines[:, None] * tf.exp(self.log_sharpness.value)[:, None])
        local = self._mix(weights * tf.cast(cosines[:, None] > -2, tf.float32), clips)
        smoothed = (local + SMOOTHING * overall) / (1 + SMOOTHING)
        return tf.math.log((smoothed + FLOOR) / (overall + FLOOR))
