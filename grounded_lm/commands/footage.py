"""Finds the frames of each utterance, in a dataset or in media files."""

import collections
import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from grounded_lm import cli
from grounded_lm.decoding.rescoring import Footage
from grounded_lm.errors import MediaError, UserError
from grounded_lm.formats import media
from grounded_lm.formats.archives import Span
from grounded_lm.serving.predictor import Predictor
from grounded_lm.video import sampling

_Found = Iterator[tuple[int, str, np.ndarray]]


def _by_recording(spans: Sequence[Span]) -> dict[str, list[int]]:
    indices = collections.defaultdict(list)
    for index, span in enumerate(spans):
        indices[span.recording].append(index)
    return dict(indices)


def from_dataset(model: Predictor, path: str) -> Footage | None:
    """A recording is a clip of any split, and times count from the start of that clip."""
    from grounded_lm.data.dataset import SPLITS, Dataset

    dataset = Dataset.open(path)
    spec = model.features
    if spec is None:
        return None
    if dataset.features is None:
        raise UserError(f"{path} holds no video. Leave out --data to rescore from text alone.")
    spec.require_same(model.name, dataset.features, path)

    def find(spans: Sequence[Span]) -> _Found:
        wanted = _by_recording(spans)
        for clip in (clip for split in reversed(SPLITS) for clip in dataset.clips(split)):
            for index in wanted.pop(clip.id, []) if len(clip.frames) else []:
                try:
                    part = sampling.stored_segment(
                        f"The clip {clip.id}", clip.frames, spans[index][1:], spec.frame_rate
                    )
                except MediaError as error:
                    cli.log(f"{error} That utterance is scored as text.")
                else:
                    yield index, clip.source_id, part[1]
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


def from_files(model: Predictor, videos: str, features: str) -> Footage:
    """A recording is a file of that name, as `prepare` finds it."""
    finder = media.Finder(videos or features, videos, features)

    def find(spans: Sequence[Span]) -> _Found:
        for recording, indices in _by_recording(spans).items():
            path, reason = finder.find(recording)
            if not path:
                cli.log(f"{reason}.")
                continue
            for index, frames in _segments(model, path, {i: spans[i] for i in indices}):
                yield index, recording, frames

    return find
