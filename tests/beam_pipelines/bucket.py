"""A Beam file system over local files that behaves as a bucket, and fails, stalls and counts."""

import collections
import io
import pathlib
import time

from apache_beam.io import filesystem


class ClientError(Exception):
    """As cloud clients do, it is no OSError and carries an HTTP status."""

    def __init__(self, code):
        super().__init__(f"status {code}")
        self.code = code


class Bucket(filesystem.FileSystem):
    root = pathlib.Path()
    calls = collections.Counter()  # noqa: RUF012  (By operation and path.)
    # For an operation and a part of a path: statuses to fail with, or seconds to stall, in turn.
    faults = {}  # noqa: RUF012

    @classmethod
    def scheme(cls):
        return "bucket"

    @classmethod
    def local(cls, path):
        return cls.root / path.removeprefix("bucket://")

    @classmethod
    def call(cls, operation, path):
        cls.calls[operation, path] += 1
        for (faulty, part), faults in cls.faults.items():
            if faulty == operation and part in path and faults:
                fault = faults.pop(0)
                if isinstance(fault, int):
                    raise ClientError(fault)
                time.sleep(fault)
        return cls.local(path)

    def has_dirs(self):
        return False

    def _metadata(self, local):
        path, status = f"bucket://{local.relative_to(self.root)}", local.stat()
        return filesystem.FileMetadata(path, status.st_size, status.st_mtime)

    def _list(self, prefix):
        self.call("list", prefix)
        found = [self._metadata(local) for local in self.root.rglob("*") if local.is_file()]
        return [entry for entry in found if entry.path.startswith(prefix)]

    def metadata(self, path):
        try:
            return self._metadata(self.call("metadata", path))
        except Exception as error:
            raise filesystem.BeamIOError("Metadata operation failed", {path: error}) from error

    def exists(self, path):
        return self.call("exists", path).is_file()

    def open(self, path, **_):
        class Download(io.BytesIO):
            def read(self, size):
                Bucket.call("read", path)
                return super().read(min(size, 500))

        local = self.call("open", path)
        if not local.is_file():
            raise ClientError(404)
        return Download(local.read_bytes())

    def create(self, path, **_):
        class Upload(io.BytesIO):
            def __exit__(self, *_):
                local = Bucket.call("create", path)
                local.parent.mkdir(parents=True, exist_ok=True)
                local.write_bytes(self.getvalue())

        return Upload()

    def delete(self, paths):
        self.call("delete", paths[0])
        for path in paths:
            self.local(path).unlink()

    join = split = mkdirs = copy = rename = size = last_updated = checksum = None
