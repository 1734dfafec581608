"""Whose an output folder is, and which files are still being read."""

import contextlib
import fcntl
import os
import uuid
from collections.abc import Iterator
from typing import IO

import filelock

from grounded_lm.errors import UserError
from grounded_lm.storage import atomic, faults, folders, reading
from grounded_lm.storage.buckets import is_remote

LOCK_FILE = ".lock"
PREPARE_MARKER = "prepare.json"  # In each folder that `prepare` writes.


def _in_use(folder: str) -> UserError:
    return UserError(f"another command is writing to {folder}. Stop it, or give another folder.")


def require_own_folder(path: str, marker: str = "") -> None:
    """Guards an output folder: it is new, empty, or holds the file `marker` that we wrote."""
    faults.require_utf8(path)
    if marker and folders.exists(os.path.join(path, marker)):
        return
    if folders.is_file(path):
        raise UserError(f"{path} is a file. Give a new or empty folder.")
    for name in folders.names_in(path):
        if name != LOCK_FILE and not atomic.is_partial(name):
            raise UserError(f"{path} holds other work. Give a new or empty folder.")


@contextlib.contextmanager
def locked(folder: str) -> Iterator[None]:
    """Makes the folder, and refuses it to every other command until the block ends.

    The system frees the lock when its process dies. A bucket cannot, so it has no locks.
    """
    faults.require_utf8(folder)
    if is_remote(folder):
        yield
        return
    lock = filelock.FileLock(os.path.join(folder, LOCK_FILE), blocking=False)
    with faults.explained(folder, "written"):
        os.makedirs(folder, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise _in_use(folder) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _first_in_bucket(folder: str) -> Iterator[None]:
    """Each rival leaves its name in the empty folder and then looks, so one at most is alone."""
    name = f".claim-{uuid.uuid4().hex}"
    path = os.path.join(folder, name)
    atomic.write_bytes(path, b"")
    try:
        for other in folders.names_in(folder):
            if other not in (name, LOCK_FILE) and not atomic.is_partial(other):
                raise _in_use(folder)
        yield
    finally:
        folders.delete(path)


@contextlib.contextmanager
def claimed(folder: str, marker: str = "") -> Iterator[None]:
    """`require_own_folder` and `locked` in one step, so that two commands cannot both pass."""
    require_own_folder(folder, marker)  # Other work must not get so much as a lock file.
    with contextlib.ExitStack() as stack:
        stack.enter_context(locked(folder))
        require_own_folder(folder, marker)
        if is_remote(folder) and not (marker and folders.exists(os.path.join(folder, marker))):
            stack.enter_context(_first_in_bucket(folder))
        yield


def open_held(path: str) -> IO[bytes]:
    """Opens a file so that `is_held` is true of it, under any of its names, until it is closed."""
    stream = reading.open_bytes(path)
    if not is_remote(path):
        with contextlib.suppress(OSError):  # Some network disks have no locks.
            fcntl.flock(stream, fcntl.LOCK_SH)
    return stream


def is_held(path: str) -> bool:
    if is_remote(path):
        return False
    try:
        with open(path, "r+b") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def keep_held(path: str, other_name: str) -> None:
    """Gives a file a second name, under which `is_held` still sees its readers once it is replaced.

    Where that cannot be done, the second name is a copy.
    """
    if not is_remote(path):
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(other_name), exist_ok=True)
            os.link(path, other_name)
            return
    atomic.write_bytes(other_name, reading.read_bytes(path))
