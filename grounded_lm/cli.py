"""What every binary shares: flag parsing, quiet start-up, errors and the two output styles."""

import contextlib
import json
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

from grounded_lm.errors import UserError

JSON = flags.DEFINE_bool("json", False, "Print results as one JSON object per line.")


@contextlib.contextmanager
def hushed() -> Iterator[None]:
    """Holds back what native libraries print before any log level applies, unless they fail."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)


def load_tensorflow() -> None:
    """Imports TensorFlow without its banners. A binary calls this before its heavy imports."""
    with hushed():
        import tensorflow as tf

        tf.config.list_physical_devices()
        tf.get_logger().setLevel(logging.ERROR)


def _parse(argv: list[str]) -> list[str]:
    try:
        return list(flags.FLAGS(argv))
    except flags.Error as error:
        print(f"error: {error} (see --help)", file=sys.stderr)
        sys.exit(2)


def run(main: Callable[[list[str]], None]) -> None:
    """Calls `main` with the positional arguments, and turns a `UserError` into one message."""

    def guarded(argv: list[str]) -> None:
        if not flags.FLAGS["verbosity"].present:
            absl_logging.set_verbosity(absl_logging.ERROR)
            warnings.simplefilter("ignore")
        try:
            main(argv[1:])
        except UserError as error:
            sys.exit(f"error: {error}")
        except KeyboardInterrupt:
            sys.exit(130)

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
    print(message, file=sys.stderr, flush=True)


def table(rows: Iterable[Sequence[Any]], headers: Sequence[str], digits: int = 2) -> str:
    """Lays out rows for people. Strings are shown as they are, even those that look numeric."""
    cells = [list(row) for row in rows]
    columns = [any(isinstance(cell, int | float) for cell in c) for c in zip(*cells, strict=True)]
    shown = [[f"{c:,.{digits}f}" if isinstance(c, float) else c for c in row] for row in cells]
    align = ["right" if numeric else "left" for numeric in columns]
    return str(tabulate.tabulate(shown, headers, disable_numparse=True, colalign=align or None))


def show(result: Mapping[str, Any], for_people: str) -> None:
    """Prints one result on standard output, in the style that --json chooses."""
    print(json.dumps(result, ensure_ascii=False) if JSON.value else for_people)
