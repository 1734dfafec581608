"""What a `Predictor` needs of a model, and how a run in this process provides it."""

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from grounded_lm import config
from grounded_lm.precision import FLOAT32
from grounded_lm.storage import files
from grounded_lm.video.spec import FeatureSpec

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Description:
    """What a client must know of a model. An export returns it from its `describe` signature."""

    preset: str
    features: FeatureSpec | None  # None for a model that reads no video.
    tokenizer_hash: str
    signatures: Sequence[str]
    aligned: bool = False  # Whether each word is read with its own frame, so word times count.
    max_frames: int = 0  # How many frames of a clip it reads, evenly spread. 0 is all.
    num_parameters: int = 0
    precision: str = FLOAT32  # Of the model's arithmetic.

    def to_json(self) -> str:
        return files.versioned_json(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes, owner: str) -> "Description":
        content, _ = files.split_version(json.loads(text), owner)
        features = FeatureSpec(**content["features"]) if content["features"] else None
        signatures = content["signatures"]
        # In version 1, a model with video either was aligned or could write captions.
        aligned = content.get("aligned", features is not None and "caption" not in signatures)
        return cls(
            preset=content["preset"],
            features=features,
            tokenizer_hash=content["tokenizer_hash"],
            signatures=signatures,
            aligned=aligned,
            max_frames=content.get("max_frames", 0),
            num_parameters=content.get("num_parameters", 0),
            precision=content.get("precision", FLOAT32),
        )


class Backend(Protocol):
    name: str  # The path or URL, for messages.

    def call(self, signature: str, /, **inputs: np.ndarray) -> Arrays:
        """Runs a signature. Strings go in and come out as object arrays of bytes."""

    def describe(self) -> Description: ...


def strings(texts: Any) -> np.ndarray:
    """Encodes nested strings. A lone surrogate becomes invalid UTF-8, which the model reports."""
    encode = np.frompyfunc(lambda text: text.encode(errors="surrogatepass"), 1, 1)
    return np.asarray(encode(np.array(texts, object)), object)


def ask_description(backend: Backend) -> Description:
    """Calls `describe`, whose one input exists because a batching server needs a row to count."""
    reply = backend.call("describe", row=np.zeros(1, np.int32))
    return Description.from_json(reply["description"][0], backend.name)


def search_of(
    run: Any, beam_width: int | None, length_penalty: float | None
) -> config.SearchConfig:
    """A run's search settings, with those replaced that are given."""
    given = {"beam_width": beam_width, "length_penalty": length_penalty}
    changes = [f"search.{name}={value}" for name, value in given.items() if value is not None]
    return config.override(run.config, changes).search


class RunBackend:
    """Runs the live model of a `grounded_lm.runs.Run`, tracing each signature on first use."""

    def __init__(self, run: Any, search: Any = None) -> None:
        self.name = str(run.path)
        self.functions = run.signatures(search)
        self.run = run

    def call(self, signature: str, /, **inputs: np.ndarray) -> Arrays:
        outputs = self.functions[signature](**inputs)
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def describe(self) -> Description:
        model = self.run.inference_model
        return Description(
            preset=self.run.config.preset,
            features=self.run.features,
            tokenizer_hash=self.run.tokenizer.hash,
            signatures=list(self.functions),
            aligned=model.config.aligned,
            max_frames=model.config.max_frames,
            num_parameters=sum(math.prod(weight.shape) for weight in model.weights),
            precision=self.run.precision,
        )
