"""What `prepare` says of the datasets that it has made, to people and as JSON."""

import dataclasses
import os
from typing import Any

from beam_pipelines.prepare.stages import Result
from grounded_lm import cli
from grounded_lm.data import split_notes
from grounded_lm.data.dataset import PROBLEMS_FILE, Dataset


def _counts(dataset: Dataset) -> dict[str, Any]:
    splits = {}
    for name, split in dataset.splits.items():
        splits[name] = dataclasses.asdict(split) | {"shards": len(split.shards)}
        del splits[name]["shard_bytes"]
    return {
        "out": dataset.path,
        "splits": splits,
        "problems": dataset.problems,
        "shared_sources": split_notes.count_shared(dataset),
    }


def as_json(result: Result) -> dict[str, Any]:
    return _counts(result.dataset) | {
        "text": [_counts(each) for each in result.texts],
        "vocabulary_size": len(result.tokenizer),
        "videos_encoded": result.videos_encoded,
        "videos_reused": result.videos_reused,
    }


def for_people(result: Result) -> str:
    dataset = result.dataset
    rows = []
    for each in (dataset, *result.texts):
        for name, split in each.splits.items():
            label = os.path.relpath(f"{each.path}/{name}", dataset.path)
            rows.append([label, len(each.sources(name)), split.clips, split.texts, split.frames])
    lines = [
        cli.table(rows, ["split", "videos", "clips", "texts", "frames"]),
        "",
        f"{dataset.path}: {dataset.features or 'text only'}, {result.tokenizer}.",
    ]
    if result.videos_encoded or result.videos_reused:
        lines.append(f"Videos: {result.videos_encoded:,} encoded, {result.videos_reused:,} reused.")
    for each in (dataset, *result.texts):
        if each.problems:
            lines.append(f"Problems: {each.problems:,}, listed in {each.path}/{PROBLEMS_FILE}.")
    return "\n".join(lines + split_notes.for_people(dataset))
