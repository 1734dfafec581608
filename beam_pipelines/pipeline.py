"""`prepare` as a function."""

import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TextIO

from beam_pipelines import file_systems
from beam_pipelines.prepare import output_folder, plan
from beam_pipelines.settings import Settings
from grounded_lm import terminal
from grounded_lm.errors import UserError

if TYPE_CHECKING:
    from beam_pipelines.prepare.stages import Result


def prepare(
    settings: Settings, beam_flags: Sequence[str] = (), log: TextIO | None = None
) -> "Result":
    """Makes the dataset `settings.out`. Progress and notes go to `log`, if there is one.

    The encoder stays loaded between calls.
    """

    def note(message: str) -> None:
        if log:
            print(terminal.inert(f"note: {message}"), file=log, flush=True)

    file_systems.require(*settings.paths())
    output_folder.require_usable(settings)
    with plan.read(settings, note) as rows:
        # Bad input is refused without waiting for TensorFlow and Beam to load.
        from beam_pipelines.prepare.stages import Job
        from beam_pipelines.runners import Runner

        return Job(settings, Runner(beam_flags, settings.workers), log, note).run(rows)


def prepare_dataset(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    beam_flags: Sequence[str] = (),
    log: TextIO | None = None,
    **flags: Any,
) -> "Result":
    """`grounded-lm prepare`, with a keyword for each of its flags."""
    known = [field.name for field in dataclasses.fields(Settings)]
    for name in flags:
        if name not in known:
            raise UserError(f"prepare has no flag {name!r}. Choose from {', '.join(known)}.")
    for name in ("tokenizer", "vocabulary_size", "min_count"):
        if flags.get("tokenizer_from") and name in flags:
            raise UserError(f"--tokenizer_from takes a tokenizer as it is. Leave out --{name}.")
    return prepare(Settings(os.fspath(source), os.fspath(out), **flags), beam_flags, log)
