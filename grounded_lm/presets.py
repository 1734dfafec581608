"""The presets of all families, by name. A bare name is small; `_paper` is as published."""

import dataclasses
import difflib

from grounded_lm.config import Config
from grounded_lm.errors import UserError
from grounded_lm.models import families


def all_presets() -> dict[str, Config]:
    presets = {}
    for family in families.FAMILIES.values():
        for name, config in family.presets().items():
            presets[name] = dataclasses.replace(config, preset=name)
    return presets


def get(name: str) -> Config:
    presets = all_presets()
    if name not in presets:
        close = difflib.get_close_matches(name, presets, n=1)
        hint = f"Did you mean {close[0]}? " if close else ""
        small = ", ".join(preset for preset in presets if not preset.endswith("_paper"))
        raise UserError(
            f"there is no preset {name!r}. {hint}Choose from {small}. "
            "Add _paper for a published size."
        )
    return presets[name]
