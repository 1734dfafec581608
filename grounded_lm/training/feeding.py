"""Hands each replica its training and validation batches."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

import tensorflow as tf

from grounded_lm.config import Config
from grounded_lm.data.batches import Batch, Batcher, prefetched
from grounded_lm.data.dataset import Dataset
from grounded_lm.data.stream import Stream
from grounded_lm.evaluation import perplexity
from grounded_lm.models.contract import Model
from grounded_lm.training.strategies import Cluster


class Feed:
    def __init__(self, datasets: Sequence[Dataset], config: Config, cluster: Cluster) -> None:
        self.datasets, self.config, self.cluster = datasets, config, cluster
        train = config.train
        self.lanes = cluster.replicas * train.accumulate
        clips, texts, pieces = (
            sum(getattr(dataset.splits["train"], name) for dataset in datasets)
            for name in ("clips", "texts", "pieces")
        )
        # Groups that most clips cannot fill would only shrink the batch.
        group = min(train.texts_per_clip, train.batch_size, max(texts // clips, 1))
        static = train.xla or cluster.is_tpu
        self.batcher = Batcher(config.model, train.batch_size, group, train.max_length, static)
        self.steps_per_epoch = texts / (train.batch_size * self.lanes)
        mean_length = min(pieces / texts + 1, train.max_length)
        self.tokens_per_step = mean_length * train.batch_size * self.lanes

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


class Validator:
    """Exact validation perplexity. Workers read their own files and need not finish together."""

    def __init__(self, model: Model, feed: Feed) -> None:
        self.cluster = cluster = feed.cluster
        datasets = [each for each in feed.datasets if each.splits["validation"].texts]
        if model.config.wants_video:  # Extra text should not decide when a grounded model stops.
            datasets = [each for each in datasets if each.features] or datasets
        batcher = perplexity.batcher(model.config, feed.config.train.batch_size)
        if feed.batcher.static and datasets:
            clips = itertools.chain.from_iterable(each.clips("validation") for each in datasets)
            longest = max(len(pieces) for clip in clips for pieces in clip.pieces)
            batcher = dataclasses.replace(batcher, max_length=longest + 1, static=True)
        self.available = bool(datasets)
        self.parts = []
        for dataset in datasets:
            if paths := dataset.shards("validation")[cluster.worker :: cluster.workers]:
                self.parts.append(batcher.in_order(tf.data.TFRecordDataset(paths), dataset.width))

        @tf.function(autograph=False, reduce_retracing=True)
        def totals(batches: Sequence[Batch]) -> tf.Tensor:
            return tf.stack(cluster.run(functools.partial(perplexity.batch_totals, model), batches))

        if self.parts:
            specs = [self.parts[0].element_spec] * cluster.local_replicas
            self._totals = totals.get_concrete_function(specs)

    def __call__(self) -> float:
        sums, width = tf.zeros([2], tf.float64), self.cluster.local_replicas
        batches = itertools.chain.from_iterable(self.parts)
        while real := list(itertools.islice(batches, width)):
            # Spare replicas repeat a batch, and their results are dropped.
            each = self._totals(real + real[-1:] * (width - len(real)))
            sums += tf.reduce_sum(tf.cast(each[: len(real)], tf.float64), axis=0)
        log_prob, tokens = self.cluster.total(sums.numpy().tolist())
        return math.exp(min(-log_prob / tokens, 700.0))
