"""The second stage: the words of the training splits are counted, to learn a vocabulary from."""

import collections
import heapq
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import tensorflow as tf

from beam_pipelines.prepare import parts
from beam_pipelines.prepare.parts import Part
from grounded_lm.storage import files
from grounded_lm.text import splitting

WORD_GROUPS = 8
MAX_WORDS = 200_000  # The most frequent ones, from which the vocabulary is learned.


def _count_words(part: Part) -> Iterator[tuple[int, dict[str, int]]]:
    """The training words of a part. They travel in groups, as Beam's cost is per element."""
    texts: list[str] = []
    for sample in parts.read_samples(part, with_frames=False):
        if sample.split == "train":
            texts += sample.texts
    all_words = splitting.split_words(tf.constant(texts, tf.string)).values
    words, _, counts = tf.unique_with_counts(all_words)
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
    commonest = heapq.nlargest(MAX_WORDS // WORD_GROUPS, counts, lambda word: (counts[word], word))
    files.write_json_lines(f"{folder}/{group}.words", [{word: counts[word] for word in commonest}])


def read_counts(folder: str) -> dict[str, int]:
    paths = [path for path in files.walk(folder) if path.endswith(".words")]
    return _add_counts(files.read_json(path) for path in paths)


def count_here(all_parts: Sequence[Part], folder: str) -> None:
    """`CountWords` for a corpus that takes less time to count than a pipeline takes to start."""
    groups: dict[int, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for part in all_parts:
        for group, counts in _count_words(part):
            groups[group].update(counts)
    for keyed in groups.items():
        _save_counts(keyed, folder)


class CountWords(beam.PTransform):
    def __init__(self, all_parts: Sequence[Part], folder: str) -> None:
        super().__init__()
        self._parts, self._folder = all_parts, folder

    def expand(self, begin: Any) -> Any:
        return (
            begin
            | "Parts" >> beam.Create(self._parts)
            | "CountWords" >> beam.FlatMap(_count_words)
            | "AddCounts" >> beam.CombinePerKey(_add_counts)
            | "SaveCounts" >> beam.Map(_save_counts, self._folder)
        )
