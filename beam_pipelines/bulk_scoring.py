"""Scores every text of a dataset with an export, one output file for each of its shards."""

import collections
import contextlib
import dataclasses
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam

from beam_pipelines import file_systems
from beam_pipelines.runners import Runner
from export import layout
from export.session import SessionBackend
from grounded_lm.data.dataset import Dataset
from grounded_lm.errors import UserError
from grounded_lm.serving import packing
from grounded_lm.serving.predictor import Predictor
from grounded_lm.storage import files

JOB_FILE = "scoring.json"
SUMMARY_FILE = "summary.json"
_CLIPS_AT_ONCE = 64

_Totals = collections.Counter[str]


@dataclasses.dataclass(frozen=True)
class Job:
    model: str  # One version of an export.
    dataset: Dataset
    split: str
    out: str
    tokens: bool


class _ScoreShard(beam.DoFn):
    def __init__(self, job: Job) -> None:
        self._job = job

    def setup(self) -> None:
        self._session = SessionBackend(self._job.model)
        self._model = Predictor(self._session)

    def teardown(self) -> None:
        self._session.close()

    def _rows(self, shard: str, totals: _Totals) -> Iterator[dict[str, Any]]:
        job = self._job
        for batch in packing.batches(job.dataset.read_shard(shard), _CLIPS_AT_ONCE):
            scored = self._model.score_clips(batch, job.tokens)
            for clip, scores in zip(batch, scored, strict=True):
                for index, score in enumerate(scores):
                    totals.update(
                        {"texts": 1, "words": score.num_words, "log_prob": score.log_prob}
                    )
                    fields = {name: value for name, value in vars(score).items() if value != []}
                    yield {"id": clip.id, "index": index, **fields}

    def process(self, shard: str) -> Iterator[_Totals]:
        job, totals = self._job, _Totals()
        name = os.path.basename(shard).removesuffix(".tfrecord")
        files.write_json_lines(f"{job.out}/{name}.jsonl", self._rows(shard, totals))
        yield totals


def _add(parts: Iterable[_Totals]) -> _Totals:
    totals = _Totals()
    for part in parts:
        totals.update(part)
    return totals


def _write_summary(totals: _Totals, job: Job) -> None:
    listed = job.dataset.splits[job.split].texts
    if totals["texts"] != listed:
        raise UserError(
            f"the {job.split} shards in {job.dataset.path} hold {totals['texts']:,} of their "
            f"{listed:,} texts. Restore them, or prepare the dataset again."
        )
    per_word = -totals["log_prob"] / (totals["words"] + totals["texts"])  # Each text has an end.
    summary = {**totals, "perplexity_per_word": math.exp(min(per_word, 700))}
    files.write_lines(f"{job.out}/{SUMMARY_FILE}", [files.versioned_json(summary)])


class ScoreDataset(beam.PTransform):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, pipeline: Any) -> Any:
        job = self._job
        return (
            pipeline
            | beam.Create(job.dataset.shards(job.split))
            | beam.ParDo(_ScoreShard(job))
            | beam.CombineGlobally(_add).without_defaults()
            | beam.Map(_write_summary, job)
        )


@contextlib.contextmanager
def _claimed(job: Job) -> Iterator[None]:
    """Takes a new folder, or one that an interrupted run of the same job left."""
    identity = {"model": job.model, "dataset": job.dataset.hash, "split": job.split}
    marker = f"{job.out}/{JOB_FILE}"
    with files.claimed(job.out, JOB_FILE):
        finished = files.exists(f"{job.out}/{SUMMARY_FILE}")
        if finished or (files.exists(marker) and files.read_versioned(marker) != identity):
            raise UserError(f"{job.out} already holds scores. Give a new or empty folder.")
        files.write_versioned(marker, identity)
        yield


def score_dataset(
    model: str,
    data: str,
    split: str,
    out: str,
    tokens: bool = False,
    workers: int = 1,
    beam_flags: Sequence[str] = (),
) -> dict[str, Any]:
    """Returns the content of SUMMARY_FILE, which is written last."""
    runner = Runner(beam_flags, workers)
    file_systems.require(model, data, out)
    dataset = Dataset.open(files.absolute(data))
    dataset.require(split)
    job = Job(layout.resolve(files.absolute(model)), dataset, split, files.absolute(out), tokens)
    with contextlib.closing(SessionBackend(job.model)) as session:
        features = session.describe().features
    if features and dataset.features:
        features.require_same(model, dataset.features, data)
    with _claimed(job):
        runner.run("score", ScoreDataset(job))
    return files.read_versioned(f"{job.out}/{SUMMARY_FILE}")
