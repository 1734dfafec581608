"""Whose the output folder is. These checks come before TensorFlow and Beam are loaded."""

import os

from beam_pipelines.settings import Settings
from grounded_lm.errors import UserError
from grounded_lm.storage import files

MARKER = files.PREPARE_MARKER


def require_usable(settings: Settings) -> None:
    """A finished dataset is only brought up to date by the same flags, or with --overwrite."""
    out = settings.out
    if not out:
        raise UserError("--out is required. See --help.")
    for path in (settings.source, settings.videos, settings.features, *settings.text):
        if path and f"{os.path.realpath(path)}/".startswith(f"{os.path.realpath(out)}/"):
            raise UserError(f"--out={out} holds the input {path}. Give a new or empty folder.")
    files.require_own_folder(out, MARKER)
    if not files.is_file(f"{out}/{MARKER}"):
        return
    defaults = Settings(source="").recipe()
    before = defaults | files.read_versioned(f"{out}/{MARKER}")  # It refuses a user's own file.
    if settings.overwrite or not files.is_file(f"{out}/dataset.json"):
        return
    for name, value in settings.recipe().items():
        if before[name] != value:
            raise UserError(
                f"{out} holds a dataset made with --{name}={before[name]}, not {value}. "
                "Give another --out, or --overwrite to replace it. Its videos keep their splits."
            )


def mark(settings: Settings) -> None:
    files.write_versioned(f"{settings.out}/{MARKER}", settings.recipe())
