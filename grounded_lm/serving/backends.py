"""What a `Predictor` needs of a model, and how a run in this process provides it."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from grounded_lm import config
from grounded_lm.errors import UserError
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

    def to_json(self) -> str:
        return files.versioned_json(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes, owner: str) -> "Description":
        content = json.loads(text)
        if content["format_version"] > files.FORMAT_VERSION:
            raise UserError(f"{owner} was exported by a later release. Upgrade grounded-lm.")
        features = FeatureSpec(**content["features"]) if content["features"] else None
        return cls(content["preset"], features, content["tokenizer_hash"], content["signatures"])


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
        self._run = run

    def call(self, signature: str, /, **inputs: np.ndarray) -> Arrays:
        outputs = self.functions[signature](**inputs)
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def describe(self) -> Description:
        run = self._run
        return Description(run.config.preset, run.features, run.tokenizer.hash, [*self.functions])
