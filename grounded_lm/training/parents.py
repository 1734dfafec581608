"""The runs and files that a new run starts from: checking, recognising and loading them."""

import dataclasses
import hashlib
from typing import Any

import numpy as np
import tensorflow as tf

from grounded_lm import cli
from grounded_lm.config import Config, ModelSettings
from grounded_lm.data.training_data import TrainingData
from grounded_lm.errors import UserError
from grounded_lm.formats import word_vectors
from grounded_lm.models.contract import Model, Parents
from grounded_lm.models.mixture import MixtureSettings
from grounded_lm.runs import Run, require_same_tokenizer
from grounded_lm.storage import files
from grounded_lm.text.tokenizer import Tokenizer

_VECTORS_SAMPLE_BYTES = 1 << 24


@dataclasses.dataclass(frozen=True)
class ParentPaths:
    """One for each flag. A run needs none of them after its first checkpoint."""

    lm: str = ""
    vectors: str = ""
    init_from: str = ""

    def given(self) -> dict[str, str]:
        return {flag: path for flag, path in vars(self).items() if path}

    def runs(self) -> dict[str, Run]:
        return {flag: Run.open(path) for flag, path in self.given().items() if flag != "vectors"}


def fingerprint(flag: str, path: str) -> str:
    """Tells one parent from another wherever it lies. It is empty if nothing can be read there."""
    try:
        if flag == "vectors":
            with files.open_bytes(path) as stream:
                content = stream.read(_VECTORS_SAMPLE_BYTES) + b"%d" % files.stamp(path).size
        else:  # A checkpoint's index holds a checksum of each weight.
            content = files.read_bytes(Run.open(path).best_checkpoint() + ".index")
    except UserError:
        return ""
    return hashlib.sha256(content).hexdigest()[:16]


def member_settings(run: Run) -> ModelSettings:
    """The settings of a run's model, or those that all its members share."""
    settings = run.config.model
    if not isinstance(settings, MixtureSettings):
        return settings
    if len(set(settings.members)) > 1 or isinstance(settings.members[0], MixtureSettings):
        raise UserError(
            f"{run.path} is a mixture of unlike models, which have no one recipe. Fine-tune the "
            "runs that went into it, and combine them again."
        )
    return settings.members[0]


def config_to_fine_tune(run: Run) -> Config:
    """The config of `--init_from` without `--preset`. A mixture goes on as an ensemble."""
    count = len(run.config.model.members) if isinstance(run.config.model, MixtureSettings) else 1
    train = dataclasses.replace(run.config.train, ensemble=count)
    return dataclasses.replace(run.config, model=member_settings(run), train=train)


def _require_needed(settings: ModelSettings, paths: ParentPaths) -> None:
    needs = {} if paths.init_from else settings.needs()
    given = paths.given()
    for flag, what in needs.items():
        if flag not in given:
            raise UserError(f"this preset needs --{flag}: {what}.")
    for flag in given:
        if flag != "init_from" and flag not in needs:
            raise UserError(f"this run would not use --{flag}. Drop it, or change the preset.")


def _vectors(path: str, tokenizer: Tokenizer) -> tuple[np.ndarray, np.ndarray]:
    entries = [entry.decode() for entry in tokenizer.spell(tf.range(len(tokenizer))).numpy()]
    vectors, found = word_vectors.read_vectors(path, entries)
    if not found.any():
        raise UserError(f"{path} holds none of the dataset's words.")
    words = len(entries) - len(tokenizer.reserved_ids) - 1
    cli.log(f"Word vectors cover {found.sum():,} of {words:,} entries ({found.sum() / words:.0%}).")
    return vectors, found


def _earlier_model(run: Run, settings: ModelSettings, member: int) -> Model:
    if not run.trained:
        raise UserError(
            f"{run.path} is a pretrained model, not a run. Leave out --init_from, and tune it "
            "with --preset."
        )
    if member_settings(run).family != settings.family:
        raise UserError(f"{run.path} is another kind of model than this preset.")
    if isinstance(run.config.model, MixtureSettings):
        return run.model.members[member % len(run.model.members)]
    return run.model


def load(paths: ParentPaths, settings: ModelSettings, data: TrainingData, member: int) -> Parents:
    """An ensemble's `member` starts from the same member of an earlier one."""
    runs = paths.runs()
    earlier = None
    if paths.init_from:
        earlier = _earlier_model(runs["init_from"], settings, member)
    _require_needed(settings, paths)
    for run in runs.values():
        for dataset in data.datasets:
            require_same_tokenizer(run.path, run.tokenizer, dataset.path, data.tokenizer)
            run.require_features(dataset)
    return Parents(
        lm=runs["lm"].model if paths.lm else None,
        vectors=_vectors(paths.vectors, data.tokenizer) if paths.vectors else None,
        init_from=earlier,
        paths=paths.given(),
    )


def require_same_architecture(earlier: Model, model: Model, path: str) -> None:
    def shapes(each: Model) -> list[tuple[str, Any]]:
        return [(weight.name, tuple(weight.shape)) for weight in each.transferable_weights()]

    if shapes(earlier) != shapes(model):
        raise UserError(
            f"{path} has another architecture than this run. Leave out --preset to take its "
            "settings."
        )
