"""Frame features to embeddings, with the regularisers that stop a model memorising clips."""

import numpy as np
import tensorflow as tf

from grounded_lm.config import ModelConfig
from grounded_lm.layers.base import Layer, Noise

NOISE_RANK = 512


class FrameEmbedding(Layer):
    """One linear map without bias. Absent frames come out as true zeros."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.feature_width
        self.standardize, self.noise_scale = config.standardize, config.feature_noise
        self.kernel = self.weight([width, config.embedding])
        self.mean = self.weight([width], "zeros", trainable=False)
        self.scale = self.weight([], "ones", trainable=False)
        if self.noise_scale:
            self.noise_basis = self.weight([NOISE_RANK, width], "zeros", trainable=False)

    def adapt(self, frames: np.ndarray) -> None:
        """Takes its statistics from a random sample of training frames [N, D]."""
        centred = frames - frames.mean(axis=0)
        if self.standardize:
            self.mean.assign(frames.mean(axis=0))
            # Small embeddings keep the gates, and gated fusion's dot product, unsaturated.
            self.scale.assign(0.25 / (float(centred.std()) or 1.0))
        if self.noise_scale:
            # A Gaussian mix of centred frames has the covariance of those frames.
            picked = centred[np.arange(NOISE_RANK) * len(centred) // NOISE_RANK]
            self.noise_basis.assign(picked / np.sqrt(NOISE_RANK))

    def call(self, frames: tf.Tensor, present: tf.Tensor, noise: Noise | None = None) -> tf.Tensor:
        """Maps frames [C, F, D] and their presence [C, F] to [C, F, E]."""
        shift = -tf.convert_to_tensor(self.mean)
        if noise is not None and self.noise_scale:
            # One draw per clip: draws per frame would average out.
            draw = self.noise_scale * noise.normal([tf.shape(frames)[0], NOISE_RANK])
            shift += tf.matmul(draw, self.noise_basis)[:, None]
        frames = self.cast((tf.cast(frames, tf.float32) + shift) * self.scale)
        embedded = tf.tensordot(frames, self.cast(self.kernel), 1)
        return tf.where(present[..., None], embedded, tf.zeros([], embedded.dtype))
