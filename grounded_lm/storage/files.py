"""Reading and writing files, local or in a bucket. Local paths never import TensorFlow."""

import contextlib
import io
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import webencodings

from grounded_lm.errors import UserError

FORMAT_VERSION = 1
PREPARE_MARKER = "prepare.json"  # In each folder that `prepare` writes.
MAX_LINE_CHARACTERS = 1 << 28  # Room for a whole annotation file on one line.


def is_remote(path: str) -> bool:
    return "://" in path


def _gfile() -> Any:
    import tensorflow as tf

    return tf.io.gfile


def exists(path: str) -> bool:
    return bool(_gfile().exists(path)) if is_remote(path) else os.path.exists(path)


def open_bytes(path: str) -> IO[bytes]:
    """Opens a file for reading, or says why it cannot be read."""
    if not exists(path):
        raise UserError(f"{path} does not exist. Check the path.")
    try:
        return _gfile().GFile(path, "rb") if is_remote(path) else open(path, "rb")
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error


def decode_lines(stream: IO[bytes], name: str, encoding: str = "utf-8") -> Iterator[str]:
    """Streams a user's text as lines without their ends. A byte order mark beats `encoding`."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    pending, number = "", 0
    try:
        blocks = iter(lambda: stream.read(1 << 20), b"")
        for block in webencodings.iter_decode(blocks, encoding, errors="strict")[0]:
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
    with open_bytes(path) as stream:
        yield from decode_lines(stream, path, encoding)


def parse_json(text: str, name: str, first_line: int = 1) -> Any:
    """Parses JSON that starts on `first_line` of the file called `name`."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise UserError(f"{name}, line {line}: not valid JSON ({error.msg}).") from error


def read_json(path: str) -> Any:
    return parse_json("\n".join(read_lines(path)), path)


def read_versioned(path: str) -> dict[str, Any]:
    """Reads a file from `write_versioned`, and refuses one from a later release."""
    content = read_json(path)
    version = content.pop("format_version", None) if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} has no format_version, so grounded-lm did not write it.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade grounded-lm."
        )
    return dict(content)


def write_bytes(path: str, content: bytes) -> None:
    """Replaces `path` in one step, so that a crash or a full disk leaves the old file whole."""
    partial = f"{path}.{uuid.uuid4().hex}.partial"
    if is_remote(path):
        _gfile().makedirs(os.path.dirname(path))
        with _gfile().GFile(partial, "wb") as stream:
            stream.write(content)
        _gfile().rename(partial, path, overwrite=True)
        return
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(partial, "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(partial, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.remove(partial)
        raise UserError(f"{path} cannot be written: {error.strerror}.") from error


def write_lines(path: str, lines: Iterable[str]) -> None:
    write_bytes(path, "".join(f"{line}\n" for line in lines).encode())


def versioned_json(content: Mapping[str, Any]) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, ensure_ascii=False)


def write_versioned(path: str, content: Mapping[str, Any]) -> None:
    write_lines(path, [versioned_json(content)])


def require_absent(path: str) -> None:
    """Guards an output file."""
    if exists(path):
        raise UserError(f"{path} already exists. Choose another name, or delete it first.")


def require_own_folder(path: str, marker: str = "") -> None:
    """Guards an output folder: it is new, empty, or holds the file `marker` that we wrote."""
    if not exists(path) or (marker and exists(os.path.join(path, marker))):
        return
    if not is_remote(path) and not os.path.isdir(path):
        raise UserError(f"{path} is a file. Give a new or empty folder.")
    names = _gfile().listdir(path) if is_remote(path) else os.listdir(path)
    # A kill during the very first write leaves only the marker's partial file.
    if any(not (name.startswith(marker) and name.endswith(".partial")) for name in names):
        raise UserError(f"{path} holds other work. Give a new or empty folder.")


