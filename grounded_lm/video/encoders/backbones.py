"""Any image backbone that keras-nlp loads, frozen once and kept in the user's cache folder."""

import contextlib
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from grounded_lm.errors import UserError
from grounded_lm.precision import FLOAT32
from grounded_lm.storage import files, pretrained
from grounded_lm.video import catalog
from grounded_lm.video.catalog import Checkpoint
from grounded_lm.video.encoders import freezing, towers
from grounded_lm.video.encoders.encoder import Encoder, on_gpu

_GRAPH_VERSION = 3  # Raise it when `freezing` changes what it writes.
_CHECKSUM_BYTES = 32


def _is_vgg(checkpoint: Checkpoint) -> bool:
    return bool(checkpoint.config.get("architecture", "").startswith("vgg"))


def _pool(outputs: tf.Tensor, checkpoint: Checkpoint) -> tf.Tensor:
    """Turns tokens [B, N, C] or maps [B, H, W, C] into vectors."""
    if outputs.shape.rank == 3:
        return towers.pool_tokens(outputs, checkpoint.preprocessing.registers)
    if _is_vgg(checkpoint):  # Its dense layers expect PyTorch's order, with the channels first.
        return tf.reshape(tf.transpose(outputs, [0, 3, 1, 2]), [-1, np.prod(outputs.shape[1:])])
    return tf.reduce_mean(outputs, axis=[1, 2])


def _network(checkpoint: Checkpoint) -> freezing.Network:
    import keras_nlp  # A slow import, which a cached graph does without.

    folder, size = checkpoint.folder, checkpoint.preprocessing.size
    options = {"image_shape": (size, size, 3)} if "model_type" in checkpoint.config else {}
    try:
        backbone = keras_nlp.models.Backbone.from_preset(folder, **options)
    except Exception as error:  # Each file format and converter raises its own kind.
        cause = str(error).strip().split("\n")[0]
        raise UserError(f"{folder} is not an image model that keras-nlp loads: {cause}") from error

    def network(images: tf.Tensor) -> tf.Tensor:
        if isinstance(backbone.input, dict):
            images = dict.fromkeys(backbone.input, images)
        return _pool(backbone(images), checkpoint)

    return network


def _thumbnail(images: tf.Tensor) -> tf.Tensor:
    """The `pixels` encoder: the mean colour of each cell of an 8 by 8 grid."""
    cell = images.shape[1] // 8
    cells = tf.reshape(images, [-1, 8, cell, 8, cell, 3])
    return tf.reshape(tf.reduce_mean(cells, axis=[2, 4]), [-1, 8 * 8 * 3])


def _read_graph(path: str) -> Any:
    """The cached graph, unless it is absent or fails the checksum in front of it."""
    with contextlib.suppress(OSError), open(path, "rb") as stream:
        checksum, content = stream.read(_CHECKSUM_BYTES), stream.read()
        if hashlib.sha256(content).digest() == checksum:
            return tf.compat.v1.GraphDef.FromString(content)
    return None


def _frozen_graph(checkpoint: Checkpoint) -> Any:
    recipe = checkpoint.preprocessing
    if checkpoint.name == catalog.PIXELS:
        return freezing.freeze(_thumbnail, recipe)
    identity = [_GRAPH_VERSION, tf.__version__, checkpoint.weights, checkpoint.config, str(recipe)]
    path = pretrained.cache_path("encoders", identity) + ".pb"
    graph = _read_graph(path)
    if graph is None:
        graph = freezing.freeze(_network(checkpoint), recipe)
        content = graph.SerializeToString()
        with contextlib.suppress(UserError):  # Without a cache, the next start is only slower.
            files.write_bytes(path, hashlib.sha256(content).digest() + content)
    return graph


def _vgg_dense_layers(folder: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """The kernels [in, out] and biases of fc6 and fc7, which the backbone leaves out."""
    layers = []
    with pretrained.tensors(folder) as read:
        for name in ("pre_logits.fc1", "pre_logits.fc2"):
            weight, bias = read(f"{name}.weight"), read(f"{name}.bias")
            layers.append((weight.reshape(len(bias), -1).T, bias))
    return layers


def _cpu_settings() -> tf.compat.v1.ConfigProto:
    """The graph is already folded, and each further pass would copy all of its weights."""
    config = tf.compat.v1.ConfigProto()
    config.experimental.optimize_for_static_graph = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    passes = config.graph_options.rewrite_options
    passes.optimizers.append("remap")  # Fuses each convolution with its bias and activation.
    passes.meta_optimizer_iterations = passes.ONE
    return config


class BackboneEncoder(Encoder):
    """Runs a frozen graph in a session of its own."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        graph = _frozen_graph(checkpoint)
        with tf.Graph().as_default() as self._graph:
            tf.graph_util.import_graph_def(graph, name="")
        settings = None if on_gpu() else _cpu_settings()
        self._session = tf.compat.v1.Session(graph=self._graph, config=settings)
        # These follow the graph. Inside it, TensorFlow would copy them many times.
        self._dense = _vgg_dense_layers(checkpoint.folder) if _is_vgg(checkpoint) else []
        last = (
            self._dense[-1][1] if self._dense else self._graph.get_tensor_by_name(freezing.OUTPUT)
        )
        super().__init__(checkpoint, int(last.shape[-1]), FLOAT32, 32 if on_gpu() else 4)

    def _finish(self, features: Any, maximum: Callable[[Any, float], Any]) -> Any:
        for kernel, bias in self._dense:
            features = maximum(features @ kernel + bias, 0.0)
        return features

    def in_graph(self, images: tf.Tensor) -> tf.Tensor:
        [features] = tf.graph_util.import_graph_def(
            self._graph.as_graph_def(), {freezing.INPUT: images}, [freezing.OUTPUT], "encoder"
        )
        return self._finish(features, tf.maximum)

    def encode_batch(self, images: np.ndarray) -> np.ndarray:
        features = self._session.run(freezing.OUTPUT, {freezing.INPUT: images})
        return self._finish(features, np.maximum)
