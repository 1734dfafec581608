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
        clips, texts = data.total("clips"), data.total("texts")
        tokens = data.total("pieces") + texts
        rows = max(texts, tokens / train.max_length)  # A long text takes several.
        if train.batch_clips:  # For models whose cost is in reading the clip.
            group, clips_per_batch = train.texts_per_clip, train.batch_clips
            self.steps_per_epoch = max(clips, rows / group) / (clips_per_batch * self.lanes)
        else:
            # Groups that most clips cannot fill would only shrink the batch.
            group = min(train.texts_per_clip, train.batch_size, max(texts // clips, 1))
            clips_per_batch = train.batch_size // group
            self.steps_per_epoch = rows / (train.batch_size * self.lanes)
        self.tokens_per_step = tokens / self.steps_per_epoch
        self.batcher = Batcher(
            config.model,
            data.tokenizer,
            clips_per_batch,
            group,
            train.max_length,
            static=train.xla or cluster.is_tpu,
            bucketed=not train.batch_clips,
        )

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
