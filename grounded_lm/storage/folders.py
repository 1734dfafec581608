"""What is where: looking files up, listing them and deleting them."""

import os
import shutil
from collections.abc import Sequence

from grounded_lm.storage import buckets, faults, listings
from grounded_lm.storage.buckets import Stamp, is_remote


def absolute(path: str) -> str:
    return path.rstrip("/") if is_remote(path) else os.path.abspath(path)


def is_file(path: str) -> bool:
    if not is_remote(path):
        return os.path.isfile(path)
    with faults.explained(path, "looked up"):
        listing = listings.current().around(path)
        if listing is not None:
            return path in listing
        return faults.retried(lambda: buckets.serving(path).is_file(path))


def is_folder(path: str) -> bool:
    if not is_remote(path):
        return os.path.isdir(path)
    with faults.explained(path, "looked up"):
        folder, known = absolute(path), listings.current()
        if known.around(folder) is not None:
            return folder in known.folders
        return faults.retried(lambda: buckets.serving(folder).is_folder(folder))


def exists(path: str) -> bool:
    if not is_remote(path):
        return os.path.exists(path)
    return is_file(path) or is_folder(path)


def stamp(path: str) -> Stamp:
    """The size and the time of the last change."""
    with faults.explained(path, "read"):
        if not is_remote(path):
            status = os.stat(path)
            return Stamp(status.st_size, status.st_mtime)
        listing = listings.current().around(path)
        if listing is not None and path in listing:
            return listing[path]
        return faults.retried(lambda: buckets.serving(path).stamp(path))


def _in_bucket(folder: str) -> list[str]:
    """The files below a folder, relative to it."""
    folder = absolute(folder)
    with faults.explained(folder, "listed"):
        paths = listings.current().below(folder)
    return [path[len(folder) + 1 :] for path in paths if not path.endswith("/")]


def names_in(folder: str) -> list[str]:
    """The names of the files and folders in a folder, sorted. A missing folder has none."""
    if is_remote(folder):
        return sorted({name.partition("/")[0] for name in _in_bucket(folder)})
    with faults.explained(folder, "listed"):
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


def walk(folder: str) -> list[str]:
    """Every file below a folder, sorted, apart from hidden ones."""
    if is_remote(folder):
        names = [name for name in _in_bucket(folder) if "/." not in f"/{name}"]
        return sorted(f"{absolute(folder)}/{name}" for name in names)
    paths, visited = [], set()
    for parent, children, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        wanted = []
        for child in sorted(children):
            # A link may lead back to a folder that has been seen.
            seen = os.path.realpath(os.path.join(parent, child)) in visited
            if not seen and not child.startswith("."):
                wanted.append(child)
        children[:] = wanted
        paths += [os.path.join(parent, name) for name in names if not name.startswith(".")]
    return sorted(paths)


def siblings(path: str) -> list[str]:
    """The files in the same folder as a file, itself included, apart from hidden ones."""
    folder = os.path.dirname(path)
    if is_remote(path):
        return [other for other in walk(folder) if os.path.dirname(other) == folder]
    names = [name for name in names_in(folder or ".") if not name.startswith(".")]
    paths = [os.path.join(folder, name) for name in names]
    return [other for other in paths if os.path.isfile(other)]


def delete(path: str) -> None:
    """Deletes a file or a whole folder, if it is there."""
    with faults.explained(path, "deleted"):
        if is_file(path) or os.path.islink(path):
            delete_files([path])
        elif is_remote(path) and is_folder(path):
            faults.retried(lambda: buckets.serving(path).delete_folder(absolute(path)))
        elif os.path.isdir(path):
            shutil.rmtree(path)


def delete_files(paths: Sequence[str]) -> None:
    """Deletes files that are on one disk or in one bucket, in as few calls as it allows."""
    if paths and is_remote(paths[0]):
        with faults.explained(paths[0], "deleted"):
            faults.retried(lambda: buckets.serving(paths[0]).delete(paths))
        return
    for path in paths:
        with faults.explained(path, "deleted"):
            os.remove(path)
