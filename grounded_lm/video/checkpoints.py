"""Finding a pretrained image model's files, and reading the preprocessing that they ask for."""

import dataclasses
import glob
import hashlib
import os
from typing import Any

import numpy as np
import safetensors

from grounded_lm.errors import UserError
from grounded_lm.storage import files

HUB_MODELS = {
    "dinov2-small": "facebook/dinov2-small",
    "efficientnet-b0": "timm/efficientnet_b0.ra_in1k",
    "resnet-50": "timm/resnet50.a1_in1k",
    "vgg16-fc7": "timm/vgg16.tv_in1k",
}
PIXELS = "pixels"
NAMES = (*HUB_MODELS, PIXELS)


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

    def __str__(self) -> str:
        mean, std = (",".join(f"{v:.4g}" for v in values) for values in (self.mean, self.std))
        return f"{self.interpolation} {self.resize}, crop {self.size}, mean {mean}, std {std}"

    def corner(self, side: Any) -> Any:
        """Where the crop starts along a side, which may be an integer or a tensor of them."""
        margin = side - self.size
        return margin // 2 + int(self.rounds_to_even) * (margin % 4 // 3)

    def crop(self, image: np.ndarray) -> np.ndarray:
        top, left = map(self.corner, image.shape[:2])
        return image[top : top + self.size, left : left + self.size]


def _download(name: str) -> str:
    import huggingface_hub

    repository = HUB_MODELS[name]
    needed = ["config.json", "model.safetensors"]
    needed += [] if repository.startswith("timm/") else ["preprocessor_config.json"]
    paths = [huggingface_hub.try_to_load_from_cache(repository, file) for file in needed]
    if all(isinstance(path, str) for path in paths):
        return os.path.dirname(str(paths[0]))
    try:
        return str(huggingface_hub.snapshot_download(repository, allow_patterns=needed))
    except Exception as error:  # The client raises those of its own HTTP library too.
        raise UserError(
            f"{repository} cannot be downloaded from Hugging Face ({type(error).__name__}). "
            f"Check the connection, or put {', '.join(needed)} in a folder and give --encoder=DIR."
        ) from error


def locate(name: str) -> str:
    """The folder of a named encoder, which is downloaded once, or `name` if it is a folder."""
    if name in HUB_MODELS:
        return _download(name)
    if not os.path.isdir(name):
        raise UserError(
            f"there is no encoder {name!r}. Choose from {', '.join(NAMES)}, or give a folder."
        )
    return os.path.abspath(name)


def weight_files(folder: str) -> list[str]:
    patterns = ("*.safetensors", "*.weights.h5")
    names = sorted(name for pattern in patterns for name in glob.glob(pattern, root_dir=folder))
    if not names:
        raise UserError(
            f"{folder} has no model.safetensors or model.weights.h5. Pickled weights are not read."
        )
    return [os.path.join(folder, name) for name in names]


def weights_hash(folder: str) -> str:
    digests = []
    for path in weight_files(folder):
        with files.open_bytes(path) as stream:
            digests.append(hashlib.file_digest(stream, "sha256").hexdigest())  # type: ignore[call-overload]
    return (
        digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
    )


def is_vgg(config: dict[str, Any]) -> bool:
    return bool(config.get("architecture", "").startswith("vgg"))


def dense_layers(folder: str, config: dict[str, Any]) -> list[tuple[np.ndarray, np.ndarray]]:
    """The kernels [in, out] and biases of VGG's fc6 and fc7, which its backbone leaves out."""
    if not is_vgg(config):
        return []
    with safetensors.safe_open(os.path.join(folder, "model.safetensors"), "np") as stored:
        layers = [
            [stored.get_tensor(f"pre_logits.{layer}.{part}") for part in ("weight", "bias")]
            for layer in ("fc1", "fc2")
        ]
    return [(kernel.reshape(len(bias), -1).T, bias) for kernel, bias in layers]


def _side(size: Any) -> int:
    return int(size.get("shortest_edge") or size["height"]) if isinstance(size, dict) else int(size)


def _recipe(folder: str, config: dict[str, Any]) -> tuple[int, int, str, Any, Any]:
    if "pretrained_cfg" in config:  # timm
        found = config["pretrained_cfg"]
        size = found["input_size"][-1]
        resize = int(size / found.get("crop_pct", 0.875))
        return size, resize, found["interpolation"], found["mean"], found["std"]
    if "class_name" in config:  # A Keras preset
        found = files.read_json(os.path.join(folder, "image_converter.json"))["config"]
        scale, offset = np.array(found["scale"] or 1.0), np.array(found["offset"] or 0.0)
        size, std = found["image_size"][0], 1 / (255 * scale)
        return size, size, found["interpolation"], -offset * std, std
    found = files.read_json(os.path.join(folder, "preprocessor_config.json"))  # Transformers
    resize = _side(found["size"])
    size = _side(found["crop_size"]) if found.get("do_center_crop") else resize
    interpolation = "bicubic" if found.get("resample") == 3 else "bilinear"
    return size, resize, interpolation, found["image_mean"], found["image_std"]


def read_preprocessing(folder: str, config: dict[str, Any]) -> Preprocessing:
    try:
        size, resize, interpolation, *statistics = _recipe(folder, config)
        mean, std = (tuple(np.broadcast_to(values, 3).tolist()) for values in statistics)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{folder} does not say how to preprocess images ({error!r}).") from error
    interpolation = "bicubic" if interpolation == "bicubic" else "bilinear"
    return Preprocessing(
        size, max(resize, size), interpolation, mean, std, "pretrained_cfg" in config
    )
