"""Reading files as bytes, lines or JSON."""

import contextlib
import io
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import webencodings

from grounded_lm.errors import UserError
from grounded_lm.storage import buckets, faults, folders
from grounded_lm.storage.buckets import is_remote

MAX_LINE_CHARACTERS = 1 << 28  # Room for a whole annotation file on one line.
_BLOCK_BYTES = 1 << 20


class _BucketFile(io.RawIOBase):
    """A file in a bucket. A read that fails opens it again, at the place that it had reached."""

    def __init__(self, path: str) -> None:
        self._path, self._position = path, 0
        self._stream: IO[bytes] | None = None
        self._bucket = buckets.serving(path)
        self._stream = faults.retried(lambda: self._bucket.open(path))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_CUR:
            offset += self._position
        elif whence == os.SEEK_END:
            offset += folders.stamp(self._path).size
        self._position = offset
        return offset

    def _read(self, size: int) -> bytes:
        if self._stream is None:
            self._stream = self._bucket.open(self._path)
        try:
            if self._stream.tell() != self._position:
                self._stream.seek(self._position)
            return self._stream.read(size)
        except Exception as error:  # Each bucket's client has exceptions of its own.
            self._stream = None
            raise self._bucket.as_os_error(error) from error

    def readinto(self, buffer: Any) -> int:
        with faults.explained(self._path, "read"):
            content = faults.retried(lambda: self._read(len(buffer)))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
        super().close()


def open_bytes(path: str) -> IO[bytes]:
    """Opens a file for reading, or says why it cannot be read."""
    with faults.explained(path, "read"):
        if is_remote(path):
            return io.BufferedReader(_BucketFile(path), _BLOCK_BYTES)
        return open(path, "rb")


def read_bytes(path: str) -> bytes:
    with open_bytes(path) as stream, faults.explained(path, "read"):
        return stream.read()


def decode_lines(stream: IO[bytes], name: str, encoding: str = "utf-8") -> Iterator[str]:
    """Streams a user's text as lines without their ends. A byte order mark beats `encoding`."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    pending, number = "", 0
    try:
        blocks = iter(lambda: stream.read(_BLOCK_BYTES), b"")
        decoded, _ = webencodings.iter_decode(blocks, encoding, errors="strict")
        for block in decoded:
            if "\0" in block:
                raise UserError(f"{name} holds NUL bytes, so it is not text. Save it as UTF-8.")
            *lines, pending = (pending + newlines.decode(block)).split("\n")
            number += len(lines)
            yield from lines
            if len(pending) > MAX_LINE_CHARACTERS:
                raise UserError(
                    f"{name}, line {number + 1}: over {MAX_LINE_CHARACTERS:,} characters long."
                )
    except UnicodeDecodeError as error:
        line = number + error.object[: error.start].count(b"\n") + 1
        raise UserError(f"{name}, line {line}: not {encoding} text. Save it as UTF-8.") from error
    if pending:
        yield pending


def read_lines(path: str, encoding: str = "utf-8") -> Iterator[str]:
    with open_bytes(path) as stream, faults.explained(path, "read"):
        yield from decode_lines(stream, path, encoding)


def parse_json(text: str, name: str, first_line: int = 1) -> Any:
    """Parses JSON that starts on `first_line` of the file called `name`."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise UserError(f"{name}, line {line}: not valid JSON ({error.msg}).") from error
    except (RecursionError, ValueError) as error:  # Endless nesting, or an endless number.
        raise UserError(f"{name}: this JSON cannot be read ({error}).") from error


def read_json(path: str) -> Any:
    return parse_json("\n".join(read_lines(path)), path)


def read_json_lines(path: str) -> Iterator[Any]:
    """Reads what `write_json_lines` wrote."""
    for number, line in enumerate(read_lines(path), 1):
        yield parse_json(line, path, number)


@contextlib.contextmanager
def local_folder(folder: str, names: Iterable[str]) -> Iterator[str]:
    """The folder itself if it is local, or else a temporary one with copies of these files."""
    if not is_remote(folder):
        yield folder
        return
    with faults.explained(tempfile.gettempdir(), "written"):
        temporary = tempfile.TemporaryDirectory()
    with temporary as local:
        for name in names:
            target = os.path.join(local, name)
            with open_bytes(f"{folder}/{name}") as stream, faults.explained(target, "written"):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                with open(target, "wb") as copy:
                    shutil.copyfileobj(stream, copy, _BLOCK_BYTES)
        yield local


@contextlib.contextmanager
def local_file(path: str) -> Iterator[str]:
    """The file itself if it is local, or else a temporary copy."""
    folder, name = os.path.split(path)
    with local_folder(folder, [name]) as local:
        yield os.path.join(local, name)
