"""The settings of the LSTM families."""

import dataclasses
from typing import Literal

from grounded_lm.config import ModelSettings, within


@dataclasses.dataclass(frozen=True)
class LSTMSettings(ModelSettings):
    """What every model has that reads word pieces with LSTMs."""

    embedding: int = within(128, 1, 16_384)
    cell: int = within(256, 1, 16_384)
    projection: int = within(128, 0, 16_384)  # 0 gives a plain LSTM.
    dropout: float = within(0.0, 0, 0.95)
    tie_embeddings: bool = False
    word_vectors: Literal["none", "frozen", "tuned"] = "none"
    standardize: bool = False
    feature_noise: float = within(0.0, 0, 100)

    def needs(self) -> dict[str, str]:
        if self.word_vectors == "none":
            return {}
        return {"vectors": "a GloVe or word2vec text file"}


@dataclasses.dataclass(frozen=True)
class GroundedLSTMSettings(LSTMSettings):
    family = "grounded_lstm"

    layers: int = within(2, 1, 16)
    fusion: Literal["none", "early", "middle", "late", "linear", "gated"] = "none"
    frame_lag: int = within(1, 0, 1)

    @property
    def aligned(self) -> bool:  # type: ignore[override]
        return self.fusion != "none"

    def unused(self) -> set[str]:
        unused = set()
        if not self.aligned:
            unused |= {"model.frame_lag", "model.standardize", "model.feature_noise"}
        if self.word_vectors != "none":
            unused.add("model.embedding")
        return unused
