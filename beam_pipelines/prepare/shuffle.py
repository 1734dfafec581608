"""Brings each shard's records together, through the runner or through files on this machine."""

import os
import struct
import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam

from grounded_lm.storage import files

_HEADER = struct.Struct("<5Q")  # An entry's four numbers, and its record's size.


class Entry(NamedTuple):
    """A record on its way to a shard. Entries travel packed, as Beam's cost is per element."""

    order: int  # A hash of its id.
    texts: int
    pieces: int
    frames: int
    record: bytes

    def pack(self) -> bytes:
        return _HEADER.pack(*self[:-1], len(self.record)) + self.record


def unpack(bundle: bytes) -> Iterator[Entry]:
    position = 0
    while position < len(bundle):
        order, texts, pieces, frames, size = _HEADER.unpack_from(bundle, position)
        position += _HEADER.size + size
        yield Entry(order, texts, pieces, frames, bundle[position - size : position])


def _spill(keyed: tuple[int, bytes], folder: str) -> Iterator[tuple[int, str]]:
    """Appends a bundle to this worker's file for its shard, and passes on each new file's path."""
    shard, bundle = keyed
    path = os.path.join(folder, f"{shard}-{os.getpid()}-{threading.get_ident()}")
    is_new = not os.path.exists(path)
    with files.explained(path, "written"), open(path, "ab") as stream:
        stream.write(bundle)
    if is_new:
        yield shard, path


def _read_back(keyed: tuple[int, Iterable[str]]) -> tuple[int, list[bytes]]:
    shard, paths = keyed[0], list(keyed[1])
    bundles = [files.read_bytes(path) for path in paths]
    files.delete_files(paths)
    return shard, bundles


class ByShard(beam.PTransform):
    """`GroupByKey` for (shard, bundle).

    The local engine would group in memory, so there the bundles go to files in `spill_folder`
    and only their paths are grouped. That engine never repeats work, so appending is safe.
    """

    def __init__(self, spill_folder: str) -> None:
        super().__init__()
        self._folder = spill_folder

    def expand(self, bundles: Any) -> Any:
        if not self._folder:
            return bundles | beam.GroupByKey()
        return (
            bundles
            | "Spill" >> beam.FlatMap(_spill, self._folder)
            | beam.GroupByKey()
            | "ReadBack" >> beam.Map(_read_back)
        )
