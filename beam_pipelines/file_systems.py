"""Gives the file layer every file system that is registered with Beam."""

import contextlib
import errno
import glob
import importlib
import os
import shutil
from collections.abc import Iterator, Sequence
from typing import IO, Any

from grounded_lm.errors import UserError
from grounded_lm.storage import files
from grounded_lm.storage.buckets import Stamp

# Beam registers these schemes whether or not their clients are installed.
_CLIENTS = {
    "gs": ("google.cloud.storage", "grounded-lm[dataflow]"),
    "s3": ("boto3", "apache-beam[aws]"),
    "azfs": ("azure.storage.blob", "apache-beam[azure]"),
}
_HTTP_ERRORS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT}


class BeamBucket:
    """A `buckets.Bucket` over one of Beam's file systems."""

    def __init__(self, system: Any) -> None:
        self._system = system

    def as_os_error(self, error: Exception) -> OSError:
        details = getattr(error, "exception_details", None)  # Beam wraps its clients' errors.
        if isinstance(details, dict) and details:
            return self.as_os_error(next(iter(details.values())))
        if isinstance(error, OSError):
            return error
        number = _HTTP_ERRORS.get(getattr(error, "code", 0))
        return OSError(number, os.strerror(number)) if number else OSError(str(error))

    @contextlib.contextmanager
    def _translating(self) -> Iterator[Any]:
        try:
            yield self._system
        except Exception as error:
            raise self.as_os_error(error) from error

    def _match(self, folder: str, limit: int | None = None) -> Sequence[Any]:
        with self._translating() as system:
            [result] = system.match([f"{glob.escape(folder)}/**"], [limit])
        return list(result.metadata_list)

    def is_file(self, path: str) -> bool:
        with self._translating() as system:
            if not system.exists(path):
                return False
        return not (system.has_dirs() and self.is_folder(path))

    def is_folder(self, path: str) -> bool:
        return bool(self._match(path, limit=1))

    def stamp(self, path: str) -> Stamp:
        with self._translating() as system:
            entry = system.metadata(path)
        return Stamp(entry.size_in_bytes, entry.last_updated_in_seconds)

    def list(self, folder: str) -> dict[str, Stamp]:
        found = {}
        for entry in self._match(folder):
            found[entry.path] = Stamp(entry.size_in_bytes, entry.last_updated_in_seconds)
        return found

    def open(self, path: str) -> IO[bytes]:
        try:
            with self._translating() as system:
                return system.open(path, compression_type="uncompressed")
        except OSError:
            if not self.is_file(path):  # Not every client says why it failed.
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT)) from None
            raise

    def upload(self, local: str, path: str) -> None:
        with self._translating() as system, open(local, "rb") as content:
            # An object appears once it is whole, but a file in a folder appears at once.
            target = path
            if system.has_dirs():
                folder = os.path.dirname(path)
                target = f"{folder}/{os.path.basename(local)}"
                if not system.exists(folder):
                    system.mkdirs(folder)
            with system.create(target, compression_type="uncompressed") as stream:
                shutil.copyfileobj(content, stream)
            if target != path:
                system.rename([target], [path])

    def delete(self, paths: Sequence[str]) -> None:
        with self._translating() as system:
            if system.scheme() == "gs":  # It takes each path for a pattern.
                paths = [glob.escape(path) for path in paths]
            system.delete(list(paths))

    def delete_folder(self, folder: str) -> None:
        with self._translating() as system:
            if system.scheme() == "gs":  # One call, where a list would take one for each file.
                system.delete([f"{folder}/"])
            else:
                system.delete([folder] if system.has_dirs() else list(self.list(folder)))


def _beam_system(path: str) -> Any:
    from apache_beam.io.filesystems import FileSystems  # Local files do without this slow import.

    scheme = FileSystems.get_scheme(path)
    if scheme in _CLIENTS:
        client, extra = _CLIENTS[scheme]
        try:
            importlib.import_module(client)
        except ImportError:
            raise UserError(f"Beam has no client for {path}. Install {extra}.") from None
    try:
        return FileSystems.get_filesystem(path)
    except ValueError:
        raise UserError(f"Beam has no file system for {path}. Check its scheme.") from None


def find(path: str) -> BeamBucket | None:
    """Beam's file system for a path, if it has one that works here."""
    try:
        return BeamBucket(_beam_system(path))
    except UserError:
        return None


def require(*paths: str) -> None:
    """Says what is missing if a pipeline could not reach one of these paths."""
    for path in paths:
        if files.is_remote(path):
            _beam_system(path)
