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


def dinov2_with_registers(seed=0):
    tensors = Tensors(seed)
    tensors.dense("embeddings.patch_embeddings.projection", WIDTH, 3, PATCH, PATCH)
    tensors.add("embeddings.position_embeddings", 1, 1 + (SIZE // PATCH) ** 2, WIDTH)
    tensors.add("embeddings.cls_token", 1, 1, WIDTH)
    tensors.add("embeddings.mask_token", 1, WIDTH)
    tensors.add("embeddings.register_tokens", 1, 4, WIDTH, mean=np.linspace(-3, 3, WIDTH))
    name = "encoder.layer.0"
    for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
        tensors.dense(f"{name}.attention.{part}", WIDTH, WIDTH)
    for number in (1, 2):
        tensors.norm(f"{name}.norm{number}")
        tensors.add(f"{name}.layer_scale{number}.lambda1", WIDTH)
    tensors.mlp(name)
    tensors.norm("layernorm")
    config = {
        **SIZES,
        "model_type": "dinov2_with_registers",
        "num_hidden_layers": 1,
        "num_register_tokens": 4,
        "mlp_ratio": MLP // WIDTH,
        "layerscale_value": 1.0,
        "use_swiglu_ffn": False,
        "hidden_dropout_prob": 0.0,
        "drop_path_rate": 0.0,
    }
    return config, dict(tensors), {**STATISTICS, "size": {"shortest_edge": SIZE}}


def picture(side):
    """Rings, stripes and a slope, [1, side, side, 3], with no symmetry to hide a swapped axis."""
    y, x = np.mgrid[:side, :side] / side
    rings = np.cos(40 * np.hypot(x - 0.3, y - 0.6))
    channels = [rings, np.sin(25 * x * x + 3 * y), 2 * y - 1]
    return np.uint8(127.5 + 127 * np.stack(channels, axis=-1))[None]


def write(folder, config, tensors, processor):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return str(folder)
