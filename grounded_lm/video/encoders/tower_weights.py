"""Fills a tower from safetensors files, in which Transformers names and lays out the weights."""

import math
from collections.abc import Callable
from typing import Any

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


def _fill_dense(layer: keras.layers.Dense, weight: np.ndarray, bias: np.ndarray | None) -> None:
    """PyTorch's weight is [out, in], and a Keras kernel is [in, out]."""
    layer.kernel.assign(tf.transpose(tf.cast(weight, layer.dtype)))
    if bias is not None:
        _assign(layer.bias, bias)


def _dense(layer: keras.layers.Dense, read: _Read, name: str) -> None:
    _fill_dense(layer, read(f"{name}.weight"), read(f"{name}.bias"))


def _scaled_dense(layer: keras.layers.Dense, read: _Read, name: str, scale: np.ndarray) -> None:
    _fill_dense(layer, read(f"{name}.weight") * scale[:, None], read(f"{name}.bias") * scale)


def _norm(layer: keras.layers.LayerNormalization, read: _Read, name: str) -> None:
    _assign(layer.gamma, read(f"{name}.weight"))
    _assign(layer.beta, read(f"{name}.bias"))


def _patches(tower: towers.Tower, read: _Read, name: str) -> None:
    """A convolution whose stride is its size is a dense layer over flattened patches."""
    weight = read(f"{name}.weight").transpose(0, 2, 3, 1)  # [W, rows, columns, colours]
    _fill_dense(tower.patches, weight.reshape(len(weight), -1), read(f"{name}.bias"))


def _siglip_trunk(tower: towers.Tower, read: _Read, root: str) -> None:
    _patches(tower, read, f"{root}.embeddings.patch_embedding")
    _assign(tower.positions, read(f"{root}.embeddings.position_embedding.weight"))
    for number, block in enumerate(tower.blocks):
        name = f"{root}.encoder.layers.{number}"
        _norm(block.attention_norm, read, f"{name}.layer_norm1")
        _dense(block.attention.query, read, f"{name}.self_attn.q_proj")
        _dense(block.attention.key, read, f"{name}.self_attn.k_proj")
        _dense(block.attention.value, read, f"{name}.self_attn.v_proj")
        _dense(block.attention.merge, read, f"{name}.self_attn.out_proj")
        _norm(block.mlp_norm, read, f"{name}.layer_norm2")
        _dense(block.expand, read, f"{name}.mlp.fc1")
        _dense(block.contract, read, f"{name}.mlp.fc2")
    _norm(tower.final_norm, read, f"{root}.post_layernorm")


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
    layers = (attention.query, attention.key, attention.value)
    weights = np.split(read(f"{name}.attention.in_proj_weight"), 3)
    biases = np.split(read(f"{name}.attention.in_proj_bias"), 3)
    for layer, weight, bias in zip(layers, weights, biases, strict=True):
        _fill_dense(layer, weight, bias)
    _dense(attention.merge, read, f"{name}.attention.out_proj")
    _norm(tower.head.mlp_norm, read, f"{name}.layernorm")
    _dense(tower.head.expand, read, f"{name}.mlp.fc1")
    _dense(tower.head.contract, read, f"{name}.mlp.fc2")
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
        _norm(block.attention_norm, read, f"{name}.norm1")
        _dense(block.attention.query, read, f"{name}.attention.attention.query")
        _dense(block.attention.key, read, f"{name}.attention.attention.key")
        _dense(block.attention.value, read, f"{name}.attention.attention.value")
        scale = read(f"{name}.layer_scale1.lambda1")
        _scaled_dense(block.attention.merge, read, f"{name}.attention.output.dense", scale)
        _norm(block.mlp_norm, read, f"{name}.norm2")
        _dense(block.expand, read, f"{name}.mlp.fc1")
        scale = read(f"{name}.layer_scale2.lambda1")
        _scaled_dense(block.contract, read, f"{name}.mlp.fc2", scale)
    _norm(tower.final_norm, read, "layernorm")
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
