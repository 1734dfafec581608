"""Frame-level YouTube-8M records, read without TensorFlow."""

import functools
import os
import struct
from typing import IO, Any

import numpy as np
from google.protobuf import empty_pb2, unknown_fields

_WIDTH = 1024


def _fields(message: bytes, number: int) -> list[Any]:
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [field.data for field in fields if field.field_number == number]


def _entry(example: bytes, part: int, *names: bytes) -> bytes:
    """A named entry of a `SequenceExample`'s context (part 1) or feature lists (part 2)."""
    for entries in _fields(example, part):
        for entry in _fields(entries, 1):
            if _fields(entry, 1)[0] in names:
                return bytes(_fields(entry, 2)[0])
    raise ValueError(f"a record has no {names[0].decode()}; frame-level records are needed")


def _bytes(feature: bytes) -> bytes:
    return bytes(_fields(_fields(feature, 1)[0], 1)[0])


def _record(stream: IO[bytes], size: int) -> bytes:
    length, _ = struct.unpack("<QI", stream.read(12))
    if stream.tell() + length + 4 > size:
        raise ValueError("a record is truncated")
    return stream.read(length + 4)[:-4]


@functools.lru_cache(maxsize=4)
def _offsets(path: str, size: int, modified: float) -> dict[str, int]:
    offsets = {}
    with open(path, "rb") as stream:
        while (offset := stream.tell()) < size:
            offsets[_bytes(_entry(_record(stream, size), 1, b"id", b"video_id")).decode()] = offset
    return offsets


def offsets(path: str) -> dict[str, int]:
    """Where each video's record starts."""
    return _offsets(path, os.path.getsize(path), os.path.getmtime(path))


def read(path: str, video: str) -> np.ndarray:
    """The features [F, 1024] of one video, with the quantisation undone."""
    with open(path, "rb") as stream:
        stream.seek(offsets(path)[video])
        seconds = _fields(_entry(_record(stream, os.path.getsize(path)), 2, b"rgb"), 1)
    quantised = np.frombuffer(b"".join(map(_bytes, seconds)), np.uint8)
    return quantised.reshape(len(seconds), _WIDTH).astype(np.float32) * (4 / 255) + (4 / 512 - 2)
