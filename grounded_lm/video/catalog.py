"""The encoders that have names, and what an encoder's folder says. None of it needs TensorFlow."""

import contextlib
import dataclasses
import json
import os
from typing import Any

from grounded_lm import precision as precisions
from grounded_lm.errors import UserError
from grounded_lm.storage import files, pretrained
from grounded_lm.storage.pretrained import HubModel
from grounded_lm.video import architecture, preprocessing
from grounded_lm.video.architecture import Architecture
from grounded_lm.video.preprocessing import Preprocessing
from grounded_lm.video.spec import FeatureSpec

_TIMM = ("config.json", "model.safetensors")
_TRANSFORMERS = ("config.json", "preprocessor_config.json", "model.safetensors")
HUB_MODELS = {
    "dinov2-small": HubModel(
        "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", _TRANSFORMERS
    ),
    "siglip-base": HubModel(
        "google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed", _TRANSFORMERS
    ),
    pretrained.SMOLVLM2_NAME: pretrained.SMOLVLM2,
    "efficientnet-b0": HubModel(
        "timm/efficientnet_b0.ra_in1k", "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a", _TIMM
    ),
    "resnet-50": HubModel(
        "timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef", _TIMM
    ),
    "vgg16-fc7": HubModel("timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f", _TIMM),
}
_CHECKED_IN_INT8 = ("dinov2-small", "siglip-base", pretrained.SMOLVLM2_NAME)
PIXELS = "pixels"
NAMES = (*HUB_MODELS, PIXELS)
# Names the folder of a dataset's or run's encoder, if that is not where it was.
FOLDER_VARIABLE = "GROUNDED_LM_ENCODER"
_HIDDEN_PARENT = ".../"


def precision_for(encoder: str, wanted: str) -> str:
    """`auto` takes int8 only for an encoder whose features are known to withstand it."""
    if wanted == precisions.AUTO and encoder in _CHECKED_IN_INT8:
        wanted = precisions.INT8
    return precisions.resolve(wanted)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """An encoder's files. Two are equal if they hold the same model under the same name."""

    name: str  # One of NAMES, or an absolute path.
    weights: str  # Their hash.
    preprocessing: Preprocessing
    architecture: Architecture | None = None  # None for a backbone of keras-nlp's.
    folder: str = ""
    config: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)

    def precision(self, wanted: str) -> str:
        """Only the transformers that we build ourselves have a narrow form."""
        resolved = precision_for(self.name, wanted)
        return resolved if self.architecture else precisions.FLOAT32

    def spec(
        self, width: int, frame_rate: float, max_frames: int | None, precision: str
    ) -> FeatureSpec:
        if max_frames is None:
            max_frames = 1 if self.config.get("model_type") == architecture.SMOLVLM else 0
        recipe = str(self.preprocessing)
        return FeatureSpec(
            self.name, width, frame_rate, self.weights, recipe, max_frames, precision
        )


def _folder_note(weights: str) -> str:
    """Where this user's cache says which folder last held these weights. Exports name no folder."""
    return pretrained.cache_path("folders", weights)


def find(name: str) -> Checkpoint:
    """A local folder, or else one of NAMES, which is downloaded once."""
    # A dataset or run may well be called after its encoder, but it has no such file.
    holds_a_model = os.path.isfile(os.path.join(name, "model.safetensors"))
    return _find(os.path.abspath(name) if holds_a_model else name)


def _find(name: str) -> Checkpoint:
    """Here a name wins over a folder, since a dataset records folders by their absolute paths."""
    if name == PIXELS:
        return Checkpoint(PIXELS, "", Preprocessing(32, 32, "bilinear", (0.5,) * 3, (0.5,) * 3))
    if name in HUB_MODELS:
        folder = HUB_MODELS[name].folder("--encoder")
    elif os.path.isdir(name):
        name = folder = os.path.abspath(name)
    else:
        raise UserError(
            f"there is no encoder {name!r}. Choose from {', '.join(NAMES)}, or give a folder."
        )
    weights = pretrained.weights_hash(folder)
    if name not in HUB_MODELS:
        with contextlib.suppress(UserError):  # Without the note, FOLDER_VARIABLE must say.
            files.write_lines(_folder_note(weights), [json.dumps(folder)])
    config = files.read_json(os.path.join(folder, "config.json"))
    recipe = preprocessing.read(folder, config)
    sizes = architecture.read(folder, config, recipe.size)
    return Checkpoint(name, weights, recipe, sizes, folder, config)


def _as_used_for(spec: FeatureSpec, checkpoint: Checkpoint) -> Checkpoint | None:
    """The checkpoint with the recipe that made these features, or None if it is another model."""
    for recipe in (checkpoint.preprocessing, checkpoint.preprocessing.in_format_1()):
        if checkpoint.weights == spec.weights and str(recipe) == spec.preprocessing:
            return dataclasses.replace(checkpoint, preprocessing=recipe)
    return None


def without_folder(spec: FeatureSpec) -> FeatureSpec:
    """A spec that can be passed on: of an encoder's path, it keeps only the last name."""
    if not os.path.isabs(spec.encoder):
        return spec
    return dataclasses.replace(spec, encoder=_HIDDEN_PARENT + os.path.basename(spec.encoder))


def find_for(spec: FeatureSpec) -> Checkpoint:
    """The encoder that made features of this kind. One that has changed is refused."""
    moved = os.environ.get(FOLDER_VARIABLE)
    # The variable may be meant for another of the models in this process.
    checkpoint = _as_used_for(spec, find(moved)) if moved else None
    if checkpoint:
        return checkpoint
    if spec.encoder.startswith(_HIDDEN_PARENT):
        with contextlib.suppress(UserError):
            checkpoint = _as_used_for(spec, find(files.read_json(_folder_note(spec.weights))))
        if checkpoint:
            return checkpoint
    advice = f"Set {FOLDER_VARIABLE}=FOLDER to say where the encoder is"
    if moved:
        advice += f" ({moved} has other weights or preprocessing)"
    if spec.encoder not in NAMES and not os.path.isdir(spec.encoder):
        raise UserError(f"the encoder {spec.encoder}, which made the features, is gone. {advice}.")
    try:
        found = _find(spec.encoder)
    except UserError as error:
        raise UserError(f"{error} Where there is no --encoder: {advice}.") from error
    checkpoint = _as_used_for(spec, found)
    if not checkpoint:
        raise UserError(
            f"the encoder {spec.encoder} has other weights or preprocessing than when these "
            f"features were made (weights {found.weights[:8]}, then {spec.weights[:8]}). "
            f"{advice}, or prepare the data and train again."
        )
    return checkpoint


def feature_spec(
    name: str, max_frames: int | None = None, precision: str = precisions.AUTO
) -> FeatureSpec:
    """The features that a pretrained model's own vision tower gives, without building it."""
    checkpoint = find(name)
    if not checkpoint.architecture:
        raise UserError(f"{name} holds no SmolVLM2, SigLIP or DINOv2 vision tower.")
    width = checkpoint.architecture.feature_width
    return checkpoint.spec(width, 1.0, max_frames, checkpoint.precision(precision))
