"""What every encoder offers: features of arrays in Python, and of bytes in a served graph."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from grounded_lm.video.catalog import Checkpoint
from grounded_lm.video.encoders import served_images
from grounded_lm.video.preprocessing import Preprocessing
from grounded_lm.video.spec import FeatureSpec

Signature = Callable[[tf.Tensor], dict[str, tf.Tensor]]


def on_gpu() -> bool:
    return bool(tf.config.list_physical_devices("GPU"))


def normalise(images: tf.Tensor, recipe: Preprocessing) -> tf.Tensor:
    """Maps uint8 images [B, S, S, 3] to the float32 values that a network expects."""
    mean = 255 * np.array(recipe.mean, np.float32)
    std = 255 * np.array(recipe.std, np.float32)
    return (tf.cast(images, tf.float32) - mean) * (1 / std)


class Encoder:
    """Maps square RGB images to feature vectors. A subclass supplies the network."""

    def __init__(self, checkpoint: Checkpoint, width: int, precision: str, batch_size: int) -> None:
        self.checkpoint = checkpoint
        self.preprocessing = checkpoint.preprocessing
        self.width = width
        self.precision = precision
        self.batch_size = batch_size

    def in_graph(self, images: tf.Tensor) -> tf.Tensor:
        """Adds ops from uint8 images [B, S, S, 3] to float32 features [B, D] to a graph."""
        raise NotImplementedError

    def encode_batch(self, images: np.ndarray) -> np.ndarray:
        """Computes the same for one array of `batch_size` images."""
        raise NotImplementedError

    def spec(self, frame_rate: float, max_frames: int | None = None) -> FeatureSpec:
        """Describes this encoder's features. `max_frames` has a default for each encoder."""
        return self.checkpoint.spec(self.width, frame_rate, max_frames, self.precision)

    def encode(self, images: np.ndarray) -> np.ndarray:
        """Maps uint8 images [N, S, S, 3] to float32 features [N, D]."""
        features = np.empty((len(images), self.width), np.float32)
        for start in range(0, len(images), self.batch_size):
            chunk = images[start : start + self.batch_size]
            # Kernels round differently for each batch size. With one size, a frame's features
            # do not depend on how the work was divided.
            batch = np.zeros((self.batch_size, *chunk.shape[1:]), np.uint8)
            batch[: len(chunk)] = chunk
            features[start : start + len(chunk)] = self.encode_batch(batch)[: len(chunk)]
        return features

    @functools.cached_property
    def from_jpeg(self) -> Signature:
        """A `tf.function` from the bytes of images [B] to `features` [B, D] and `status` [B].

        `status` is one of the codes in `served_images`, and the features are zero unless it is OK.
        """

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "images")], autograph=False)
        def from_jpeg(images: tf.Tensor) -> dict[str, tf.Tensor]:
            pixels, status = served_images.decode(images, self.preprocessing)
            usable = tf.equal(status, served_images.OK)
            features = tf.where(usable[:, None], self.in_graph(pixels), 0.0)
            return {"features": tf.ensure_shape(features, [None, self.width]), "status": status}

        return from_jpeg
