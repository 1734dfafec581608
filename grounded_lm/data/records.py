"""The record schema: one `tf.train.Example` per clip, written and parsed in one place."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.util import deprecation

from grounded_lm.storage import files


@dataclasses.dataclass(frozen=True)
class Clip:
    """A clip or segment with all its texts. The last three lists run parallel to `texts`."""

    id: str
    source_id: str
    frames: np.ndarray  # [F, D] float16. F is 0 where there is no video.
    texts: Sequence[str]
    pieces: Sequence[Sequence[int]]  # Without BOS or EOS.
    piece_frames: Sequence[Sequence[int]]  # One frame per piece.
    # One frame per normalised word, or nothing where a text has no word times.
    word_frames: Sequence[Sequence[int]]
    video: str = ""
    start: float = 0.0
    end: float | None = None


_NESTED = ("pieces", "piece_frames", "word_frames")


def serialize(clip: Clip) -> bytes:
    example = tf.train.Example()
    feature = example.features.feature
    for name in ("id", "source_id", "video"):
        feature[name].bytes_list.value.append(getattr(clip, name).encode())
    feature["texts"].bytes_list.value.extend(text.encode() for text in clip.texts)
    feature["frames"].bytes_list.value.append(clip.frames.astype("<f2").tobytes())
    feature["num_frames"].int64_list.value.append(len(clip.frames))
    span = [clip.start] if clip.end is None else [clip.start, clip.end]
    feature["span_ms"].int64_list.value.extend(round(1000 * time) for time in span)
    for name in _NESTED:
        rows = getattr(clip, name)
        feature[name].int64_list.value.extend(itertools.chain.from_iterable(rows))
        feature[f"{name}_lengths"].int64_list.value.extend(map(len, rows))
    return bytes(example.SerializeToString(deterministic=True))


def deserialize(record: bytes, width: int) -> Clip:
    feature = tf.train.Example.FromString(record).features.feature

    def strings(name: str) -> list[str]:
        return [value.decode() for value in feature[name].bytes_list.value]

    def nested(name: str) -> list[list[int]]:
        values = iter(feature[name].int64_list.value)
        lengths = feature[f"{name}_lengths"].int64_list.value
        return [list(itertools.islice(values, length)) for length in lengths]

    frames = np.frombuffer(feature["frames"].bytes_list.value[0], "<f2")
    start, *end = (time / 1000 for time in feature["span_ms"].int64_list.value)
    return Clip(
        id=strings("id")[0],
        source_id=strings("source_id")[0],
        frames=frames.reshape(feature["num_frames"].int64_list.value[0], width),
        texts=strings("texts"),
        pieces=nested("pieces"),
        piece_frames=nested("piece_frames"),
        word_frames=nested("word_frames"),
        video=strings("video")[0],
        start=start,
        end=end[0] if end else None,
    )


def read(shard: str, width: int) -> Iterator[Clip]:
    with files.local_file(shard) as local:
        with deprecation.silence():  # Its replacement, tf.data, is slower from Python.
            stored = tf.compat.v1.io.tf_record_iterator(local)
        for record in stored:
            yield deserialize(record, width)


def count(shard: str, size: int) -> int | None:
    """The records in a shard of `size` bytes, or None if it ends in the middle of one.

    TensorFlow's reader would read every frame. This steps from each length to the next.
    """
    position = found = 0
    with files.open_bytes(shard) as stream:
        while position < size:
            stream.seek(position)
            length = int.from_bytes(stream.read(8), "little")
            position += 8 + 4 + length + 4  # A checksum follows the length, and the content.
            found += 1
    return found if position == size else None


class ClipTensors(NamedTuple):
    """What training needs of a record with S texts and P pieces in all."""

    source_id: tf.Tensor  # []
    frames: tf.Tensor  # [F, D] float16
    pieces: tf.Tensor  # [P]
    piece_frames: tf.Tensor  # [P]
    lengths: tf.Tensor  # [S]


def parse(record: tf.Tensor, width: int) -> ClipTensors:
    """`deserialize` for `tf.data`."""
    lists = ("pieces", "piece_frames", "pieces_lengths")
    schema = {name: tf.io.FixedLenSequenceFeature([], tf.int64, True) for name in lists}
    schema |= {name: tf.io.FixedLenFeature([], tf.string) for name in ("source_id", "frames")}
    parsed = tf.io.parse_single_example(record, schema)
    values = tf.io.decode_raw(parsed["frames"], tf.float16)
    frames = tf.reshape(values, [tf.size(values) // max(width, 1), width])
    return ClipTensors(parsed["source_id"], frames, *(tf.cast(parsed[n], tf.int32) for n in lists))
