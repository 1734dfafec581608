import dataclasses
import json
import pathlib
import re

import pytest

from grounded_lm import config as configs
from grounded_lm import presets
from grounded_lm.errors import UserError
from tests import tiny


def test_settings_are_parsed_by_type():
    settings = ["train.max_steps=1e3", "train.xla=True", " model.fusion = Late "]
    config = configs.override(presets.get("lm_text"), settings)
    assert (config.train.max_steps, config.train.xla, config.model.fusion) == (1000, True, "late")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("dropout=0.1", "Did you mean model.dropout"),
        ("model.vocabulary_size=3", "no setting"),
        ("train.batch_size", "has no value"),
        ("train.batch_size=0", "whole number from 1"),
        ("train.batch_size=1.5", "whole number"),
        ("model.dropout=nan", "a number from 0 to 0.95"),
        ("train.optimizer=lion", "Choose from adafactor"),
    ],
)
def test_a_bad_setting_is_explained(setting, message):
    with pytest.raises(UserError, match=message):
        configs.override(presets.get("lm_text"), [setting])


def test_an_unknown_preset_gets_a_suggestion():
    with pytest.raises(UserError, match="Did you mean lm_middle"):
        presets.get("lm_midle")


def test_a_mixture_survives_json():
    config = tiny.resolved("mixture")
    assert configs.from_dict(json.loads(json.dumps(dataclasses.asdict(config)))) == config


def test_every_setting_and_preset_is_documented():
    docs = pathlib.Path(__file__).parents[1] / "docs"
    assert set(
        re.findall(r"`((?:model|train|search)\.\w+)`", (docs / "settings.md").read_text())
    ) == set(configs.SETTINGS)
    models = (docs / "models.md").read_text()
    assert [
        name for name in presets.PRESETS if f"`{name.removesuffix('_paper')}`" not in models
    ] == []
