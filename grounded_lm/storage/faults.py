"""Turns the operating system's errors into messages, and retries those that may pass."""

import contextlib
import errno
import time
from collections.abc import Callable, Iterator

from grounded_lm.errors import FileError, UserError

RETRY_PAUSES = (0.5, 2.0, 8.0)  # In seconds.
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_ADVICE = {
    errno.ENOSPC: "Free some space, or use another disk.",
    errno.EDQUOT: "Free some space, or use another disk.",
    errno.EACCES: "Check its permissions and its folder's.",
    errno.EPERM: "Check its permissions and its folder's.",
    errno.EROFS: "Choose a folder that can be written.",
    errno.ENAMETOOLONG: "Choose a shorter name.",
}


@contextlib.contextmanager
def explained(path: str, action: str) -> Iterator[None]:
    """Raises a `FileError` for an `OSError`. `action` is "read", "written" or the like."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        if isinstance(error, FileNotFoundError) and action == "read":
            raise FileError(f"{path} does not exist. Check the path.", is_lasting=True) from error
        advice = _ADVICE.get(error.errno or 0, "")
        message = f"{path} cannot be {action}: {error.strerror or error}. {advice}"
        raise FileError(message.strip(), isinstance(error, _LASTING)) from error


def retried[Result](call: Callable[[], Result]) -> Result:
    """Repeats a call to a bucket until it works, fails for good, or has had all its tries."""
    for pause in RETRY_PAUSES:
        try:
            return call()
        except _LASTING:
            raise
        except OSError:
            time.sleep(pause)
    return call()


def require_utf8(path: str) -> None:
    """TensorFlow opens only names that are UTF-8, so the folders that we make must have one."""
    try:
        path.encode()
    except UnicodeEncodeError:
        raise UserError(f"the name {path} is not UTF-8. Rename it, or choose another.") from None
