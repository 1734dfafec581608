"""The first stage's work on one part: every row gets its frames, or a recorded reason."""

import collections
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from beam_pipelines import plan, progress, splits, work
from beam_pipelines.feature_cache import FeatureCache
from beam_pipelines.work import Part, Sample
from grounded_lm.data import alignment, records
from grounded_lm.errors import MediaError, UserError
from grounded_lm.formats import feature_files
from grounded_lm.formats.rows import Row
from grounded_lm.storage import files
from grounded_lm.video import extraction, sampling
from grounded_lm.video.encoders import Encoder

# A row with its moments and frames. One without frames is plain text or has a `problem`.
_Outcome = tuple[Row, Sequence[int], np.ndarray]
_Segmenter = Callable[[sampling.Span], tuple[list[int], np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Options:
    frame_rate: float
    keep_text_only: bool
    cache: FeatureCache | None  # None where there is no video to encode.
    progress_folder: str


def _failed(row: Row, error: MediaError) -> _Outcome:
    return row._replace(problem=f"{row.media} {error.reason}"), (), work.NO_FRAMES


def _cut(rows: Sequence[Row], segment: _Segmenter) -> Iterator[_Outcome]:
    for row in rows:
        try:
            yield row, *segment((row.start, row.end))
        except MediaError as error:
            yield _failed(row, error)


def _word_frames(row: Row, moments: Sequence[int]) -> list[list[int]]:
    frames = []
    for text, times in zip(row.texts, row.word_times, strict=True):
        found = [sampling.frame_at(moments, t) for t in times] if moments else []
        frames.append(alignment.by_written_word(text, text.split(), found))
    return frames


class Gatherer:
    """Writes one part's samples, and a summary of them for the launcher."""

    def __init__(self, part: Part, options: Options, encoder: Encoder | None) -> None:
        self._part, self._options, self._encoder = part, options, encoder
        self._reporter = progress.Reporter(options.progress_folder, part.stem)
        self._done = 0
        self._problems: list[dict[str, Any]] = []
        self._sources: set[int] = set()
        self._counts: collections.Counter[str] = collections.Counter()
        self._widths: dict[int, str] = {}

    def run(self) -> None:
        samples = self._from_shard(*self._part.shard) if self._part.shard else self._from_rows()
        work.write_samples(self._part, map(self._count, samples))
        summary = {
            "problems": self._problems,
            "sources": sorted(self._sources),
            "counts": self._counts,
            "widths": self._widths,
        }
        files.write_json_lines(self._part.summary_file, [summary])
        self._reporter.update(self._part.size, final=True)

    def _count(self, sample: Sample) -> Sample:
        self._counts[f"{sample.split} clips"] += 1
        # A record spends about two bytes on each character, and some on its field names.
        size = sample.frames.nbytes + 2 * sum(map(len, sample.texts)) + 300
        self._counts[f"{sample.split} bytes"] += size
        if len(sample.frames):
            self._widths.setdefault(sample.frames.shape[1], sample.video)
        return sample

    def _from_shard(self, path: str, split: str, width: int) -> Iterator[Sample]:
        with files.local_file(path) as local:
            try:
                for record in tf.compat.v1.io.tf_record_iterator(local):
                    clip = records.deserialize(record, width)
                    yield Sample._make([split, *(getattr(clip, f) for f in Sample._fields[1:])])
            except (tf.errors.DataLossError, tf.errors.NotFoundError) as error:
                raise UserError(f"{path} is corrupt or missing. Restore it.") from error

    def _from_rows(self) -> Iterator[Sample]:
        rows = [Row(*fields) for fields in files.read_json_lines(self._part.rows_file)]
        plain = ((r, (), work.NO_FRAMES) for r in rows if r.problem or not r.media)
        with_media = (row for row in rows if row.media and not row.problem)
        groups = [list(group) for _, group in itertools.groupby(with_media, lambda r: r.media)]
        read = self._from_videos if self._options.cache else self._from_features
        for row, moments, frames in itertools.chain(plain, read(groups)):
            if row.problem:
                kept = self._options.keep_text_only and bool(row.texts)
                self._problems.append(work.problem(row.where, row.id, row.problem, kept))
                if not kept:
                    continue
            split = row.split
            if not split:
                source = plan.source_hash(row)
                split = splits.choose(source, self._part.split_exceptions)
                if len(self._sources) < splits.ENOUGH_SOURCES:
                    self._sources.add(source)
            names = (row.id, row.source_id or row.id, row.media if moments else "")
            clip, source_id, video = (name.encode(errors="replace").decode() for name in names)
            word_frames = _word_frames(row, moments)
            yield Sample(
                split, clip, source_id, video, row.start, row.end, row.texts, word_frames, frames
            )

    def _from_features(self, groups: Sequence[Sequence[Row]]) -> Iterator[_Outcome]:
        rate = self._options.frame_rate
        by_file = itertools.groupby(
            groups, lambda rows: feature_files.split_address(rows[0].media)[0]
        )
        for path, videos in by_file:
            with files.local_file(path) as local:
                for rows in videos:
                    try:
                        values = feature_files.read(local + rows[0].media[len(path) :])
                    except MediaError as error:
                        yield from [_failed(row, error) for row in rows]
                        continue
                    yield from _cut(
                        rows, functools.partial(sampling.stored_segment, path, values, rate=rate)
                    )

    def _from_videos(self, groups: Sequence[Sequence[Row]]) -> Iterator[_Outcome]:
        cache, encoder = self._options.cache, self._encoder
        assert cache and encoder
        entries: collections.deque[str] = collections.deque()

        def requests() -> Iterator[extraction.Request]:
            for rows in groups:
                path = rows[0].media
                spans = [(row.start, row.end) for row in rows]
                request = extraction.Request(path, spans, self._options.frame_rate)
                entries.append("")
                # A remote video is copied only if it is needed, and for as long as it is decoded.
                with contextlib.ExitStack() as stack:
                    try:
                        entries[-1] = cache.entry(path)
                        cache.restore(entries[-1], request)
                        if not request.is_complete():
                            request.path = stack.enter_context(files.local_file(path))
                    except (OSError, UserError) as error:
                        request.error = MediaError(path, f"cannot be read ({error})")
                    yield request

        def on_frame(request: extraction.Request) -> None:
            share = request.encoded / request.to_encode
            self._reporter.update(self._done + share * len(request.spans))

        finished = extraction.extract(encoder, requests(), on_frame)
        for rows, request in zip(groups, finished, strict=True):
            entry = entries.popleft()
            if request.encoded:
                cache.save(entry, request)
            self._counts["videos encoded"] += bool(request.encoded)
            self._counts["videos reused"] += bool(request.features and not request.encoded)
            self._done += len(rows)
            yield from _cut(rows, request.segment)
