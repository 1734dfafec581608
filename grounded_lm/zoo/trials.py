"""Trains one row with one seed. Finished runs are kept and reused."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from grounded_lm import checkpoints, presets
from grounded_lm import config as configs
from grounded_lm.data.dataset import Dataset
from grounded_lm.errors import UserError
from grounded_lm.runs import PROGRESS_FILE, Run
from grounded_lm.storage import files
from grounded_lm.training import combining, job
from grounded_lm.training.parents import ParentPaths
from grounded_lm.zoo.rows import ROWS, Row


class _Setting(NamedTuple):
    """A value of `--set`: NAME=VALUE, or for one preset alone PRESET:NAME=VALUE."""

    preset: str
    name: str
    assignment: str

    @classmethod
    def parse(cls, text: str) -> "_Setting":
        left, equals, value = text.partition("=")
        preset, _, name = left.rpartition(":")
        return cls(preset.strip(), name.strip(), name + equals + value)


@dataclasses.dataclass(frozen=True)
class Trials:
    dataset: Dataset
    out: str
    texts: Mapping[str, Dataset]  # For the language models, by flag name.
    extra_texts: Sequence[Dataset] = ()  # Mixed into the training of every row.
    vectors: str = ""
    settings: Sequence[str] = ()

    def config(self, preset: str) -> configs.Config:
        """A preset, with those of the settings that it uses."""
        config = presets.get(preset)
        # Twice over, because one setting can bring another into use.
        for setting in map(_Setting.parse, [*self.settings, *self.settings]):
            if setting.preset in ("", preset) and setting.name in configs.settable(config):
                config = configs.override(config, [setting.assignment])
        return config

    def check_settings(self, rows: Sequence[Row]) -> None:
        """Finds a bad value, or a name that would change nothing, before any training."""
        used = {row.preset for row in rows if row.preset}
        used |= {row.language_model for row in rows if row.text}
        settable = {preset: configs.settable(self.config(preset)) for preset in sorted(used)}
        for text in self.settings:
            only, name, _ = _Setting.parse(text)
            if name == "train.seed":
                raise UserError("the zoo sets train.seed itself: --seeds=N gives 0 to N-1.")
            if only and only not in settable:
                raise UserError(
                    f"--set={text} would change nothing: the presets are {', '.join(settable)}."
                )
            meant = [only] if only else list(settable)
            usable = {known for preset in meant for known in settable[preset]}
            if name not in usable:
                close = [known for known in sorted(usable) if known.endswith(f".{name}")]
                hint = f"Did you mean {close[0]}?" if close else "docs/settings.md lists them."
                raise UserError(
                    f"--set={text} would change nothing: none of {', '.join(meant)} "
                    f"has the setting {name!r}. {hint}"
                )

    def _path(self, name: str) -> str:
        return os.path.join(self.out, "runs", name)

    def _train(
        self, name: str, preset: str, seed: int, data: Sequence[Dataset], parents: ParentPaths
    ) -> Run:
        config = configs.update(self.config(preset), "train", seed=seed)
        return job.train(config, data, self._path(name), parents)

    def _language_model(self, row: Row) -> Run:
        """One for each text, shared by all rows and seeds."""
        name = f"{row.language_model}-{row.text}"
        return self._train(name, row.language_model, 0, [self.texts[row.text]], ParentPaths())

    def _mixture(self, name: str, members: Sequence[Run]) -> Run:
        path = self._path(name)
        if files.exists(os.path.join(path, PROGRESS_FILE)):
            mixture = Run.open(path)
            same_search = mixture.config.search == members[0].config.search
            if same_search and mixture.provenance["members"] == combining.describe(members):
                return mixture
        files.delete(path)  # It is unfinished, or its members have changed.
        return combining.combine(members, self.dataset, path)

    def run(self, row: Row, seed: int) -> Run:
        if row.same_run_as:
            return self.run(ROWS[row.same_run_as], seed)
        name = f"{row.name}-{seed}"
        language_model = self._language_model(row) if row.text else None
        if row.members:
            members = [self.run(ROWS[member], seed) for member in row.members]
            return self._mixture(name, [*members, language_model] if language_model else members)
        # A row that has begun keeps the language model as it was, even if that has trained on.
        has_begun = checkpoints.any_in(os.path.join(self._path(name), "checkpoints"))
        parents = ParentPaths(
            lm=language_model.path if language_model and not has_begun else "",
            vectors=self.vectors if "vectors" in row.needs else "",
        )
        return self._train(name, row.preset, seed, [self.dataset, *self.extra_texts], parents)
