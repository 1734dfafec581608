"""What a `prepare` job is asked to do."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import webencodings

from grounded_lm import limits
from grounded_lm import precision as precisions
from grounded_lm.errors import UserError
from grounded_lm.formats import columns as table_columns
from grounded_lm.storage import files

MAX_FRAME_RATE = 120
MIN_VOCABULARY_SIZE = 8
_PATHS = ("source", "out", "videos", "features", "tokenizer_from", "cache")
# These change how a job runs, and not the dataset that it makes.
_INCIDENTAL = ("out", "cache", "workers", "overwrite")


def _absolute(path: Any) -> str:
    return files.absolute(os.fspath(path)) if path else ""


@dataclasses.dataclass(frozen=True)
class Settings:
    """One field for each flag of `grounded-lm prepare`, which describes them."""

    source: str
    out: str = ""
    format: str = ""
    videos: str = ""
    features: str = ""
    text: tuple[str, ...] = ()
    encoding: str = "utf-8"
    language: str = ""
    keep_text_only: bool = False
    encoder: str = "dinov2-small"
    frame_rate: float | None = None  # None is 1, where nothing depends on knowing it.
    tokenizer: str = "wordpiece"
    tokenizer_from: str = ""
    vocabulary_size: int = 66_000
    min_count: int = 3
    cache: str = ""
    workers: int = 1
    overwrite: bool = False
    columns: str | Mapping[str, str] = ""
    max_frames: int | None = None  # None is the encoder's default.
    precision: str = precisions.AUTO

    def __post_init__(self) -> None:
        """Makes paths absolute, since workers start in other folders, and checks the values."""
        values: dict[str, Any] = {name: _absolute(getattr(self, name)) for name in _PATHS}
        texts = [self.text] if isinstance(self.text, str | os.PathLike) else self.text
        values["text"] = tuple(_absolute(path) for path in texts if path)
        values["encoder"] = os.fspath(self.encoder)
        chosen = table_columns.parse(self.columns)
        values["columns"] = self.columns if isinstance(self.columns, str) else chosen
        for name, value in values.items():
            object.__setattr__(self, name, value)
        self._check()

    def _check(self) -> None:
        if self.videos and self.features:
            raise UserError("give --videos or --features, not both.")
        if not 0 < self.rate <= MAX_FRAME_RATE:
            raise UserError(f"--frame_rate must be above 0 and at most {MAX_FRAME_RATE}.")
        if not 0 <= (self.max_frames or 0) <= limits.MAX_FRAMES:
            raise UserError(f"--max_frames must be from 1 to {limits.MAX_FRAMES:,}, or 0 for all.")
        if self.precision not in precisions.CHOICES:
            raise UserError(f"--precision must be one of {', '.join(precisions.CHOICES)}.")
        if self.vocabulary_size < MIN_VOCABULARY_SIZE:
            raise UserError(f"--vocabulary_size must be at least {MIN_VOCABULARY_SIZE}.")
        if self.min_count < 1 or self.workers < 1:
            raise UserError("--min_count and --workers must be at least 1.")
        if self.tokenizer not in ("wordpiece", "word"):
            raise UserError("--tokenizer must be wordpiece or word.")
        if webencodings.lookup(self.encoding) is None:
            raise UserError(
                f"there is no encoding {self.encoding!r}. Try utf-8, windows-1252 or shift_jis."
            )
        if len(self.text_folders()) != len(self.text):
            raise UserError("two --text files have the same name. Rename one.")
        for folder in self.text_folders():
            files.require_utf8(folder)

    @property
    def rate(self) -> float:
        return 1.0 if self.frame_rate is None else float(self.frame_rate)

    def paths(self) -> list[str]:
        return [getattr(self, name) for name in _PATHS] + list(self.text)

    def text_folders(self) -> dict[str, str]:
        """Each --text corpus, by the folder inside `out` that its dataset gets."""
        folders = {}
        for path in self.text:
            name, _ = os.path.splitext(os.path.basename(path))
            folders[f"text/{name}"] = path
        return folders

    def recipe(self) -> dict[str, Any]:
        """The settings that decide what the dataset holds."""
        values = dataclasses.asdict(self)
        values["frame_rate"] = self.rate
        values["text"] = list(self.text)
        values["columns"] = table_columns.parse(self.columns)
        return {name: value for name, value in values.items() if name not in _INCIDENTAL}
