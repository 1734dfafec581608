"""Answers many questions about a bucket's files from one listing, since each call is slow."""

import collections
import contextlib
import contextvars
from collections.abc import Iterator

from grounded_lm.storage import buckets, faults
from grounded_lm.storage.buckets import Stamp

_QUESTIONS_BEFORE_LISTING = 8


def _folders_above(path: str) -> list[str]:
    """The nearest comes first, and the bucket itself last."""
    folders = []
    folder = path.rpartition("/")[0]
    while buckets.is_remote(folder):
        folders.append(folder)
        folder = folder.rpartition("/")[0]
    return folders


class Listings:
    """The folders that have been listed so far."""

    def __init__(self) -> None:
        self._listed: dict[str, dict[str, Stamp]] = {}
        self.folders: set[str] = set()  # Those that hold a listed file.
        self._questions: collections.Counter[str] = collections.Counter()

    def _covering(self, path: str) -> dict[str, Stamp] | None:
        for folder in _folders_above(path):
            if folder in self._listed:
                return self._listed[folder]
        return None

    def below(self, folder: str) -> dict[str, Stamp]:
        prefix = f"{folder}/"
        listing = self._covering(prefix)
        if listing is None:
            listing = faults.retried(lambda: buckets.serving(folder).list(folder))
            self._listed[folder] = listing
            for path in listing:
                self.folders.update(_folders_above(path))
        return {path: stamp for path, stamp in listing.items() if path.startswith(prefix)}

    def around(self, path: str) -> dict[str, Stamp] | None:
        """A listing that would hold this file, once its neighbourhood has been asked for often."""
        if self._covering(path) is None:
            folders = _folders_above(path)
            self._questions.update(folders)
            for folder in folders:
                if self._questions[folder] >= _QUESTIONS_BEFORE_LISTING:
                    self.below(folder)
                    self._questions.clear()
                    break
        return self._covering(path)


_shared: contextvars.ContextVar[Listings | None] = contextvars.ContextVar("listings", default=None)


def current() -> Listings:
    return _shared.get() or Listings()


@contextlib.contextmanager
def listing_once() -> Iterator[None]:
    """Inside the block, buckets are taken not to change, and their listings are remembered."""
    token = _shared.set(Listings())
    try:
        yield
    finally:
        _shared.reset(token)
