"""The sizes of the vision transformers that `encoders.towers` builds, read from config.json."""

import dataclasses
from typing import Any

from grounded_lm.errors import UserError

SMOLVLM, SIGLIP, DINOV2 = "smolvlm", "siglip", "dinov2"


@dataclasses.dataclass(frozen=True)
class Architecture:
    family: str
    width: int
    mlp_width: int
    num_layers: int
    num_heads: int
    patch_size: int
    image_size: int
    epsilon: float
    shuffle: int = 1  # SmolVLM joins squares of this many patches a side into one token,
    text_width: int = 0  # which is as wide as its decoder.

    @property
    def grid(self) -> int:
        """Patches along a side of the picture."""
        return self.image_size // self.patch_size

    @property
    def feature_width(self) -> int:
        if self.family == SMOLVLM:
            return (self.grid // self.shuffle) ** 2 * self.text_width
        return 2 * self.width if self.family == DINOV2 else self.width


def _siglip(family: str, vision: dict[str, Any], image_size: int) -> Architecture:
    """Transformers leaves a size out of config.json where it is that of the base model."""
    return Architecture(
        family=family,
        width=vision.get("hidden_size", 768),
        mlp_width=vision.get("intermediate_size", 3072),
        num_layers=vision.get("num_hidden_layers", 12),
        num_heads=vision.get("num_attention_heads", 12),
        patch_size=vision.get("patch_size", 16),
        image_size=image_size,
        epsilon=vision.get("layer_norm_eps", 1e-6),
    )


def _dinov2(config: dict[str, Any], image_size: int) -> Architecture:
    return Architecture(
        family=DINOV2,
        width=config["hidden_size"],
        mlp_width=int(config["hidden_size"] * config["mlp_ratio"]),
        num_layers=config["num_hidden_layers"],
        num_heads=config["num_attention_heads"],
        patch_size=config["patch_size"],
        image_size=image_size,
        epsilon=config.get("layer_norm_eps", 1e-6),
    )


def read(folder: str, config: dict[str, Any], image_size: int) -> Architecture | None:
    """None for any other kind of model, which keras-nlp may know."""
    family = config.get("model_type")
    try:
        if family == SMOLVLM:
            return dataclasses.replace(
                _siglip(SMOLVLM, config["vision_config"], image_size),
                shuffle=config["scale_factor"],
                text_width=config["text_config"]["hidden_size"],
            )
        if family == SIGLIP:
            return _siglip(SIGLIP, config["vision_config"], image_size)
        if family == DINOV2 and not config.get("use_swiglu_ffn"):
            return _dinov2(config, image_size)
    except KeyError as error:
        raise UserError(f"{folder}/config.json lacks {error}. Restore the file.") from error
    return None
