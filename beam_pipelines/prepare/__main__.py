"""Turns videos and text into a dataset.

usage: grounded-lm prepare --source=PATH --out=DIR [FLAGS] [-- BEAM_FLAGS]
"""

import contextlib
import dataclasses
import os
import sys
from typing import Any

from absl import flags

from beam_pipelines import file_systems, pipeline
from beam_pipelines.prepare import plan
from beam_pipelines.settings import Settings
from grounded_lm import cli, precision, terminal
from grounded_lm.errors import UserError
from grounded_lm.formats import columns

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
flags.DEFINE_string("columns", "", columns.HELP)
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
    "dinov2-small, smolvlm2-256m, siglip-base, efficientnet-b0, resnet-50, vgg16-fc7, pixels, "
    "or a model's folder.",
)
flags.DEFINE_integer(
    "max_frames",
    None,
    "The most frames for a clip, evenly spread. 0 keeps all, which is the default for every "
    "encoder but smolvlm2-256m.",
)
flags.DEFINE_enum(
    "precision",
    Settings.precision,
    precision.CHOICES,
    "The encoder's arithmetic. auto takes the fastest that the processor has, and keeps that of "
    "a dataset that is updated.",
)
flags.DEFINE_float(
    "frame_rate", None, "Frames per second to encode, or that --features hold. 1 by default."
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
    file_systems.require(*settings.paths())
    with plan.read(settings, lambda message: cli.log(f"note: {message}")) as corpora:
        if plan.MAIN not in corpora:
            raise UserError(f"{settings.source} is a dataset. See it with grounded-lm inspect.")
        rows = corpora[plan.MAIN]
        for row in rows:
            entry = row._asdict()
            entry["features" if rows.with_features else "video"] = entry.pop("media")
            del entry["where"]
            for name in ("word_times", "word_offsets"):
                if not any(entry[name]):
                    del entry[name]
            print(terminal.json_line({name: value for name, value in entry.items() if value}))


def main(beam_flags: list[str]) -> None:
    cli.required(SOURCE)
    if beam_flags and not beam_flags[0].startswith("-"):
        cli.no_arguments(beam_flags)
    given: dict[str, Any] = {}
    for field in dataclasses.fields(Settings):
        if flags.FLAGS[field.name].present:
            given[field.name] = flags.FLAGS[field.name].value
    if DRY_RUN.value:
        _print_rows(Settings(**given))
        return
    cli.required(OUT)

    # Beam, TensorFlow and worker processes all write to standard error. Only `log` gets through.
    verbose = flags.FLAGS["verbosity"].present
    with (
        os.fdopen(os.dup(sys.stderr.fileno()), "w", errors="backslashreplace") as log,
        contextlib.nullcontext() if verbose else cli.hushed(),
    ):
        result = pipeline.prepare_dataset(**given, beam_flags=beam_flags, log=log)

    from beam_pipelines.prepare import summary

    cli.show(summary.as_json(result), summary.for_people(result))


if __name__ == "__main__":
    cli.run(main)
