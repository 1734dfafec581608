"""Precomputed features. `FILE#NAME` addresses one video in a file that holds many."""

import contextlib
import itertools
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from grounded_lm.errors import MediaError
from grounded_lm.formats import youtube8m

SUFFIXES = (".npy", ".npz", ".h5", ".hdf5", ".tfrecord", ".tfrecords")
# The shortest path that ends in one of the suffixes and is followed by "#", and then the name.
_ADDRESS = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, SUFFIXES))}))#(.*)", re.IGNORECASE)
_USUAL_NAMES = ("features", "feature", "feats", "feat")
_DAMAGE = (OSError, ValueError, EOFError, IndexError, TypeError, SyntaxError, struct.error)


def split_address(address: str) -> tuple[str, str]:
    match = _ADDRESS.fullmatch(address)
    return (match[1], match[2]) if match else (address, "")


def is_features(address: str) -> bool:
    return split_address(address)[0].lower().endswith(SUFFIXES)


@contextlib.contextmanager
def _arrays(path: str) -> Iterator[tuple[Any, Callable[[str], Any]]]:
    """The names of the arrays in a file, and a way to get each."""
    if not os.path.exists(path):
        raise MediaError(path, "does not exist")
    try:
        if path.lower().endswith((".h5", ".hdf5")):
            import h5py

            with h5py.File(path, "r") as stored:
                yield stored, stored.__getitem__
        elif path.lower().endswith(".npy"):
            yield [""], lambda _: np.lib.format.open_memmap(path, "r")
        elif path.lower().endswith(".npz"):
            with np.lib.npyio.NpzFile(path, allow_pickle=False) as archive:  # type: ignore[arg-type]
                yield archive, archive.__getitem__
        else:
            yield youtube8m.offsets(path), lambda name: youtube8m.read(path, name)
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error, DecodeError) as error:
        raise MediaError(path, f"is not a readable feature file ({error})") from error


def names(path: str) -> list[str]:
    with _arrays(path) as (found, _):
        return list(found)


def _choose(path: str, found: Any) -> str:
    """The only array, or the only one with a usual name."""
    candidates = list(found)
    if len(candidates) > 1:
        candidates = [name for name in _USUAL_NAMES if name in found]
    if len(candidates) != 1:
        some = ", ".join(map(repr, itertools.islice(found, 3)))
        raise MediaError(
            path, f"holds {len(found):,} arrays, such as {some}. Name one, as in FILE#NAME"
        )
    return str(candidates[0])


def read(address: str) -> np.ndarray:
    """All the frames [F, D] of one video. Those of a .npy file stay on disk until they are used."""
    path, name = split_address(address)
    with _arrays(path) as (found, get):
        if name and name not in found:
            raise MediaError(path, f"has no entry {name!r}")
        values = get(name or _choose(path, found))
        if hasattr(values, "keys"):  # An HDF5 group for each video.
            values = values[_choose(path, values)]
        values = np.asarray(values)
    if values.dtype.kind not in "fiu" or not values.size or not values.ndim:
        raise MediaError(address, f"holds no numbers, but {values.dtype} of shape {values.shape}")
    if values.ndim > 2 and sum(side > 1 for side in values.shape) <= 2:
        values = values.squeeze()
    if values.ndim > 2:
        raise MediaError(address, f"has shape {values.shape}, where [frames, width] is needed")
    return np.atleast_2d(values)
