"""Exact validation perplexity, on the devices that train."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import tensorflow as tf

from grounded_lm import limits
from grounded_lm.config import ModelSettings
from grounded_lm.data.batches import Batch
from grounded_lm.data.dataset import Dataset
from grounded_lm.decoding import scoring
from grounded_lm.models.contract import Context, Model
from grounded_lm.runs import TrainingSources
from grounded_lm.training.feeding import Feed

_LARGEST_LOSS = 80.0  # Its perplexity still fits the float32 that TensorBoard stores.


class Unseen(NamedTuple):
    """A dataset's validation split, without the videos that training uses elsewhere."""

    dataset: Dataset
    left_out: Collection[str] = ()


def choose(
    datasets: Sequence[Dataset], model: ModelSettings, sources: TrainingSources
) -> list[Unseen]:
    """What to validate on. A video that a parent or another dataset trains on would flatter it."""
    chosen = []
    for dataset in datasets:
        if not dataset.splits["validation"].texts:
            continue
        left_out: set[str] = set()
        if sources.dataset_hashes - {dataset.hash}:
            trained_on = dataset.among(sources.fingerprints, sources.dataset_hashes)
            left_out = trained_on - dataset.shared_sources("validation")
            left_out &= dataset.sources("validation")
        if any(clip.source_id not in left_out for clip in dataset.clips("validation")):
            chosen.append(Unseen(dataset, left_out))
    # Extra text should not decide when a grounded model stops.
    with_video = [each for each in chosen if each.dataset.features]
    return with_video if with_video and model.wants_video else chosen


def _batch_totals(model: Model, batch: Batch) -> tf.Tensor:
    """The summed log-probability and the number of tokens, [2]."""
    score = scoring.score_grid if batch.frames.shape.is_fully_defined() else scoring.score_tree
    log_probs = score(model, Context(batch.frames, batch.num_frames), batch.sentences)
    tokens = tf.cast(tf.reduce_sum(batch.sentences.lengths), tf.float32)
    return tf.stack([tf.reduce_sum(log_probs), tokens])


class Validator:
    """Workers read their own files, and need not finish together."""

    def __init__(self, model: Model, feed: Feed, splits: Sequence[Unseen]) -> None:
        self.cluster = cluster = feed.cluster
        self.available = bool(splits)
        batcher = dataclasses.replace(
            feed.batcher,
            max_length=limits.MAX_TEXT_BYTES + 2,  # No text is cut.
            static=False,
        )
        if feed.batcher.static and splits:
            longest = 0
            for dataset, _ in splits:
                for batch in batcher.in_order(dataset, dataset.shards("validation")):
                    longest = max(longest, batch.sentences.targets.shape[1])
            batcher = dataclasses.replace(batcher, max_length=longest, static=True)

        self.parts = []
        for dataset, left_out in splits:
            shards = dataset.shards("validation")[cluster.worker :: cluster.workers]
            if shards:
                self.parts.append(batcher.in_order(dataset, shards, left_out))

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
