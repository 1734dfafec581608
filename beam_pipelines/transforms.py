"""The Beam transforms of `prepare`. Each stage is one chain, which is what Dask can run."""

import collections
import heapq
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import tensorflow as tf
from apache_beam.ml.inference.base import ModelHandler, RunInference

from beam_pipelines import gathering, shards, work
from beam_pipelines.work import Part
from grounded_lm.storage import files
from grounded_lm.text import word_pieces
from grounded_lm.video import encoders

WORD_GROUPS = 8
MAX_WORDS = 200_000  # The most frequent ones, from which the vocabulary is learned.


class EncoderHandler(ModelHandler):
    """Loads the encoder once for each worker process.

    An element is a part, whose frames are decoded and batched inside `run_inference`. Were
    frames the elements, a runner could hold a whole decoded video between two steps.
    """

    def __init__(self, options: gathering.Options) -> None:
        super().__init__()
        self._options = options

    def load_model(self) -> encoders.Encoder | None:
        return encoders.load_for(self._options.cache.spec) if self._options.cache else None

    def should_skip_batching(self) -> bool:
        return True

    def run_inference(
        self, batch: Sequence[Part], model: encoders.Encoder | None, inference_args: Any = None
    ) -> Sequence[Part]:
        for part in batch:
            gathering.Gatherer(part, self._options, model).run()
        return batch


def _count_words(part: Part) -> Iterator[tuple[int, dict[str, int]]]:
    """The training words of a part. They travel in groups, as Beam's cost is per element."""
    texts = [text for s in work.read_samples(part) if s.split == "train" for text in s.texts]
    words, _, counts = tf.unique_with_counts(
        word_pieces.split_words(tf.constant(texts, tf.string)).values
    )
    groups: dict[int, dict[str, int]] = collections.defaultdict(dict)
    for word, count in zip(words.numpy(), counts.numpy().tolist(), strict=True):
        groups[zlib.crc32(word) % WORD_GROUPS][word.decode()] = count
    yield from groups.items()


def _add_counts(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: collections.Counter[str] = collections.Counter()
    for more in counts:
        total.update(more)
    return dict(total)


def _save_counts(keyed: tuple[int, Mapping[str, int]], folder: str) -> None:
    group, counts = keyed
    top = heapq.nlargest(MAX_WORDS // WORD_GROUPS, counts.items(), lambda item: item[::-1])
    files.write_json_lines(f"{folder}/{group}.words", [dict(top)])


def read_counts(folder: str) -> dict[str, int]:
    paths = [path for path in files.walk(folder) if path.endswith(".words")]
    return _add_counts(work.read_summary(path) for path in paths)


class Gather(beam.PTransform):
    """Gives every row its frames and, if there is a `words_folder`, counts the training words."""

    def __init__(
        self, parts: Sequence[Part], options: gathering.Options, words_folder: str
    ) -> None:
        super().__init__()
        self._parts, self._options, self._words_folder = parts, options, words_folder

    def expand(self, begin: Any) -> Any:
        gathered = (
            begin
            | "Parts" >> beam.Create([[part] for part in self._parts])
            | "Encode" >> RunInference(EncoderHandler(self._options))
        )
        if not self._words_folder:
            return gathered
        return (
            gathered
            | "CountWords" >> beam.FlatMap(_count_words)
            | "AddCounts" >> beam.CombinePerKey(_add_counts)
            | "SaveCounts" >> beam.Map(_save_counts, self._words_folder)
        )


class WriteShards(beam.PTransform):
    """Tokenizes and aligns the samples, and shuffles them into shards by a hash of their ids."""

    def __init__(self, parts: Sequence[Part], writer: shards.Writer) -> None:
        super().__init__()
        self._parts, self._writer = parts, writer

    def expand(self, begin: Any) -> Any:
        return (
            begin
            | "Parts" >> beam.Create(self._parts)
            | "Serialize" >> beam.FlatMap(self._writer.serialize)
            | "ByShard" >> beam.GroupByKey()
            | "Write" >> beam.Map(self._writer.write)
        )
