"""The features of a video or feature file, as `prepare` would store them."""

import contextlib
import math
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence

import numpy as np

from grounded_lm.errors import UserError
from grounded_lm.formats import feature_files
from grounded_lm.storage import files
from grounded_lm.video import sampling
from grounded_lm.video.sampling import Span
from grounded_lm.video.spec import PRECOMPUTED, FeatureSpec


@contextlib.contextmanager
def _local(address: str) -> Iterator[str]:
    path, _ = feature_files.split_address(address)
    if not files.is_remote(path):
        yield address
        return
    with tempfile.NamedTemporaryFile(suffix=os.path.basename(path)) as copy:
        with files.open_bytes(path) as stream:
            shutil.copyfileobj(stream, copy)
        copy.flush()
        yield copy.name + address[len(path) :]


class VideoReader:
    """Gives features of one kind. The encoder, and TensorFlow, load with the first video."""

    def __init__(self, spec: FeatureSpec) -> None:
        self.spec = spec

    def features(self, path: str, start: float = 0.0, end: float | None = None) -> np.ndarray:
        """The float32 features [F, D] from `start` to `end`, in seconds."""
        [frames] = self.segments(path, [(start, end)])
        return frames

    def segments(self, path: str, spans: Sequence[Span]) -> Iterator[np.ndarray]:
        """The features of each span, in the order given. The video is decoded once."""
        path = os.fspath(path)
        read = self._stored if feature_files.is_features(path) else self._encoded
        return (frames.astype(np.float32) for frames in read(path, spans))

    def _stored(self, path: str, spans: Sequence[Span]) -> Iterator[np.ndarray]:
        with _local(path) as address:
            values = feature_files.read(address)
            if values.shape[1] != self.spec.width:
                raise UserError(
                    f"{path} is {values.shape[1]} wide, but the model takes {self.spec}."
                )
            for span in spans:
                yield sampling.stored_segment(path, values, span, self.spec.frame_rate)[1]

    def _encoded(self, path: str, spans: Sequence[Span]) -> Iterator[np.ndarray]:
        if self.spec.encoder == PRECOMPUTED:
            raise UserError(
                f"{path} is not a feature file, and a model trained on {self.spec} has no encoder "
                f"for video. Give features from the same extractor, as .npy, .npz or HDF5."
            )
        from grounded_lm.video import encoders, extraction

        until = max((math.inf if end is None else end for _, end in spans), default=0.0)
        request = extraction.Request(path, spans, self.spec.frame_rate, until)
        [request] = extraction.extract(encoders.load_for(self.spec), [request])
        for span in spans:
            yield request.segment(span)[1]
