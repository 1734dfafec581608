"""The last stage: the launcher describes what the workers wrote, and publishes it."""

import collections
import hashlib
import itertools
import json
from collections.abc import Sequence
from typing import Any

from beam_pipelines.prepare.assign import Corpus
from beam_pipelines.prepare.write import Writer
from grounded_lm.data import publishing
from grounded_lm.data.dataset import SPLITS, Dataset, Split
from grounded_lm.errors import UserError
from grounded_lm.storage import files
from grounded_lm.text.word_pieces import WordPieces
from grounded_lm.video.spec import FeatureSpec


def _split(summaries: Sequence[Any]) -> Split:
    counts: collections.Counter[str] = collections.Counter()
    for summary in summaries:
        counts.update(summary["counts"])
    names = [summary["name"] for summary in summaries]
    return Split(shards=names, shard_bytes=[summary["bytes"] for summary in summaries], **counts)


def describe(
    name: str, corpus: Corpus, writer: Writer, tokenizer: WordPieces, features: FeatureSpec | None
) -> Dataset:
    """Completes the files of one corpus's dataset, all but the one that publishes it."""
    written = set(files.walk(f"{writer.work_folder}/written"))
    splits, checksums = {}, []
    for split in SPLITS:
        paths = map(writer.summary_file, writer.shards[name, split].numbers)
        summaries = [files.read_json(path) for path in paths if path in written]
        splits[split] = _split(summaries)
        checksums.append(sum(summary["checksum"] for summary in summaries))
    too_long: list[Any] = []
    for path in map(writer.problems_file, corpus.parts):
        if path in written:
            too_long += files.read_json_lines(path)

    folder = writer.shards[name, "train"].folder
    texts = sum(split.texts for split in splits.values())
    if texts + len(too_long) != corpus.counts["texts"]:
        raise UserError(
            f"{texts:,} of the {corpus.counts['texts']:,} texts for {folder} were written, so "
            "something else has changed its unfinished files. Run prepare again."
        )
    if not texts:
        reason = corpus.first_problem or too_long[0]["reason"]
        raise UserError(f"no row for {folder} is usable: {reason}.")
    problems = itertools.chain(corpus.problems(), too_long)
    return Dataset(
        path=folder,
        splits=splits,
        features=features,
        hash=hashlib.sha256(json.dumps(checksums).encode()).hexdigest(),
        problems=corpus.counts["problems"] + len(too_long),
        details=publishing.write_details(folder, tokenizer, corpus.catalogue, problems),
    )


def text_folders(out: str) -> list[str]:
    """The folders in which this job, or an earlier one, wrote a dataset for a --text."""
    return [f"{out}/text/{name}" for name in files.names_in(f"{out}/text")]


def publish(dataset: Dataset, texts: Sequence[Dataset]) -> None:
    """Each dataset changes in one step. The main one is last, so it vouches for the others."""
    for each in (*texts, dataset):
        publishing.publish(each)
    wanted = {each.path for each in texts}
    for folder in text_folders(dataset.path):
        if folder not in wanted and files.is_folder(folder):
            publishing.withdraw(folder)
