"""Rescores a speech recogniser's n-best lists with a language model that sees the video.

usage: grounded-lm rescore --model=MODEL --data=DIR --nbest=FILE [--tune_on=FILE] [--out=FILE]
"""

import math
from typing import TYPE_CHECKING

from absl import flags

from grounded_lm import cli
from grounded_lm.commands import rescoring_flags
from grounded_lm.errors import UserError
from grounded_lm.formats import columns

if TYPE_CHECKING:
    from grounded_lm.evaluation.footage import Footage

NBEST = flags.DEFINE_string(
    "nbest", None, "The lists: a JSON Lines, NeMo or mlm-scoring file, or a Kaldi or ESPnet folder."
)
REFERENCES = flags.DEFINE_string("references", None, "A Kaldi text file, NeMo manifest or table.")
TUNE_ON = flags.DEFINE_string("tune_on", None, "Development lists on which to tune the weights.")
TUNE_REFERENCES = flags.DEFINE_string("tune_references", None, "--references for --tune_on.")
COLUMNS = flags.DEFINE_string("columns", None, columns.HELP)
DATA = flags.DEFINE_multi_string(
    "data", [], "A dataset that holds the utterances' clips. Repeat it for each encoder."
)
VIDEOS = flags.DEFINE_string("videos", "", "Or a folder of videos, named as the recordings.")
FEATURES = flags.DEFINE_string("features", "", "Or precomputed features: a folder or one file.")
SEGMENTS = flags.DEFINE_multi_string("segments", [], "Lines of UTTERANCE RECORDING [START END].")
ACOUSTIC_SCALE = flags.DEFINE_float("acoustic_scale", 1.0, "Multiplies Kaldi's ac_cost.")
COSTS = flags.DEFINE_bool("costs", False, "A lower first-pass score is better. Not for Kaldi.")
OUT = flags.DEFINE_string(
    "out", None, "A new file for the transcripts: .srt, .vtt, .jsonl, .json, .csv or id-tab-text."
)


def _check_flags() -> None:
    cli.required(rescoring_flags.MODEL, NBEST)
    sources = sum(bool(holder.value) for holder in (DATA, VIDEOS, FEATURES))
    if sources > 1 or (SEGMENTS.value and not sources):
        raise UserError("give one of --data, --videos and --features.")
    if not math.isfinite(ACOUSTIC_SCALE.value):
        raise UserError("--acoustic_scale must be a finite number.")


def _footage() -> "Footage | None":
    from grounded_lm.evaluation import footage

    if DATA.value:
        return footage.from_dataset(*DATA.value)
    if VIDEOS.value or FEATURES.value:
        return footage.from_files(VIDEOS.value, FEATURES.value)
    return None


def main(arguments: list[str]) -> None:
    cli.no_arguments(arguments)
    _check_flags()
    weights = rescoring_flags.given_weights(is_tuning=bool(TUNE_ON.value))
    from grounded_lm.evaluation import rescore
    from grounded_lm.formats import utterances

    lists, development = utterances.read(
        str(NBEST.value),
        REFERENCES.value,
        TUNE_ON.value,
        TUNE_REFERENCES.value,
        SEGMENTS.value,
        COLUMNS.value,
        ACOUSTIC_SCALE.value,
        COSTS.value,
        note=cli.log,
    )
    if OUT.value:
        utterances.check_output(OUT.value, lists)
    elif all(utterance.reference is None for utterance in lists):
        raise UserError(f"{NBEST.value} has no references. Give --references, or --out.")

    needs_tensorflow = bool(DATA.value or VIDEOS.value)
    models, baseline = rescoring_flags.open_models(rescoring_flags.MODEL.value, needs_tensorflow)
    footage = _footage()
    if not TUNE_ON.value and not weights:
        cli.log("The weights are a cautious guess. --tune_on does better.")
    rescored = rescore.rescore(models, lists, footage, development, weights, baseline)
    if OUT.value:
        utterances.write(OUT.value, lists, rescored.transcripts)
    cli.show(rescored.result, rescore.for_people(rescored.result))


if __name__ == "__main__":
    rescoring_flags.show_in_help()
    cli.run(main)
