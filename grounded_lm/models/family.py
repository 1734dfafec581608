"""What a family of models tells shared code before any model exists.

A family's `__init__.py` must not import TensorFlow, so that `train --help` stays instant.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from grounded_lm.config import Config, ModelSettings

if TYPE_CHECKING:
    from grounded_lm.data.dataset import Dataset
    from grounded_lm.data.training_data import TrainingData
    from grounded_lm.models.contract import Model, Parents
    from grounded_lm.text.tokenizer import Tokenizer
    from grounded_lm.video.spec import FeatureSpec


class Family:
    """A subclass gives `settings`, `presets` and `model_class`. The rest has defaults."""

    settings: type[ModelSettings]

    def presets(self) -> Mapping[str, Config]:
        return {}

    def model_class(self) -> "type[Model]":
        raise NotImplementedError

    def tokenizer_for(self, settings: Any, dataset: "Dataset") -> "Tokenizer":
        """The tokenizer of a new run. The dataset's texts are encoded again if it has another."""
        return dataset.tokenizer

    def load_tokenizer(self, settings: Any, folder: str) -> "Tokenizer":
        """The tokenizer of the run in `folder`, which holds whatever its `to_files` gave."""
        from grounded_lm.text.word_pieces import WordPieces

        return WordPieces.load(folder)

    def resolve(self, settings: Any, data: "TrainingData", parents: "Parents") -> ModelSettings:
        """Fills in the settings that depend on a new run's inputs, or refuses those inputs.

        `vocabulary_size` and `feature_width` are already filled in.
        """
        return settings

    def open_pretrained(self, name: str, prompt: str | None) -> "tuple[Config, FeatureSpec] | None":
        """The resolved config and features of a model that needs no training, if `name` is one.

        `name` is a folder that is not a run, or else a name that is not a path.
        """
        return None

    def with_prompt(self, settings: Any, prompt: str) -> ModelSettings | None:
        """The settings with another prompt, or None if the model reads no prompt."""
        return None
