"""Ctrl-C ends a command with status 130 and no traceback, whenever it comes."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

STATUS = 130
_interrupted = threading.Event()


def happened() -> bool:
    return _interrupted.is_set()


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    is_ignored = signal.getsignal(signal.SIGINT) == signal.SIG_IGN  # As in a background job.
    if is_ignored or threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextlib.contextmanager
def exiting_at_once() -> Iterator[None]:
    """For imports, which have nothing to clean up and may swallow a KeyboardInterrupt."""
    with _handled_by(lambda number, frame: os._exit(STATUS)):
        yield


@contextlib.contextmanager
def exiting_after_cleanup() -> Iterator[None]:
    """Lets `finally` blocks run. A library may turn the interrupt into any other exception."""

    def interrupt(number: int, frame: Any) -> None:
        _interrupted.set()
        raise KeyboardInterrupt

    try:
        with _handled_by(interrupt):
            yield
    except KeyboardInterrupt:
        sys.exit(STATUS)
    except Exception:
        if happened():
            sys.exit(STATUS)
        raise
    finally:
        _interrupted.clear()
