"""Converts a Whisper checkpoint in Hugging Face's layout to CTranslate2's.

CTranslate2's own converter needs PyTorch. Its specs accept NumPy, so this fills them directly.
"""

import itertools
import os
import shutil
from typing import Any

import numpy as np
import safetensors
import tokenizers
from ctranslate2 import specs

from grounded_lm.storage import files

# faster-whisper reads these two as they are.
COPIED = ("tokenizer.json", "preprocessor_config.json")
_SECONDS_PER_TIMESTAMP = 0.02

Weights = dict[str, np.ndarray]


def _read_weights(folder: str) -> Weights:
    weights = {}
    for name in sorted(os.listdir(folder)):
        if name.endswith(".safetensors"):
            with safetensors.safe_open(os.path.join(folder, name), "numpy") as stored:
                for key in stored.keys():  # noqa: SIM118 (it is not a mapping)
                    weights[key.removeprefix("model.")] = stored.get_tensor(key).astype(np.float32)
    return weights


def _set_linear(spec: Any, weights: Weights, *names: str) -> None:
    """Several names are stacked into one product. Whisper's key projections have no bias."""
    kernels, biases = [], []
    for name in names:
        kernel = weights[f"{name}.weight"]
        kernels.append(kernel)
        biases.append(weights.get(f"{name}.bias", np.zeros(len(kernel), np.float32)))
    spec.weight = np.concatenate(kernels)
    spec.bias = np.concatenate(biases)


def _set_norm(spec: Any, weights: Weights, name: str) -> None:
    spec.gamma = weights[f"{name}.weight"]
    spec.beta = weights[f"{name}.bias"]


def _set_layer(spec: Any, weights: Weights, layer: str) -> None:
    """Fills what encoder and decoder layers share: self-attention and the feed-forward block."""
    name = f"{layer}.self_attn"
    inputs, outputs = spec.self_attention.linear
    _set_linear(inputs, weights, f"{name}.q_proj", f"{name}.k_proj", f"{name}.v_proj")
    _set_linear(outputs, weights, f"{name}.out_proj")
    _set_norm(spec.self_attention.layer_norm, weights, f"{name}_layer_norm")
    _set_linear(spec.ffn.linear_0, weights, f"{layer}.fc1")
    _set_linear(spec.ffn.linear_1, weights, f"{layer}.fc2")
    _set_norm(spec.ffn.layer_norm, weights, f"{layer}.final_layer_norm")


def _set_cross_attention(spec: Any, weights: Weights, name: str) -> None:
    queries, keys_and_values, outputs = spec.linear
    _set_linear(queries, weights, f"{name}.q_proj")
    _set_linear(keys_and_values, weights, f"{name}.k_proj", f"{name}.v_proj")
    _set_linear(outputs, weights, f"{name}.out_proj")
    _set_norm(spec.layer_norm, weights, f"{name}_layer_norm")


def _set_encoder(spec: Any, weights: Weights) -> None:
    _set_linear(spec.conv1, weights, "encoder.conv1")
    _set_linear(spec.conv2, weights, "encoder.conv2")
    spec.position_encodings.encodings = weights["encoder.embed_positions.weight"]
    for index, layer in enumerate(spec.layer):
        _set_layer(layer, weights, f"encoder.layers.{index}")
    _set_norm(spec.layer_norm, weights, "encoder.layer_norm")


def _set_decoder(spec: Any, weights: Weights) -> None:
    embeddings = weights["decoder.embed_tokens.weight"]
    spec.embeddings.weight = embeddings
    spec.position_encodings.encodings = weights["decoder.embed_positions.weight"]
    for index, layer in enumerate(spec.layer):
        _set_layer(layer, weights, f"decoder.layers.{index}")
        _set_cross_attention(layer.attention, weights, f"decoder.layers.{index}.encoder_attn")
    _set_norm(spec.layer_norm, weights, "decoder.layer_norm")
    spec.projection.weight = weights.get("proj_out.weight", embeddings)


def _vocabulary(folder: str, size: int) -> list[str]:
    """Older tokenizer files stop before the timestamps, which are the last tokens."""
    ids = tokenizers.Tokenizer.from_file(os.path.join(folder, "tokenizer.json")).get_vocab()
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


def convert(source: str, target: str) -> None:
    """Writes the checkpoint in the folder `source` to the empty folder `target`, in int8."""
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
    weights = _read_weights(source)
    _set_encoder(spec.encoder, weights)
    _set_decoder(spec.decoder, weights)
    vocabulary = _vocabulary(source, config["vocab_size"])
    spec.register_vocabulary(vocabulary)
    _set_generation(spec.config, config, vocabulary)

    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(target)
    for name in COPIED:
        shutil.copyfile(os.path.join(source, name), os.path.join(target, name))
