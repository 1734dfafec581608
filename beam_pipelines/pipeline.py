"""`prepare` as a function."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

from beam_pipelines import inputs, output
from beam_pipelines.settings import Settings

if TYPE_CHECKING:
    from beam_pipelines.job import Result


def prepare(
    settings: Settings, beam_flags: Sequence[str] = (), log: TextIO | None = None
) -> "Result":
    """Makes the dataset `settings.out`. Progress and notes go to `log`, if there is one.

    The encoder stays loaded between calls.
    """

    def note(message: str) -> None:
        if log:
            print(f"note: {message}", file=log, flush=True)

    output.require_usable(settings)
    with inputs.read(settings, note) as plans:
        # Bad input is refused without waiting for TensorFlow and Beam to load.
        from beam_pipelines import job

        return job.run(settings, plans, beam_flags, log)
