"""The S2VT captioners of Venugopalan, Hendricks, Mooney and Saenko (2016), Table 1."""

import dataclasses
from typing import TYPE_CHECKING, Any

from grounded_lm.config import Config, SearchConfig, TrainConfig, update
from grounded_lm.errors import UserError
from grounded_lm.models.family import Family
from grounded_lm.models.grounded_lstm import SMALL_TRAINING
from grounded_lm.models.grounded_lstm.settings import GroundedLSTMSettings
from grounded_lm.models.s2vt.settings import S2VTSettings

if TYPE_CHECKING:
    from grounded_lm.data.training_data import TrainingData
    from grounded_lm.models.contract import Model, Parents

_SMALL = Config(
    S2VTSettings(max_frames=8, dropout=0.5, standardize=True, feature_noise=1.0),
    dataclasses.replace(SMALL_TRAINING, texts_per_clip=4, video_dropout=0.0),
    SearchConfig(beam_width=5, length_penalty=1.0),
    task="caption",
)
_PAPER = Config(
    # The release has 80 steps for frames and words together.
    S2VTSettings(embedding=500, cell=1000, max_frames=50),
    TrainConfig(
        batch_size=32,
        texts_per_clip=8,
        max_length=30,
        video_dropout=0.0,
        optimizer="sgd",
        learning_rate=0.1,
        clip_lstm=0.0,
        clip_rest=10.0,
        plateau_epochs=1.0,
    ),
    SearchConfig(beam_width=1),
    task="caption",
)
# The release widens the captioner to match its language model wherever the two meet.
_PAPER_WITH_LM = update(_PAPER, "model", embedding=512, cell=1024)
_TABLE_1: dict[str, dict[str, Any]] = {
    "s2vt": {},
    "s2vt_early_fusion": {"text_fusion": "early"},
    "s2vt_deep_fusion": {"text_fusion": "deep"},
    "s2vt_glove": {"word_vectors": "frozen"},
    "s2vt_glove_deep_fusion": {"word_vectors": "frozen", "text_fusion": "deep"},
}


def _language_model_for(captioner: Config, dropout: float) -> Config:
    """One LSTM of the captioner's sizes."""
    settings = GroundedLSTMSettings(
        embedding=captioner.model.embedding,
        cell=captioner.model.cell,
        projection=0,
        layers=1,
        dropout=dropout,
    )
    return Config(settings, dataclasses.replace(captioner.train, texts_per_clip=1))


def _require_same_sizes(captioner: S2VTSettings, language_model: Any, path: str) -> None:
    sizes = {
        "embedding": captioner.word_width,
        "cell": captioner.cell,
        "projection": captioner.projection,
        "layers": 1,
        "tie_embeddings": captioner.tie_embeddings,
    }
    if any(getattr(language_model, name) != size for name, size in sizes.items()):
        flags = " ".join(f"--set=model.{name}={size}" for name, size in sizes.items())
        raise UserError(
            f"early fusion copies {path} into the captioner, but their sizes differ. "
            f"Train the language model with {flags}."
        )


class S2VT(Family):
    settings = S2VTSettings

    def presets(self) -> dict[str, Config]:
        presets = {}
        for name, changes in _TABLE_1.items():
            presets[name] = update(_SMALL, "model", **changes)
            paper = _PAPER_WITH_LM if "text_fusion" in changes else _PAPER
            presets[f"{name}_paper"] = update(paper, "model", **changes)
        presets["s2vt_lm"] = _language_model_for(_SMALL, dropout=0.3)
        presets["s2vt_lm_paper"] = _language_model_for(_PAPER_WITH_LM, dropout=0.0)
        return presets

    def model_class(self) -> "type[Model]":
        from grounded_lm.models.s2vt.model import S2VTModel

        return S2VTModel

    def resolve(self, settings: Any, data: "TrainingData", parents: "Parents") -> S2VTSettings:
        if parents.init_from is not None:
            earlier = parents.init_from.config
            if earlier.word_vectors != "none" and not earlier.vector_width:
                # In format version 1, the vectors set the width of the video's embedding too.
                settings = dataclasses.replace(settings, embedding=earlier.embedding)
            return dataclasses.replace(
                settings, vector_width=earlier.vector_width, language_model=earlier.language_model
            )
        if parents.vectors is not None:
            settings = dataclasses.replace(settings, vector_width=parents.vectors[0].shape[1])
        if parents.lm is None:
            return settings

        language_model, path = parents.lm.config, parents.paths["lm"]
        if language_model.family != GroundedLSTMSettings.family or language_model.wants_video:
            raise UserError(f"{path} is not a single text-only model. Train s2vt_lm.")
        if settings.text_fusion == "deep":
            return dataclasses.replace(settings, language_model=language_model)
        _require_same_sizes(settings, language_model, path)
        return settings
