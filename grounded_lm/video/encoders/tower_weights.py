"""Fills a tower from safetensors files, in which Transformers names and lays out the weights."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from grounded_lm.storage import pretrained
from grounded_lm.video import architecture
from grounded_lm.video.architecture import Architecture
from grounded_lm.video.encoders import towers

_Read = Callable[[str], np.ndarray]  # Gives the float32 tensor of a name.


def _assign(variable: keras.Variable, values: Any) -> None:
    variable.assign(tf.cast(values, variable.dtype))


class _Linear(NamedTuple):
    """A dense layer's weights, into which its linear neighbours can be folded."""

    weight: np.ndarray  # [out, in], as in PyTorch.
    bias: np.ndarray

    def scaled(self, scale: np.ndarray | float) -> "_Linear":
        """The layer, and then a factor for each of its outputs."""
        return _Linear(self.weight * np.float32(scale).reshape(-1, 1), self.bias * scale)

    def after(self, norm: "_Linear") -> "_Linear":
        """The centring, scale and shift of a layer normalisation, and then the layer."""
        weight = self.weight * norm.weight
        weight -= weight.mean(axis=1, keepdims=True)
        return _Linear(weight, self.bias + self.weight @ norm.bias)


def _linear(read: _Read, name: str) -> _Linear:
    return _Linear(read(f"{name}.weight"), read(f"{name}.bias"))


def _fill_dense(layer: keras.layers.Dense, weight: np.ndarray, bias: np.ndarray | None) -> None:
    """PyTorch's weight is [out, in], and a Keras kernel is [in, out]."""
    layer.kernel.assign(tf.transpose(tf.cast(weight, layer.dtype)))
    if bias is not None:
        _assign(layer.bias, bias)


def _fill_attention(
    attention: towers.Attention, query: _Linear, key: _Linear, value: _Linear
) -> None:
    _fill_dense(attention.query, *query.scaled(attention.head_width**-0.5))
    _fill_dense(attention.key, *key)
    _fill_dense(attention.value, *value)


def _final_norm(tower: towers.Tower, read: _Read, name: str) -> None:
    _assign(tower.final_norm.gamma, read(f"{name}.weight"))
    _assign(tower.final_norm.beta, read(f"{name}.bias"))


def _patches(tower: towers.Tower, read: _Read, name: str) -> None:
    """A convolution whose stride is its size is a dense layer over flattened patches."""
    weight = read(f"{name}.weight").transpose(0, 2, 3, 1)  # [W, rows, columns, colours]
    _fill_dense(tower.patches, weight.reshape(len(weight), -1), read(f"{name}.bias"))


def _siglip_trunk(tower: towers.Tower, read: _Read, root: str) -> None:
    _patches(tower, read, f"{root}.embeddings.patch_embedding")
    _assign(tower.positions, read(f"{root}.embeddings.position_embedding.weight"))
    for number, block in enumerate(tower.blocks):
        name = f"{root}.encoder.layers.{number}"
        norm = _linear(read, f"{name}.layer_norm1")
        parts = [_linear(read, f"{name}.self_attn.{part}_proj").after(norm) for part in "qkv"]
        _fill_attention(block.attention, *parts)
        _fill_dense(block.attention.merge, *_linear(read, f"{name}.self_attn.out_proj"))
        _siglip_mlp(block, read, name, _linear(read, f"{name}.layer_norm2"))
    _final_norm(tower, read, f"{root}.post_layernorm")


def _siglip_mlp(block: towers.Block, read: _Read, name: str, norm: _Linear) -> None:
    _fill_dense(block.expand, *_linear(read, f"{name}.mlp.fc1").after(norm))
    _fill_dense(block.contract, *_linear(read, f"{name}.mlp.fc2"))


def _smolvlm(sizes: Architecture, dtype: str, read: _Read) -> towers.Tower:
    tower = towers.SmolVlmTower(sizes, dtype=dtype)
    _siglip_trunk(tower, read, "model.vision_model")
    _fill_dense(tower.connector, read("model.connector.modality_projection.proj.weight"), None)
    return tower


def _siglip(sizes: Architecture, dtype: str, read: _Read) -> towers.Tower:
    tower = towers.SiglipTower(sizes, dtype=dtype)
    _siglip_trunk(tower, read, "vision_model")
    name, attention = "vision_model.head", tower.head.attention
    _assign(tower.probe, read(f"{name}.probe")[0])
    weights = np.split(read(f"{name}.attention.in_proj_weight"), 3)
    biases = np.split(read(f"{name}.attention.in_proj_bias"), 3)
    _fill_attention(attention, *map(_Linear, weights, biases))
    _fill_dense(attention.merge, *_linear(read, f"{name}.attention.out_proj"))
    _siglip_mlp(tower.head, read, name, _linear(read, f"{name}.layernorm"))
    return tower


def _dinov2_positions(read: _Read, grid: int) -> np.ndarray:
    """DINOv2 was trained on larger pictures, so its map of positions is scaled to the grid."""
    [positions] = read("embeddings.position_embeddings")
    side = math.isqrt(len(positions) - 1)
    # Stored features depend on this filter, which is keras-nlp's. PyTorch's is a little sharper.
    scaled = tf.image.resize(positions[1:].reshape(side, side, -1), [grid, grid], "bicubic")
    first = read("embeddings.cls_token")[0] + positions[:1]
    return np.concatenate([first, np.reshape(scaled, [grid * grid, -1])])


def _dinov2(sizes: Architecture, dtype: str, read: _Read) -> towers.Tower:
    tower = towers.Dinov2Tower(sizes, dtype=dtype)
    _patches(tower, read, "embeddings.patch_embeddings.projection")
    _assign(tower.positions, _dinov2_positions(read, sizes.grid))
    for number, block in enumerate(tower.blocks):
        name = f"encoder.layer.{number}"
        norm = _linear(read, f"{name}.norm1")
        parts = [
            _linear(read, f"{name}.attention.attention.{part}").after(norm)
            for part in ("query", "key", "value")
        ]
        _fill_attention(block.attention, *parts)
        merge = _linear(read, f"{name}.attention.output.dense")
        _fill_dense(block.attention.merge, *merge.scaled(read(f"{name}.layer_scale1.lambda1")))

        norm = _linear(read, f"{name}.norm2")
        _fill_dense(block.expand, *_linear(read, f"{name}.mlp.fc1").after(norm))
        contract = _linear(read, f"{name}.mlp.fc2")
        _fill_dense(block.contract, *contract.scaled(read(f"{name}.layer_scale2.lambda1")))
    _final_norm(tower, read, "layernorm")
    return tower


_BUILDERS = {
    architecture.SMOLVLM: _smolvlm,
    architecture.SIGLIP: _siglip,
    architecture.DINOV2: _dinov2,
}


def load(folder: str, sizes: Architecture, dtype: str) -> towers.Tower:
    """Builds the tower whose weights are in `folder`."""
    # A model saved with a classifier keeps its tower under the family's name.
    with pretrained.tensors(folder, prefix=f"{sizes.family}.") as read:
        return _BUILDERS[sizes.family](sizes, dtype, read)
