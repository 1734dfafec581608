"""From records to padded batches, for training and evaluation alike."""

import dataclasses
from typing import NamedTuple

import tensorflow as tf

from grounded_lm.config import ModelConfig
from grounded_lm.data import alignment, records, sentences
from grounded_lm.text.word_pieces import WordPieces


class Batch(NamedTuple):
    """C clips and B of their sentences. It holds only numbers, so it can go to any device."""

    frames: tf.Tensor  # [C, F, D] float16
    num_frames: tf.Tensor  # [C]
    source: tf.Tensor  # [C]
    sentences: sentences.Sentences


class _Group(NamedTuple):
    """Up to G texts of one clip."""

    source: tf.Tensor  # []
    frames: tf.Tensor  # [F, D]
    num_frames: tf.Tensor  # []
    pieces: tf.Tensor  # [G, N]
    piece_frames: tf.Tensor  # [G, N]
    num_pieces: tf.Tensor  # [G], -1 where the group is not full.
    bucket: tf.Tensor  # []


def source_hash(source_id: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.to_hash_bucket_fast(source_id, 2**31 - 1), tf.int32)


def _only_shown(frames: tf.Tensor, shown: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Drops the frames that no piece refers to, so a long clip swells no buffer or batch."""
    used, index = tf.unique(tf.reshape(shown, [-1]))
    return tf.gather(frames, used[: tf.shape(frames)[0]]), tf.reshape(index, tf.shape(shown))


@dataclasses.dataclass(frozen=True)
class Batcher:
    model: ModelConfig
    batch_size: int  # In texts.
    texts_per_clip: int
    max_length: int  # In steps. Longer texts are cut.
    static: bool = False  # Gives every batch one shape, for XLA.

    def groups(self, record: tf.Tensor, width: int, seed: tf.Tensor) -> tf.data.Dataset:
        """Splits a record's texts into groups of like length, which share its frames in memory."""
        clip, size = records.parse(record, width), self.texts_per_clip
        frames, shown = clip.frames, clip.piece_frames
        if not (self.model.feature_width and width):
            frames = tf.zeros([0, self.model.feature_width], tf.float16)
        elif self._aligned_only:
            frames, shown = _only_shown(frames, shown)
        else:
            total = tf.shape(frames)[0]
            count = tf.minimum(total, self._whole_clip_frames)
            frames = tf.gather(frames, alignment.uniform(tf.range(count), count, total))

        jitter = tf.random.stateless_uniform(tf.shape(clip.lengths), seed, 0, 2, alg="philox")
        order = tf.argsort(tf.cast(clip.lengths, tf.float32) + jitter)
        groups = -(-tf.size(order) // size)

        def grouped(values: tf.Tensor, fill: int) -> tf.Tensor:
            padding = [[0, groups * size - tf.size(order)]]
            padded = tf.pad(tf.gather(values, order), padding, constant_values=fill)
            return tf.reshape(padded, [groups, size])

        num_pieces = grouped(clip.lengths, -1)
        longest = tf.minimum(tf.reduce_max(num_pieces, axis=1) + 1, self.max_length)
        position = tf.range(tf.maximum(tf.reduce_max(longest), 1))
        begin = grouped(tf.cumsum(clip.lengths, exclusive=True), 0)[..., None]
        index = tf.where(position < num_pieces[..., None], 1 + begin + position, 0)
        pieces, piece_frames = (
            tf.gather(tf.pad(values, [[1, 0]]), index) for values in (clip.pieces, shown)
        )
        # The lengths in a bucket differ by at most a third.
        bucket = tf.math.log(tf.cast(tf.maximum(longest, 5), tf.float32)) / tf.math.log(4 / 3)
        bucket = tf.cast(bucket, tf.int64) * int(not self.static)
        shared = (source_hash(clip.source_id), frames, tf.shape(frames)[0])
        own = tf.data.Dataset.from_tensor_slices((pieces, piece_frames, num_pieces, bucket))
        pairs = tf.data.Dataset.zip(tf.data.Dataset.from_tensors(shared).repeat(), own)
        return pairs.map(lambda first, second: _Group(*first, *second))

    @property
    def _aligned_only(self) -> bool:
        return self.model.kind == "language_model"

    @property
    def _whole_clip_frames(self) -> int:
        """A mixture's members each choose their own frames, so it keeps them all."""
        return tf.int32.max if self.model.kind == "mixture" else self.model.max_frames

    def _keep_shown_frames(self, group: _Group) -> _Group:
        frames, shown = _only_shown(group.frames, group.piece_frames)
        return group._replace(frames=frames, num_frames=tf.shape(frames)[0], piece_frames=shown)

    def batches(self, groups: tf.data.Dataset) -> tf.data.Dataset:
        if self.model.aligned and self._aligned_only:
            groups = groups.map(self._keep_shown_frames)
        windows = groups.group_by_window(
            lambda group: group.bucket,
            lambda _, window: window.padded_batch(self._clips),
            self._clips,
        )
        return windows.map(self._assemble)

    @property
    def _clips(self) -> int:
        return max(self.batch_size // self.texts_per_clip, 1)

    def _assemble(self, groups: _Group) -> Batch:
        rows, size = tf.size(groups.num_pieces), self.texts_per_clip
        columns = [
            tf.reshape(groups.pieces, [rows, -1]),
            tf.reshape(groups.piece_frames, [rows, -1]),
            tf.reshape(groups.num_pieces, [rows]),
            tf.range(rows) // size,
        ]
        clips = [groups.frames, groups.num_frames, groups.source]
        if self.static:
            columns = [
                _fit(column, [self._clips * size], fill)
                for column, fill in zip(columns, (0, 0, -1, 0), strict=True)
            ]
            slots = self.max_length * size + 1 if self._aligned_only else self.model.max_frames
            clips = [_fit(groups.frames, [self._clips, slots])]
            clips += [_fit(part, [self._clips]) for part in (groups.num_frames, groups.source)]
            steps = self.max_length
        else:
            real = tf.where(columns[2] >= 0)[:, 0]
            columns = [tf.gather(column, real) for column in columns]
            no_frames = tf.cast(tf.equal(tf.shape(groups.frames)[1], 0), tf.int32)
            clips[0] = tf.pad(groups.frames, [[0, 0], [0, no_frames], [0, 0]])
            steps = tf.minimum(tf.reduce_max(columns[2]) + 1, self.max_length)
        pieces, piece_frames, num_pieces, clip = columns
        has_video = tf.gather(clips[1], clip)[:, None] > 0
        piece_frames = tf.where(has_video, piece_frames, 0)
        laid = sentences.lay_out(
            WordPieces, pieces, piece_frames, num_pieces, clip, self.model.frame_lag, steps
        )
        if self.static:
            shape = [self._clips * size, self.max_length]
            laid = tf.nest.map_structure(lambda v: tf.ensure_shape(v, shape[: len(v.shape)]), laid)
        frames = tf.ensure_shape(clips[0], [None, None, self.model.feature_width])
        return Batch(frames, clips[1], clips[2], laid)

    def in_order(self, serialized: tf.data.Dataset, width: int) -> tf.data.Dataset:
        """Every text of these records exactly once."""
        seed = tf.zeros([2], tf.int64)
        groups = serialized.flat_map(lambda record: self.groups(record, width, seed))
        return prefetched(self.batches(groups))


def prefetched(batches: tf.data.Dataset) -> tf.data.Dataset:
    """Turns autotuning off too: it has nothing to tune, and closing can stall on its thread."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return batches.prefetch(2).with_options(options)


def _fit(values: tf.Tensor, sizes: list[int], fill: int = 0) -> tf.Tensor:
    """Pads the leading axes to fixed sizes."""
    rest = values.shape[len(sizes) :]
    padding = [[0, size - tf.shape(values)[axis]] for axis, size in enumerate(sizes)]
    padded = tf.pad(values, padding + [[0, 0]] * len(rest), "CONSTANT", tf.cast(fill, values.dtype))
    return tf.ensure_shape(padded, [*sizes, *rest])
