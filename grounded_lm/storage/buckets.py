"""Paths with a scheme, such as gs://. TensorFlow serves those that nothing else has taken."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, NamedTuple, Protocol


class Stamp(NamedTuple):
    size: int
    modified: float  # In seconds.


class Bucket(Protocol):
    """A store of whole files. Its methods raise `OSError`s, as the local disk's do."""

    def is_file(self, path: str) -> bool: ...

    def is_folder(self, path: str) -> bool: ...

    def stamp(self, path: str) -> Stamp: ...

    def list(self, folder: str) -> dict[str, Stamp]:
        """Every file below a folder, by its whole path. A missing folder has none."""

    def open(self, path: str) -> IO[bytes]: ...

    def upload(self, local: str, path: str) -> None:
        """The file appears only once it is whole."""

    def delete(self, paths: Sequence[str]) -> None: ...

    def delete_folder(self, folder: str) -> None: ...

    def as_os_error(self, error: Exception) -> OSError:
        """Translates what a stream from `open` has raised."""


class TensorFlowBucket:
    """The file systems that TensorFlow reads shards and checkpoints from."""

    def __init__(self) -> None:
        import tensorflow as tf  # Local files do without this slow import.

        self._gfile, self._errors = tf.io.gfile, tf.errors

    def as_os_error(self, error: Exception) -> OSError:
        errors = self._errors
        if isinstance(error, errors.NotFoundError):
            return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        refusals = errors.PermissionDeniedError, errors.UnauthenticatedError
        if isinstance(error, (*refusals, errors.UnimplementedError)):
            return PermissionError(error.message)
        return OSError(getattr(error, "message", error))

    @contextlib.contextmanager
    def _translating(self) -> Iterator[Any]:
        try:
            yield self._gfile
        except self._errors.OpError as error:
            raise self.as_os_error(error) from error

    def is_file(self, path: str) -> bool:
        with self._translating() as gfile:
            return bool(gfile.exists(path) and not gfile.isdir(path))

    def is_folder(self, path: str) -> bool:
        with self._translating() as gfile:
            return bool(gfile.isdir(path))

    def stamp(self, path: str) -> Stamp:
        with self._translating() as gfile:
            status = gfile.stat(path)
        return Stamp(status.length, status.mtime_nsec / 1e9)

    def list(self, folder: str) -> dict[str, Stamp]:
        found = {}
        with self._translating() as gfile:
            for parent, _, names in gfile.walk(folder):
                for name in names:
                    path = os.path.join(parent, name)
                    found[path] = self.stamp(path)
        return found

    def open(self, path: str) -> IO[bytes]:
        with self._translating() as gfile:
            stream = gfile.GFile(path, "rb")
            stream.seek(0)  # It would not notice a missing file until the first read.
        return stream

    def upload(self, local: str, path: str) -> None:
        partial = os.path.join(os.path.dirname(path), os.path.basename(local))
        with self._translating() as gfile:
            gfile.makedirs(os.path.dirname(path))
            gfile.copy(local, partial, overwrite=True)
            gfile.rename(partial, path, overwrite=True)

    def delete(self, paths: Sequence[str]) -> None:
        with self._translating() as gfile:
            for path in paths:
                gfile.remove(path)

    def delete_folder(self, folder: str) -> None:
        with self._translating() as gfile:
            gfile.rmtree(folder)


# Each is asked in turn for the bucket that serves a path. `beam_pipelines` adds Beam's.
PROVIDERS: list[Callable[[str], Bucket | None]] = []


def is_remote(path: str) -> bool:
    return "://" in path


def serving(path: str) -> Bucket:
    for provider in PROVIDERS:
        bucket = provider(path)
        if bucket is not None:
            return bucket
    return TensorFlowBucket()
