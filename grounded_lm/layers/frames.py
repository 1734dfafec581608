"""Frame features to embeddings, with the regularisers that stop a model memorising clips."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from grounded_lm.layers.base import cast, serializable
from grounded_lm.layers.noise import Noise

NOISE_RANK = 512


@serializable
class FrameEmbedding(keras.layers.Layer):
    """One linear map without bias. Absent frames come out as true zeros.

    `standardize` and `feature_noise` take effect once `adapt` has seen the training frames.
    """

    def __init__(
        self, embedding: int, standardize: bool = False, feature_noise: float = 0.0, **kwargs: Any
    ) -> None:
        kwargs.setdefault("autocast", False)  # Features are centred in float32.
        super().__init__(**kwargs)
        self.embedding = embedding
        self.standardize = standardize
        self.feature_noise = feature_noise

    def build(self, frames_shape: Any) -> None:
        width = frames_shape[-1]
        statistic = {"trainable": False, "autocast": False, "dtype": "float32"}
        self.kernel = self.add_weight(name="kernel", shape=(width, self.embedding))
        self.mean = self.add_weight(name="mean", shape=(width,), initializer="zeros", **statistic)
        self.scale = self.add_weight(name="scale", shape=(), initializer="ones", **statistic)
        if self.feature_noise:
            self.noise_basis = self.add_weight(
                name="noise_basis", shape=(NOISE_RANK, width), initializer="zeros", **statistic
            )

    def adapt(self, frames: np.ndarray) -> None:
        """Takes its statistics from a random sample of training frames [N, D]."""
        if not self.built:
            self.build(frames.shape)
        mean = frames.mean(axis=0)
        centred = frames - mean
        if self.standardize:
            self.mean.assign(mean)
            # Small embeddings keep the gates, and gated fusion's dot product, unsaturated.
            self.scale.assign(0.25 / (float(centred.std()) or 1.0))
        if self.feature_noise:
            # A Gaussian mix of centred frames has the covariance of those frames.
            picked = centred[np.arange(NOISE_RANK) * len(centred) // NOISE_RANK]
            self.noise_basis.assign(picked / np.sqrt(NOISE_RANK))

    def call(
        self,
        frames: tf.Tensor,
        present: tf.Tensor | None = None,
        noise: Noise | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        """Maps frames [C, F, D] and their presence [C, F] to [C, F, E]."""
        if training and noise is None:
            noise = Noise.fresh()
        shift = -tf.convert_to_tensor(self.mean)
        if noise is not None and self.feature_noise:
            # One draw per clip: draws per frame would average out.
            draw = self.feature_noise * noise.normal([tf.shape(frames)[0], NOISE_RANK])
            shift += tf.matmul(draw, self.noise_basis)[:, None]
        standardized = (tf.cast(frames, tf.float32) + shift) * self.scale
        embedded = tf.tensordot(cast(standardized, self), cast(self.kernel, self), 1)
        if present is None:
            return embedded
        return tf.where(present[..., None], embedded, tf.zeros([], embedded.dtype))

    def compute_output_shape(self, frames_shape: Any) -> Any:
        return (*frames_shape[:-1], self.embedding)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "embedding": self.embedding,
            "standardize": self.standardize,
            "feature_noise": self.feature_noise,
        }
