"""A prepared dataset on disk."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.util import deprecation

from grounded_lm.data import records
from grounded_lm.errors import UserError
from grounded_lm.storage import files
from grounded_lm.text.word_pieces import WordPieces
from grounded_lm.video.spec import FeatureSpec

SPLITS = ("train", "validation", "test")
INFO_FILE = "dataset.json"


@dataclasses.dataclass(frozen=True)
class Split:
    shards: Sequence[str] = ()  # File names inside the dataset's folder.
    clips: int = 0  # Records, with or without video.
    clips_with_video: int = 0
    texts: int = 0
    pieces: int = 0
    frames: int = 0


@dataclasses.dataclass(frozen=True)
class Dataset:
    path: str
    splits: Mapping[str, Split]  # Has all of SPLITS.
    features: FeatureSpec | None  # None for plain text.
    hash: str  # Of the records' content, whatever their order.
    problems: int = 0

    @classmethod
    def open(cls, path: str) -> "Dataset":
        if not files.exists(path):
            raise UserError(f"{path} does not exist. Make a dataset with grounded-lm prepare.")
        if not files.exists(os.path.join(path, INFO_FILE)):
            raise UserError(
                f"{path} has no {INFO_FILE}, so it is not a finished dataset. "
                "Run grounded-lm prepare to its end."
            )
        info = files.read_versioned(os.path.join(path, INFO_FILE))
        splits = {name: Split(**split) for name, split in info["splits"].items()}
        features = FeatureSpec(**info["features"]) if info["features"] else None
        return cls(path, splits, features, info["hash"], info["problems"])

    def info(self) -> dict[str, Any]:
        """The content of INFO_FILE, which is written last to mark the dataset complete."""
        return {name: value for name, value in dataclasses.asdict(self).items() if name != "path"}

    @functools.cached_property
    def tokenizer(self) -> WordPieces:
        return WordPieces.load(self.path)

    @property
    def width(self) -> int:
        return self.features.width if self.features else 0

    def shards(self, split: str) -> list[str]:
        if split not in SPLITS:
            raise UserError(f"there is no split {split!r}. Choose from {', '.join(SPLITS)}.")
        return [os.path.join(self.path, name) for name in self.splits[split].shards]

    def require(self, split: str) -> None:
        if not self.shards(split) or not self.splits[split].texts:
            filled = ", ".join(name for name in SPLITS if self.splits[name].texts)
            raise UserError(f"{self.path} has no texts in its {split} split, only in: {filled}.")

    def clips(self, split: str) -> Iterator[records.Clip]:
        """Streams a split in its stored order."""
        count = 0
        for shard in self.shards(split):
            try:
                with deprecation.silence():  # Its replacement, tf.data, is slower from Python.
                    stored = tf.compat.v1.io.tf_record_iterator(shard)
                for record in stored:
                    count += 1
                    yield records.deserialize(record, self.width)
            except (tf.errors.DataLossError, tf.errors.NotFoundError) as error:
                raise UserError(
                    f"{shard} is corrupt or missing. Restore it, or prepare the dataset again."
                ) from error
        if count != self.splits[split].clips:
            raise UserError(
                f"the {split} shards in {self.path} hold {count:,} records, but {INFO_FILE} lists "
                f"{self.splits[split].clips:,}. Restore them, or prepare the dataset again."
            )


@contextlib.contextmanager
def naming_bad_shards(datasets: Sequence[Dataset], splits: Sequence[str]) -> Iterator[None]:
    """Turns a read error from `tf.data` into one that names the shard."""
    try:
        yield
    except (tf.errors.DataLossError, tf.errors.NotFoundError):
        for dataset, split in itertools.product(datasets, splits):
            collections.deque(dataset.clips(split), maxlen=0)
        raise
