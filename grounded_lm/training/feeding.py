"""Hands each replica its training and validation batches."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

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

    def training(self, positions: Sequence[Sequence[int]] = ()) -> Any:
        """A distributed iterator. Each replica gets `accumulate` pairs of position and batch."""
        train = self.config.train
        stream = Stream(self.datasets, self.batcher, train.seed, self.lanes, train.shuffle_buffer)

        def for_replica(replica: int) -> tf.data.Dataset:
            lanes = range(replica * train.accumulate, (replica + 1) * train.accumulate)
            return tf.data.Dataset.zip(
                tuple(stream.lane(n, positions[n] if positions else (0, 0)) for n in lanes)
            )

        def for_host(context: tf.distribute.InputContext) -> tf.data.Dataset:
            count = context.num_replicas_in_sync // context.num_input_pipelines
            own = [for_replica(context.input_pipeline_id * count + n) for n in range(count)]
            turns = tf.data.Dataset.range(count).repeat()
            mixed = own[0] if count == 1 else tf.data.Dataset.choose_from_datasets(own, turns)
            return prefetched(mixed, 2 * count)

        accelerated = self.cluster.is_tpu or bool(tf.config.list_logical_devices("GPU"))
        options = tf.distribute.InputOptions(experimental_fetch_to_device=accelerated)
        return iter(self.cluster.strategy.distribute_datasets_from_function(for_host, options))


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
            strategy = cluster.strategy
            spread = strategy.experimental_distribute_values_from_function(
                lambda context: batches[context.replica_id_in_sync_group % len(batches)]
            )
            each = strategy.run(lambda batch: perplexity.batch_totals(model, batch), args=(spread,))
            return tf.stack(strategy.experimental_local_results(each))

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
