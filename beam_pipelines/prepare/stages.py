"""Runs one job's stages: gather, assign, count, write and publish."""

import contextlib
import dataclasses
import math
import os
import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import TextIO

from beam_pipelines.prepare import (
    count,
    features,
    gather,
    output_folder,
    parts,
    plan,
    progress,
    publish,
    write,
)
from beam_pipelines.prepare.assign import Corpus
from beam_pipelines.prepare.parts import Part
from beam_pipelines.prepare.plan import MAIN
from beam_pipelines.runners import Runner
from beam_pipelines.settings import Settings
from grounded_lm.data import publishing, splits
from grounded_lm.data.dataset import INFO_FILE, SPLITS, Dataset
from grounded_lm.data.sources import Source
from grounded_lm.errors import FileError, UserError
from grounded_lm.formats.sorted_rows import SortedRows
from grounded_lm.storage import files
from grounded_lm.text import vocabulary
from grounded_lm.text.word_pieces import WordPieces
from grounded_lm.video.feature_cache import FeatureCache
from grounded_lm.video.spec import FeatureSpec

_PARALLEL_PARTS = 32
_SMALL_JOB_TEXTS = 100_000


@dataclasses.dataclass(frozen=True)
class Result:
    """It stands for its dataset wherever a path does."""

    dataset: Dataset
    texts: Sequence[Dataset]  # One for each --text.
    tokenizer: WordPieces
    videos_encoded: int
    videos_reused: int

    @property
    def path(self) -> str:
        return self.dataset.path

    def __fspath__(self) -> str:
        return self.path


def _load_tokenizer(owner: str) -> WordPieces:
    if not files.is_file(f"{owner}/{INFO_FILE}"):
        return WordPieces.load(owner)
    return Dataset.open(owner).tokenizer


def _is_small(corpora: Mapping[str, Corpus]) -> bool:
    return sum(corpus.counts["texts"] for corpus in corpora.values()) <= _SMALL_JOB_TEXTS


