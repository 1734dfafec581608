"""One preset per row of the papers' tables. A bare name is small; `_paper` is as published."""

import dataclasses
import difflib
from typing import Any

from grounded_lm.config import Config, ModelConfig, SearchConfig, TrainConfig, update
from grounded_lm.errors import UserError

_SMALL_TRAINING = TrainConfig(learning_rate=0.05, average=0.995, patience=2)

_LM = Config(
    model=ModelConfig(dropout=0.3, standardize=True, feature_noise=1.0), train=_SMALL_TRAINING
)
_LM_PAPER = Config(
    model=ModelConfig(embedding=512, cell=2048, projection=512), train=TrainConfig(batch_size=256)
)

_S2VT = Config(
    task="caption",
    model=ModelConfig(
        kind="s2vt", projection=0, max_frames=8, dropout=0.5, standardize=True, feature_noise=1.0
    ),
    train=dataclasses.replace(_SMALL_TRAINING, texts_per_clip=4, video_dropout=0.0),
    search=SearchConfig(beam_width=5, length_penalty=1.0),
)
_S2VT_PAPER = Config(
    task="caption",
    # The release has 80 steps for frames and words together.
    model=ModelConfig(kind="s2vt", embedding=500, cell=1000, projection=0, max_frames=50),
    train=TrainConfig(
        batch_size=32,
        texts_per_clip=8,
        max_length=30,
        video_dropout=0.0,
        optimizer="sgd",
        learning_rate=0.1,
        clip_lstm=0.0,
        clip_rest=10.0,
    ),
    search=SearchConfig(beam_width=1),
)

_BEST_TEXT = Config(
    model=ModelConfig(layers=1, dropout=0.5, tie_embeddings=True, max_frames=64),
    train=dataclasses.replace(
        _SMALL_TRAINING,
        optimizer="adam",
        learning_rate=0.008,
        weight_decay=0.15,
        texts_per_clip=4,
        video_dropout=0.1,
        ensemble=3,
    ),
    search=SearchConfig(beam_width=32, length_penalty=1.0, consensus=256),
)
_BEST = update(_BEST_TEXT, "model", kind="memory")

_TABLE_1 = {
    "lm_text": "none",
    "lm_early": "early",
    "lm_middle": "middle",
    "lm_late": "late",
    "lm_linear": "linear",
    "lm_gated": "gated",
}
_CAPTIONERS: dict[str, dict[str, Any]] = {
    "s2vt": {},
    "s2vt_early_fusion": {"text_fusion": "early"},
    "s2vt_deep_fusion": {"text_fusion": "deep"},
    "s2vt_glove": {"word_vectors": "frozen"},
    "s2vt_glove_deep_fusion": {"word_vectors": "frozen", "text_fusion": "deep"},
}


def _presets() -> dict[str, Config]:
    presets = {"lm_best": _BEST, "lm_best_text": _BEST_TEXT}
    presets["captioner_best"] = update(
        dataclasses.replace(_BEST, task="caption"), "train", ensemble=1
    )
    for name, fusion in _TABLE_1.items():
        presets[name] = update(_LM, "model", fusion=fusion)
        presets[f"{name}_paper"] = update(_LM_PAPER, "model", fusion=fusion)

    # The release widens the captioner to match its language model wherever the two meet.
    wide = update(_S2VT_PAPER, "model", embedding=512, cell=1024)
    for name, changes in _CAPTIONERS.items():
        presets[name] = update(_S2VT, "model", **changes)
        paper = wide if "text_fusion" in changes else _S2VT_PAPER
        presets[f"{name}_paper"] = update(paper, "model", **changes)
    for name, captioner, dropout in (("s2vt_lm", _S2VT, 0.3), ("s2vt_lm_paper", wide, 0.0)):
        text = update(captioner, "model", kind="language_model", layers=1, dropout=dropout)
        presets[name] = dataclasses.replace(update(text, "train", texts_per_clip=1), task="score")
    return {name: dataclasses.replace(config, preset=name) for name, config in presets.items()}


PRESETS = _presets()


def get(name: str) -> Config:
    if name not in PRESETS:
        close = difflib.get_close_matches(name, PRESETS, n=1)
        hint = f"Did you mean {close[0]}? " if close else ""
        small = ", ".join(preset for preset in PRESETS if not preset.endswith("_paper"))
        raise UserError(
            f"there is no preset {name!r}. {hint}Choose from {small}. "
            "Add _paper for a published size."
        )
    return PRESETS[name]
