"""One job's stages: gather frames and count words, learn the vocabulary, write the shards."""

import collections
import dataclasses
import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TextIO

from beam_pipelines import gathering, inputs, output, progress, shards, splits, transforms, work
from beam_pipelines.feature_cache import FeatureCache
from beam_pipelines.plan import Plan
from beam_pipelines.runners import Runner
from beam_pipelines.settings import Settings
from beam_pipelines.work import Part
from grounded_lm.data.dataset import INFO_FILE, SPLITS, Dataset, Split
from grounded_lm.errors import UserError
from grounded_lm.storage import files
from grounded_lm.text import vocabulary
from grounded_lm.text.word_pieces import WordPieces
from grounded_lm.video import encoders
from grounded_lm.video.spec import PRECOMPUTED, FeatureSpec

_PARALLEL_PARTS = 32
# The local engine shuffles in memory, so it writes this many shards at a time.
_LOCAL_SHARDS = 12


class Result(NamedTuple):
    dataset: Dataset
    texts: Sequence[Dataset]  # One for each --text.
    tokenizer: WordPieces
    videos_encoded: int
    videos_reused: int


@dataclasses.dataclass
class _Totals:
    """The first stage's summaries of one corpus, added up."""

    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    sources: set[int] = dataclasses.field(default_factory=set)
    widths: dict[str, str] = dataclasses.field(default_factory=dict)  # A file of each width.
    first_problem: str = ""

    def add(self, summary: Mapping[str, Any]) -> None:
        self.counts.update(summary["counts"])
        if len(self.sources) < splits.ENOUGH_SOURCES:
            self.sources.update(summary["sources"])
        self.widths = summary["widths"] | self.widths
        self.first_problem = self.first_problem or next(
            (p["reason"] for p in summary["problems"]), ""
        )


