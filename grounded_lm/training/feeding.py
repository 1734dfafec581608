"""Hands each replica its training batches."""

from collections.abc import Sequence

import tensorflow as tf

from grounded_lm.config import Config
from grounded_lm.data.batches import Batcher, prefetched
from grounded_lm.data.stream import Stream
from grounded_lm.data.training_data import TrainingData
from grounded_lm.training.strategies import Cluster


class Feed:
    def __init__(self, data: TrainingData, config: Config, cluster: Cluster) -> None:
        self.datasets, self.config, self.cluster = data.datasets, config, cluster
        train = config.train
        self.lanes = cluster.replicas * train.accumulate
        texts = data.total("texts")
        tokens = data.total("pieces") + texts
        rows = max(texts, tokens / train.max_length)  # A long text takes several.
        # Groups that most clips cannot fill would only shrink the batch.
        group = min(train.texts_per_clip, train.batch_size, max(texts // data.total("clips"), 1))
        static = train.xla or cluster.is_tpu
        self.batcher = Batcher(
            config.model, data.tokenizer, train.batch_size, group, train.max_length, static
        )
        rows_per_step = train.batch_size * self.lanes
        self.steps_per_epoch = rows / rows_per_step
        self.tokens_per_step = tokens / rows * rows_per_step

    def training(self, positions: Sequence[Sequence[int]] = ()) -> list[tf.data.Iterator]:
        """An iterator on each local replica's host, of `accumulate` pairs of position and batch."""
        train, cluster = self.config.train, self.cluster
        stream = Stream(self.datasets, self.batcher, train.seed, self.lanes, train.shuffle_buffer)
        iterators = []
        for replica, host in enumerate(cluster.hosts, cluster.worker * cluster.local_replicas):
            lanes = range(replica * train.accumulate, (replica + 1) * train.accumulate)
            with tf.device(host):
                own = tuple(stream.lane(n, positions[n] if positions else (0, 0)) for n in lanes)
                iterators.append(iter(prefetched(tf.data.Dataset.zip(own))))
        return iterators