class Job:
    def __init__(
        self, settings: Settings, runner: Runner, log: TextIO | None, note: Callable[[str], None]
    ) -> None:
        self._settings, self._runner, self._log, self._note = settings, runner, log, note
        # A job that was killed may have left workers behind, so no two share a folder.
        self._folder = f"{settings.out}/unfinished/{uuid.uuid4().hex[:8]}"
        self._progress = f"{self._folder}/progress"

    def _dataset_folder(self, corpus: str) -> str:
        return f"{self._settings.out}/{corpus}".rstrip("/")

    def _divide(self, corpora: Mapping[str, SortedRows], source: Dataset | None) -> list[Part]:
        found: list[Part] = []

        def stem() -> str:
            return f"{self._folder}/parts/{len(found)}"

        if source:
            for split in SPLITS:
                paths = source.shards(split)
                for path in paths:
                    size = math.ceil(source.splits[split].clips / len(paths))
                    found.append(Part(MAIN, stem(), size, shard=(split, path)))
        at_least = _PARALLEL_PARTS if self._runner.is_parallel else 1
        with parts.writing_slices(f"{self._folder}/rows") as add_slice:
            for corpus, all_rows in corpora.items():
                for rows in plan.divide(all_rows, at_least):
                    size = sum(not row.problem for row in rows)
                    found.append(Part(corpus, stem(), size, rows=add_slice(rows)))
        return found

    def _gather(
        self, all_parts: Sequence[Part], spec: FeatureSpec | None, source: Dataset | None
    ) -> dict[str, Corpus]:
        settings = self._settings
        options = gather.Options(
            frame_rate=settings.rate,
            max_frames=settings.max_frames or 0,
            keep_text_only=settings.keep_text_only,
            cache=FeatureCache(settings.cache or f"{settings.out}/cache", spec) if spec else None,
            dataset=dataclasses.replace(source) if source else None,  # Without what it has cached.
            progress_folder=f"{self._progress}/gather",
        )
        total = sum(part.size for part in all_parts)
        with progress.shown(options.progress_folder, "Reading", total, self._log):
            self._runner.run("gather", gather.Gather(all_parts, options))
        corpora = {}
        for name in (MAIN, *settings.text_folders()):
            corpora[name] = Corpus([part for part in all_parts if part.corpus == name])
        return corpora

    def _earlier_sources(self, corpus: str) -> list[Source]:
        """The sources of the dataset that is being replaced, whose splits must stay."""
        try:
            earlier = publishing.described(self._dataset_folder(corpus))
            return splits.earlier_catalogue(earlier) if earlier else []
        except UserError as error:
            may_pass = isinstance(error, FileError) and not error.is_lasting
            if may_pass:
                raise
            if not self._settings.overwrite:
                raise UserError(
                    f"{error} Without it, videos may change splits. To accept that, give "
                    "--overwrite."
                ) from error
            self._note("the dataset that is replaced is damaged, so its splits cannot be kept.")
            return []

    def _assign(self, corpora: Mapping[str, Corpus], source: Dataset | None) -> None:
        with parts.writing_slices(f"{self._folder}/assignments") as add_slice:
            for name, corpus in corpora.items():
                corpus.assign(self._earlier_sources(name), add_slice)
        if source:  # Its records keep their sources and splits.
            own_ids = {each.id for each in source.catalogue}
            departed = [each for each in corpora[MAIN].catalogue if each.id not in own_ids]
            corpora[MAIN].catalogue = [*source.catalogue, *departed]

    def _learn(self, corpora: Mapping[str, Corpus]) -> WordPieces:
        settings, folder = self._settings, f"{self._folder}/words"
        all_parts = [part for corpus in corpora.values() for part in corpus.parts]
        if _is_small(corpora):
            count.count_here(all_parts, folder)
        else:
            self._runner.run("count", count.CountWords(all_parts, folder))
        counts = count.read_counts(folder)
        if not counts:
            raise UserError(
                f"{settings.source} has no usable row in the train split to learn a vocabulary "
                "from. For held-out data, give --tokenizer_from=DATASET. If only an earlier "
                "dataset's held-out videos are left, give a new --out."
            )
        return vocabulary.learn(
            counts, settings.tokenizer, settings.vocabulary_size, settings.min_count
        )

    def _spill_folder(self) -> contextlib.AbstractContextManager[str]:
        if not self._runner.is_local:
            return contextlib.nullcontext("")
        parent = None if files.is_remote(self._folder) else self._folder
        return tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)

    def _write(self, corpora: Mapping[str, Corpus], tokenizer: WordPieces) -> write.Writer:
        tokenizer.save(self._folder)
        shards, first = {}, 0
        for name, corpus in corpora.items():
            for split in SPLITS:
                clips, size = corpus.counts[f"{split} clips"], corpus.counts[f"{split} bytes"]
                number = write.count_shards(clips, size)
                shards[name, split] = write.Shards(self._dataset_folder(name), split, first, number)
                first += number
        writer = write.Writer(self._folder, shards, f"{self._progress}/write")
        all_parts = [part for corpus in corpora.values() for part in corpus.parts]
        total = sum(part.size for part in all_parts)
        with (
            self._spill_folder() as spill_folder,
            progress.shown(writer.progress_folder, "Writing", total, self._log),
        ):
            transform = write.WriteShards(all_parts, writer, spill_folder)
            self._runner.run("write", transform, _is_small(corpora))
        return writer

    def _clean_up(self) -> None:
        """Deletes what no version needs, unless workers may still be using it."""
        out = self._settings.out
        if not self._runner.is_idle:
            return
        with contextlib.suppress(UserError):  # The next job deletes whatever is left.
            if files.is_remote(out):  # Without a lock, other files may be another job's.
                files.delete(self._folder)
                return
            files.delete(os.path.dirname(self._folder))
            for folder in (out, *publish.text_folders(out)):
                publishing.sweep(folder)

    def run(self, rows: Mapping[str, SortedRows]) -> Result:
        """Makes the datasets for what `plan.read` gave."""
        settings = self._settings
        tokenizer = _load_tokenizer(settings.tokenizer_from) if settings.tokenizer_from else None
        source = None if MAIN in rows else Dataset.open(settings.source)
        has_video = MAIN in rows and rows[MAIN].with_video is not None
        spec = features.of_encoder(settings, self._log) if has_video else None
        with contextlib.ExitStack() as stack:
            stack.enter_context(files.locked(settings.out))
            output_folder.require_usable(settings)  # Another job may have finished meanwhile.
            if not files.is_file(f"{settings.out}/{INFO_FILE}"):
                output_folder.mark(settings)
            files.delete(f"{settings.out}/unfinished")
            stack.callback(self._clean_up)

            corpora = self._gather(self._divide(rows, source), spec, source)
            main = corpora[MAIN]
            if source:
                spec = features.of_dataset(source, main)
            else:
                spec = features.gathered(settings, main, spec, rows[MAIN].names_media)
            self._assign(corpora, source)
            tokenizer = tokenizer or self._learn(corpora)
            writer = self._write(corpora, tokenizer)

            dataset = publish.describe(MAIN, main, writer, tokenizer, spec)
            texts = []
            for name in settings.text_folders():
                texts.append(publish.describe(name, corpora[name], writer, tokenizer, None))
            publish.publish(dataset, texts)
            output_folder.mark(settings)
            return Result(
                dataset=Dataset.open(dataset.path),
                texts=[Dataset.open(each.path) for each in texts],
                tokenizer=tokenizer,
                videos_encoded=main.counts["videos encoded"],
                videos_reused=main.counts["videos reused"],
            )
