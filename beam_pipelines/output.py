"""The output folder: whose it is, and how a finished dataset takes the place of an older one."""

import contextlib
import os
import re
from collections.abc import Iterator

import filelock

from beam_pipelines.settings import Settings
from grounded_lm.errors import UserError
from grounded_lm.storage import files

MARKER = files.PREPARE_MARKER
INFO_FILE = "dataset.json"
PROBLEMS_FILE = "problems.jsonl"
_DATASET_FILE = re.compile(
    r"(text/[^/]+/)?(dataset\.json|problems\.jsonl|tokenizer/(tokenizer\.json|vocabulary\.txt)"
    r"|(train|validation|test)-\d+-of-\d+\.tfrecord)"
)


def require_usable(settings: Settings) -> None:
    """A finished dataset is only brought up to date by the same command, or with --overwrite."""
    out = settings.out
    for path in (settings.source, settings.videos, settings.features, *settings.text):
        if path and f"{os.path.realpath(path)}/".startswith(f"{os.path.realpath(out)}/"):
            raise UserError(f"--out={out} holds the input {path}. Give a new or empty folder.")
    if not files.is_file(f"{out}/{MARKER}"):
        if not files.is_remote(out):
            files.require_own_folder(out, MARKER)
        elif files.is_file(out) or files.walk(out):
            raise UserError(f"{out} holds other work. Give a new or empty folder.")
    elif files.is_file(f"{out}/{INFO_FILE}") and not settings.overwrite:
        with files.local_file(f"{out}/{MARKER}") as local:
            before = files.read_versioned(local)
        for name, value in settings.recipe().items():
            if before.get(name, value) != value:
                raise UserError(
                    f"{out} holds a dataset made with --{name}={before[name]}, not {value}. "
                    "Give another --out, or --overwrite to replace it."
                )


def _mark(settings: Settings) -> None:
    files.write_lines(f"{settings.out}/{MARKER}", [files.versioned_json(settings.recipe())])


@contextlib.contextmanager
def claimed(settings: Settings) -> Iterator[str]:
    """Takes the folder for this job, and gives an empty folder in it for work in progress."""
    if not files.is_file(f"{settings.out}/{MARKER}"):
        _mark(settings)
    with contextlib.ExitStack() as stack:
        if not files.is_remote(settings.out):
            try:
                stack.enter_context(filelock.FileLock(f"{settings.out}/.lock", timeout=0))
            except filelock.Timeout:
                raise UserError(f"another prepare is writing to {settings.out}.") from None
            except OSError as error:
                raise UserError(f"{settings.out} cannot be written: {error.strerror}.") from error
        work = f"{settings.out}/unfinished"
        files.delete(work)
        try:
            yield work
        finally:
            with contextlib.suppress(OSError):  # After an interrupt, workers may still be writing.
                files.delete(work)


def publish(settings: Settings, staged: str) -> None:
    """Moves the staged files into place. No INFO_FILE is there unless all that it lists is."""

    def dataset_files(folder: str) -> list[str]:
        names = (path[len(folder) + 1 :] for path in files.walk(folder))
        found = [name for name in names if _DATASET_FILE.fullmatch(name)]
        return sorted(found, key=lambda name: (name.endswith(INFO_FILE), name == INFO_FILE))

    for name in reversed(dataset_files(settings.out)):
        files.delete(f"{settings.out}/{name}")
    _mark(settings)
    for name in dataset_files(staged):
        files.write_bytes(f"{settings.out}/{name}", files.read_bytes(f"{staged}/{name}"))
