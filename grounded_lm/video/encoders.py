"""Frame encoders: pretrained image models, frozen once and kept in the user's cache folder."""

import contextlib
import functools
import hashlib
import json
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from grounded_lm.errors import UserError
from grounded_lm.storage import files
from grounded_lm.video import checkpoints, freezing, jpeg
from grounded_lm.video.checkpoints import Preprocessing
from grounded_lm.video.spec import FeatureSpec

_GRAPH_VERSION = 3  # Raise it when `freezing` changes what it writes.
_LOADING = threading.Lock()


def _cpu_settings() -> tf.compat.v1.ConfigProto:
    """The graph is already folded, and each further pass would copy all of its weights."""
    config = tf.compat.v1.ConfigProto()
    config.experimental.optimize_for_static_graph = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    passes = config.graph_options.rewrite_options
    passes.optimizers.append("remap")  # Fuses each convolution with its bias and activation.
    passes.meta_optimizer_iterations = passes.ONE
    return config


class Encoder:
    """Maps square RGB images to feature vectors."""

    def __init__(
        self,
        name: str,
        weights: str,
        preprocessing: Preprocessing,
        graph: Any,
        dense: Sequence[tuple[np.ndarray, np.ndarray]] = (),
    ) -> None:
        """`dense` layers follow the graph. Inside it, TensorFlow would copy them many times."""
        self._dense = dense
        self.name = name
        self.weights = weights
        self.preprocessing = preprocessing
        on_gpu = bool(tf.config.list_physical_devices("GPU"))
        self.batch_size = 32 if on_gpu else 4
        with tf.Graph().as_default() as self._graph:
            tf.graph_util.import_graph_def(graph, name="")
        last = dense[-1][1] if dense else self._graph.get_tensor_by_name(freezing.OUTPUT)
        self.width = int(last.shape[-1])
        self._session = tf.compat.v1.Session(
            graph=self._graph, config=None if on_gpu else _cpu_settings()
        )

    def spec(self, frame_rate: float) -> FeatureSpec:
        return FeatureSpec(self.name, self.width, frame_rate, self.weights, str(self.preprocessing))

    def _finish(self, features: Any, maximum: Callable[[Any, float], Any]) -> Any:
        for kernel, bias in self._dense:
            features = maximum(features @ kernel + bias, 0.0)
        return features

    def encode(self, images: np.ndarray) -> np.ndarray:
        """Maps uint8 images [N, S, S, 3] to float32 features [N, D]."""
        features = np.empty((len(images), self.width), np.float32)
        for start in range(0, len(images), self.batch_size):
            chunk = images[start : start + self.batch_size]
            # Kernels round differently for each batch size. With one size, a frame's features
            # do not depend on how the work was divided.
            batch = np.zeros((self.batch_size, *chunk.shape[1:]), np.uint8)
            batch[: len(chunk)] = chunk
            encoded = self._session.run(freezing.OUTPUT, {freezing.INPUT: batch})
            features[start : start + len(chunk)] = self._finish(encoded, np.maximum)[: len(chunk)]
        return features

    @functools.cached_property
    def from_jpeg(self) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
        """A `tf.function` from JPEG bytes [B] to `features` [B, D] and `status` [B].

        `status` is one of the codes in `jpeg`, and the features are zero unless it is `jpeg.OK`.
        """

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "images")], autograph=False)
        def from_jpeg(images: tf.Tensor) -> dict[str, tf.Tensor]:
            pixels, status = jpeg.decode(images, self.preprocessing)
            [features] = tf.graph_util.import_graph_def(
                self._graph.as_graph_def(), {freezing.INPUT: pixels}, [freezing.OUTPUT], "encoder"
            )
            features = tf.where(
                tf.equal(status, jpeg.OK)[:, None], self._finish(features, tf.maximum), 0.0
            )
            return {"features": tf.ensure_shape(features, [None, self.width]), "status": status}

        return from_jpeg


def _cache_path(*identity: Any) -> str:
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    key = hashlib.sha256(json.dumps([_GRAPH_VERSION, tf.__version__, *identity]).encode())
    return os.path.join(root, "grounded-lm", "encoders", f"{key.hexdigest()[:32]}.pb")


def _read_graph(path: str) -> Any:
    """The cached graph, unless it is absent or fails the checksum in front of it."""
    with contextlib.suppress(OSError), open(path, "rb") as stream:
        checksum, content = stream.read(32), stream.read()
        if hashlib.sha256(content).digest() == checksum:
            return tf.compat.v1.GraphDef.FromString(content)
    return None


@functools.lru_cache(maxsize=2)
def _load_pretrained(name: str, folder: str, stamps: tuple[Any, ...]) -> Encoder:
    del stamps  # They only make `lru_cache` notice changed files.
    config = files.read_json(os.path.join(folder, "config.json"))
    recipe = checkpoints.read_preprocessing(folder, config)
    weights = checkpoints.weights_hash(folder)
    path = _cache_path(weights, config, str(recipe))
    graph = _read_graph(path)
    if graph is None:
        graph = freezing.freeze(freezing.pretrained(folder, config, recipe.size), recipe)
        content = graph.SerializeToString()
        with contextlib.suppress(UserError):  # Without a cache, the next start is only slower.
            files.write_bytes(path, hashlib.sha256(content).digest() + content)
    return Encoder(name, weights, recipe, graph, checkpoints.dense_layers(folder, config))


@functools.cache
def _load_pixels() -> Encoder:
    recipe = Preprocessing(32, 32, "bilinear", (0.5,) * 3, (0.5,) * 3)
    return Encoder(checkpoints.PIXELS, "", recipe, freezing.freeze(freezing.thumbnail, recipe))


def load(name_or_folder: str) -> Encoder:
    """Loads one of `checkpoints.NAMES`, or a local folder, once for each process."""
    with _LOADING:
        if name_or_folder == checkpoints.PIXELS:
            return _load_pixels()
        folder = checkpoints.locate(name_or_folder)
        entries = sorted((e.name, e.stat()) for e in os.scandir(folder) if e.is_file())
        stamps = tuple((name, stat.st_size, stat.st_mtime_ns) for name, stat in entries)
        named = name_or_folder in checkpoints.HUB_MODELS
        return _load_pretrained(name_or_folder if named else folder, folder, stamps)


def load_for(spec: FeatureSpec) -> Encoder:
    """Loads the encoder that made features of this kind, and refuses one that has changed."""
    encoder = load(spec.encoder)
    if encoder.spec(spec.frame_rate) != spec:
        raise UserError(
            f"the encoder {spec.encoder} has other weights or preprocessing than when these "
            f"features were made (weights {encoder.weights[:8]}, then {spec.weights[:8]}). "
            "Restore it, or prepare the data and train again."
        )
    return encoder
