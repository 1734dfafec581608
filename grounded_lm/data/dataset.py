"""A prepared dataset on disk. A reader keeps the version that it opened."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import os
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import IO, Any

import tensorflow as tf

from grounded_lm.data import records, sources
from grounded_lm.data.sources import Source
from grounded_lm.errors import FileError, UserError
from grounded_lm.storage import files
from grounded_lm.text.word_pieces import WordPieces
from grounded_lm.video.spec import FeatureSpec

SPLITS = ("train", "validation", "test")
INFO_FILE = "dataset.json"
SOURCES_FILE = "sources.jsonl"
PROBLEMS_FILE = "problems.jsonl"


@dataclasses.dataclass(frozen=True)
class Split:
    shards: Sequence[str] = ()  # File names inside the dataset's folder.
    clips: int = 0  # Records, with or without video.
    clips_with_video: int = 0
    texts: int = 0
    pieces: int = 0
    frames: int = 0
    shard_bytes: Sequence[int] = ()  # The size of each shard. Version 1 has none.


@dataclasses.dataclass(frozen=True)
class Dataset:
    path: str
    splits: Mapping[str, Split]  # Has all of SPLITS.
    features: FeatureSpec | None  # None for plain text.
    hash: str  # Of the records' content, whatever their order.
    problems: int = 0
    # The folder with the tokenizer, SOURCES_FILE and PROBLEMS_FILE. Version 1 has none.
    details: str = ""

    @classmethod
    def open(cls, path: str) -> "Dataset":
        """Checks that every shard is there. `prepare` spares them while the result is in use."""
        path = os.fspath(path)
        info_file = os.path.join(path, INFO_FILE)
        if not files.is_file(info_file):
            if not files.exists(path):
                raise UserError(f"{path} does not exist. Make a dataset with grounded-lm prepare.")
            raise UserError(
                f"{path} has no {INFO_FILE}, so it is not a finished dataset. "
                "Run grounded-lm prepare to its end."
            )
        files.require_utf8(path)
        with contextlib.ExitStack() as stack:
            dataset = cls.parse(path, stack.enter_context(files.open_held(info_file)))
            try:
                dataset.require_whole()
            except UserError:
                if not dataset._was_replaced():
                    raise
                return cls.open(path)
            weakref.finalize(dataset, stack.pop_all().close)
        return dataset

    @classmethod
    def parse(cls, path: str, stream: IO[bytes]) -> "Dataset":
        """Reads the INFO_FILE of the dataset at `path`, and no other file."""
        name = os.path.join(path, INFO_FILE)
        text = "\n".join(files.decode_lines(stream, name))
        info, _ = files.split_version(files.parse_json(text, name), name)
        try:
            splits = {split: Split(**info["splits"][split]) for split in SPLITS}
            features = FeatureSpec(**info["features"]) if info["features"] else None
            return cls(
                path, splits, features, info["hash"], info["problems"], info.get("details", "")
            )
        except (KeyError, TypeError) as error:
            raise UserError(f"{name} is damaged ({error}). Prepare the dataset again.") from error

    def __fspath__(self) -> str:
        return self.path

    def info(self) -> dict[str, Any]:
        """The content of INFO_FILE. Replacing that file is what publishes a version."""
        content = dataclasses.asdict(self)
        del content["path"]
        return content

    def _was_replaced(self) -> bool:
        try:
            with files.open_bytes(os.path.join(self.path, INFO_FILE)) as stream:
                return self.parse(self.path, stream) != self
        except UserError:
            return False

    def _lost(self, path: str) -> UserError:
        if self._was_replaced():
            return UserError(
                f"{self.path} was prepared again while this command was reading it, and the "
                "version that it opened is gone. Run the command again."
            )
        return UserError(f"{path} is corrupt or missing. Restore it, or prepare the dataset again.")

    def require_whole(self) -> None:
        with files.listing_once():
            for split in SPLITS:
                paths = self.shards(split)
                for path in paths:
                    if not files.is_file(path):
                        raise self._lost(path)
                sizes = [files.stamp(path).size for path in paths]
                listed = self.splits[split].shard_bytes
                for path, size, expected in zip(paths, sizes, listed, strict=False):
                    if size != expected:
                        raise self._lost(path)
                # Counting takes a call for each record, which is too slow in a bucket.
                if not listed and (0 in sizes or not files.is_remote(self.path)):
                    self._require_all_records(split, sizes)
        if not self.details:
            _ = self.tokenizer  # Its files' names do not tell one version from the next.

    def _require_all_records(self, split: str, sizes: Sequence[int]) -> None:
        counts = {}
        for path, size in zip(self.shards(split), sizes, strict=True):
            count = records.count(path, size)
            if count is None:
                raise self._lost(path)
            counts[path] = count
        if sum(counts.values()) != self.splits[split].clips:
            if 0 in sizes:
                raise self._lost(self.shards(split)[sizes.index(0)])
            raise self._miscounted(split, sum(counts.values()))

    def _miscounted(self, split: str, count: int) -> UserError:
        return UserError(
            f"the {split} shards in {self.path} hold {count:,} records, but {INFO_FILE} lists "
            f"{self.splits[split].clips:,}. Restore them, or prepare the dataset again."
        )

    def detail(self, name: str = "") -> str:
        """The path of a file in this version's folder of details."""
        return os.path.join(self.path, self.details, name)

    @contextlib.contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        try:
            yield
        except (tf.errors.DataLossError, tf.errors.NotFoundError) as error:
            raise self._lost(path) from error
        except FileError as error:
            if self._was_replaced():
                raise self._lost(path) from error
            raise

    @functools.cached_property
    def tokenizer(self) -> WordPieces:
        with self._reading(self.detail()):
            return WordPieces.load(self.detail())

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
            raise UserError(
                f"{self.path} has no texts in its {split} split, only in: {filled}. Prepare it "
                "with more videos (three fill every split), or give the rows a split column."
            )

    def read_shard(self, path: str) -> Iterator[records.Clip]:
        with self._reading(path):
            yield from records.read(path, self.width)

    def clips(self, split: str) -> Iterator[records.Clip]:
        """Streams a split in its stored order."""
        count = 0
        for shard in self.shards(split):
            for clip in self.read_shard(shard):
                count += 1
                yield clip
        if count != self.splits[split].clips:
            raise self._miscounted(split, count)

    @functools.cached_property
    def catalogue(self) -> list[Source]:
        """Every source that the dataset has, or once had."""
        if self.details:
            with self._reading(self.detail(SOURCES_FILE)):
                return sources.read(self.detail(SOURCES_FILE))
        clips = ((split, clip) for split in SPLITS for clip in self.clips(split))
        found = sources.from_records(clips)
        for source in found:
            if "train" in source.splits:
                source.trained_in = [self.hash]
        return found

    def sources(self, split: str) -> set[str]:
        """The `source_id`s of a split's videos. Lines of plain text need not be among them."""
        return {source.id for source in self.catalogue if split in source.splits}

    def fingerprints(self, dataset_hash: str = "") -> set[str]:
        """The keys of the training videos, which any dataset can look for with `among`.

        With a hash, they are those of that version, if it is this one or was of format 1.
        """
        if dataset_hash in ("", self.hash):
            trained = [source for source in self.catalogue if "train" in source.splits]
        else:
            trained = [source for source in self.catalogue if dataset_hash in source.trained_in]
        return sources.fingerprints(trained)

    def among(self, fingerprints: Collection[str], hashes: Collection[str] = ()) -> set[str]:
        """The sources that a run has trained on, by its datasets' fingerprints and hashes."""
        keys = set(fingerprints)
        for dataset_hash in hashes:
            keys |= self.fingerprints(dataset_hash)
        return sources.having(self.catalogue, keys)

    def shared_sources(self, split: str, other: str = "train") -> set[str]:
        """The videos of `split` that this dataset also has in `other`."""
        keys = sources.fingerprints(source for source in self.catalogue if other in source.splits)
        return sources.having(self.catalogue, keys) & self.sources(split)


@contextlib.contextmanager
def naming_bad_shards(datasets: Sequence[Dataset], splits: Sequence[str]) -> Iterator[None]:
    """Turns a read error from `tf.data` into one that names the shard."""
    try:
        yield
    except (tf.errors.DataLossError, tf.errors.NotFoundError):
        for dataset, split in itertools.product(datasets, splits):
            collections.deque(dataset.clips(split), maxlen=0)
        raise
