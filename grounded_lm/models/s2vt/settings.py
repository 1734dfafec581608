"""The settings of the S2VT captioner."""

import dataclasses
from typing import Literal

from grounded_lm.config import resolved, within
from grounded_lm.models.grounded_lstm.settings import GroundedLSTMSettings, LSTMSettings


@dataclasses.dataclass(frozen=True)
class S2VTSettings(LSTMSettings):
    family = "s2vt"

    projection: int = within(0, 0, 16_384)
    max_frames: int = within(28, 1, 4_096)
    text_fusion: Literal["none", "early", "deep"] = "none"  # How it uses --lm.
    word_vectors: Literal["none", "frozen", "tuned", "predict"] = "none"  # type: ignore[assignment]
    vector_loss_weight: float = within(0.05, 0)

    vector_width: int = resolved(0)  # Of the word vectors. Without any, words are `embedding` wide.
    language_model: GroundedLSTMSettings | None = resolved(None)  # The frozen one of deep fusion.

    @property
    def word_width(self) -> int:
        return self.vector_width or self.embedding

    def unused(self) -> set[str]:
        return set() if self.word_vectors == "predict" else {"model.vector_loss_weight"}

    def needs(self) -> dict[str, str]:
        needs = super().needs()
        if self.text_fusion != "none":
            needs["lm"] = "a run of the s2vt_lm preset with the same vocabulary"
        return needs
