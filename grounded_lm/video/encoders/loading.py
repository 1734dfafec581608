"""Loads an encoder once for each process."""

import functools
import threading

import numpy as np
import tensorflow as tf

from grounded_lm import precision as precisions
from grounded_lm.video import catalog
from grounded_lm.video.catalog import Checkpoint
from grounded_lm.video.encoders import tower_weights
from grounded_lm.video.encoders.backbones import BackboneEncoder
from grounded_lm.video.encoders.encoder import Encoder, normalise, on_gpu
from grounded_lm.video.spec import FeatureSpec

_LOADING = threading.Lock()


class TowerEncoder(Encoder):
    """One of the vision transformers in `towers`, which is ready as soon as it has its weights."""

    def __init__(self, checkpoint: Checkpoint, precision: str) -> None:
        assert checkpoint.architecture
        self.tower = tower_weights.load(checkpoint.folder, checkpoint.architecture, precision)
        # This many tokens keep the matrix products at full speed. More would only be padding.
        batch_tokens = 8192 if on_gpu() else 1040
        batch_size = min(max(batch_tokens // self.tower.num_tokens, 1), 32)
        super().__init__(checkpoint, checkpoint.architecture.feature_width, precision, batch_size)
        side = self.preprocessing.size
        batch = tf.TensorSpec([batch_size, side, side, 3], tf.uint8)
        self._traced = tf.function(self.in_graph, autograph=False).get_concrete_function(batch)

    def in_graph(self, images: tf.Tensor) -> tf.Tensor:
        return self.tower(normalise(images, self.preprocessing))

    def encode_batch(self, images: np.ndarray) -> np.ndarray:
        return self._traced(tf.constant(images)).numpy()


@functools.lru_cache(maxsize=2)
def _build(checkpoint: Checkpoint, precision: str) -> Encoder:
    if checkpoint.architecture:
        return TowerEncoder(checkpoint, precision)
    return BackboneEncoder(checkpoint)


def _load(checkpoint: Checkpoint, precision: str) -> Encoder:
    precision = checkpoint.precision(precision)
    if on_gpu():  # The processor's instructions say nothing about the GPU's.
        precision = precisions.FLOAT32
    with _LOADING:
        return _build(checkpoint, precision)


def load(name_or_folder: str, precision: str = precisions.AUTO) -> Encoder:
    """Loads one of `catalog.NAMES`, or a local folder."""
    return _load(catalog.find(name_or_folder), precision)


def load_for(spec: FeatureSpec, precision: str | None = None) -> Encoder:
    """Loads the encoder that made features of this kind, by default at their precision."""
    return _load(catalog.find_for(spec), precision or spec.precision)
