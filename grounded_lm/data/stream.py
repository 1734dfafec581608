"""The endless, shuffled stream of training batches, which can start again from any position.

Each lane (one replica's share of one accumulation step) reads its own files. Its stream is cut
into rounds that are pure functions of the seed, so a position is two small numbers, and resuming
replays the input of one round at most.
"""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from grounded_lm.data.batches import Batcher
from grounded_lm.data.dataset import Dataset

ROUND_TEXTS = 100_000
ROUND_EPOCHS = 20
OPEN_FILES = 8


@dataclasses.dataclass(frozen=True)
class Stream:
    datasets: Sequence[Dataset]
    batcher: Batcher
    seed: int
    lanes: int
    shuffle_buffer: int  # In texts, over all lanes.

    @property
    def _texts(self) -> int:
        return sum(dataset.splits["train"].texts for dataset in self.datasets)

    def _groups(self, dataset: Dataset, lane: int, number: tf.Tensor) -> tf.data.Dataset:
        """One dataset's share of a round. The lanes take turns at an endless list of its files."""
        paths = dataset.shards("train")
        fewest = min(len(each.shards("train")) for each in self.datasets)
        # A round holds at least one file of every dataset, so that they always mix.
        per_round = len(paths) * max(min(ROUND_TEXTS / self._texts, ROUND_EPOCHS), 1 / fewest)
        bounds = tf.cast(tf.cast([number, number + 1], tf.float64) * per_round + 1e-6, tf.int64)

        def open_file(turn: tf.Tensor) -> tf.data.Dataset:
            place = turn * self.lanes + lane
            seed = tf.stack([tf.constant(self.seed, tf.int64), place // len(paths)])
            order = tf.argsort(tf.random.stateless_uniform([len(paths)], seed, alg="philox"))
            return tf.data.TFRecordDataset(tf.gather(paths, order[place % len(paths)]))

        def split(index: tf.Tensor, record: tf.Tensor) -> tf.data.Dataset:
            seed = tf.stack([number * self.lanes + lane, index + self.seed])
            return self.batcher.groups(record, dataset, seed)

        turns = tf.data.Dataset.range(bounds[0], bounds[1])
        return turns.interleave(open_file, OPEN_FILES).enumerate().flat_map(split)

    def _round(self, lane: int, number: tf.Tensor) -> tf.data.Dataset:
        seed = (number * self.lanes + lane) * 2**31 + self.seed + 1
        parts = [self._groups(dataset, lane, number) for dataset in self.datasets]
        groups = parts[0]
        if len(parts) > 1:
            sizes = [float(dataset.splits["train"].texts) for dataset in self.datasets]
            groups = tf.data.Dataset.sample_from_datasets(parts, sizes, seed)
        buffer = max(
            min(self.shuffle_buffer, self._texts) // (self.lanes * self.batcher.texts_per_clip), 1
        )
        batches = self.batcher.batches(groups.shuffle(buffer, seed, reshuffle_each_iteration=False))
        return batches.enumerate(1).map(
            lambda done, batch: (tf.cast(tf.stack([number, done]), tf.int32), batch)
        )

    def lane(self, lane: int, position: Sequence[int] = (0, 0)) -> tf.data.Dataset:
        """Yields (position after the batch, batch)."""
        rounds = tf.data.Dataset.range(position[0], tf.int32.max)
        return rounds.flat_map(lambda number: self._round(lane, number)).skip(position[1])
