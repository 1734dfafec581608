"""Finds the frames of each utterance, in datasets or in media files."""

import collections
import contextlib
import random
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from grounded_lm import cli
from grounded_lm.errors import MediaError, UserError
from grounded_lm.formats import media
from grounded_lm.formats.archives import Span
from grounded_lm.serving.predictor import Predictor, Video
from grounded_lm.video import sampling

if TYPE_CHECKING:
    from grounded_lm.data.dataset import Dataset

_DONORS = 64  # The most source videos that the control deals out.


class Found(NamedTuple):
    utterance: int  # An index into the spans.
    source: str | None  # The source video's name.
    video: Video


# Yields what a model that reads video sees of each span that has any, in any order.
Footage = Callable[[Predictor, Sequence[Span]], Iterator[Found]]


def _by_recording(spans: Sequence[Span]) -> dict[str, list[int]]:
    indices = collections.defaultdict(list)
    for index, span in enumerate(spans):
        indices[span.recording].append(index)
    return dict(indices)


def _dataset_for(model: Predictor, datasets: Sequence["Dataset"]) -> "Dataset":
    """The first dataset that holds the features that the model reads."""
    mismatches = []
    for dataset in datasets:
        assert model.features and dataset.features
        try:
            model.features.require_same(model.name, dataset.features, dataset.path)
        except UserError as error:
            mismatches.append(error)
        else:
            return dataset
    raise mismatches[0]


def from_dataset(*paths: str) -> Footage:
    """A recording is a clip of any split, and times count from the start of that clip.

    Several datasets serve models with different encoders.
    """
    from grounded_lm.data.dataset import SPLITS, Dataset

    datasets = [Dataset.open(path) for path in paths]

    def find(model: Predictor, spans: Sequence[Span]) -> Iterator[Found]:
        with_video = [dataset for dataset in datasets if dataset.features]
        if not with_video:
            raise UserError(
                f"{paths[0]} holds no video. Leave out --data to rescore from text alone."
            )
        dataset = _dataset_for(model, with_video)
        assert dataset.features
        wanted = _by_recording(spans)
        for split in reversed(SPLITS):
            for clip in dataset.clips(split):
                indices = wanted.pop(clip.id, []) if len(clip.frames) else []
                for index in indices:
                    try:
                        _, frames = sampling.stored_segment(
                            f"The clip {clip.id}",
                            clip.frames,
                            spans[index][1:],
                            dataset.features.frame_rate,
                        )
                    except MediaError as error:
                        cli.log(f"{error} That utterance is scored as text.")
                    else:
                        yield Found(index, clip.source_id, frames)
                if not wanted:
                    return

    return find


def _segments(
    model: Predictor, path: str, spans: dict[int, Span]
) -> Iterator[tuple[int, np.ndarray]]:
    """Decodes once, unless that fails: then one bad span must not cost the others their video."""
    left = dict(spans)
    with contextlib.suppress(MediaError):
        found = model.reader.segments(path, [span[1:] for span in spans.values()])
        for index, frames in zip(spans, found, strict=True):
            del left[index]
            yield index, frames
    errors = []
    for index, span in left.items():
        try:
            yield index, model.reader.features(path, span.start, span.end)
        except MediaError as error:
            errors.append(error)
    if errors:
        cli.log(f"{errors[0]} {len(errors):,} of its utterances are scored as text.")


def from_files(videos: str = "", features: str = "") -> Footage:
    """A recording is a file of that name, as `prepare` finds it."""
    finder = media.Finder(videos or features, videos, features)

    def find(model: Predictor, spans: Sequence[Span]) -> Iterator[Found]:
        for recording, indices in _by_recording(spans).items():
            path, reason = finder.find(recording)
            if not path:
                cli.log(f"{reason}.")
                continue
            for index, frames in _segments(model, path, {i: spans[i] for i in indices}):
                yield Found(index, recording, frames)

    return find


def swapped(footage: Footage, sources: Sequence[str | None]) -> Footage:
    """The control: each span that has video, as `sources` tells, gets another source's."""
    span_of_source = {source: index for index, source in enumerate(sources) if source}

    def find(model: Predictor, spans: Sequence[Span]) -> Iterator[Found]:
        rng = random.Random(0)
        chosen = rng.sample(list(span_of_source.values()), min(_DONORS, len(span_of_source)))
        donors = list(footage(model, [spans[index] for index in chosen]))
        for index, source in enumerate(sources):
            others = [donor for donor in donors if donor.source != source]
            if source and others:
                yield Found(index, source, rng.choice(others).video)

    return find
