"""Every setting of a run, as frozen dataclasses. docs/settings.md describes them."""

import dataclasses
import difflib
import math
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from grounded_lm.errors import UserError

Fusion = Literal["none", "early", "middle", "late", "linear", "gated"]


def _within(default: float, low: float, high: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def _resolved(default: Any) -> Any:
    """A value that training fills in from the data, which `--set` cannot change."""
    return dataclasses.field(default=default, metadata={"resolved": True})


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    kind: Literal["language_model", "s2vt", "memory", "mixture"] = _resolved("language_model")
    embedding: int = _within(128, 1, 16_384)
    cell: int = _within(256, 1, 16_384)
    projection: int = _within(128, 0, 16_384)  # 0 gives a plain LSTM.
    layers: int = _within(2, 1, 16)
    dropout: float = _within(0.0, 0, 0.95)
    tie_embeddings: bool = False

    fusion: Fusion = "none"  # Where video enters a language model.
    frame_lag: int = _within(1, 0, 1)
    max_frames: int = _within(28, 1, 4_096)  # For models that see a whole clip.
    standardize: bool = False
    feature_noise: float = _within(0.0, 0, 100)

    text_fusion: Literal["none", "early", "deep"] = "none"  # How a captioner uses --lm.
    word_vectors: Literal["none", "frozen", "tuned", "predict"] = "none"
    vector_loss_weight: float = _within(0.05, 0)

    memory_clips: int = _resolved(0)
    vocabulary_size: int = _resolved(0)
    feature_width: int = _resolved(0)  # 0 where the model sees no video.
    # A mixture's members, or the frozen language model of deep fusion.
    members: tuple["ModelConfig", ...] = _resolved(())
    weights: tuple[float, ...] = _resolved(())

    @property
    def aligned(self) -> bool:
        """Whether frames are allocated to pieces, which lets a model score but not generate."""
        own = self.kind == "language_model" and self.fusion != "none"
        return own or any(member.aligned for member in self.members)

    @property
    def wants_video(self) -> bool:
        if self.kind == "mixture":
            return any(member.wants_video for member in self.members)
        return self.kind != "language_model" or self.aligned

    @property
    def generates(self) -> bool:
        return self.wants_video and not self.aligned


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    seed: int = _within(0, 0, 2**31 - 1)
    batch_size: int = _within(64, 1, 65_536)  # Texts per replica and accumulation step.
    accumulate: int = _within(1, 1, 64)
    texts_per_clip: int = _within(1, 1, 1_024)
    max_length: int = _within(70, 1, 2_048)
    shuffle_buffer: int = _within(10_000, 1)
    video_dropout: float = _within(0.25, 0, 1)

    optimizer: Literal["adafactor", "adam", "sgd"] = "adafactor"
    learning_rate: float = _within(0.01, 0)
    weight_decay: float = _within(0.0, 0)
    clip_lstm: float = _within(1.0, 0)  # 0 clips LSTM weights together with the rest.
    clip_rest: float = _within(10_000.0, 0)
    average: float = _within(0.0, 0, 0.99999)  # Decay of the weights' moving average.
    sampled_softmax: int = _within(0, 0)
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    xla: bool = False

    max_epochs: float = _within(40.0, 0)
    max_steps: int = _within(0, 0)  # Replaces max_epochs unless it is 0.
    validate_every: int = _within(0, 0)  # In steps. 0 is about once an epoch.
    patience: int = _within(3, 1)
    plateau_decay: float = _within(0.5, 0.01, 1)
    checkpoint_seconds: float = _within(300.0, 0)
    steps_per_call: int = _within(0, 0)  # 0 is 50 on a TPU and 1 elsewhere.
    ensemble: int = _within(1, 1, 64)


@dataclasses.dataclass(frozen=True)
class SearchConfig:
    beam_width: int = _within(5, 1, 1_000)
    length_penalty: float = _within(0.0, 0, 10)
    min_length: int = _within(1, 0, 256)  # In pieces, without EOS.
    max_length: int = _within(30, 1, 256)
    consensus: int = _within(0, 0, 4_096)  # Samples against which the beam is ranked. 0 is off.


@dataclasses.dataclass(frozen=True)
class Config:
    preset: str = _resolved("")
    task: Literal["score", "caption"] = _resolved("score")  # What the model is judged on.
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    search: SearchConfig = SearchConfig()


def _model_from_dict(values: Mapping[str, Any]) -> ModelConfig:
    members = tuple(map(_model_from_dict, values["members"]))
    return ModelConfig(**{**values, "members": members, "weights": tuple(values["weights"])})


def from_dict(values: Mapping[str, Any]) -> Config:
    """The inverse of `dataclasses.asdict`."""
    train, search = TrainConfig(**values["train"]), SearchConfig(**values["search"])
    model = _model_from_dict(values["model"])
    return Config(values["preset"], values["task"], model, train, search)


SECTIONS = {"model": ModelConfig, "train": TrainConfig, "search": SearchConfig}
SETTINGS = {
    f"{section}.{field.name}": field
    for section, kind in SECTIONS.items()
    for field in dataclasses.fields(kind)
    if not field.metadata.get("resolved")
}


def _parse_value(name: str, text: str) -> Any:
    kind = SETTINGS[name].type
    options = (True, False) if kind is bool else typing.get_args(kind)
    if options:
        choices = {str(option).lower(): option for option in options}
        if text.lower() not in choices:
            raise UserError(f"{name} cannot be {text!r}. Choose from {', '.join(choices)}.")
        return choices[text.lower()]
    low, high = SETTINGS[name].metadata["range"]
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not (math.isfinite(value) and low <= value <= high) or (kind is int and value % 1):
        number = "a whole number" if kind is int else "a number"
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise UserError(f"{name} cannot be {text!r}. Give {number} {span}.")
    return int(value) if kind is int else value


def update(config: Config, section: str, **values: Any) -> Config:
    changed: Any = dataclasses.replace(getattr(config, section), **values)
    return dataclasses.replace(config, **{section: changed})


def override(config: Config, assignments: Iterable[str]) -> Config:
    """Applies assignments such as `train.batch_size=32`."""
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if name not in SETTINGS:
            close = [known for known in SETTINGS if known.endswith(f".{name}")]
            close = close or difflib.get_close_matches(name, SETTINGS, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(SETTINGS)}."
            raise UserError(f"there is no setting {name!r}. {hint}")
        if not equals:
            raise UserError(f"the setting {name} has no value. Write --set={name}=VALUE.")
        section, key = name.split(".")
        config = update(config, section, **{key: _parse_value(name, text)})
    return config
