"""The LSTM language models of Anastasopoulos, Kumar and Liao (2019), Table 1."""

import dataclasses
from typing import TYPE_CHECKING, Any

from grounded_lm.config import Config, TrainConfig
from grounded_lm.models.family import Family
from grounded_lm.models.grounded_lstm.settings import GroundedLSTMSettings

if TYPE_CHECKING:
    from grounded_lm.data.training_data import TrainingData
    from grounded_lm.models.contract import Model, Parents

SMALL_TRAINING = TrainConfig(learning_rate=0.05, average=0.995, patience=2)

_SMALL = GroundedLSTMSettings(dropout=0.3, standardize=True, feature_noise=1.0)
_PAPER = GroundedLSTMSettings(embedding=512, cell=2048, projection=512)
_PAPER_TRAINING = TrainConfig(batch_size=256, plateau_epochs=1.0)
_TABLE_1: dict[str, Any] = {
    "lm_text": "none",
    "lm_early": "early",
    "lm_middle": "middle",
    "lm_late": "late",
    "lm_linear": "linear",
    "lm_gated": "gated",
}


class GroundedLSTM(Family):
    settings = GroundedLSTMSettings

    def presets(self) -> dict[str, Config]:
        presets = {}
        for name, fusion in _TABLE_1.items():
            presets[name] = Config(dataclasses.replace(_SMALL, fusion=fusion), SMALL_TRAINING)
            paper = dataclasses.replace(_PAPER, fusion=fusion)
            presets[f"{name}_paper"] = Config(paper, _PAPER_TRAINING)
        return presets

    def model_class(self) -> "type[Model]":
        from grounded_lm.models.grounded_lstm.model import GroundedLSTMModel

        return GroundedLSTMModel

    def resolve(self, settings: Any, data: "TrainingData", parents: "Parents") -> Any:
        """Word vectors set the width of the embedding."""
        if parents.vectors is not None:
            return dataclasses.replace(settings, embedding=parents.vectors[0].shape[1])
        if parents.init_from is not None and settings.word_vectors != "none":
            return dataclasses.replace(settings, embedding=parents.init_from.config.embedding)
        return settings
