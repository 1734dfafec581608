"""Reads runs of format version 1: their settings, and the names in their checkpoints."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from grounded_lm.config import ModelSettings
from grounded_lm.models import families
from grounded_lm.models.mixture import mixture_config

_FAMILIES = {"language_model": "grounded_lstm", "memory": "memory", "s2vt": "s2vt"}
_MOVED_WEIGHTS = {"words/known": "has_vector"}


def model_settings(stored: Mapping[str, Any]) -> ModelSettings:
    """Version 1 had one set of fields for all models, and each ignored some."""
    members = [model_settings(member) for member in stored["members"]]
    if stored["kind"] == "mixture":
        return mixture_config(members, stored["weights"])
    values = dict(stored)
    if stored["kind"] == "memory":
        values["fusion"] = "none"
    if members:
        values["language_model"] = members[0]
    settings = families.FAMILIES[_FAMILIES[stored["kind"]]].settings
    names = {field.name for field in dataclasses.fields(settings)}
    return settings(**{name: value for name, value in values.items() if name in names})


def _weight_at(model: Any, path: str) -> Any:
    for old, new in _MOVED_WEIGHTS.items():
        path = path.replace(old, new)
    found = model
    for part in path.split("/"):
        found = found[int(part)] if part.isdecimal() else getattr(found, part)
    return found


def checkpoint_names(
    stored_names: Sequence[str], model: Any, weight_names: Mapping[int, str]
) -> dict[str, str]:
    """Maps today's names to those of a version-1 checkpoint.

    That named a weight by its attribute path, such as `lstms/0/kernel`, and the optimizer's state
    `optimizer/SLOT/PATH` or `optimizer/NAME`. `weight_names` are today's, by each weight's `id`.
    """
    names = {}
    for stored in stored_names:
        prefix, path = "", stored
        if stored.startswith("optimizer/"):
            _, slot, *rest = stored.split("/")
            prefix, path = f"optimizer/{slot}/", "/".join(rest)
        today = prefix + weight_names[id(_weight_at(model, path))] if path else stored
        names[today] = stored
    return names
