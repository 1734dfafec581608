"""From records to padded batches, for training and its validation."""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

import tensorflow as tf

from grounded_lm.config import ModelSettings
from grounded_lm.data import alignment, records, sentences
from grounded_lm.data.dataset import Dataset
from grounded_lm.data.sentences import Sentences
from grounded_lm.text.tokenizer import Tokenizer


class Batch(NamedTuple):
    """C clips and B of their sentences. It holds only numbers, so it can go to any device."""

    frames: tf.Tensor  # [C, F, D] float16
    num_frames: tf.Tensor  # [C]
    source: tf.Tensor  # [C]
    sentences: Sentences


class _Group(NamedTuple):
    """G rows of text from one clip. Rows of length 0 fill a group that would be short."""

    source: tf.Tensor  # []
    frames: tf.Tensor  # [F, D]
    num_frames: tf.Tensor  # []
    steps: tf.Tensor  # [G, T, 3] each step's input, target and frame index.
    lengths: tf.Tensor  # [G]
    bucket: tf.Tensor  # []


def source_hash(source_id: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.to_hash_bucket_fast(source_id, 2**31 - 1), tf.int32)


def _only_frames_in_use(frames: tf.Tensor, steps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Drops the frames that no step refers to, so a long clip swells no buffer or batch."""
    tokens, frame_index = steps[..., :2], steps[..., 2:]
    used, new_index = tf.unique(tf.reshape(frame_index, [-1]))
    steps = tf.concat([tokens, tf.reshape(new_index, tf.shape(frame_index))], axis=-1)
    return tf.gather(frames, used[: tf.shape(frames)[0]]), steps


def _pad_to(values: tf.Tensor, sizes: list[int]) -> tf.Tensor:
    """Pads the leading axes to fixed sizes."""
    rest = values.shape[len(sizes) :]
    padding = [[0, size - tf.shape(values)[axis]] for axis, size in enumerate(sizes)]
    return tf.ensure_shape(tf.pad(values, padding + [[0, 0]] * len(rest)), [*sizes, *rest])


@dataclasses.dataclass(frozen=True)
class Batcher:
    model: ModelSettings
    tokenizer: Tokenizer
    clips_per_batch: int
    texts_per_clip: int
    max_length: int  # In steps. A longer text goes on in further rows.
    static: bool = False  # Gives every batch one shape, for XLA.
    bucketed: bool = True  # Gathers groups of like length in a batch.

    def _whole_texts(self, clip: records.ClipTensors, dataset: Dataset) -> Sentences:
        """Lays out a record's texts, in the model's pieces if the dataset stored others."""
        lengths, pieces, piece_frames = clip.lengths, clip.pieces, clip.piece_frames
        if dataset.tokenizer.hash != self.tokenizer.hash:
            encoded = self.tokenizer.encode(clip.texts)
            lengths = tf.cast(encoded.pieces.row_lengths(), tf.int32)
            pieces = encoded.pieces.values
            piece_frames = tf.zeros_like(pieces)
            if self.model.aligned:
                word_frames = tf.RaggedTensor.from_row_lengths(
                    clip.word_frames, tf.cast(clip.word_frames_lengths, tf.int64)
                )
                num_frames = tf.fill(tf.shape(lengths), tf.shape(clip.frames)[0])
                aligned, _ = sentences.piece_frames(
                    self.tokenizer, clip.texts, encoded, word_frames, num_frames
                )
                piece_frames = aligned.values

        num_steps = tf.reduce_max(lengths) + 1
        position = tf.range(num_steps)
        first = tf.cumsum(lengths, exclusive=True)[:, None]
        index = tf.where(position < lengths[:, None], first + position, tf.size(pieces))
        pieces = tf.gather(tf.pad(pieces, [[0, 1]]), index)
        piece_frames = tf.gather(tf.pad(piece_frames, [[0, 1]]), index)
        return sentences.lay_out(
            self.tokenizer, pieces, piece_frames, lengths, None, self.model.frame_lag, num_steps
        )

    def _rows(self, texts: Sentences) -> tuple[tf.Tensor, tf.Tensor]:
        """Cuts texts into rows [R, T, 3] of at most `max_length` steps, with their lengths [R].

        A later row begins with the piece before it, so a cut teaches no false start or end.
        """
        steps = tf.stack([texts.inputs, texts.targets, texts.frame_index], axis=-1)
        longest = tf.shape(steps)[1]
        row_length = tf.minimum(longest, self.max_length)
        steps = tf.pad(steps, [[0, 0], [0, -longest % row_length], [0, 0]])
        left = texts.lengths[:, None] - tf.range(0, longest, row_length)
        lengths = tf.reshape(tf.minimum(left, row_length), [-1])
        real = tf.where(lengths > 0)[:, 0]
        return tf.gather(tf.reshape(steps, [-1, row_length, 3]), real), tf.gather(lengths, real)

    def _frames_seen(self, frames: tf.Tensor, steps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if not (self.model.feature_width and frames.shape[1]):
            return tf.zeros([0, self.model.feature_width], tf.float16), steps * [1, 1, 0]
        if self.model.aligned:
            return _only_frames_in_use(frames, steps)
        total = tf.shape(frames)[0]
        count = tf.minimum(total, self.model.max_frames)
        return tf.gather(frames, alignment.uniform(tf.range(count), count, total)), steps

    def groups(self, record: tf.Tensor, dataset: Dataset, seed: tf.Tensor) -> tf.data.Dataset:
        """Splits a record's rows into groups of like length, which share its frames in memory."""
        clip, size = records.parse(record, dataset.width), self.texts_per_clip
        steps, lengths = self._rows(self._whole_texts(clip, dataset))
        frames, steps = self._frames_seen(clip.frames, steps)

        jitter = tf.random.stateless_uniform(tf.shape(lengths), seed, 0, 2, alg="philox")
        order = tf.argsort(tf.cast(lengths, tf.float32) + jitter)
        empty_rows = [0, -tf.size(order) % size]
        lengths = tf.reshape(tf.pad(tf.gather(lengths, order), [empty_rows]), [-1, size])
        steps = tf.pad(tf.gather(steps, order), [empty_rows, [0, 0], [0, 0]])
        steps = tf.reshape(steps, [-1, size, tf.shape(steps)[1], 3])

        # The lengths in a bucket differ by at most a third.
        longest = tf.cast(tf.maximum(tf.reduce_max(lengths, axis=1), 5), tf.float32)
        bucket = tf.cast(tf.math.log(longest) / tf.math.log(4 / 3), tf.int64)
        if self.static or not self.bucketed:
            bucket = tf.zeros_like(bucket)
        shared = (source_hash(clip.source_id), frames, tf.shape(frames)[0])
        pairs = tf.data.Dataset.zip(
            tf.data.Dataset.from_tensors(shared).repeat(),
            tf.data.Dataset.from_tensor_slices((steps, lengths, bucket)),
        )
        return pairs.map(lambda of_clip, of_rows: _Group(*of_clip, *of_rows))

    def batches(self, groups: tf.data.Dataset) -> tf.data.Dataset:
        def keep_frames_in_use(group: _Group) -> _Group:
            frames, steps = _only_frames_in_use(group.frames, group.steps)
            return group._replace(frames=frames, num_frames=tf.shape(frames)[0], steps=steps)

        if self.model.aligned:
            groups = groups.map(keep_frames_in_use)
        windows = groups.group_by_window(
            lambda group: group.bucket,
            lambda _, window: window.padded_batch(self.clips_per_batch),
            self.clips_per_batch,
        )
        return windows.map(self._assemble)

    def _assemble(self, groups: _Group) -> Batch:
        """Takes groups with a leading axis of C."""
        frames, num_frames, source = groups.frames, groups.num_frames, groups.source
        lengths = tf.reshape(groups.lengths, [-1])
        steps = tf.reshape(groups.steps, [tf.size(lengths), -1, 3])
        clip = tf.range(tf.size(lengths)) // self.texts_per_clip
        if self.static:
            clips, rows = self.clips_per_batch, self.clips_per_batch * self.texts_per_clip
            most_frames = self.model.max_frames or 1
            if self.model.aligned:
                most_frames = self.max_length * self.texts_per_clip + 1
            frames = _pad_to(frames, [clips, most_frames])
            num_frames, source = _pad_to(num_frames, [clips]), _pad_to(source, [clips])
            lengths, clip = _pad_to(lengths, [rows]), _pad_to(clip, [rows])
            steps = _pad_to(steps, [rows, self.max_length])
        else:
            no_frames = tf.cast(tf.equal(tf.shape(frames)[1], 0), tf.int32)
            frames = tf.pad(frames, [[0, 0], [0, no_frames], [0, 0]])
            clip = tf.boolean_mask(clip, lengths > 0)
            steps = tf.boolean_mask(steps, lengths > 0)[:, : tf.reduce_max(lengths)]
            lengths = tf.boolean_mask(lengths, lengths > 0)

        inputs, targets, frame_index = tf.unstack(steps, 3, axis=-1)
        frames = tf.ensure_shape(frames, [None, None, self.model.feature_width])
        laid_out = Sentences(inputs, targets, frame_index, lengths, clip)
        return Batch(frames, num_frames, source, laid_out)

    def in_order(
        self, dataset: Dataset, shards: list[str], left_out: Collection[str] = ()
    ) -> tf.data.Dataset:
        """Every text in these shards exactly once, apart from those of the sources `left_out`."""
        seed = tf.zeros([2], tf.int64)
        serialized = tf.data.TFRecordDataset(shards)
        groups = serialized.flat_map(lambda record: self.groups(record, dataset, seed))
        if left_out:
            unwanted = source_hash(list(left_out))
            groups = groups.filter(lambda group: tf.reduce_all(group.source != unwanted))
        return prefetched(self.batches(groups))


def prefetched(batches: tf.data.Dataset) -> tf.data.Dataset:
    """Turns autotuning off too: it has nothing to tune, and closing can stall on its thread."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return batches.prefetch(2).with_options(options)
