"""How a pretrained image model wants its pictures, as read from the files that come with it."""

import dataclasses
import os
from typing import Any

import numpy as np

from grounded_lm.errors import UserError
from grounded_lm.storage import files

# Follows the name of a filter. Without it, FFmpeg gives each two neighbouring pixels one colour.
FULL_CHROMA = " with full chroma"
_PILLOW_FILTERS = {1: "lanczos", 3: "bicubic"}  # Transformers names a filter by Pillow's number.


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Scale the shorter side to `resize`, keep the central `size` square, and normalise."""

    size: int
    resize: int
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # Where a margin is odd, timm rounds its half to the even pixel and others round it down.
    rounds_to_even: bool = False
    squash: bool = False  # Scale both sides to `resize`, whatever the picture's shape.
    registers: int = 0  # Tokens after the first that are no patches, and stay out of their mean.

    def __str__(self) -> str:
        """The form that a `FeatureSpec` stores, so it cannot change for a given recipe."""
        mean = ",".join(f"{value:.4g}" for value in self.mean)
        std = ",".join(f"{value:.4g}" for value in self.std)
        scaled = f"{self.resize}x{self.resize}" if self.squash else self.resize
        text = f"{self.interpolation} {scaled}, crop {self.size}, mean {mean}, std {std}"
        return f"{text}, without {self.registers} registers" if self.registers else text

    def in_format_1(self) -> "Preprocessing":
        """The recipe by which datasets and runs of format version 1 read the same model."""
        interpolation = "bicubic" if self.interpolation.startswith("bicubic") else "bilinear"
        return dataclasses.replace(self, interpolation=interpolation, squash=False, registers=0)

    # In the next two, sides may be integers or tensors, so a served graph has the same geometry.

    def scaled(self, side: Any, shorter_side: Any) -> Any:
        """The length of a side after scaling."""
        return self.resize if self.squash else side * self.resize // shorter_side

    def corner(self, side: Any) -> Any:
        """Where the crop starts along a scaled side."""
        margin = side - self.size
        rounds_up = margin % 4 // 3  # 1.5, 3.5 and so on lie just below an even number.
        return margin // 2 + int(self.rounds_to_even) * rounds_up

    def crop(self, image: np.ndarray) -> np.ndarray:
        top, left = self.corner(image.shape[0]), self.corner(image.shape[1])
        return image[top : top + self.size, left : left + self.size]


def _channels(values: Any) -> tuple[float, ...]:
    return tuple(np.broadcast_to(values, 3).tolist())


def _from_timm(settings: dict[str, Any]) -> Preprocessing:
    size = settings["input_size"][-1]
    return Preprocessing(
        size=size,
        resize=max(int(size / settings.get("crop_pct", 0.875)), size),
        interpolation="bicubic" if settings["interpolation"] == "bicubic" else "bilinear",
        mean=_channels(settings["mean"]),
        std=_channels(settings["std"]),
        rounds_to_even=True,
        squash=settings.get("crop_mode") == "squash",
    )


def _from_keras(folder: str, config: dict[str, Any]) -> Preprocessing:
    settings = files.read_json(os.path.join(folder, "image_converter.json"))["config"]
    size = settings["image_size"][0]
    std = 1 / (255 * np.array(settings["scale"] or 1.0))
    return Preprocessing(
        size=size,
        resize=size,
        interpolation="bicubic" if settings["interpolation"] == "bicubic" else "bilinear",
        mean=_channels(-np.array(settings["offset"] or 0.0) * std),
        std=_channels(std),
        squash=not settings.get("crop_to_aspect_ratio", True),
        registers=config.get("config", {}).get("num_register_tokens", 0),
    )


def _side(size: Any) -> int:
    return int(size.get("shortest_edge") or size["height"]) if isinstance(size, dict) else int(size)


def _from_transformers(folder: str, config: dict[str, Any]) -> Preprocessing:
    settings = files.read_json(os.path.join(folder, "preprocessor_config.json"))
    interpolation = _PILLOW_FILTERS.get(settings.get("resample"), "bilinear")
    if config.get("model_type") == "siglip":  # It notices colour at half the resolution.
        interpolation += FULL_CHROMA
    if config.get("model_type") == "smolvlm":  # A video's frame is one picture, without tiles.
        size = resize = config["vision_config"]["image_size"]
        squash = True
    else:
        crops = bool(settings.get("do_center_crop"))
        resize = _side(settings["size"])
        size = _side(settings["crop_size"]) if crops else resize
        # A bare number is the shorter side if a crop follows, and otherwise both sides.
        squash = "height" in settings["size"] if isinstance(settings["size"], dict) else not crops
    return Preprocessing(
        size=size,
        resize=max(resize, size),
        interpolation=interpolation,
        mean=_channels(settings["image_mean"]),
        std=_channels(settings["image_std"]),
        squash=squash,
        registers=config.get("num_register_tokens", 0),
    )


def read(folder: str, config: dict[str, Any]) -> Preprocessing:
    """The recipe of a timm, Keras or Transformers folder, whose config.json holds `config`."""
    try:
        if "pretrained_cfg" in config:
            return _from_timm(config["pretrained_cfg"])
        if "class_name" in config:
            return _from_keras(folder, config)
        return _from_transformers(folder, config)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{folder} does not say how to preprocess images ({error!r}).") from error
