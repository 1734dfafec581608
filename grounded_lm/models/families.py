"""The table of families, and settings to and from JSON."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from grounded_lm.config import ModelSettings
from grounded_lm.errors import UserError
from grounded_lm.models import grounded_lstm, memory, mixture, s2vt, smolvlm
from grounded_lm.models.family import Family

if TYPE_CHECKING:
    from grounded_lm.models.contract import Model

FAMILIES: dict[str, Family] = {}


def register(family: Family) -> None:
    """Makes a family's presets and runs known in this process."""
    FAMILIES[family.settings.family] = family


register(memory.Memory())
register(grounded_lstm.GroundedLSTM())
register(s2vt.S2VT())
register(smolvlm.SmolVLM())
register(mixture.Mixtures())


def of(settings: ModelSettings) -> Family:
    return FAMILIES[settings.family]


def new_model(settings: ModelSettings, **kwargs: Any) -> "Model":
    """A model that is not built yet. `kwargs` are Keras's, such as `dtype` and `name`."""
    return of(settings).model_class()(settings, **kwargs)


def build_with_policy(settings: ModelSettings, policy: str) -> "Model":
    """A built model, all of whose layers have this Keras dtype policy unless they set their own."""
    import keras

    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        model = new_model(settings)
        model.build()
    finally:
        keras.config.set_dtype_policy(before)
    return model


def build_model(settings: ModelSettings, precision: str = "float32") -> "Model":
    """A model with its pretrained weights, and fresh ones for the rest.

    `precision` is the type of the arithmetic. Weights that learn are float32 whatever it is.
    """
    policy = precision if precision == "float32" else f"mixed_{precision}"
    model = build_with_policy(settings, policy)
    model.load_pretrained()
    return model


def settings_to_json(value: Any) -> Any:
    """Takes a family's settings, or any value inside them."""
    if isinstance(value, tuple):
        return [settings_to_json(item) for item in value]
    if not isinstance(value, ModelSettings):
        return value
    stored = {"family": value.family}
    for field in dataclasses.fields(value):
        stored[field.name] = settings_to_json(getattr(value, field.name))
    return stored


def settings_from_json(stored: Any) -> Any:
    """The inverse of `settings_to_json`."""
    if isinstance(stored, list | tuple):
        return tuple(settings_from_json(item) for item in stored)
    if not isinstance(stored, Mapping):
        return stored
    values = {name: settings_from_json(value) for name, value in stored.items()}
    name = values.pop("family")
    if name not in FAMILIES:
        raise UserError(
            f"the model is of the family {name!r}, which is not known here. Import the code "
            "that registers it first."
        )
    return FAMILIES[name].settings(**values)
