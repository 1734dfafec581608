"""Perplexity from corpus totals, and the two controls that show whether video is the cause."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from grounded_lm import limits
from grounded_lm.config import ModelConfig
from grounded_lm.data import controls, records
from grounded_lm.data.batches import Batch, Batcher, source_hash
from grounded_lm.data.dataset import Dataset
from grounded_lm.decoding import scoring
from grounded_lm.models.contract import Context, Model
from grounded_lm.text.word_pieces import UNK, split_words


def batcher(model: ModelConfig, batch_size: int = 128) -> Batcher:
    """Batches in which no text is cut."""
    return Batcher(model, batch_size, 8 if model.generates else 1, limits.MAX_PIECES + 1)


def _sentence_log_probs(model: Model, batch: Batch) -> tf.Tensor:
    score = scoring.score_grid if batch.frames.shape.is_fully_defined() else scoring.score_tree
    return tf.reduce_sum(score(model, Context(batch.frames, batch.num_frames), batch.sentences), 1)


def batch_totals(model: Model, batch: Batch) -> tf.Tensor:
    """The summed log-probability and the number of tokens, [2]."""
    tokens = tf.cast(tf.reduce_sum(batch.sentences.lengths), tf.float32)
    return tf.stack([tf.reduce_sum(_sentence_log_probs(model, batch)), tokens])


def batches_of(
    clips: Callable[[], Iterable[records.Clip]], width: int, model: ModelConfig
) -> tf.data.Dataset:
    serialized = tf.data.Dataset.from_generator(
        lambda: map(records.serialize, clips()), output_signature=tf.TensorSpec([], tf.string)
    )
    return batcher(model).in_order(serialized, width)


@dataclasses.dataclass
class Counts:
    """What a set of clips holds. Pieces and words include one EOS for each text."""

    clips: int = 0
    clips_with_video: int = 0
    texts: int = 0
    pieces: int = 0
    unknown: int = 0
    words_by_source: dict[str, int] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, clips: Iterable[records.Clip]) -> "Counts":
        counts = cls()
        pending: list[tuple[str, str]] = []

        def count_words() -> None:
            texts = tf.constant([text for _, text in pending], tf.string)
            lengths = split_words(texts).row_lengths().numpy().tolist()
            for (source, _), length in zip(pending, lengths, strict=True):
                counts.words_by_source[source] = counts.words_by_source.get(source, 0) + length + 1
            pending.clear()

        for clip in clips:
            counts.clips += 1
            counts.clips_with_video += len(clip.frames) > 0
            counts.texts += len(clip.texts)
            counts.pieces += sum(len(pieces) + 1 for pieces in clip.pieces)
            counts.unknown += sum(pieces.count(UNK) for pieces in clip.pieces)
            pending += [(clip.source_id, text) for text in clip.texts]
            if len(pending) > 10_000:
                count_words()
        count_words()
        return counts


class Perplexity:
    """Measures one model on one split."""

    def __init__(
        self, model: Model, dataset: Dataset, split: str, video_only: bool = False
    ) -> None:
        dataset.require(split)
        self.model, self.dataset, self.split, self.video_only = model, dataset, split, video_only
        self.counts = Counts.of(self.clips())
        self._score = tf.function(lambda batch: _sentence_log_probs(model, batch), autograph=False)

    def clips(self) -> Iterator[records.Clip]:
        return (c for c in self.dataset.clips(self.split) if len(c.frames) or not self.video_only)

    def by_source(
        self, clips: Callable[[], Iterable[records.Clip]] | None = None
    ) -> dict[str, float]:
        """The summed log-probability of each source video's texts."""
        names = list(self.counts.words_by_source)
        places = {value: i for i, value in enumerate(source_hash(names).numpy().tolist())}
        totals = np.zeros(len(names))
        batches = batches_of(clips or self.clips, self.dataset.width, self.model.config)
        score = self._score.get_concrete_function(batches.element_spec)
        for batch in batches:
            sources = batch.source.numpy()[batch.sentences.clip.numpy()].tolist()
            np.add.at(totals, [places[source] for source in sources], score(batch).numpy())
        return dict(zip(names, totals.tolist(), strict=True))

    def rates(self, log_probs: dict[str, float]) -> dict[str, float]:
        loss, words = -sum(log_probs.values()), sum(self.counts.words_by_source.values())
        return {
            "perplexity_per_piece": math.exp(min(loss / self.counts.pieces, 700.0)),
            "perplexity_per_word": math.exp(min(loss / words, 700.0)),
        }

    def result(self) -> dict[str, Any]:
        """The perplexities, the controls, and what they were measured on."""
        counts = self.counts
        own = blind = other = self.rates(self.by_source())
        if self.model.config.wants_video and counts.clips_with_video:
            donors = controls.donors(self.dataset, self.split)
            blind = self.rates(self.by_source(lambda: map(controls.blinded, self.clips())))
            other = self.rates(self.by_source(lambda: controls.swapped(self.clips(), donors)))
        return {
            **own,
            "controls": {"blind": blind, "other_clip": other},
            "unknown_rate": counts.unknown / max(counts.pieces - counts.texts, 1),
            "split": self.split,
            "clips": counts.clips,
            "clips_with_video": counts.clips_with_video,
            "texts": counts.texts,
        }
