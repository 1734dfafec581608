"""What a `prepare` job is asked to do."""

import dataclasses
import os
from typing import Any

import webencodings

from grounded_lm.errors import UserError
from grounded_lm.storage import files

MAX_FRAME_RATE = 120
MIN_VOCABULARY_SIZE = 8
_PATHS = ("source", "out", "videos", "features", "tokenizer_from", "cache")
# These change how a job runs, and not the dataset that it makes.
_INCIDENTAL = ("out", "cache", "workers", "overwrite")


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
    frame_rate: float = 1.0
    tokenizer: str = "wordpiece"
    tokenizer_from: str = ""
    vocabulary_size: int = 66_000
    min_count: int = 3
    cache: str = ""
    workers: int = 1
    overwrite: bool = False

    def __post_init__(self) -> None:
        """Makes paths absolute, since workers start in other folders, and checks the values."""
        for name in _PATHS:
            if path := getattr(self, name):
                object.__setattr__(self, name, files.absolute(os.fspath(path)))
        object.__setattr__(self, "text", tuple(files.absolute(os.fspath(p)) for p in self.text))
        checks = {
            "give --videos or --features, not both": not (self.videos and self.features),
            f"--frame_rate must be above 0 and at most {MAX_FRAME_RATE}": (
                0 < self.frame_rate <= MAX_FRAME_RATE
            ),
            f"--vocabulary_size must be at least {MIN_VOCABULARY_SIZE}": (
                self.vocabulary_size >= MIN_VOCABULARY_SIZE
            ),
            "--min_count and --workers must be at least 1": min(self.min_count, self.workers) >= 1,
            "--tokenizer must be wordpiece or word": self.tokenizer in ("wordpiece", "word"),
            f"there is no encoding {self.encoding!r}. Try utf-8, windows-1252 or shift_jis": (
                webencodings.lookup(self.encoding) is not None
            ),
            "two --text files have the same name. Rename one": (
                len(self.text_folders()) == len(self.text)
            ),
        }
        for message, holds in checks.items():
            if not holds:
                raise UserError(f"{message}.")

    def text_folders(self) -> dict[str, str]:
        """Each --text corpus, by the folder inside `out` that its dataset gets."""
        return {f"text/{os.path.splitext(os.path.basename(p))[0]}": p for p in self.text}

    def recipe(self) -> dict[str, Any]:
        """The settings that decide what the dataset holds."""
        values = dataclasses.asdict(self) | {"text": list(self.text)}
        return {name: value for name, value in values.items() if name not in _INCIDENTAL}
