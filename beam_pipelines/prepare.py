"""Turns videos and text into a dataset.

usage: grounded-lm prepare --source=PATH --out=DIR [FLAGS] [-- BEAM_FLAGS]
"""

import contextlib
import dataclasses
import json
import os
import sys
from typing import TYPE_CHECKING, Any

from absl import flags

from beam_pipelines.settings import Settings
from grounded_lm import cli
from grounded_lm.errors import UserError

if TYPE_CHECKING:
    from beam_pipelines.job import Result

SOURCE = flags.DEFINE_string(
    "source", "", "Videos with subtitles, a manifest, annotations, plain text or a dataset."
)
OUT = flags.DEFINE_string(
    "out", "", "The dataset's folder. The same command resumes or updates it."
)
flags.DEFINE_string(
    "format",
    "",
    "The source's format, if it is not recognised: manifest, text, subtitles, msvd, msrvtt, "
    "youcook2, activitynet, something-something, howto100m, lsmdc, mpii-md, mvad or dataset.",
)
flags.DEFINE_string("videos", "", "The folder of videos, if they are not beside the source.")
flags.DEFINE_string("features", "", "A folder or file of precomputed features, in place of videos.")
flags.DEFINE_multi_string(
    "text", [], "More text for the vocabulary. It also becomes the dataset OUT/text/NAME."
)
flags.DEFINE_string("encoding", Settings.encoding, "The encoding of text files.")
flags.DEFINE_string(
    "language", "", "Which subtitles to take where there are several: en or en,eng."
)
flags.DEFINE_bool("keep_text_only", False, "Keep the text of rows whose video is absent or broken.")
flags.DEFINE_string(
    "encoder",
    Settings.encoder,
    "dinov2-small, efficientnet-b0, resnet-50, vgg16-fc7, pixels, or a model's folder.",
)
flags.DEFINE_float(
    "frame_rate", Settings.frame_rate, "Frames per second to encode, or that --features hold."
)
flags.DEFINE_enum("tokenizer", Settings.tokenizer, ["wordpiece", "word"], "What a token is.")
flags.DEFINE_string("tokenizer_from", "", "A dataset or run whose tokenizer is used as it is.")
flags.DEFINE_integer("vocabulary_size", Settings.vocabulary_size, "The most entries to learn.")
flags.DEFINE_integer("min_count", Settings.min_count, "How often an entry must occur.")
flags.DEFINE_string("cache", "", "Where encoded frames are kept for reuse. OUT/cache by default.")
flags.DEFINE_integer("workers", Settings.workers, "Worker processes on this machine.")
flags.DEFINE_bool("overwrite", False, "Replace a dataset that was made with other flags.")
DRY_RUN = flags.DEFINE_bool("dry_run", False, "Only print the rows that were read, as a manifest.")


def _print_rows(settings: Settings) -> None:
    from beam_pipelines import inputs

    with inputs.read(settings, lambda message: cli.log(f"note: {message}")) as plans:
        if "" not in plans:
            raise UserError(f"{settings.source} is a dataset. See it with grounded-lm inspect.")
        for row in plans[""].rows():
            entry = row._asdict() | {
                "where": "",
                "word_times": any(row.word_times) and row.word_times,
            }
            entry["features" if "features" in plans[""].examples else "video"] = entry.pop("media")
            print(json.dumps({name: value for name, value in entry.items() if value}))


def _report(result: "Result") -> None:
    def counts(dataset: Any) -> dict[str, Any]:
        splits = {name: dataclasses.asdict(split) for name, split in dataset.splits.items()}
        splits = {name: split | {"shards": len(split["shards"])} for name, split in splits.items()}
        return {"out": dataset.path, "splits": splits, "problems": dataset.problems}

    dataset = result.dataset
    rows = [
        [
            os.path.relpath(f"{each.path}/{name}", dataset.path),
            split.clips,
            split.texts,
            split.frames,
        ]
        for each in (dataset, *result.texts)
        for name, split in each.splits.items()
    ]
    lines = [
        cli.table(rows, ["split", "clips", "texts", "frames"]),
        "",
        f"{dataset.path}: {dataset.features or 'text only'}, {result.tokenizer}.",
    ]
    if result.videos_encoded or result.videos_reused:
        lines.append(f"Videos: {result.videos_encoded:,} encoded, {result.videos_reused:,} reused.")
    for each in (dataset, *result.texts):
        if each.problems:
            lines.append(f"Problems: {each.problems:,}, listed in {each.path}/problems.jsonl.")
    if not dataset.splits["validation"].texts:
        lines.append("There is no validation split. It takes three videos, or a split column.")
    summary = counts(dataset) | {
        "text": [counts(each) for each in result.texts],
        "vocabulary_size": len(result.tokenizer),
        "videos_encoded": result.videos_encoded,
        "videos_reused": result.videos_reused,
    }
    cli.show(summary, "\n".join(lines))


def main(beam_flags: list[str]) -> None:
    cli.required(SOURCE)
    if beam_flags and not beam_flags[0].startswith("-"):
        cli.no_arguments(beam_flags)
    values: dict[str, Any] = {
        field.name: flags.FLAGS[field.name].value for field in dataclasses.fields(Settings)
    }
    settings = Settings(**values)
    if DRY_RUN.value:
        _print_rows(settings)
        return
    cli.required(OUT)
    for name in ("tokenizer", "vocabulary_size", "min_count"):
        if settings.tokenizer_from and flags.FLAGS[name].present:
            raise UserError(f"--tokenizer_from takes a tokenizer as it is. Leave out --{name}.")

    from beam_pipelines import pipeline

    # Beam, TensorFlow and worker processes all write to standard error. Only `log` gets through.
    with os.fdopen(os.dup(sys.stderr.fileno()), "w", errors="backslashreplace") as log:
        verbose = flags.FLAGS["verbosity"].present
        with contextlib.nullcontext() if verbose else cli.hushed():
            try:
                outcome: Result | UserError = pipeline.prepare(settings, beam_flags, log)
            except UserError as error:
                outcome = error
    if isinstance(outcome, UserError):
        raise outcome
    _report(outcome)


if __name__ == "__main__":
    cli.run(main)
