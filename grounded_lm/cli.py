"""What every binary shares: flag parsing, quiet start-up, errors and the two output styles."""

import contextlib
import errno
import io
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import tabulate
from absl import app, flags
from absl import logging as absl_logging

from grounded_lm import interrupts, terminal
from grounded_lm.errors import UserError
from grounded_lm.storage import files

JSON = flags.DEFINE_bool("json", False, "Print results as one JSON object per line.")

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.ENAMETOOLONG)


@contextlib.contextmanager
def hushed() -> Iterator[None]:
    """Holds back what libraries print before any log level applies, unless they crash."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception as error:
            if not isinstance(error, UserError) and not interrupts.happened():
                held.seek(0)
                text = held.read().decode(errors="replace")
                os.write(original, terminal.inert(text).encode())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)


def load_tensorflow() -> None:
    """Imports TensorFlow without its banners. A binary calls this before its heavy imports."""
    with interrupts.exiting_at_once(), hushed():
        import tensorflow as tf

        tf.config.list_physical_devices()
        tf.get_logger().setLevel(logging.ERROR)


def _parse(argv: list[str]) -> list[str]:
    try:
        return list(flags.FLAGS(argv))
    except flags.Error as error:
        log(f"error: {error} (see --help)")
        sys.exit(2)


def _explain(error: Exception) -> str:
    """One message for a failure that the user can put right, or nothing for a bug of ours."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
        return f"{error.filename or 'a file'} cannot be used: {error.strerror}."
    for argument in sys.argv[1:]:
        try:
            files.require_utf8(argument)  # Native libraries fail on it, each in its own way.
        except UserError as cause:
            return str(cause)
    return ""


def run(main: Callable[[list[str]], None]) -> None:
    """Calls `main` with the positional arguments, and turns a `UserError` into one message."""

    def guarded(argv: list[str]) -> None:
        if not flags.FLAGS["verbosity"].present:
            absl_logging.set_verbosity(absl_logging.ERROR)
            warnings.simplefilter("ignore")
        try:
            with interrupts.exiting_after_cleanup():
                main(argv[1:])
        except Exception as error:
            message = _explain(error)
            if not message:
                raise
            sys.exit(terminal.inert(f"error: {message}"))

    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack some of a text's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    flags.FLAGS.register_key_flag_for_module(sys.argv[0], flags.FLAGS["json"])
    try:
        try:
            app.run(guarded, flags_parser=_parse)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def required(*holders: flags.FlagHolder[Any]) -> None:
    """Names the first of these flags that was not given."""
    for holder in holders:
        if not holder.value:
            raise UserError(f"--{holder.name} is required. See --help.")


def no_arguments(arguments: Sequence[str]) -> None:
    if arguments:
        raise UserError(f"unexpected argument {arguments[0]!r}. Flags are written --name=value.")


def log(message: str) -> None:
    print(terminal.inert(message), file=sys.stderr, flush=True)


def _cell(value: Any, digits: int) -> Any:
    if isinstance(value, float):
        return f"{value:,.{digits}f}"
    if isinstance(value, str):
        return terminal.inert(value)
    return value


def table(rows: Iterable[Sequence[Any]], headers: Sequence[str], digits: int = 2) -> str:
    """Lays out rows for people. Strings are shown as they are, even those that look numeric."""
    rows = list(rows)
    alignments = []
    for column in zip(*rows, strict=True):
        is_numeric = any(isinstance(value, int | float) for value in column)
        alignments.append("right" if is_numeric else "left")
    cells = [[_cell(value, digits) for value in row] for row in rows]
    titles = [terminal.inert(header) for header in headers]
    return str(tabulate.tabulate(cells, titles, disable_numparse=True, colalign=alignments or None))


def show(result: Mapping[str, Any], for_people: str) -> None:
    """Prints one result on standard output, in the style that --json chooses."""
    print(terminal.json_line(result) if JSON.value else terminal.inert(for_people))
