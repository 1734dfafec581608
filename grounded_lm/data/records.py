"""The record schema: one `tf.train.Example` per clip, written and parsed in one place."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.util import deprecation

from grounded_lm.data import sentences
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
    # One frame per written word, or nothing where a text has no word times.
    word_frames: Sequence[Sequence[int]]
    video: str = ""
    start: float = 0.0
    end: float | None = None


# A list of lists is stored flat, with its rows' lengths under the same name and "_lengths".
_WORD_FRAMES = "written_word_frames"
_WORD_FRAMES_V1 = "word_frames"  # One frame per normalised word.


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
    nested = {
        "pieces": clip.pieces,
        "piece_frames": clip.piece_frames,
        _WORD_FRAMES: clip.word_frames,
    }
    for name, rows in nested.items():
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

    texts = strings("texts")
    if _WORD_FRAMES_V1 in feature:
        word_frames = list(map(sentences.from_released_word_frames, texts, nested(_WORD_FRAMES_V1)))
    else:
        word_frames = nested(_WORD_FRAMES)
    frames = np.frombuffer(feature["frames"].bytes_list.value[0], "<f2")
    start, *end = (time / 1000 for time in feature["span_ms"].int64_list.value)
    return Clip(
        id=strings("id")[0],
        source_id=strings("source_id")[0],
        frames=frames.reshape(feature["num_frames"].int64_list.value[0], width),
        texts=texts,
        pieces=nested("pieces"),
        piece_frames=nested("piece_frames"),
        word_frames=word_frames,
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
    """What training needs of a record with S texts, and P pieces and W timed words in all."""

    source_id: tf.Tensor  # []
    frames: tf.Tensor  # [F, D] float16
    pieces: tf.Tensor  # [P]
    piece_frames: tf.Tensor  # [P]
    lengths: tf.Tensor  # [S]
    texts: tf.Tensor  # [S]
    word_frames: tf.Tensor  # [W]
    word_frames_lengths: tf.Tensor  # [S]


def _converted_word_frames(record: tf.Tensor, width: int) -> list[tf.Tensor]:
    """The word frames of a version-1 record and their lengths, by way of Python."""

    def convert(content: bytes) -> tuple[np.ndarray, np.ndarray]:
        rows = deserialize(content, width).word_frames
        frames = list(itertools.chain.from_iterable(rows))
        return np.array(frames, np.int64), np.array([len(row) for row in rows], np.int64)

    converted = tf.numpy_function(convert, [record], [tf.int64, tf.int64], stateful=False)
    return [tf.reshape(tensor, [-1]) for tensor in converted]


def parse(record: tf.Tensor, width: int) -> ClipTensors:
    """`deserialize` for `tf.data`."""
    string = tf.io.FixedLenFeature([], tf.string)
    integers = tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)
    schema = {
        "source_id": string,
        "frames": string,
        "texts": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
        "pieces": integers,
        "piece_frames": integers,
        "pieces_lengths": integers,
        _WORD_FRAMES: integers,
        f"{_WORD_FRAMES}_lengths": integers,
        _WORD_FRAMES_V1: integers,
    }
    parsed = tf.io.parse_single_example(record, schema)
    values = tf.io.decode_raw(parsed["frames"], tf.float16)

    lengths = parsed[f"{_WORD_FRAMES}_lengths"]
    lengths = tf.pad(lengths, [[0, tf.size(parsed["texts"]) - tf.size(lengths)]])  # For version 1.
    word_frames, word_frames_lengths = tf.cond(
        tf.size(parsed[_WORD_FRAMES_V1]) > 0,
        lambda: _converted_word_frames(record, width),
        lambda: [parsed[_WORD_FRAMES], lengths],
    )
    return ClipTensors(
        source_id=parsed["source_id"],
        frames=tf.reshape(values, [tf.size(values) // max(width, 1), width]),
        pieces=tf.cast(parsed["pieces"], tf.int32),
        piece_frames=tf.cast(parsed["piece_frames"], tf.int32),
        lengths=tf.cast(parsed["pieces_lengths"], tf.int32),
        texts=parsed["texts"],
        word_frames=tf.cast(word_frames, tf.int32),
        word_frames_lengths=tf.cast(word_frames_lengths, tf.int32),
    )
