"""Frame-level YouTube-8M records, read without TensorFlow."""

import functools
import os
import struct
from typing import IO, Any

import crcmod.predefined
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

_WIDTH = 1024
_HEADER = struct.Struct("<QI")  # A TFRecord starts with its length and the length's checksum,
_FOOTER = struct.Struct("<I")  # and ends with the checksum of its content.

# The part of `tf.train.SequenceExample` that holds bytes. A map is a list of keys and values.
_SCHEMA = """
name: "youtube8m.proto"
message_type {
  name: "Bytes"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES }
}
message_type { name: "Feature" field { name: "bytes_list" number: 1 type_name: "Bytes" } }
message_type {
  name: "FeatureList"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "Feature" }
}
message_type {
  name: "NamedFeature"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Feature" }
}
message_type {
  name: "NamedList"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "FeatureList" }
}
message_type {
  name: "Context"
  field { name: "entries" number: 1 label: LABEL_REPEATED type_name: "NamedFeature" }
}
message_type {
  name: "Lists"
  field { name: "entries" number: 1 label: LABEL_REPEATED type_name: "NamedList" }
}
message_type {
  name: "SequenceExample"
  field { name: "context" number: 1 type_name: "Context" }
  field { name: "feature_lists" number: 2 type_name: "Lists" }
}
"""


@functools.cache
def _example_class() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("SequenceExample"))


def _named(mapping: Any, *names: str) -> Any:
    for entry in mapping.entries:
        if entry.key in names:
            return entry.value
    raise ValueError(f"a record has no {names[0]}; frame-level records are needed")


@functools.cache
def _crc32c() -> Any:
    return crcmod.predefined.mkPredefinedCrcFun("crc-32c")


def _checksum(content: bytes) -> int:
    """TFRecord's masked CRC: rotated right by 15 bits, plus a constant."""
    crc = _crc32c()(content)
    return int((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _next_record(stream: IO[bytes], file_size: int) -> tuple[bytes, int]:
    """The content of the record at the stream's position, and the checksum that it should have."""
    length, _ = _HEADER.unpack(stream.read(_HEADER.size))
    if stream.tell() + length + _FOOTER.size > file_size:
        raise ValueError("a record is truncated")
    content = stream.read(length)
    [checksum] = _FOOTER.unpack(stream.read(_FOOTER.size))
    return content, checksum


@functools.lru_cache(maxsize=4)
def _offsets(path: str, size: int, modified: float) -> dict[str, int]:
    del modified  # It only makes the cache notice a changed file.
    offsets = {}
    with open(path, "rb") as stream:
        while stream.tell() < size:
            offset = stream.tell()
            content, _ = _next_record(stream, size)
            video = _named(_example_class().FromString(content).context, "id", "video_id")
            offsets[video.bytes_list.value[0].decode()] = offset
    return offsets


def offsets(path: str) -> dict[str, int]:
    """Where each video's record starts."""
    return _offsets(path, os.path.getsize(path), os.path.getmtime(path))


def read(path: str, video: str) -> np.ndarray:
    """The features [F, 1024] of one video, with the quantisation undone."""
    with open(path, "rb") as stream:
        stream.seek(offsets(path)[video])
        content, checksum = _next_record(stream, os.path.getsize(path))
    if _checksum(content) != checksum:
        raise ValueError(f"the record of {video} is corrupt")
    seconds = _named(_example_class().FromString(content).feature_lists, "rgb").feature
    quantised = np.frombuffer(b"".join(second.bytes_list.value[0] for second in seconds), np.uint8)
    return quantised.reshape(len(seconds), _WIDTH).astype(np.float32) * (4 / 255) + (4 / 512 - 2)
