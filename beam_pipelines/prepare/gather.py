"""The first stage: every row gets its frames, and every video the keys of its content."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.ml.inference.base import ModelHandler, RunInference

from beam_pipelines.prepare import frames, parts, progress
from beam_pipelines.prepare.frames import Framed, Video
from beam_pipelines.prepare.parts import NO_FOOTAGE, Part, Sample
from grounded_lm.data import alignment, sources, splits
from grounded_lm.data.dataset import Dataset
from grounded_lm.data.recognition import Footage
from grounded_lm.formats.rows import Row, timed_words
from grounded_lm.storage import files
from grounded_lm.video import encoders, extraction, sampling
from grounded_lm.video.feature_cache import FeatureCache


@dataclasses.dataclass(frozen=True)
class Options:
    frame_rate: float
    max_frames: int
    keep_text_only: bool
    cache: FeatureCache | None  # None where there is no video to encode.
    dataset: Dataset | None  # If that is what the source is.
    progress_folder: str


@dataclasses.dataclass
class Summary:
    """What the launcher learns of a part."""

    footage: list[Footage] = dataclasses.field(default_factory=list)
    # For each footage, the clips and bytes of its rows that name no split.
    loose: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    lines: list[str] = dataclasses.field(default_factory=list)  # Up to ENOUGH_SOURCES names.
    # The other rows' "SPLIT clips" and "SPLIT bytes", all "texts", and the videos by their fate.
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    widths: dict[str, str] = dataclasses.field(default_factory=dict)  # A file of each width.
    overrun: str = ""
    problems: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    @classmethod
    def read(cls, part: Part) -> "Summary":
        summary = cls(**files.read_json(part.summary_file))
        summary.footage = [Footage(**fields) for fields in vars(summary)["footage"]]
        return summary


def _clean(name: str) -> str:
    """A record holds only UTF-8, which a file's name need not be."""
    return name.encode(errors="replace").decode()


def _word_frames(row: Row, moments: Sequence[int]) -> list[list[int]]:
    found: list[list[int]] = []
    for text, times, offsets in zip(row.texts, row.word_times, row.word_offsets, strict=True):
        if times and moments:
            timed = [sampling.frame_at(moments, time) for time in times]
            found.append(alignment.by_written_word(text, timed_words(text, offsets), timed))
        else:
            found.append([])
    return found


def _sample(framed: Framed, footage: int) -> Sample:
    row = framed.row
    return Sample(
        id=_clean(row.id),
        split=row.split,
        source_id=_clean(row.source_id),
        footage=footage,
        video=_clean(row.media) if framed.moments else "",
        start=row.start,
        end=row.end,
        texts=row.texts,
        word_frames=_word_frames(row, framed.moments),
        frames=framed.frames,
    )


def _is_line(row: Row) -> bool:
    """Whether a row is plain text, which names no video and no source but itself."""
    return not row.media and not row.problem and row.source_id in ("", row.id)


