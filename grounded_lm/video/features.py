"""The features of a video or feature file, as `prepare` would store them."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence

import numpy as np

from grounded_lm.errors import UserError
from grounded_lm.formats import feature_files
from grounded_lm.storage import files
from grounded_lm.video import sampling
from grounded_lm.video.sampling import Segment, Span
from grounded_lm.video.spec import PRECOMPUTED, FeatureSpec


class VideoReader:
    """Gives features of one kind. The encoder, and TensorFlow, load with the first video."""

    def __init__(self, spec: FeatureSpec) -> None:
        self.spec = spec

    def features(self, path: str, start: float = 0.0, end: float | None = None) -> np.ndarray:
        """The float32 features [F, D] from `start` to `end`, in seconds."""
        [frames] = self.segments(path, [(start, end)])
        return frames

    def length(self, path: str) -> float:
        """The seconds of a video or feature file."""
        if feature_files.is_features(path):
            with self._values(path) as values:
                return len(values) / self.spec.frame_rate
        from grounded_lm.video import decode

        return decode.duration(path, self.spec.frame_rate)

    def segments(self, path: str, spans: Sequence[Span]) -> Iterator[np.ndarray]:
        """The features of each span, in the order given."""
        return (segment.frames for segment in self.read(path, spans))

    def read(self, path: str, spans: Sequence[Span]) -> Iterator[Segment]:
        """Each span in the order given, as soon as it is ready. The video is decoded once."""
        path = os.fspath(path)
        if feature_files.is_features(path):
            return self._stored(path, spans)
        return self._encoded(path, spans)

    @contextlib.contextmanager
    def _values(self, address: str) -> Iterator[np.ndarray]:
        path, _ = feature_files.split_address(address)
        with files.local_file(path) as local:
            values = feature_files.read(local + address[len(path) :])
            if values.shape[1] != self.spec.width:
                raise UserError(
                    f"{address} is {values.shape[1]} wide, but the model takes {self.spec}."
                )
            yield values

    def _stored(self, address: str, spans: Sequence[Span]) -> Iterator[Segment]:
        with self._values(address) as values:
            for span in spans:
                moments, frames = sampling.stored_segment(
                    address, values, span, self.spec.frame_rate, self.spec.max_frames
                )
                yield Segment(frames.astype(np.float32), moments)

    def _encoded(self, path: str, spans: Sequence[Span]) -> Iterator[Segment]:
        if self.spec.encoder == PRECOMPUTED:
            raise UserError(
                f"{path} is not a feature file, and a model trained on {self.spec} has no encoder "
                f"for video. Give features from the same extractor, as .npy, .npz or HDF5."
            )
        from grounded_lm.video import encoders, extraction

        encoder = encoders.load_for(self.spec)
        until = max((math.inf if end is None else end for _, end in spans), default=0.0)
        request = extraction.Request(path, spans, self.spec.frame_rate, until, self.spec.max_frames)
        for span, segment in zip(spans, extraction.segments(encoder, request), strict=True):
            if segment.blank and self.spec.max_frames:
                # The few frames may have fallen into a fade, in a clip that does show something.
                yield extraction.look_elsewhere(encoder, request, span) or segment
            else:
                yield segment
