"""Progress on any runner: workers leave counts in a folder, and the launcher adds them up."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import TextIO

import tqdm

from grounded_lm.errors import UserError
from grounded_lm.storage import files

_LAYOUT = "{l_bar}{bar}| {n:,.0f}/{total:,.0f} clips, {rate_noinv_fmt}, {remaining} left"


def _interval(folder: str) -> float:
    return 30.0 if files.is_remote(folder) else 1.0


class Reporter:
    """One task's count of finished clips."""

    def __init__(self, folder: str, task: str) -> None:
        self._path = f"{folder}/{os.path.basename(task)}.count"
        self._due = time.monotonic() + _interval(folder)

    def update(self, done: float, final: bool = False) -> None:
        if final or time.monotonic() >= self._due:
            self._due = time.monotonic() + _interval(self._path)
            files.write_json_lines(self._path, [done])


class _Tally:
    """Adds up the tasks' counts, reading only those that have changed."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._stamps: dict[str, tuple[int, float]] = {}
        self._counts: dict[str, float] = {}

    def total(self) -> float:
        with files.listing_once():
            for path in files.walk(self._folder):
                if path.endswith(".count") and files.stamp(path) != self._stamps.get(path):
                    self._stamps[path] = files.stamp(path)
                    self._counts[path] = files.read_json(path)
        return sum(self._counts.values())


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
        tally = _Tally(folder)
        while not finished.wait(_interval(folder)):
            with contextlib.suppress(UserError):  # The bar can miss a beat.
                done = tally.total()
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
