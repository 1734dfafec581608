import json
import pathlib
import re

import pytest

from grounded_lm import config as configs
from grounded_lm import presets, runs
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
    assert runs.config_from_json(json.loads(json.dumps(runs.config_to_json(config)))) == config


@pytest.mark.parametrize(
    ("preset", "setting"),
    [
        ("lm_middle", "model.max_frames=3"),
        ("lm_middle", "search.beam_width=2"),
        ("lm_middle", "model.text_fusion=deep"),
        ("lm_middle", "train.warmup=0.5"),
        ("lm_best", "model.fusion=middle"),
        ("lm_best", "model.feature_noise=1"),
        ("lm_text", "train.video_dropout=0.5"),
        ("lm_text", "model.frame_lag=0"),
        ("s2vt", "model.layers=3"),
        ("s2vt", "model.vector_loss_weight=1"),
    ],
)
def test_a_setting_without_an_effect_is_refused(preset, setting):
    with pytest.raises(UserError, match=f"{preset} (has no setting '|does not use ){setting[:9]}"):
        configs.override(presets.get(preset), [setting])


def test_one_setting_may_bring_another_into_use():
    config = configs.override(presets.get("lm_text"), ["model.frame_lag=0", "model.fusion=late"])
    assert (config.model.frame_lag, config.model.aligned) == (0, True)


def test_every_setting_and_preset_is_documented():
    docs = pathlib.Path(__file__).parents[1] / "docs"
    names = set()
    for config in presets.all_presets().values():
        names |= configs.all_settings(config).keys()
    listed = re.findall(r"`((?:model|train|search)\.\w+)`", (docs / "settings.md").read_text())
    assert set(listed) == names
    models = (docs / "models.md").read_text()
    assert [n for n in presets.all_presets() if f"`{n.removesuffix('_paper')}`" not in models] == []
