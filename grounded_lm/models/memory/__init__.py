"""`lm_best` and `captioner_best`: a model that consults the texts of similar training clips."""

import dataclasses
from typing import TYPE_CHECKING, Any

from grounded_lm.config import Config, SearchConfig, resolved, within
from grounded_lm.models.grounded_lstm import SMALL_TRAINING, GroundedLSTM
from grounded_lm.models.grounded_lstm.settings import GroundedLSTMSettings

if TYPE_CHECKING:
    from grounded_lm.data.training_data import TrainingData
    from grounded_lm.models.contract import Model, Parents

MEMORY_CLIPS = 16_384


@dataclasses.dataclass(frozen=True)
class MemorySettings(GroundedLSTMSettings):
    """A text-only LSTM's settings, and the memory's."""

    family = "memory"
    holds_training_data = True

    fusion: Any = resolved("none")
    max_frames: int = within(64, 1, 4_096)
    memory_clips: int = resolved(0)


_TEXT_MODEL: dict[str, Any] = {"layers": 1, "dropout": 0.5, "tie_embeddings": True}
_TRAINING = dataclasses.replace(
    SMALL_TRAINING,
    optimizer="adam",
    learning_rate=0.008,
    weight_decay=0.15,
    texts_per_clip=4,
    video_dropout=0.1,
)
_ENSEMBLE_TRAINING = dataclasses.replace(_TRAINING, ensemble=3)
_SEARCH = SearchConfig(beam_width=32, length_penalty=1.0, consensus=256)


class Memory(GroundedLSTM):
    settings = MemorySettings

    def presets(self) -> dict[str, Config]:
        return {
            "lm_best": Config(MemorySettings(**_TEXT_MODEL), _ENSEMBLE_TRAINING, _SEARCH),
            "lm_best_text": Config(
                GroundedLSTMSettings(**_TEXT_MODEL), _ENSEMBLE_TRAINING, _SEARCH
            ),
            "captioner_best": Config(MemorySettings(**_TEXT_MODEL), _TRAINING, _SEARCH, "caption"),
        }

    def model_class(self) -> "type[Model]":
        from grounded_lm.models.memory.model import MemoryModel

        return MemoryModel

    def resolve(self, settings: Any, data: "TrainingData", parents: "Parents") -> Any:
        settings = super().resolve(settings, data, parents)
        return dataclasses.replace(settings, memory_clips=min(data.clips_with_video, MEMORY_CLIPS))
