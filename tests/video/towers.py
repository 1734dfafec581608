"""Tiny random vision transformers, with the names and layout that Transformers gives them."""

import json

import numpy as np
import safetensors.numpy

WIDTH, MLP, HEADS, LAYERS, PATCH, SIZE = 16, 32, 2, 2, 8, 32
SIZES = {
    "hidden_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_hidden_layers": LAYERS,
    "patch_size": PATCH,
    "image_size": SIZE,
}
STATISTICS = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


class Tensors(dict):
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def add(self, name, *shape, mean=0.0, std=0.3):
        self[name] = self.random.normal(mean, std, shape).astype(np.float32)

    def dense(self, name, outputs, *inputs):
        self.add(f"{name}.weight", outputs, *inputs, std=np.prod(inputs) ** -0.5)
        self.add(f"{name}.bias", outputs)

    def norm(self, name):
        self.add(f"{name}.weight", WIDTH, mean=1.0)
        self.add(f"{name}.bias", WIDTH)

    def mlp(self, name):
        self.dense(f"{name}.mlp.fc1", MLP, WIDTH)
        self.dense(f"{name}.mlp.fc2", WIDTH, MLP)

    def siglip(self, root):
        self.dense(f"{root}.embeddings.patch_embedding", WIDTH, 3, PATCH, PATCH)
        self.add(f"{root}.embeddings.position_embedding.weight", (SIZE // PATCH) ** 2, WIDTH)
        for number in range(LAYERS):
            name = f"{root}.encoder.layers.{number}"
            self.norm(f"{name}.layer_norm1")
            self.norm(f"{name}.layer_norm2")
            self.mlp(name)
            for part in ("q", "k", "v", "out"):
                self.dense(f"{name}.self_attn.{part}_proj", WIDTH, WIDTH)
        self.norm(f"{root}.post_layernorm")


def smolvlm_vision(text_width, seed=0):
    """The entries of config.json, the tensors and preprocessor_config.json. A frame is 4 tokens."""
    tensors = Tensors(seed)
    tensors.siglip("model.vision_model")
    tensors.add("model.connector.modality_projection.proj.weight", text_width, 4 * WIDTH, std=0.12)
    config = {
        "model_type": "smolvlm",
        "scale_factor": 2,
        "vision_config": {**SIZES, "intermediate_size": MLP},
        "text_config": {"hidden_size": text_width},
    }
    return config, dict(tensors), {**STATISTICS, "resample": 1}


def siglip(seed=0):
    tensors = Tensors(seed)
    tensors.siglip("vision_model")
    tensors.add("vision_model.head.probe", 1, 1, WIDTH, std=1.0)
    tensors.add("vision_model.head.attention.in_proj_weight", 3 * WIDTH, WIDTH)
    tensors.add("vision_model.head.attention.in_proj_bias", 3 * WIDTH)
    tensors.dense("vision_model.head.attention.out_proj", WIDTH, WIDTH)
    tensors.norm("vision_model.head.layernorm")
    tensors.mlp("vision_model.head")
    config = {"model_type": "siglip", "vision_config": {**SIZES, "intermediate_size": MLP}}
    processor = {**STATISTICS, "resample": 3, "size": {"height": SIZE, "width": SIZE}}
    return config, dict(tensors), processor


def write(folder, config, tensors, processor):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return str(folder)
