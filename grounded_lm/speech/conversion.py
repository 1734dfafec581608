"""Converts a Whisper checkpoint in Hugging Face's layout to CTranslate2's.

CTranslate2's own converter needs PyTorch. Its specs accept NumPy, so this fills them directly.
"""

import itertools
import os
import shutil
from collections.abc import Callable
from typing import Any

import numpy as np
import tokenizers
from ctranslate2 import specs

from grounded_lm.errors import UserError
from grounded_lm.storage import files, pretrained

# faster-whisper reads these two as they are.
COPIED = ("tokenizer.json", "preprocessor_config.json")
_SECONDS_PER_TIMESTAMP = 0.02

Read = Callable[[str], np.ndarray]  # From a tensor's name in the checkpoint to its value.


def _set_linear(spec: Any, read: Read, *names: str) -> None:
    """Several names are stacked into one product. Whisper's key projections have no bias."""
    kernels, biases = [], []
    for name in names:
        kernels.append(read(f"{name}.weight"))
        if name.endswith("k_proj"):
            biases.append(np.zeros(len(kernels[-1]), np.float32))
        else:
            biases.append(read(f"{name}.bias"))
    spec.weight = np.concatenate(kernels)
    spec.bias = np.concatenate(biases)


def _set_norm(spec: Any, read: Read, name: str) -> None:
    spec.gamma = read(f"{name}.weight")
    spec.beta = read(f"{name}.bias")


def _set_layer(spec: Any, read: Read, layer: str) -> None:
    """Fills what encoder and decoder layers share: self-attention and the feed-forward block."""
    name = f"{layer}.self_attn"
    inputs, outputs = spec.self_attention.linear
    _set_linear(inputs, read, f"{name}.q_proj", f"{name}.k_proj", f"{name}.v_proj")
    _set_linear(outputs, read, f"{name}.out_proj")
    _set_norm(spec.self_attention.layer_norm, read, f"{name}_layer_norm")
    _set_linear(spec.ffn.linear_0, read, f"{layer}.fc1")
    _set_linear(spec.ffn.linear_1, read, f"{layer}.fc2")
    _set_norm(spec.ffn.layer_norm, read, f"{layer}.final_layer_norm")


def _set_cross_attention(spec: Any, read: Read, name: str) -> None:
    queries, keys_and_values, outputs = spec.linear
    _set_linear(queries, read, f"{name}.q_proj")
    _set_linear(keys_and_values, read, f"{name}.k_proj", f"{name}.v_proj")
    _set_linear(outputs, read, f"{name}.out_proj")
    _set_norm(spec.layer_norm, read, f"{name}_layer_norm")


def _set_encoder(spec: Any, read: Read) -> None:
    _set_linear(spec.conv1, read, "encoder.conv1")
    _set_linear(spec.conv2, read, "encoder.conv2")
    spec.position_encodings.encodings = read("encoder.embed_positions.weight")
    for index, layer in enumerate(spec.layer):
        _set_layer(layer, read, f"encoder.layers.{index}")
    _set_norm(spec.layer_norm, read, "encoder.layer_norm")


def _set_decoder(spec: Any, read: Read) -> None:
    embeddings = read("decoder.embed_tokens.weight")
    spec.embeddings.weight = embeddings
    spec.position_encodings.encodings = read("decoder.embed_positions.weight")
    for index, layer in enumerate(spec.layer):
        _set_layer(layer, read, f"decoder.layers.{index}")
        _set_cross_attention(layer.attention, read, f"decoder.layers.{index}.encoder_attn")
    _set_norm(spec.layer_norm, read, "decoder.layer_norm")
    spec.projection.weight = embeddings


def _vocabulary(folder: str, size: int) -> list[str]:
    """Older tokenizer files stop before the timestamps, which are the last tokens."""
    content = files.read_bytes(os.path.join(folder, "tokenizer.json"))
    ids = tokenizers.Tokenizer.from_buffer(content).get_vocab()
    tokens = sorted(ids, key=ids.__getitem__)[:size]
    for step in range(size - len(tokens)):
        tokens.append(f"<|{step * _SECONDS_PER_TIMESTAMP:.2f}|>")
    return tokens


def _set_generation(spec: Any, config: dict[str, Any], vocabulary: list[str]) -> None:
    spec.suppress_ids = config.get("suppress_tokens") or []
    spec.suppress_ids_begin = config.get("begin_suppress_tokens") or []
    first_language = vocabulary.index("<|startoftranscript|>") + 1
    spec.lang_ids = list(range(first_language, vocabulary.index("<|translate|>")))
    # A checkpoint that does not say which heads follow the sound gets OpenAI's default.
    later_layers = range(config["decoder_layers"] // 2, config["decoder_layers"])
    heads = itertools.product(later_layers, range(config["decoder_attention_heads"]))
    spec.alignment_heads = config.get("alignment_heads") or list(heads)


def _spec(source: str) -> Any:
    config = files.read_json(os.path.join(source, "config.json"))
    generation = os.path.join(source, "generation_config.json")
    if os.path.exists(generation):
        config |= files.read_json(generation)

    spec = specs.WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )
    with pretrained.tensors(source, prefix="model.") as read:
        _set_encoder(spec.encoder, read)
        _set_decoder(spec.decoder, read)
    vocabulary = _vocabulary(source, config["vocab_size"])
    spec.register_vocabulary(vocabulary)
    _set_generation(spec.config, config, vocabulary)
    spec.validate()
    return spec


def convert(source: str, target: str) -> None:
    """Writes the checkpoint in the folder `source` to the empty folder `target`, in int8."""
    try:
        spec = _spec(source)
    except (KeyError, ValueError) as error:
        raise UserError(
            f"{source} is not a whole Whisper checkpoint ({type(error).__name__}: {error}). "
            "Download or save it again."
        ) from error
    spec.optimize(quantization="int8")
    spec.save(target)
    for name in COPIED:
        shutil.copyfile(os.path.join(source, name), os.path.join(target, name))
