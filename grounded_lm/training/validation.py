"""Exact validation perplexity, on the devices that train."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import tensorflow as tf

from grounded_lm import limits
from grounded_lm.config import ModelSettings
from grounded_lm.data.batches import Batch
from grounded_lm.data.dataset import Dataset
from grounded_lm.decoding import scoring
from grounded_lm.models.contract import Context, Model
from grounded_lm.training.feeding import Feed

_LARGEST_LOSS = 80.0  # Its perplexity still fits the float32 that TensorBoard stores.


def validation_datasets(datasets: Sequence[Dataset], model: ModelSettings) -> list[Dataset]:
    """Extra text should not decide when a grounded model stops."""
    with_texts = [dataset for dataset in datasets if dataset.splits["validation"].texts]
    with_video = [dataset for dataset in with_texts if dataset.features]
    return with_video if with_video and model.wants_video else with_texts


def _batch_totals(model: Model, batch: Batch) -> tf.Tensor:
    """The summed log-probability and the number of tokens, [2]."""
    score = scoring.score_grid if batch.frames.shape.is_fully_defined() else scoring.score_tree
    log_probs = score(model, Context(batch.frames, batch.num_frames), batch.sentences)
    tokens = tf.cast(tf.reduce_sum(batch.sentences.lengths), tf.float32)
    return tf.stack([tf.reduce_sum(log_probs), tokens])


class Validator:
    """Workers read their own files, and need not finish together."""

    def __init__(self, model: Model, feed: Feed) -> None:
        self.cluster = cluster = feed.cluster
        datasets = validation_datasets(feed.datasets, model.config)
        self.available = bool(datasets)
        batcher = dataclasses.replace(
            feed.batcher,
            max_length=limits.MAX_TEXT_BYTES + 2,  # No text is cut.
            static=False,
        )
        if feed.batcher.static and datasets:
            longest = 0
            for dataset in datasets:
                for batch in batcher.in_order(dataset, dataset.shards("validation")):
                    longest = max(longest, batch.sentences.targets.shape[1])
            batcher = dataclasses.replace(batcher, max_length=longest, static=True)

        self.parts = []
        for dataset in datasets:
            shards = dataset.shards("validation")[cluster.worker :: cluster.workers]
            if shards:
                self.parts.append(batcher.in_order(dataset, shards))

        @tf.function(autograph=False)
        def totals(batches: Sequence[Batch]) -> tf.Tensor:
            return tf.stack(cluster.run(lambda batch: _batch_totals(model, batch), batches))

        if self.parts:
            specs = [self.parts[0].element_spec] * cluster.local_replicas
            self._totals = totals.get_concrete_function(specs)

    def __call__(self) -> float:
        sums, replicas = tf.zeros([2], tf.float64), self.cluster.local_replicas
        batches = itertools.chain.from_iterable(self.parts)
        for first in batches:
            real = [first, *itertools.islice(batches, replicas - 1)]
            # Spare replicas repeat a batch, and their results are dropped.
            totals = self._totals(real + [first] * (replicas - len(real)))
            sums += tf.reduce_sum(tf.cast(totals[: len(real)], tf.float64), axis=0)
        log_prob, tokens = self.cluster.total(sums.numpy().tolist())
        return math.exp(min(-log_prob / tokens, _LARGEST_LOSS))
