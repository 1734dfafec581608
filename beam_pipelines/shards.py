"""The second stage's work: samples become records, and records become shards."""

import collections
import dataclasses
import functools
import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from beam_pipelines import progress, splits, work
from beam_pipelines.work import Part, Sample
from grounded_lm import limits
from grounded_lm.data import records, sentences
from grounded_lm.errors import UserError
from grounded_lm.storage import files
from grounded_lm.text.word_pieces import WordPieces

SHARD_BYTES = 32 << 20
_BATCH_CLIPS = 4_096


@dataclasses.dataclass(frozen=True)
class Shard:
    corpus: str
    split: str
    index: int
    count: int  # Of the shards in its split.

    @property
    def name(self) -> str:
        return f"{self.split}-{self.index:05d}-of-{self.count:05d}.tfrecord"


def divide(corpus: str, split: str, clips: int, size: int) -> list[Shard]:
    """Enough shards to bound their size, and up to eight so that readers can interleave them."""
    count = min(max(math.ceil(size / SHARD_BYTES), min(clips // 64, 8)), clips)
    return [Shard(corpus, split, index, count) for index in range(count)]


@dataclasses.dataclass
class Bundle:
    """Records on their way to one shard, each after the hash that orders it."""

    records: list[tuple[int, bytes]] = dataclasses.field(default_factory=list)
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    problems: list[dict[str, Any]] = dataclasses.field(default_factory=list)


def load_tokenizer(owner: str) -> WordPieces:
    names = ("tokenizer/tokenizer.json", "tokenizer/vocabulary.txt")
    with files.local_folder(owner, names) as local:
        return WordPieces.load(local)


@functools.lru_cache(maxsize=1)
def _shared_tokenizer(owner: str, content_hash: str) -> WordPieces:
    return load_tokenizer(owner)


def _tokenize(
    tokenizer: WordPieces, samples: Sequence[Sample]
) -> Iterator[tuple[list[int], list[int]]]:
    """The pieces of each text in turn, and the frame of each piece."""
    texts = [text for sample in samples for text in sample.texts]
    word_frames = [frames for sample in samples for frames in sample.word_frames]
    num_frames = [len(sample.frames) for sample in samples for _ in sample.texts]
    return zip(*sentences.align(tokenizer, texts, word_frames, num_frames), strict=True)


def _add(bundle: Bundle, order: int, sample: Sample, tokenized: Iterator[Any]) -> None:
    kept = []
    for text, word_frames in zip(sample.texts, sample.word_frames, strict=True):
        pieces, piece_frames = next(tokenized)
        if len(pieces) <= limits.MAX_PIECES:
            kept.append((text, pieces, piece_frames, word_frames))
        else:
            reason = f"a text has {len(pieces):,} pieces, over the limit of {limits.MAX_PIECES:,}"
            bundle.problems.append(work.problem(f"{text[:40]}...", sample.id, reason))
    if not kept:
        return
    texts, pieces, piece_frames, timed = zip(*kept, strict=True)
    clip = records.Clip(
        sample.id, sample.source_id, sample.frames, texts, pieces, piece_frames, timed,
        sample.video, sample.start, sample.end,
    )  # fmt: skip
    bundle.records.append((order, records.serialize(clip)))
    bundle.counts["clips"] += 1
    bundle.counts["clips_with_video"] += len(clip.frames) > 0
    bundle.counts["texts"] += len(texts)
    bundle.counts["pieces"] += sum(map(len, pieces))
    bundle.counts["frames"] += len(clip.frames)


@dataclasses.dataclass(frozen=True)
class Writer:
    """Writes some or all of a job's shards, by their numbers, into the folder `staged`."""

    staged: str
    tokenizer_hash: str
    shards: Mapping[int, Shard]
    progress_folder: str

    def summary_file(self, number: int) -> str:
        return f"{self.staged}-summaries/{number}"

    def _batches(self, part: Part) -> Iterator[list[tuple[int, int, Sample]]]:
        """The part's samples that belong in these shards, each after its shard and its order."""
        own = {n: shard for n, shard in self.shards.items() if shard.corpus == part.corpus}
        counts = {shard.split: shard.count for shard in own.values()}
        numbers = {(shard.split, shard.index): number for number, shard in own.items()}
        batch, size = [], 0
        for sample in work.read_samples(part) if own else ():
            order = splits.stable_hash(f"shard {sample.id}")
            number = numbers.get((sample.split, order % counts.get(sample.split, 1)))
            if number is not None:
                batch.append((number, order, sample))
                size += sample.frames.nbytes
            if len(batch) == _BATCH_CLIPS or size > SHARD_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def serialize(self, part: Part) -> Iterator[tuple[int, Bundle]]:
        tokenizer = _shared_tokenizer(self.staged, self.tokenizer_hash)
        reporter = progress.Reporter(self.progress_folder, f"{part.stem}-{min(self.shards)}")
        done = 0
        for batch in self._batches(part):
            tokenized = _tokenize(tokenizer, [sample for _, _, sample in batch])
            bundles: dict[int, Bundle] = collections.defaultdict(Bundle)
            for number, order, sample in batch:
                _add(bundles[number], order, sample, tokenized)
            yield from bundles.items()
            done += len(batch)
        reporter.update(done, final=True)

    def write(self, keyed: tuple[int, Iterable[Bundle]]) -> None:
        number, bundles = keyed
        whole, shard = Bundle(), self.shards[number]
        for bundle in bundles:
            whole.records += bundle.records
            whole.counts.update(bundle.counts)
            whole.problems += bundle.problems
        path = "/".join(filter(None, [self.staged, shard.corpus, shard.name]))
        checksum = 0  # A sum, so that it does not depend on the records' order or their shards.
        try:
            with files.writing(path) as local, tf.io.TFRecordWriter(local) as writer:
                for _, record in sorted(whole.records):
                    writer.write(record)
                    checksum += int.from_bytes(hashlib.sha256(record).digest(), "big")
        except tf.errors.OpError as error:
            raise UserError(f"{path} cannot be written: {error.message}.") from error
        problems = sorted(whole.problems, key=lambda problem: (problem["id"], problem["where"]))
        summary = {"counts": whole.counts, "checksum": checksum, "problems": problems}
        files.write_json_lines(self.summary_file(number), [summary])
