"""Finds the frames of each utterance, in datasets or in media files."""

import collections
import contextlib
import random
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from grounded_lm import cli
from grounded_lm.errors import MediaError, UserError
from grounded_lm.formats import media
from grounded_lm.formats.times import Span
from grounded_lm.serving.predictor import Predictor, Video
from grounded_lm.video import sampling
from grounded_lm.video.sampling import Segment
from grounded_lm.video.spec import FeatureSpec

if TYPE_CHECKING:
    from grounded_lm.data.dataset import Dataset
    from grounded_lm.data.records import Clip

_DONORS = 64  # The most source videos that the control deals out.


class Found(NamedTuple):
    utterance: int  # An index into the spans.
    source: str | None  # The source video's name.
    video: Video  # Word times apply only to a Segment, which knows when its frames are.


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


def _part_of(clip: "Clip", span: Span, spec: FeatureSpec) -> Video:
    if len(clip.frames) == spec.max_frames:  # They stand for the whole clip, however long it is.
        return clip.frames
    name, times = f"The clip {clip.id}", (span.start, span.end)
    moments, frames = sampling.stored_segment(name, clip.frames, times, spec.frame_rate)
    return Segment(frames, moments)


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
                        segment = _part_of(clip, spans[index], dataset.features)
                    except MediaError as error:
                        cli.log(f"{error} That utterance is scored as text.")
                    else:
                        yield Found(index, clip.source_id, segment)
                if not wanted:
                    return

    return find


def _segments(model: Predictor, path: str, spans: dict[int, Span]) -> Iterator[tuple[int, Segment]]:
    """Decodes once, unless that fails: then one bad span must not cost the others their video."""
    in_order = sorted(spans, key=lambda index: spans[index].start)
    left = {index: (spans[index].start, spans[index].end) for index in in_order}
    with contextlib.suppress(MediaError):
        found = model.reader.read(path, list(left.values()))
        for index, segment in zip(in_order, found, strict=True):
            del left[index]
            yield index, segment
    errors = []
    for index, times in left.items():
        try:
            [segment] = model.reader.read(path, [times])
        except MediaError as error:
            errors.append(error)
        else:
            yield index, segment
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
            for index, segment in _segments(model, path, {i: spans[i] for i in indices}):
                yield Found(index, recording, segment)

    return find


def from_paths() -> Footage:
    """A recording is a file's path. It is no error if none of the files has a picture."""

    def find(model: Predictor, spans: Sequence[Span]) -> Iterator[Found]:
        for path, indices in _by_recording(spans).items():
            left = {index: spans[index] for index in indices}
            for index, segment in _segments(model, path, dict(left)):
                del left[index]
                yield Found(index, path, segment)
            for index in left:
                yield Found(index, None, None)

    return find


def swapped(footage: Footage, spans: Sequence[Span], sources: Sequence[str | None]) -> Footage:
    """The control: a span that has video, as `sources` tells, gets that of another source."""
    source_of = dict(zip(spans, sources, strict=True))

    def find(model: Predictor, wanted: Sequence[Span]) -> Iterator[Found]:
        rng = random.Random(0)
        one_of_each = list({source_of[span]: span for span in wanted if source_of[span]}.values())
        chosen = rng.sample(one_of_each, min(_DONORS, len(one_of_each)))
        donors = [donor for donor in footage(model, chosen) if donor.source]
        for index, span in enumerate(wanted):
            others = [donor for donor in donors if donor.source != source_of[span]]
            if source_of[span] and others:
                yield Found(index, source_of[span], model.frames(rng.choice(others).video))

    return find