class _Job:
    def __init__(self, settings: Settings, runner: Runner, folder: str, log: TextIO | None) -> None:
        self.settings, self.runner, self.folder, self.log = settings, runner, folder, log
        self.staged = f"{folder}/staged"
        self.parts: list[Part] = []
        self.totals: dict[str, _Totals] = {}

    def _stem(self) -> str:
        return f"{self.folder}/parts/{len(self.parts)}"

    def add_rows(self, corpus: str, plan: Plan) -> None:
        exceptions = splits.exceptions(plan.sources)
        for rows in plan.parts(_PARALLEL_PARTS if self.runner.is_parallel else 1):
            size = sum(not row.problem for row in rows)
            self.parts.append(Part(corpus, self._stem(), size, exceptions))
            files.write_json_lines(self.parts[-1].rows_file, rows)

    def add_dataset(self, source: Dataset) -> None:
        for split in SPLITS:
            for path in (paths := source.shards(split)):
                size = math.ceil(source.splits[split].clips / len(paths))
                self.parts.append(Part("", self._stem(), size, shard=(path, split, source.width)))

    def gather(self, spec: FeatureSpec | None, count_words: bool) -> None:
        settings, words = self.settings, f"{self.folder}/words" if count_words else ""
        cache = FeatureCache(settings.cache or f"{settings.out}/cache", spec) if spec else None
        counts = f"{self.folder}/progress"
        options = gathering.Options(settings.frame_rate, settings.keep_text_only, cache, counts)
        with progress.shown(counts, "Reading", sum(part.size for part in self.parts), self.log):
            self.runner.run("gather", transforms.Gather(self.parts, options, words))
        self.totals = collections.defaultdict(_Totals)
        for part in self.parts:
            self.totals[part.corpus].add(work.read_summary(part.summary_file))

    def resplit(self) -> bool:
        """Splits a small corpus anew if losing unreadable videos has upset its splits."""
        wanted = {corpus: splits.exceptions(t.sources) for corpus, t in self.totals.items()}
        if all(part.split_exceptions == wanted[part.corpus] for part in self.parts):
            return False
        self.parts = [dataclasses.replace(p, split_exceptions=wanted[p.corpus]) for p in self.parts]
        files.delete(f"{self.folder}/words")
        return True

    def feature_spec(self, known: FeatureSpec | None, expected: bool) -> FeatureSpec | None:
        totals = self.totals[""]
        if len(totals.widths) > 1:
            found = " but ".join(f"{path} is {width} wide" for width, path in totals.widths.items())
            raise UserError(f"{found}. All features must come from one extractor.")
        if not totals.widths:
            if expected and not self.settings.keep_text_only:
                raise UserError(
                    f"no video is usable: {totals.first_problem}. {inputs.NO_VIDEO_ADVICE}"
                )
            return None
        return known or FeatureSpec(PRECOMPUTED, int(*totals.widths), self.settings.frame_rate)

    def learn(self) -> WordPieces:
        settings = self.settings
        if not self.totals[""].counts["train clips"]:
            raise UserError(
                f"{settings.source} has no usable row in the train split to learn a vocabulary "
                "from. For held-out data, give --tokenizer_from=DATASET."
            )
        counts = transforms.read_counts(f"{self.folder}/words")
        return vocabulary.learn(
            counts, settings.tokenizer, settings.vocabulary_size, settings.min_count
        )

    def write(self, tokenizer: WordPieces, spec: FeatureSpec | None) -> list[Dataset]:
        wanted = []
        for corpus, totals in self.totals.items():
            for name, content in tokenizer.to_files().items():
                files.write_bytes(f"{_inside(self.staged, corpus)}/{name}", content)
            for split in SPLITS:
                clips, size = (totals.counts[f"{split} {unit}"] for unit in ("clips", "bytes"))
                wanted += shards.divide(corpus, split, clips, size)
        numbered, counts = list(enumerate(wanted)), f"{self.folder}/progress"
        writer = shards.Writer(self.staged, tokenizer.hash, dict(numbered), counts)
        step = _LOCAL_SHARDS if self.runner.is_local else len(numbered)
        total = sum(t.counts[f"{split} clips"] for t in self.totals.values() for split in SPLITS)
        with progress.shown(counts, "Writing", total, self.log):
            for first in range(0, len(numbered), step):
                some = dataclasses.replace(writer, shards=dict(numbered[first : first + step]))
                self.runner.run("write", transforms.WriteShards(self.parts, some))
        return [self._describe(corpus, writer, None if corpus else spec) for corpus in self.totals]

    def _describe(self, corpus: str, writer: shards.Writer, spec: FeatureSpec | None) -> Dataset:
        """Stages a corpus's list of problems and its INFO_FILE."""
        found, checksums = {}, []
        summaries = [part.summary_file for part in self.parts if part.corpus == corpus]
        for split in SPLITS:
            names, counts, checksum = [], collections.Counter[str](), 0
            for number, shard in writer.shards.items():
                path = writer.summary_file(number)
                if (shard.corpus, shard.split) == (corpus, split) and files.is_file(path):
                    summary = work.read_summary(path)
                    names.append(shard.name)
                    counts.update(summary["counts"])
                    checksum += summary["checksum"]
                    summaries.append(path)
            found[split] = Split(names, **counts)
            checksums.append(checksum)
        problems = 0

        def all_problems() -> Iterator[Any]:
            nonlocal problems
            for path in summaries:
                more = work.read_summary(path)["problems"]
                problems += len(more)
                yield from more

        folder = _inside(self.staged, corpus)
        files.write_json_lines(f"{folder}/{output.PROBLEMS_FILE}", all_problems())
        if not any(split.texts for split in found.values()):
            reason = next(all_problems())["reason"]
            raise UserError(f"no row of {corpus or self.settings.source} is usable: {reason}.")
        content_hash = hashlib.sha256(json.dumps(checksums).encode()).hexdigest()
        dataset = Dataset(_inside(self.settings.out, corpus), found, spec, content_hash, problems)
        files.write_lines(f"{folder}/{INFO_FILE}", [files.versioned_json(dataset.info())])
        return dataset


def _inside(folder: str, corpus: str) -> str:
    return f"{folder}/{corpus}" if corpus else folder


def _open_dataset(path: str) -> Dataset:
    return Dataset.open(path)


def run(
    settings: Settings, plans: Mapping[str, Plan], beam_flags: Sequence[str], log: TextIO | None
) -> Result:
    """Makes the datasets for what `inputs.read` gave."""
    runner = Runner(beam_flags, settings.workers)
    tokenizer = shards.load_tokenizer(settings.tokenizer_from) if settings.tokenizer_from else None
    main = plans.get("")
    source = None if main else _open_dataset(settings.source)
    spec = None
    if main and "video" in main.examples:
        if log and log.isatty():
            print(f"Loading {settings.encoder}. Its first use is slow.", file=log, flush=True)
        spec = encoders.load(settings.encoder).spec(settings.frame_rate)
    with output.claimed(settings) as folder:
        job = _Job(settings, runner, folder, log)
        if source:
            job.add_dataset(source)
        for corpus, plan in plans.items():
            job.add_rows(corpus, plan)
        job.gather(spec, count_words=tokenizer is None)
        counts = job.totals[""].counts
        if source and any(counts[f"{s} clips"] != source.splits[s].clips for s in SPLITS):
            raise UserError(f"{source.path} has lost records since it was made. Restore it.")
        known = source.features if source else spec
        features = job.feature_spec(known, expected=bool(main and main.names_media))
        if job.resplit():
            job.gather(spec, count_words=tokenizer is None)
        tokenizer = tokenizer or job.learn()
        dataset, *texts = job.write(tokenizer, features)
        output.publish(settings, job.staged)
    return Result(dataset, texts, tokenizer, counts["videos encoded"], counts["videos reused"])
