"""The pipeline's files. A path with a scheme, such as gs://, goes through Beam's file systems."""

import contextlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from typing import IO, Any

from grounded_lm import files
from grounded_lm.errors import UserError


def _system(path: str) -> Any:
    from apache_beam.io.filesystems import FileSystems  # Local files do without this slow import.

    try:
        return FileSystems.get_filesystem(path)
    except ValueError as error:
        raise UserError(
            f"Beam has no file system for {path}. For gs://, install grounded-lm[dataflow]."
        ) from error


def absolute(path: str) -> str:
    return path.rstrip("/") if files.is_remote(path) else os.path.abspath(path)


def is_file(path: str) -> bool:
    return bool(_system(path).exists(path)) if files.is_remote(path) else os.path.isfile(path)


def walk(folder: str) -> list[str]:
    """Every file below a folder, sorted, apart from hidden ones."""
    if files.is_remote(folder):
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
    return not is_file(path) and bool(walk(path)) if files.is_remote(path) else os.path.isdir(path)


def stamp(path: str) -> tuple[int, float]:
    """The size and the time of the last change."""
    if files.is_remote(path):
        found = _system(path).metadata(path)
        return found.size_in_bytes, found.last_updated_in_seconds
    return os.path.getsize(path), os.path.getmtime(path)


def open_bytes(path: str) -> IO[bytes]:
    if not files.is_remote(path):
        return files.open_bytes(path)
    if not is_file(path):
        raise UserError(f"{path} does not exist. Check the path.")
    return _system(path).open(path, compression_type="uncompressed")


def read_lines(path: str, encoding: str = "utf-8") -> Iterator[str]:
    with open_bytes(path) as stream:
        yield from files.decode_lines(stream, path, encoding)


def read_json_lines(path: str) -> Iterator[Any]:
    """Reads what `write_json_lines` wrote."""
    return map(json.loads, read_lines(path))


def _download(path: str, local: str) -> None:
    os.makedirs(os.path.dirname(local), exist_ok=True)
    with open_bytes(path) as stream, open(local, "wb") as copy:
        shutil.copyfileobj(stream, copy)


@contextlib.contextmanager
def local_folder(folder: str, names: Iterable[str]) -> Iterator[str]:
    """The folder itself if it is local, or else a temporary one with copies of these files."""
    if not files.is_remote(folder):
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
    remote = files.is_remote(path)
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


def write_bytes(path: str, content: bytes) -> None:
    with writing(path) as local, open(local, "wb") as stream:
        stream.write(content)


def write_lines(path: str, lines: Iterable[str]) -> None:
    # A file name that is not UTF-8 ends up as a JSON escape.
    with writing(path) as local, open(local, "w", encoding="utf-8", errors="backslashreplace") as f:
        f.writelines(f"{line}\n" for line in lines)


def write_json_lines(path: str, values: Iterable[Any]) -> None:
    write_lines(path, map(json.JSONEncoder(ensure_ascii=False).encode, values))


def move(source: str, target: str) -> None:
    if files.is_remote(source):
        _system(source).rename([source], [target])
    else:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)


def delete(path: str) -> None:
    """Deletes a file or a whole folder, if it is there."""
    if files.is_remote(path):
        if paths := [path] if is_file(path) else walk(path):
            _system(path).delete(paths)
    elif os.path.isdir(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def siblings(path: str) -> list[str]:
    """The files in the same folder as a file, itself included."""
    folder = os.path.dirname(path)
    if files.is_remote(path):
        return [other for other in walk(folder) if os.path.dirname(other) == folder]
    return sorted(e.path for e in os.scandir(folder) if e.is_file() and e.name[0] != ".")