class Gatherer:
    """Writes one part's samples, and its summary."""

    def __init__(self, part: Part, options: Options, encoder: encoders.Encoder | None) -> None:
        self._part, self._options, self._encoder = part, options, encoder
        self._reported = 0.0
        self._summary = Summary()

    def run(self) -> None:
        samples = self._from_shard() if self._part.shard else self._from_rows()
        parts.write_samples(self._part, map(self._count, samples))
        footage = [dataclasses.asdict(each) for each in self._summary.footage]
        content = vars(self._summary) | {"footage": footage}
        files.write_json_lines(self._part.summary_file, [content])
        self._report(self._part.size - self._reported)

    def _report(self, rows: float) -> None:
        self._reported += rows
        progress.reporter(self._options.progress_folder).add(rows)

    def _count(self, sample: Sample) -> Sample:
        summary, split = self._summary, sample.split
        summary.counts["texts"] += len(sample.texts)
        if len(sample.frames):
            summary.widths.setdefault(str(sample.frames.shape[1]), sample.video)
        if not split and sample.footage == NO_FOOTAGE:
            split = splits.by_hash(sample.line_name)
            if len(summary.lines) < splits.ENOUGH_SOURCES and sample.line_name not in summary.lines:
                summary.lines.append(sample.line_name)
        if split:
            summary.counts[f"{split} clips"] += 1
            summary.counts[f"{split} bytes"] += sample.record_bytes
        return sample

    def _from_shard(self) -> Iterator[Sample]:
        assert self._part.shard and self._options.dataset
        split, path = self._part.shard
        for clip in self._options.dataset.read_shard(path):
            fields = {name: getattr(clip, name) for name in Sample._fields if hasattr(clip, name)}
            yield Sample(split=split, footage=NO_FOOTAGE, **fields)

    def _from_rows(self) -> Iterator[Sample]:
        assert self._part.rows
        with_media, without_media = [], []
        for fields in self._part.rows.read():
            row = Row(*fields)
            if _is_line(row):
                yield _sample(Framed(row), NO_FOOTAGE)
            elif row.media and not row.problem:
                with_media.append(row)
            else:
                without_media.append(Framed(row))
        yield from self._from_video(Video(without_media))
        for video in self._read(with_media):
            self._summary.counts[f"videos {video.origin}"] += 1
            self._summary.counts["videos overrun"] += bool(video.overrun)
            self._summary.counts["videos"] += 1
            self._summary.overrun = self._summary.overrun or video.overrun
            yield from self._from_video(video)

    def _read(self, rows: Sequence[Row]) -> Iterator[Video]:
        videos = [list(group) for _, group in itertools.groupby(rows, lambda row: row.media)]
        options = self._options
        if not options.cache:
            return frames.from_features(videos, options.frame_rate, options.max_frames)

        def on_frame(request: extraction.Request) -> None:
            self._report(len(request.spans) / request.to_encode)

        assert self._encoder
        return frames.from_videos(videos, self._encoder, options.cache, on_frame)

    def _is_kept(self, row: Row) -> bool:
        if not row.problem:
            return True
        kept = self._options.keep_text_only and bool(row.texts)
        self._summary.problems.append(parts.problem(row.where, row.id, row.problem, kept))
        return kept

    def _from_video(self, video: Video) -> Iterator[Sample]:
        by_name = collections.defaultdict(list)
        for framed in video.rows:
            if self._is_kept(framed.row):
                by_name[_clean(framed.row.source_id or framed.row.id)].append(framed)
        for name, rows in by_name.items():
            samples = [_sample(framed, len(self._summary.footage)) for framed in rows]
            self._add_footage(name, video.key, samples)
            yield from samples

    def _add_footage(self, name: str, key: str, samples: Sequence[Sample]) -> None:
        footage = Footage(name, texts=sum(len(sample.texts) for sample in samples))
        footage.splits = sorted({sample.split for sample in samples})
        footage.cuts = splits.time_cuts(sample.start for sample in samples)
        seen = [sample for sample in samples if len(sample.frames)]
        if seen:
            digests = sum(sources.frames_digest(sample.frames) for sample in seen)
            footage.keys = [key, sources.frames_key(digests)]
            footage.is_named = not sources.is_file_name(name, seen[0].video)
        loose = [sample.record_bytes for sample in samples if not sample.split]
        self._summary.footage.append(footage)
        self._summary.loose.append((len(loose), sum(loose)))


class EncoderHandler(ModelHandler):
    """Loads the encoder once for each worker process.

    An element is a part, whose frames are decoded and batched inside `run_inference`. Were
    frames the elements, a runner could hold a whole decoded video between two steps.
    """

    def __init__(self, options: Options) -> None:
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
            Gatherer(part, self._options, model).run()
        return batch


class Gather(beam.PTransform):
    def __init__(self, all_parts: Sequence[Part], options: Options) -> None:
        super().__init__()
        self._parts, self._options = all_parts, options

    def expand(self, begin: Any) -> Any:
        return (
            begin
            | "Parts" >> beam.Create([[part] for part in self._parts])
            | "Encode" >> RunInference(EncoderHandler(self._options))
        )
