"""Fills the model from safetensors files, in which Transformers names and lays out the weights."""

from typing import TYPE_CHECKING

import keras
import numpy as np
import tensorflow as tf

from grounded_lm.models.smolvlm import published
from grounded_lm.storage import pretrained

if TYPE_CHECKING:
    from grounded_lm.models.smolvlm.model import SmolVLMModel

_ROOT = "model.text_model"


def load(model: "SmolVLMModel", folder: str) -> None:
    decoder = model.decoder
    embedding = f"{_ROOT}.embed_tokens.weight"
    is_tied = published.config_in(folder).get("tie_word_embeddings")
    whole = [
        (model.embedding, embedding),
        (model.head, embedding if is_tied else "lm_head.weight"),
        (decoder.final_norm, f"{_ROOT}.norm.weight"),
    ]
    # Projections of the same inputs are fused into one kernel.
    stacked = [
        (decoder.attention_norm, ["input_layernorm"]),
        (decoder.attention_in.kernel, ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
        (decoder.attention_out.kernel, ["self_attn.o_proj"]),
        (decoder.mlp_norm, ["post_attention_layernorm"]),
        (decoder.mlp_in.kernel, ["mlp.gate_proj", "mlp.up_proj"]),
        (decoder.mlp_out.kernel, ["mlp.down_proj"]),
    ]

    with pretrained.tensors(folder) as read:

        def one_layer(weight: keras.Variable, layer: int, names: list[str]) -> tf.Tensor:
            parts = [read(f"{_ROOT}.layers.{layer}.{name}.weight") for name in names]
            # PyTorch's weight is [out, in], and a Keras kernel is [in, out].
            return tf.transpose(tf.cast(np.concatenate(parts), weight.dtype))

        for weight, name in whole:
            weight.assign(tf.cast(read(name), weight.dtype))
        for weight, names in stacked:
            layers = [one_layer(weight, layer, names) for layer in range(model.config.depth)]
            weight.assign(tf.stack(layers))
