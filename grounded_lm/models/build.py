"""From a resolved configuration to a model with fresh weights."""

import keras

from grounded_lm.config import ModelConfig
from grounded_lm.models.contract import Model
from grounded_lm.models.language_model import LanguageModel
from grounded_lm.models.memory_model import MemoryModel
from grounded_lm.models.mixture import Mixture
from grounded_lm.models.s2vt import S2VT


def _build(config: ModelConfig) -> Model:
    if config.kind == "mixture":
        return Mixture(config, [_build(member) for member in config.members])
    return {"language_model": LanguageModel, "s2vt": S2VT, "memory": MemoryModel}[config.kind](
        config
    )


def build_model(config: ModelConfig, precision: str = "float32") -> Model:
    """`precision` is the type of the arithmetic. Weights are float32 whatever it is."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision if precision == "float32" else f"mixed_{precision}")
    try:
        return _build(config)
    finally:
        keras.config.set_dtype_policy(before)
