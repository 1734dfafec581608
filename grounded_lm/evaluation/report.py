"""One self-contained HTML page that shows what a model makes of a split's videos."""

import base64
import collections
import dataclasses
import importlib.resources
import io
import itertools
import os
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jinja2
import numpy as np
from PIL import Image

from grounded_lm.data.dataset import Dataset
from grounded_lm.data.records import Clip
from grounded_lm.errors import UserError
from grounded_lm.evaluation import captions as caption_metrics
from grounded_lm.formats import feature_files
from grounded_lm.serving.predictor import Predictor, Score
from grounded_lm.storage import files
from grounded_lm.text import word_pieces
from grounded_lm.video import decode

_EXAMPLES = 8  # In each of three sections.
_THUMBNAILS, _HEIGHT = 4, 96
_REFERENCES = 5
_WORDS, _MIN_COUNT = 12, 3
_CLIPS_AT_ONCE = 256

_Item = TypeVar("_Item")


@dataclasses.dataclass(frozen=True)
class _Sentence:
    clip: Clip
    score: Score
    baseline: Score

    @property
    def gain(self) -> float:
        return self.score.log_prob - self.baseline.log_prob

    def words(self) -> list[list[tuple[str, float, float]]]:
        """Groups (piece, log prob, the baseline's) into words. The last is the sentence's end."""
        own, base = self.score, self.baseline
        pieces = [token.removeprefix(word_pieces.SUFFIX) for token in own.tokens]
        rows = list(zip(pieces, own.token_log_probs, base.token_log_probs, strict=True))
        return [rows[word] for word in own.word_slices()]


def _thumbnails(clip: Clip) -> list[str]:
    """Returns base64 JPEGs, or none if the clip came as features or its video has moved."""
    if not clip.video or feature_files.is_features(clip.video) or files.is_remote(clip.video):
        return []
    try:
        frames = decode.thumbnails(clip.video, clip.start, clip.end, _THUMBNAILS, _HEIGHT)
    except UserError:
        return []
    encoded = []
    for frame in frames:
        stream = io.BytesIO()
        Image.fromarray(frame).save(stream, "JPEG", quality=80)
        encoded.append(base64.b64encode(stream.getvalue()).decode())
    return encoded


def _sections(ranked: Sequence[_Item], titles: Sequence[str]) -> dict[str, Sequence[_Item]]:
    """Takes the top, the middle and the bottom, so that the page does not show only successes."""
    size = min(_EXAMPLES, len(ranked) // 3)
    if not size:
        return {"All": ranked}
    middle = (len(ranked) - size) // 2
    parts = (ranked[:size], ranked[middle : middle + size], ranked[-size:][::-1])
    return dict(zip(titles, parts, strict=True))


def _short(path: str) -> str:
    """People pass the page on, so it does not show where their files are."""
    return os.path.basename(os.path.abspath(path))


def _without_frames(clip: Clip) -> Clip:
    return dataclasses.replace(clip, frames=np.empty([0, 0]))


def _write(path: str, **values: Any) -> None:
    source = importlib.resources.files(__package__).joinpath("report.html.jinja")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    template = environment.from_string(source.read_text("utf-8"))
    files.write_lines(path, [template.render(thumbnails=_thumbnails, **values)])


def _sentences(model: Predictor, baseline: Predictor, clips: Iterator[Clip]) -> Iterator[_Sentence]:
    while batch := list(itertools.islice(clips, _CLIPS_AT_ONCE)):
        texts = [clip.texts for clip in batch]
        seen = model.score_nbest(texts, [clip.frames for clip in batch], tokens=True)
        blind = baseline.score_nbest(texts, [None] * len(batch), tokens=True)
        for clip, *scores in zip(map(_without_frames, batch), seen, blind, strict=True):
            yield from (_Sentence(clip, *pair) for pair in zip(*scores, strict=True))


def language_model_report(
    path: str, predictor: Predictor, baseline: Predictor | None, dataset: Dataset, split: str
) -> None:
    """Shows what video gains over `baseline`, or without one, over the same model blinded."""
    if predictor.features is None:
        raise UserError(
            f"{predictor.name} reads no video, so a report has no gain to show. Make it the "
            "baseline in the report of a model that does."
        )
    if baseline and baseline.description.tokenizer_hash != predictor.description.tokenizer_hash:
        raise UserError(
            f"{baseline.name} and {predictor.name} have different vocabularies, so their pieces "
            "cannot be compared. Train both on one dataset."
        )
    clips = (clip for clip in dataset.clips(split) if len(clip.frames))
    sentences = sorted(_sentences(predictor, baseline or predictor, clips), key=lambda s: -s.gain)
    if not sentences:
        raise UserError(f"the {split} split of {dataset.path} has no text with video to report on.")
    gains = collections.defaultdict(list)
    by_clip = collections.defaultdict(list)
    for sentence in sentences:
        by_clip[sentence.clip.id].append(sentence)
        for word in sentence.words():
            gains["".join(piece for piece, _, _ in word)].append(sum(a - b for _, a, b in word))
    words = sorted(
        (statistics.fmean(values), word, len(values))
        for word, values in gains.items()
        if len(values) >= _MIN_COUNT and word not in word_pieces.RESERVED
    )
    # A clip is shown once, by its median sentence.
    typical = sorted((own[len(own) // 2] for own in by_clip.values()), key=lambda s: -s.gain)
    total_words = sum(sentence.score.num_words + 1 for sentence in sentences)
    _write(
        path,
        kind="scores",
        model=_short(predictor.name),
        baseline=_short(baseline.name) if baseline else "the same model without video",
        source=f"{_short(dataset.path)}, {split} split",
        figures={
            "sentences with video": f"{len(sentences):,}",
            "of sentences improve": f"{sum(s.gain > 0 for s in sentences) / len(sentences):.0%}",
            "nats gained per word": f"{sum(s.gain for s in sentences) / total_words:+.3f}",
        },
        words={
            "Words that gain most": [row for row in words[::-1][:_WORDS] if row[0] > 0],
            "Words that lose most": [row for row in words[:_WORDS] if row[0] < 0],
        },
        min_count=_MIN_COUNT,
        sections=_sections(
            typical, ["Clips that gain most", "Median clips", "Clips that gain least"]
        ),
    )


def captioner_report(path: str, captions: Mapping[str, str], dataset: Dataset, split: str) -> None:
    """Shows captions, given by clip id, beside their references."""
    clips = {c.id: _without_frames(c) for c in dataset.clips(split) if c.id in captions}
    cider = caption_metrics.cider_per_clip(captions, {id: c.texts for id, c in clips.items()})
    rows = [
        {"clip": clips[id], "caption": captions[id], "cider": cider[id]}
        for id in sorted(cider, key=lambda id: (-cider[id], id))
    ]
    _write(
        path,
        kind="captions",
        source=f"{_short(dataset.path)}, {split} split",
        figures={
            "clips": f"{len(rows):,}",
            "CIDEr": f"{statistics.fmean(cider.values()):.1f}",
            "different captions": f"{len(set(captions.values())):,}",
        },
        references=_REFERENCES,
        sections=_sections(rows, ["Highest CIDEr", "Median CIDEr", "Lowest CIDEr"]),
    )
