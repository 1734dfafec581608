"""Perplexity from corpus totals, and the two controls that show whether video is the cause.

N is the number of texts. Counts of pieces and words include the end of each text.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from grounded_lm.data import controls
from grounded_lm.data.records import Clip
from grounded_lm.errors import UserError
from grounded_lm.evaluation import verdicts
from grounded_lm.evaluation.held_out import HeldOut
from grounded_lm.serving.predictor import BadText, Predictor, Score

_CLIPS_AT_ONCE = 128
# Each unknown piece spares a model some 15 nats of spelling, so this many are worth 1.5%.
_COMPARABLE_UNKNOWN_RATE = 0.001


def _in_batches(clips: Iterable[Clip]) -> Iterator[list[Clip]]:
    pending = iter(clips)
    return iter(lambda: list(itertools.islice(pending, _CLIPS_AT_ONCE)), [])


def scores_of(predictor: Predictor, clips: Iterable[Clip]) -> Iterator[Score]:
    """Scores every text, piece by piece, with its stored word times."""
    for batch in _in_batches(clips):
        try:
            scores = predictor.score_clips(batch, tokens=True)
        except BadText as error:
            at_fault = next(clip for clip in batch if error.text in clip.texts)
            raise UserError(f"clip {at_fault.id!r}: {error}") from error
        yield from itertools.chain.from_iterable(scores)


class Texts(NamedTuple):
    """What is measured, whatever the model. The arrays are [N]."""

    sources: np.ndarray
    has_video: np.ndarray
    words: np.ndarray  # As the dataset's tokenizer counts them, so that all models count alike.
    clips: int
    clips_with_video: int

    @classmethod
    def of(cls, held_out: HeldOut) -> "Texts":
        sources, has_video, words, clip_has_video = [], [], [], []
        for batch in _in_batches(held_out.clips()):
            texts: list[str] = []
            for clip in batch:
                texts += clip.texts
                sources += [clip.source_id] * len(clip.texts)
                has_video += [len(clip.frames) > 0] * len(clip.texts)
                clip_has_video.append(len(clip.frames) > 0)
            encoded = held_out.dataset.tokenizer.encode(tf.constant(texts, tf.string))
            words.append(encoded.num_words.numpy() + 1)
        arrays = np.array(sources, object), np.array(has_video, bool), np.concatenate(words)
        return cls(*arrays, len(clip_has_video), sum(clip_has_video))


class Pass(NamedTuple):
    """One scoring of N texts."""

    losses: np.ndarray  # [N] negative log-probabilities.
    pieces: int
    unknown_pieces: int
    scores: list[Score]  # Empty unless they were to be kept.

    @classmethod
    def of(cls, predictor: Predictor, clips: Iterable[Clip], keep_scores: bool = False) -> "Pass":
        losses, kept = [], []
        pieces = unknown_pieces = 0
        for score in scores_of(predictor, clips):
            losses.append(-score.log_prob)
            pieces += len(score.tokens)
            unknown_pieces += score.num_unknown
            if keep_scores:
                kept.append(score)
        return cls(np.array(losses), pieces, unknown_pieces, kept)

    @property
    def unknown_rate(self) -> float:
        return self.unknown_pieces / max(self.pieces - len(self.losses), 1)


class Perplexity:
    """Measures one model. Each condition is scored once, when it is first needed."""

    def __init__(self, predictor: Predictor, held_out: HeldOut, keep_scores: bool = False) -> None:
        self.predictor = predictor
        self.held_out = held_out
        self.texts = Texts.of(held_out)
        self.sees_video = bool(predictor.features and self.texts.clips_with_video)
        self._keep_scores = keep_scores

    @functools.cached_property
    def own(self) -> Pass:
        """Every text, with its own video if it has any."""
        return Pass.of(self.predictor, self.held_out.clips(), self._keep_scores)

    @functools.cached_property
    def blind(self) -> Pass:
        """Only the texts that have video, without it."""
        clips = map(controls.blinded, self.held_out.with_video())
        return Pass.of(self.predictor, clips, self._keep_scores)

    @functools.cached_property
    def other_clip(self) -> Pass | None:
        """The same texts with another clip's video, unless the dataset has no other."""
        if not self.held_out.donors:
            return None
        return Pass.of(self.predictor, self.held_out.with_other_video())

    def rates(self, changed: Pass | None = None) -> dict[str, float]:
        """The perplexities of all texts. `changed` replaces the scores of those with video."""
        losses = self.own.losses.copy()
        if changed:
            losses[self.texts.has_video] = changed.losses
        counts = {"perplexity_per_piece": self.own.pieces}
        counts["perplexity_per_word"] = self.texts.words.sum()
        return {name: math.exp(min(losses.sum() / count, 700.0)) for name, count in counts.items()}

    def _control_rates(self) -> dict[str, Any]:
        if not self.sees_video:
            return {"blind": self.rates(), "other_clip": self.rates()}
        other_clip = self.rates(self.other_clip) if self.other_clip else dict.fromkeys(self.rates())
        return {"blind": self.rates(self.blind), "other_clip": other_clip}

    def require_comparable(self, other: "Perplexity") -> None:
        """One token for every unknown word is far cheaper than spelling each."""
        if self.predictor.description.tokenizer_hash == other.predictor.description.tokenizer_hash:
            return
        for each in (other, self):
            if each.own.unknown_rate > _COMPARABLE_UNKNOWN_RATE:
                raise UserError(
                    f"{self.predictor.name} and {other.predictor.name} have different "
                    f"vocabularies, and {each.own.unknown_rate:.1%} of the pieces are unknown to "
                    f"{each.predictor.name}, which flatters it. Train both on one dataset."
                )

    def verdict(self, baseline: "Perplexity | None" = None) -> verdicts.Verdict | None:
        """What video adds to the texts that have any, over a text-only model or else blinded."""
        if not self.sees_video:
            return None
        has_video = self.texts.has_video
        other_clip = self.other_clip
        return verdicts.perplexity_gain(
            self.own.losses[has_video],
            baseline.own.losses[has_video] if baseline else self.blind.losses,
            self.texts.words[has_video],
            self.texts.sources[has_video].tolist(),
            "baseline" if baseline else "blinded",
            (lambda: other_clip.losses) if other_clip else None,
        )

    def result(self) -> dict[str, Any]:
        """The perplexities, the controls, and what they were measured on."""
        return {
            **self.rates(),
            "controls": self._control_rates(),
            "unknown_rate": self.own.unknown_rate,
            "split": self.held_out.split,
            "clips": self.texts.clips,
            "clips_with_video": self.texts.clips_with_video,
            "texts": len(self.texts.words),
            "texts_with_video": int(self.texts.has_video.sum()),
            **self.held_out.counts,
        }
