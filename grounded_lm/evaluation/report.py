"""One self-contained HTML page that shows what a model makes of a split's videos."""

import base64
import collections
import dataclasses
import functools
import importlib.resources
import io
import itertools
import os
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from grounded_lm.data.records import Clip
from grounded_lm.errors import UserError
from grounded_lm.evaluation import summary
from grounded_lm.evaluation.captioning import Captioning
from grounded_lm.evaluation.held_out import HeldOut
from grounded_lm.evaluation.perplexity import Perplexity
from grounded_lm.evaluation.word_gains import Sentence, mean_gains
from grounded_lm.formats import feature_files
from grounded_lm.storage import files
from grounded_lm.video import decode

_EXAMPLES = 8  # In each of three sections.
_THUMBNAILS, _HEIGHT = 4, 96
_REFERENCES = 5
_WORDS, _MIN_COUNT = 12, 3


def _thumbnails(clip: Clip, frame_rate: float) -> list[str]:
    """Returns base64 JPEGs, or none if the clip came as features or its video has moved."""
    if not clip.video or feature_files.is_features(clip.video) or files.is_remote(clip.video):
        return []
    try:
        frames = decode.thumbnails(
            clip.video, clip.start, clip.end, _THUMBNAILS, _HEIGHT, frame_rate
        )
    except UserError:
        return []
    encoded = []
    for frame in frames:
        stream = io.BytesIO()
        Image.fromarray(frame).save(stream, "JPEG", quality=80)
        encoded.append(base64.b64encode(stream.getvalue()).decode())
    return encoded


def _sections[Item](ranked: Sequence[Item], titles: Sequence[str]) -> dict[str, Sequence[Item]]:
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


def _write(path: str, result: Mapping[str, Any], held_out: HeldOut, **values: Any) -> None:
    features = held_out.dataset.features
    assert features
    source = importlib.resources.files(__package__).joinpath("report.html.jinja")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    page = environment.from_string(source.read_text("utf-8")).render(
        model=_short(result["model"]),
        baseline=_short(result["baseline"]["model"]) if result["baseline"] else "",
        data=_short(held_out.dataset.path),
        summary=summary.summarize(result),
        thumbnails=functools.partial(_thumbnails, frame_rate=features.frame_rate),
        **values,
    )
    files.write_lines(path, [page], replace=False)


def _sentences(measured: Perplexity, baseline: Perplexity | None) -> list[Sentence]:
    """The texts that have video, with the scores that the table comes from."""
    clips = []
    for clip in measured.held_out.with_video():
        clips += [_without_frames(clip)] * len(clip.texts)
    has_video = measured.texts.has_video
    own = itertools.compress(measured.own.scores, has_video)
    base = itertools.compress(baseline.own.scores, has_video) if baseline else measured.blind.scores
    return [Sentence(*parts) for parts in zip(clips, own, base, strict=True)]


def write_scores(
    path: str, result: Mapping[str, Any], measured: Perplexity, baseline: Perplexity | None
) -> None:
    """Shows what video gains over `baseline`, or without one, over the same model blinded."""
    sentences = sorted(_sentences(measured, baseline), key=lambda sentence: -sentence.gain)
    by_clip = collections.defaultdict(list)
    for sentence in sentences:
        by_clip[sentence.clip.id].append(sentence)
    # A clip is shown once, by its median sentence.
    typical = [own[len(own) // 2] for own in by_clip.values()]
    typical.sort(key=lambda sentence: -sentence.gain)
    words = mean_gains(sentences, _MIN_COUNT)
    improved = statistics.fmean(sentence.gain > 0 for sentence in sentences)
    _write(
        path,
        result,
        measured.held_out,
        kind="scores",
        improved=f"{improved:.0%}",
        words={
            "Words that gain most": [word for word in words[::-1][:_WORDS] if word.gain > 0],
            "Words that lose most": [word for word in words[:_WORDS] if word.gain < 0],
        },
        min_count=_MIN_COUNT,
        sections=_sections(
            typical, ["Clips that gain most", "Median clips", "Clips that gain least"]
        ),
    )


def write_captions(
    path: str, result: Mapping[str, Any], held_out: HeldOut, captioning: Captioning
) -> None:
    """Shows captions beside their references."""
    rows: list[dict[str, Any]] = []
    for clip in held_out.with_video():
        caption, cider = captioning.captions[clip.id], captioning.cider_per_clip[clip.id]
        rows.append({"clip": _without_frames(clip), "caption": caption, "cider": cider})
    rows.sort(key=lambda row: (-row["cider"], row["clip"].id))
    _write(
        path,
        result,
        held_out,
        kind="captions",
        different_captions=len(set(captioning.captions.values())),
        references=_REFERENCES,
        sections=_sections(rows, ["Highest CIDEr", "Median CIDEr", "Lowest CIDEr"]),
    )
