"""SmolVLM2 (Marafioti et al. 2025): a pretrained model, as it comes or with tuned adapters."""

import dataclasses
import math
import os
from typing import TYPE_CHECKING, Any

from grounded_lm import limits
from grounded_lm.config import Config, SearchConfig, TrainConfig, update
from grounded_lm.errors import UserError
from grounded_lm.models.family import Family
from grounded_lm.models.smolvlm import published
from grounded_lm.models.smolvlm.settings import FULL_ADAPTER_SCALE, SmolVLMSettings
from grounded_lm.storage.pretrained import SMOLVLM2_NAME
from grounded_lm.video import catalog
from grounded_lm.video.spec import FeatureSpec

if TYPE_CHECKING:
    from grounded_lm.data.dataset import Dataset
    from grounded_lm.data.training_data import TrainingData
    from grounded_lm.models.contract import Model, Parents
    from grounded_lm.text.tokenizer import Tokenizer

_WEIGHTS_FLAG = "--set=model.weights"
_MANY_TEXTS = 32  # For each clip. The learning rate is chosen for steps of that size.

_TUNED = Config(
    SmolVLMSettings(),
    TrainConfig(
        # A frame costs as much to read as many captions, so a step has all texts of a few clips.
        batch_clips=2,
        texts_per_clip=64,
        video_dropout=0.15,
        optimizer="adam",
        learning_rate=6e-4,
        schedule="cosine",
        clip_rest=1.0,
        precision="auto",
        max_epochs=2.0,
    ),
    SearchConfig(beam_width=8, length_penalty=0.4),
    task="caption",
)
# Untuned, it is wordy. A wide beam with no length penalty finds its short sentences.
_AS_IT_COMES = SearchConfig(beam_width=8, min_length=4)


def _path_or_name(given: str) -> str:
    """A path that exists wins over a name."""
    return os.path.abspath(given) if os.path.exists(given) else given


def _weights_for(settings: SmolVLMSettings, features: FeatureSpec | None) -> str:
    """A decoder belongs with the vision tower that made the features."""
    if settings.weights:
        return _path_or_name(settings.weights)
    if features and (features.encoder == SMOLVLM2_NAME or os.path.isabs(features.encoder)):
        encoder = catalog.find_for(features).name
        if published.is_model(encoder):
            return encoder
    return SMOLVLM2_NAME


def _require_own_features(settings: SmolVLMSettings, features: FeatureSpec | None) -> None:
    if features is None or features.weights != settings.weights_hash:
        raise UserError(
            f"{settings.weights} reads the features of its own vision tower, but the data has "
            f"{features or 'no video'}. Prepare it again with --encoder={settings.weights}, or "
            "train smolvlm_text."
        )


def _adapter_scale(data: "TrainingData") -> float:
    """A step's noise falls with the root of its texts, so with few a clip, adapters move less."""
    texts_per_clip = data.total("texts") / data.total("clips")
    return FULL_ADAPTER_SCALE * math.sqrt(min(texts_per_clip / _MANY_TEXTS, 1.0))


class SmolVLM(Family):
    settings = SmolVLMSettings

    def presets(self) -> dict[str, Config]:
        text_only = dataclasses.replace(update(_TUNED, "model", max_frames=0), task="score")
        return {"smolvlm": _TUNED, "smolvlm_text": text_only}

    def model_class(self) -> "type[Model]":
        from grounded_lm.models.smolvlm.model import SmolVLMModel

        return SmolVLMModel

    def tokenizer_for(self, settings: Any, dataset: "Dataset") -> "Tokenizer":
        if settings.weights_hash:  # It goes on from an earlier run.
            return self.load_tokenizer(settings, "")
        name = _weights_for(settings, dataset.features)
        return published.tokenizer_in(published.folder_of(name, _WEIGHTS_FLAG))

    def load_tokenizer(self, settings: Any, folder: str) -> "Tokenizer":
        return published.tokenizer_in(published.find(settings))

    def resolve(self, settings: Any, data: "TrainingData", parents: "Parents") -> SmolVLMSettings:
        earlier = parents.init_from
        is_inherited = earlier is not None and settings.weights == earlier.config.weights
        if not (settings.weights_hash and is_inherited):
            name = _weights_for(settings, data.features)
            settings = published.describe(settings, name, _WEIGHTS_FLAG)
        if earlier is not None and earlier.config.weights_hash != settings.weights_hash:
            raise UserError(
                f"{parents.paths['init_from']} adapts other weights than those of "
                f"{settings.weights}. Leave out --preset and {_WEIGHTS_FLAG}."
            )
        if settings.wants_video:
            _require_own_features(settings, data.features)
        scale = _adapter_scale(data) if earlier is None else earlier.config.adapter_scale
        settings = dataclasses.replace(settings, adapter_scale=scale)
        return self.with_prompt(settings, settings.prompt)

    def open_pretrained(self, name: str, prompt: str | None) -> tuple[Config, FeatureSpec] | None:
        name = _path_or_name(name)
        if not published.is_model(name):
            return None
        settings = published.describe(SmolVLMSettings(rank=0), name, "--model")
        features = catalog.feature_spec(settings.weights)
        settings = dataclasses.replace(settings, feature_width=features.width)
        settings = self.with_prompt(settings, settings.prompt if prompt is None else prompt)
        search = _AS_IT_COMES
        if prompt is not None:  # It may ask for one word.
            search = dataclasses.replace(search, min_length=1)
        return Config(settings, search=search, task="caption", preset=SMOLVLM2_NAME), features

    def with_prompt(self, settings: Any, prompt: str) -> SmolVLMSettings:
        from grounded_lm.models.smolvlm.prompt import Prompt

        if len(prompt) > limits.MAX_PIECES:
            raise UserError(
                f"the prompt has {len(prompt):,} characters. Keep it to {limits.MAX_PIECES:,}."
            )
        byte_pairs = published.tokenizer_in(published.find(settings)).byte_pairs
        ids = tuple(Prompt.asking(prompt, byte_pairs))
        return dataclasses.replace(settings, prompt=prompt, prompt_ids=ids)
