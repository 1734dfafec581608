"""The third stage: samples become records, and records become shards."""

import collections
import dataclasses
import functools
import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
import tensorflow as tf

from beam_pipelines.prepare import parts, progress, shuffle
from beam_pipelines.prepare.parts import Part, Sample
from beam_pipelines.prepare.shuffle import Entry
from grounded_lm import limits
from grounded_lm.data import publishing, records, sentences, splits
from grounded_lm.errors import UserError
from grounded_lm.storage import files
from grounded_lm.text.word_pieces import WordPieces

SHARD_BYTES = 32 << 20
_BATCH_CLIPS = 4_096
_INTERLEAVED_SHARDS = 8


class Shards(NamedTuple):
    """The shards of one split. A job numbers all of its shards in one sequence."""

    folder: str
    split: str
    first: int
    size: int

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + self.size)


def count_shards(clips: int, size: int) -> int:
    """Enough to bound their size, and a few more so that readers can interleave them."""
    wanted = max(math.ceil(size / SHARD_BYTES), min(clips // 64, _INTERLEAVED_SHARDS))
    return max(min(wanted, clips), 1)


@functools.lru_cache(maxsize=1)
def _tokenizer(folder: str) -> WordPieces:
    return WordPieces.load(folder)


def _batches(part: Part) -> Iterator[list[Sample]]:
    batch, size = [], 0
    for sample in parts.read_samples(part):
        batch.append(sample)
        size += sample.record_bytes
        if len(batch) == _BATCH_CLIPS or size > SHARD_BYTES // 4:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _clips(
    tokenizer: WordPieces, samples: Sequence[Sample], problems: list[dict[str, Any]]
) -> Iterator[records.Clip]:
    """Tokenizes and aligns. A text with too many pieces is left out, and added to `problems`."""
    texts: list[str] = []
    word_frames: list[Sequence[int]] = []
    num_frames: list[int] = []
    for sample in samples:
        texts += sample.texts
        word_frames += sample.word_frames
        num_frames += [len(sample.frames)] * len(sample.texts)
    pieces, piece_frames = sentences.align(tokenizer, texts, word_frames, num_frames)
    first = 0
    for sample in samples:
        kept = []
        for index in range(first, first + len(sample.texts)):
            count = len(pieces[index])
            if count <= limits.MAX_PIECES:
                kept.append(index)
            else:
                reason = f"a text has {count:,} pieces, over the limit of {limits.MAX_PIECES:,}"
                problems.append(parts.problem(f"{texts[index][:40]}...", sample.id, reason))
        first += len(sample.texts)
        yield records.Clip(
            id=sample.id,
            source_id=sample.source_id,
            frames=sample.frames,
            texts=[texts[index] for index in kept],
            pieces=[pieces[index] for index in kept],
            piece_frames=[piece_frames[index] for index in kept],
            word_frames=[word_frames[index] for index in kept],
            video=sample.video,
            start=sample.start,
            end=sample.end,
        )


def _entry(clip: records.Clip) -> Entry:
    order = splits.stable_hash(f"shard {clip.id}")
    pieces = sum(map(len, clip.pieces))
    return Entry(order, len(clip.texts), pieces, len(clip.frames), records.serialize(clip))


def _write_records(path: str, entries: Sequence[Entry]) -> int:
    """Gives the file's size."""
    try:
        with files.writing(path) as local:
            with tf.io.TFRecordWriter(local) as writer:
                for entry in entries:
                    writer.write(entry.record)
            return os.path.getsize(local)
    except tf.errors.OpError as error:
        raise UserError(f"{path} cannot be written: {error.message}.") from error


@dataclasses.dataclass(frozen=True)
class Writer:
    """Writes shards straight to their final names, which no published version has a claim on."""

    work_folder: str  # Holds the tokenizer, and gets a summary of each shard.
    shards: Mapping[tuple[str, str], Shards]  # By corpus and split.
    progress_folder: str

    def summary_file(self, number: int) -> str:
        return f"{self.work_folder}/written/shard-{number}"

    def problems_file(self, part: Part) -> str:
        return f"{self.work_folder}/written/part-{os.path.basename(part.stem)}"

    def serialize(self, part: Part) -> Iterator[tuple[int, bytes]]:
        """Yields bundles of packed entries, each after the number of its shard."""
        tokenizer = _tokenizer(self.work_folder)
        problems: list[dict[str, Any]] = []
        for batch in _batches(part):
            bundles: dict[int, bytearray] = collections.defaultdict(bytearray)
            for sample, clip in zip(batch, _clips(tokenizer, batch, problems), strict=True):
                if clip.texts:
                    entry, shards = _entry(clip), self.shards[part.corpus, sample.split]
                    bundles[shards.first + entry.order % shards.size] += entry.pack()
            for number, bundle in bundles.items():
                yield number, bytes(bundle)
        if problems:
            files.write_json_lines(self.problems_file(part), problems)
        progress.reporter(self.progress_folder).add(part.size)

    def write(self, keyed: tuple[int, Iterable[bytes]]) -> None:
        number, bundles = keyed
        entries = sorted(entry for bundle in bundles for entry in shuffle.unpack(bundle))
        checksum = 0  # A sum, so that it does not depend on the records' order or their shards.
        for entry in entries:
            checksum += int.from_bytes(hashlib.sha256(entry.record).digest(), "big")
        [shards] = [each for each in self.shards.values() if number in each.numbers]
        content_hash = hashlib.sha256(str(checksum).encode()).hexdigest()
        name = publishing.shard_name(shards.split, number - shards.first, shards.size, content_hash)
        size = _write_records(f"{shards.folder}/{name}", entries)
        counts = {
            "clips": len(entries),
            "clips_with_video": sum(entry.frames > 0 for entry in entries),
            "texts": sum(entry.texts for entry in entries),
            "pieces": sum(entry.pieces for entry in entries),
            "frames": sum(entry.frames for entry in entries),
        }
        summary = {"name": name, "bytes": size, "checksum": checksum, "counts": counts}
        files.write_json_lines(self.summary_file(number), [summary])


class WriteShards(beam.PTransform):
    """Tokenizes and aligns the samples, and shuffles them into shards by a hash of their ids."""

    def __init__(self, all_parts: Sequence[Part], writer: Writer, spill_folder: str) -> None:
        super().__init__()
        self._parts, self._writer, self._spill_folder = all_parts, writer, spill_folder

    def expand(self, begin: Any) -> Any:
        return (
            begin
            | "Parts" >> beam.Create(self._parts)
            | "Serialize" >> beam.FlatMap(self._writer.serialize)
            | "ByShard" >> shuffle.ByShard(self._spill_folder)
            | "Write" >> beam.Map(self._writer.write)
        )
