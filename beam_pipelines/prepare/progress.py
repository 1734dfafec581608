"""Progress on any runner: workers leave counts in a folder, and the launcher adds them up."""

import contextlib
import functools
import threading
import time
import uuid
from collections.abc import Iterator
from typing import TextIO

import tqdm

from grounded_lm.errors import UserError
from grounded_lm.storage import files

_LAYOUT = "{l_bar}{bar}| {n:,.0f}/{total:,.0f} clips, {rate_noinv_fmt}, {remaining} left"


def _interval(folder: str) -> float:
    return 30.0 if files.is_remote(folder) else 1.0


class Reporter:
    """One process's count of finished clips. A file for each part would make polling quadratic."""

    def __init__(self, folder: str) -> None:
        self._path = f"{folder}/{uuid.uuid4().hex}.count"
        self._done = 0.0
        self._due = 0.0

    def add(self, clips: float) -> None:
        self._done += clips
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _interval(self._path)
            files.write_json_lines(self._path, [self._done])


@functools.lru_cache(maxsize=1)
def reporter(folder: str) -> Reporter:
    return Reporter(folder)


def _done(folder: str) -> float:
    return sum(files.read_json(path) for path in files.walk(folder) if path.endswith(".count"))


@contextlib.contextmanager
def shown(folder: str, title: str, total: int, stream: TextIO | None) -> Iterator[None]:
    """Shows the rate and the time remaining while the block runs, if it runs for long."""
    if stream is None or not total:
        yield
        return
    pause = 1 if stream.isatty() else 20
    bar = tqdm.tqdm(
        desc=title,
        total=total,
        file=stream,
        unit="",
        bar_format=_LAYOUT,
        smoothing=0.05,
        delay=pause,
        mininterval=pause,
        miniters=0,
    )
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(_interval(folder)):
            with contextlib.suppress(UserError):  # The bar can miss a beat.
                done = _done(folder)
                if done > bar.n:
                    bar.update(min(done, total) - bar.n)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
        bar.n = total
    finally:
        finished.set()
        watcher.join(timeout=1)  # It may be waiting for a bucket.
        bar.close()