def _system(path: str) -> Any:
    from apache_beam.io.filesystems import FileSystems  # Local files do without this slow import.

    try:
        return FileSystems.get_filesystem(path)
    except ValueError as error:
        raise UserError(
            f"Beam has no file system for {path}. For gs://, install grounded-lm[dataflow]."
        ) from error


def absolute(path: str) -> str:
    return path.rstrip("/") if is_remote(path) else os.path.abspath(path)


def is_file(path: str) -> bool:
    return bool(_system(path).exists(path)) if is_remote(path) else os.path.isfile(path)


def walk(folder: str) -> list[str]:
    """Every file below a folder, sorted, apart from hidden ones."""
    if is_remote(folder):
        [found] = _system(folder).match([f"{folder}/**"])
        paths = [entry.path for entry in found.metadata_list]
        return sorted(path for path in paths if "/." not in path[len(folder) :])
    paths, visited = [], set()
    for parent, children, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        children[:] = [
            child
            for child in sorted(children)
            if child[0] != "." and os.path.realpath(os.path.join(parent, child)) not in visited
        ]
        paths += [os.path.join(parent, name) for name in names if name[0] != "."]
    return sorted(paths)


def is_folder(path: str) -> bool:
    return not is_file(path) and bool(walk(path)) if is_remote(path) else os.path.isdir(path)


def stamp(path: str) -> tuple[int, float]:
    """The size and the time of the last change."""
    if is_remote(path):
        found = _system(path).metadata(path)
        return found.size_in_bytes, found.last_updated_in_seconds
    return os.path.getsize(path), os.path.getmtime(path)


def read_json_lines(path: str) -> Iterator[Any]:
    """Reads what `write_json_lines` wrote."""
    return map(json.loads, read_lines(path))


def _download(path: str, local: str) -> None:
    os.makedirs(os.path.dirname(local), exist_ok=True)
    with open_bytes(path) as stream, open(local, "wb") as copy:
        shutil.copyfileobj(stream, copy)


@contextlib.contextmanager
def local_folder(folder: str, names: Iterable[str]) -> Iterator[str]:
    """The folder itself if it is local, or else a temporary one with copies of these"""
    if not is_remote(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as local:
        for name in names:
            _download(f"{folder}/{name}", os.path.join(local, name))
        yield local


@contextlib.contextmanager
def local_file(path: str) -> Iterator[str]:
    folder, name = os.path.split(path)
    with local_folder(folder, [name]) as local:
        yield os.path.join(local, name)


@contextlib.contextmanager
def writing(path: str) -> Iterator[str]:
    """Gives a local path to write. It becomes `path` in one step if the block succeeds."""
    remote = is_remote(path)
    folder = tempfile.gettempdir() if remote else os.path.dirname(path)
    partial = os.path.join(folder, f"{os.path.basename(path)}.{uuid.uuid4().hex}.partial")
    try:
        os.makedirs(folder, exist_ok=True)
        yield partial
        if remote:  # An object appears in a bucket only once it is whole.
            with (
                open(partial, "rb") as stream,
                _system(path).create(path, compression_type="uncompressed") as target,
            ):
                shutil.copyfileobj(stream, target)
        else:
            os.replace(partial, path)
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)


def write_json_lines(path: str, values: Iterable[Any]) -> None:
    write_lines(path, map(json.JSONEncoder(ensure_ascii=False).encode, values))


def move(source: str, target: str) -> None:
    if is_remote(source):
        _system(source).rename([source], [target])
    else:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)


def delete(path: str) -> None:
    """Deletes a file or a whole folder, if it is there."""
    if is_remote(path):
        if paths := [path] if is_file(path) else walk(path):
            _system(path).delete(paths)
    elif os.path.isdir(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def siblings(path: str) -> list[str]:
    """The files in the same folder as a file, itself included."""
    folder = os.path.dirname(path)
    if is_remote(path):
        return [other for other in walk(folder) if os.path.dirname(other) == folder]
    return sorted(e.path for e in os.scandir(folder) if e.is_file() and e.name[0] != ".")
