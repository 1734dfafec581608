"""Writing files in one step, so that a crash or a full disk leaves the old file whole."""

import contextlib
import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from grounded_lm.errors import UserError
from grounded_lm.storage import buckets, faults, folders
from grounded_lm.storage.buckets import is_remote


def is_partial(name: str) -> bool:
    """Whether this is a file that `writing` had not finished when its process was killed."""
    return re.search(r"\.[0-9a-f]{32}\.partial$", name) is not None


def _already_exists(path: str) -> UserError:
    return UserError(f"{path} already exists. Choose another name, or delete it first.")


def require_absent(path: str) -> None:
    """Guards an output file before the work for it starts."""
    if folders.exists(path) or os.path.islink(path):
        raise _already_exists(path)


def _place_new(partial: str, path: str) -> None:
    """Of two processes that do this at once, one fails."""
    try:
        os.link(partial, path)
    except FileExistsError:
        raise _already_exists(path) from None
    except OSError:  # The disk has no hard links, so an empty file holds the name.
        require_absent(path)
        open(path, "xb").close()
        os.replace(partial, path)


@contextlib.contextmanager
def writing(path: str, replace: bool = True) -> Iterator[str]:
    """Gives a local path to write. It becomes `path` in one step if the block succeeds.

    Without `replace`, a file that is already at `path` stays, and that is an error.
    """
    folder = tempfile.gettempdir() if is_remote(path) else os.path.dirname(path) or "."
    partial = os.path.join(folder, f"{os.path.basename(path)[:40]}.{uuid.uuid4().hex}.partial")
    try:
        with faults.explained(path, "written"):
            os.makedirs(folder, exist_ok=True)
            yield partial
            if is_remote(path):
                if not replace:
                    require_absent(path)
                faults.retried(lambda: buckets.serving(path).upload(partial, path))
                return
            with open(partial, "rb") as stream:
                os.fsync(stream.fileno())
            if replace:
                os.replace(partial, path)
            else:
                _place_new(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)


def write_bytes(path: str, content: bytes, replace: bool = True) -> None:
    with writing(path, replace) as local, open(local, "wb") as stream:
        stream.write(content)


def write_lines(path: str, lines: Iterable[str], replace: bool = True) -> None:
    """Writes UTF-8. The odd bytes of a file's name become escapes, which JSON reads back."""
    with (
        writing(path, replace) as local,
        open(local, "w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        for line in lines:
            stream.write(f"{line}\n")


def write_json_lines(path: str, values: Iterable[Any], replace: bool = True) -> None:
    write_lines(path, map(json.JSONEncoder(ensure_ascii=False).encode, values), replace)
