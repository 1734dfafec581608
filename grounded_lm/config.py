"""Every setting of a run, as frozen dataclasses. docs/settings.md describes them."""

import dataclasses
import difflib
import math
import typing
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

from grounded_lm.errors import UserError

STRATEGIES = ("mirrored", "multi_worker", "tpu")


def within(default: float, low: float, high: float = math.inf) -> Any:
    """A number that `--set` keeps in a range."""
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def resolved(default: Any) -> Any:
    """A value that training fills in from the data, which `--set` cannot change."""
    return dataclasses.field(default=default, metadata={"resolved": True})


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    """What shared code knows of a model. Each family adds its own fields in a subclass."""

    family: ClassVar[str]

    vocabulary_size: int = resolved(0)
    feature_width: int = resolved(0)  # 0 where the model sees no video.

    # A subclass may replace any of these five with another value, a field or a property.
    aligned = False  # Whether each step sees one frame. Such a model scores but cannot generate.
    frame_lag = 1  # An aligned step sees the frame of its input piece, or with 0, of its target.
    max_frames = 0  # How many evenly spaced frames it sees of a whole clip, if it does that.
    pretrained = False  # Whether it is useful before its first step.
    holds_training_data = False  # Whether its weights include training words or features.

    @property
    def wants_video(self) -> bool:
        return self.aligned or self.max_frames > 0

    @property
    def generates(self) -> bool:
        return self.wants_video and not self.aligned

    def unused(self) -> set[str]:
        """Settings, such as `model.frame_lag`, that have no effect given the others."""
        return set()

    def needs(self) -> dict[str, str]:
        """The flags that training must be given, `lm` or `vectors`, each with what it names."""
        return {}


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    seed: int = within(0, 0, 2**31 - 1)
    batch_size: int = within(64, 1, 65_536)  # Texts per replica and accumulation step.
    batch_clips: int = within(0, 0, 65_536)  # Replaces batch_size unless it is 0.
    accumulate: int = within(1, 1, 64)
    texts_per_clip: int = within(1, 1, 1_024)
    max_length: int = within(70, 1, 2_048)
    shuffle_buffer: int = within(10_000, 1)
    video_dropout: float = within(0.25, 0, 1)

    optimizer: Literal["adafactor", "adam", "sgd"] = "adafactor"
    learning_rate: float = within(0.01, 0)
    schedule: Literal["plateau", "cosine"] = "plateau"
    warmup: float = within(0.1, 0, 1)  # The share of the cosine schedule's steps.
    weight_decay: float = within(0.0, 0)
    clip_lstm: float = within(1.0, 0)  # 0 clips LSTM weights together with the rest.
    clip_rest: float = within(10_000.0, 0)
    average: float = within(0.0, 0, 0.99999)  # Decay of the weights' moving average.
    sampled_softmax: int = within(0, 0)
    precision: Literal["float32", "bfloat16", "float16", "auto"] = "float32"
    xla: bool = False

    max_epochs: float = within(40.0, 0)
    max_steps: int = within(0, 0)  # Replaces max_epochs unless it is 0.
    validate_every: int = within(0, 0)  # In steps. 0 is about once an epoch.
    patience: int = within(3, 1)
    plateau_decay: float = within(0.5, 0.01, 1)
    plateau_epochs: float = within(0.0, 0)  # Between judgements of progress. 0 is each validation.
    checkpoint_seconds: float = within(300.0, 0)
    steps_per_call: int = within(0, 0)  # 0 is 50 on a TPU and 1 elsewhere.
    ensemble: int = within(1, 1, 64)


@dataclasses.dataclass(frozen=True)
class SearchConfig:
    beam_width: int = within(5, 1, 1_000)
    length_penalty: float = within(0.0, 0, 10)
    min_length: int = within(1, 0, 256)  # In pieces, without EOS.
    max_length: int = within(30, 1, 256)
    consensus: int = within(0, 0, 4_096)  # Samples against which the beam is ranked. 0 is off.


@dataclasses.dataclass(frozen=True)
class Config:
    model: Any  # A family's ModelSettings.
    train: TrainConfig = TrainConfig()
    search: SearchConfig = SearchConfig()
    task: Literal["score", "caption"] = "score"  # What the model is judged on.
    preset: str = ""


def all_settings(config: Config) -> dict[str, dataclasses.Field]:
    """The fields of this config that are not resolved from data, by names such as `train.seed`."""
    found = {}
    for section in ("model", "train", "search"):
        for field in dataclasses.fields(getattr(config, section)):
            if not field.metadata.get("resolved"):
                found[f"{section}.{field.name}"] = field
    return found


def settable(config: Config) -> list[str]:
    """The names of the settings that have an effect in this config."""
    unused = config.model.unused()
    if not config.model.wants_video:
        unused.add("train.video_dropout")
    unused.add("train.plateau_decay" if config.train.schedule == "cosine" else "train.warmup")
    if config.train.batch_clips:
        unused.add("train.batch_size")
    names = [name for name in all_settings(config) if name not in unused]
    if not config.model.generates:
        names = [name for name in names if not name.startswith("search.")]
    return names


def _parse_value(name: str, field: dataclasses.Field, text: str) -> Any:
    if field.type is str:
        return text
    options = (True, False) if field.type is bool else typing.get_args(field.type)
    if options:
        choices = {str(option).lower(): option for option in options}
        if text.lower() not in choices:
            raise UserError(f"{name} cannot be {text!r}. Choose from {', '.join(choices)}.")
        return choices[text.lower()]

    low, high = field.metadata.get("range", (0, math.inf))
    whole = field.type is int
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not (math.isfinite(value) and low <= value <= high) or (whole and value % 1):
        number = "a whole number" if whole else "a number"
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise UserError(f"{name} cannot be {text!r}. Give {number} {span}.")
    return int(value) if whole else value


def _no_such_setting(config: Config, name: str) -> UserError:
    known = settable(config)
    close = [each for each in known if each.endswith(f".{name}")]
    close = close or difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    hint = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}."
    return UserError(f"{config.preset or 'this model'} has no setting {name!r}. {hint}")


def update(config: Config, section: str, **values: Any) -> Config:
    changed: Any = dataclasses.replace(getattr(config, section), **values)
    return dataclasses.replace(config, **{section: changed})


def require_search_settings(assignments: Iterable[str]) -> None:
    for assignment in assignments:
        if not assignment.strip().startswith("search."):
            raise UserError(
                f"--set={assignment} is not a search setting. The run fixes the others."
            )


def override(config: Config, assignments: Iterable[str]) -> Config:
    """Applies assignments such as `train.batch_size=32`. One without an effect is refused."""
    fields, assigned = all_settings(config), []
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        name = name.strip()
        if name not in fields:
            raise _no_such_setting(config, name)
        if not equals:
            raise UserError(f"the setting {name} has no value. Write --set={name}=VALUE.")
        section, key = name.split(".")
        config = update(config, section, **{key: _parse_value(name, fields[name], text.strip())})
        assigned.append(name)

    in_use = settable(config)
    for name in assigned:
        if name not in in_use:
            raise UserError(
                f"{config.preset or 'this model'} does not use {name}, so setting it would change "
                "nothing. Leave it out."
            )
    return config
