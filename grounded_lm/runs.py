"""The run directory. It holds all that its model needs, so it outlives its dataset and parents."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from grounded_lm import checkpoints
from grounded_lm import config as configs
from grounded_lm.data.dataset import Dataset
from grounded_lm.errors import UserError
from grounded_lm.models.build import build_model
from grounded_lm.models.contract import Model
from grounded_lm.serving import signatures
from grounded_lm.storage import files
from grounded_lm.text.word_pieces import WordPieces
from grounded_lm.video.spec import FeatureSpec

RUN_FILE = "config.json"
PROGRESS_FILE = "progress.json"


@dataclasses.dataclass(frozen=True)
class Progress:
    """Where training stands. Writing it is what makes new checkpoints count."""

    best: str = ""  # Checkpoint names.
    latest: str = ""
    step: int = 0
    best_step: int = 0
    best_perplexity: float | None = None  # Per piece, on validation.
    stale: int = 0  # Validations in a row without a real gain.
    rate_scale: float = 1.0
    positions: list[list[int]] = dataclasses.field(default_factory=list)  # In the data, by lane.
    seconds: float = 0.0
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Run:
    path: str
    config: configs.Config
    features: FeatureSpec | None  # None where the model sees no video.
    tokenizer: WordPieces
    provenance: Mapping[str, Any]

    @classmethod
    def open(cls, path: str) -> "Run":
        if not files.exists(path):
            raise UserError(f"{path} does not exist. Make a run with grounded-lm train.")
        marker = os.path.join(path, RUN_FILE)
        stored = files.read_versioned(marker) if files.exists(marker) else {}
        if "preset" not in stored:
            raise UserError(f"{path} is not a run. Give the --out folder of grounded-lm train.")
        features = FeatureSpec(**stored["features"]) if stored["features"] else None
        config = configs.from_dict(stored)
        return cls(path, config, features, WordPieces.load(path), stored["provenance"])

    def write(self) -> None:
        """Writes everything except the weights."""
        features = dataclasses.asdict(self.features) if self.features else None
        content = {"features": features, "provenance": self.provenance}
        files.write_versioned(self.file(RUN_FILE), dataclasses.asdict(self.config) | content)
        self.tokenizer.save(self.path)

    def write_weights(self, model: Model, step: int = 0, **progress: Any) -> None:
        """Completes a run whose model came from elsewhere than the training loop."""
        name = f"best-{step}"
        if self.progress().best != name:
            checkpoints.write(self.checkpoint(name), model.named_weights())
            self.commit(Progress(best=name, step=step, **progress))
            checkpoints.keep_only(self.checkpoint(""), [name])

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def checkpoint(self, name: str) -> str:
        return os.path.join(self.path, "checkpoints", name)

    def progress(self) -> Progress:
        path = self.file(PROGRESS_FILE)
        return Progress(**files.read_versioned(path)) if files.exists(path) else Progress()

    def commit(self, progress: Progress) -> None:
        files.write_versioned(self.file(PROGRESS_FILE), dataclasses.asdict(progress))

    @property
    def metrics(self) -> dict[str, Any]:
        progress = self.progress()
        return {
            "steps": progress.step,
            "best_step": progress.best_step,
            "validation_perplexity_per_piece": progress.best_perplexity,
            "training_seconds": round(progress.seconds, 1),
        }

    @functools.cached_property
    def model(self) -> Model:
        """The model with its best weights, in float32."""
        best = self.progress().best
        if not best:
            raise UserError(f"{self.path} has no weights yet. Run its train command to resume it.")
        model = build_model(self.config.model)
        checkpoints.read(self.checkpoint(best), model.named_weights())
        return model

    def signatures(self, search: configs.SearchConfig | None = None) -> dict[str, Callable]:
        return signatures.build(self.model, self.tokenizer, search or self.config.search)

    def require_match(self, other: "Run | Dataset") -> None:
        """Refuses a dataset or run whose pieces or features mean something else."""
        self.tokenizer.require_same(self.path, other.tokenizer, other.path)
        if self.features and other.features:
            self.features.require_same(self.path, other.features, other.path)
