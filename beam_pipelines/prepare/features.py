"""Which kind of features a job's dataset has, and whether its videos gave usable ones."""

import contextlib
import os
from typing import TextIO

from beam_pipelines.prepare import plan
from beam_pipelines.prepare.assign import Corpus
from beam_pipelines.settings import Settings
from grounded_lm import precision, terminal
from grounded_lm.data import publishing
from grounded_lm.data.dataset import Dataset
from grounded_lm.errors import UserError
from grounded_lm.video import encoders
from grounded_lm.video.spec import PRECOMPUTED, FeatureSpec


def _earlier_encoder(settings: Settings) -> encoders.Encoder | None:
    """The encoder as it made the dataset that is being replaced, so that its runs still fit."""
    with contextlib.suppress(UserError):  # The dataset is damaged, or the encoder has changed.
        earlier = publishing.described(settings.out)
        spec = earlier.features if earlier else None
        if spec and spec.encoder in (settings.encoder, os.path.abspath(settings.encoder)):
            is_chosen = settings.precision != precision.AUTO
            return encoders.load_for(spec, settings.precision if is_chosen else None)
    return None


def of_encoder(settings: Settings, log: TextIO | None) -> FeatureSpec:
    if log and log.isatty():
        message = f"Loading {settings.encoder}. Its first use is slow."
        print(terminal.inert(message), file=log, flush=True)
    encoder = _earlier_encoder(settings) or encoders.load(settings.encoder, settings.precision)
    return encoder.spec(settings.rate, settings.max_frames)


def of_dataset(source: Dataset, corpus: Corpus) -> FeatureSpec | None:
    if corpus.counts["texts"] != sum(split.texts for split in source.splits.values()):
        raise UserError(f"{source.path} has lost records since it was made. Restore it.")
    return source.features


def gathered(
    settings: Settings, corpus: Corpus, encoded: FeatureSpec | None, names_media: bool
) -> FeatureSpec | None:
    """The features that the rows got: `encoded`, precomputed ones, or none."""
    if 2 * corpus.counts["videos overrun"] > corpus.counts["videos"]:
        raise UserError(
            f"{corpus.overrun}. Times are seconds from the start of the video that a row names. "
            "If they are milliseconds, give --columns=start=NAME:ms,end=NAME:ms. If the videos "
            "are already cut to their rows, leave the times out."
        )
    if len(corpus.widths) > 1:
        found = " but ".join(f"{path} is {width} wide" for width, path in corpus.widths.items())
        raise UserError(f"{found}. All features must come from one extractor.")
    if not corpus.widths:
        if names_media and not settings.keep_text_only:
            raise UserError(f"no video is usable: {corpus.first_problem}. {plan.NO_VIDEO_ADVICE}")
        return None
    [width] = corpus.widths
    max_frames = settings.max_frames or 0
    return encoded or FeatureSpec(PRECOMPUTED, int(width), settings.rate, max_frames=max_frames)
