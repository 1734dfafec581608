"""Rescores a speech recogniser's n-best lists with a language model that sees the video.

usage: grounded-lm rescore --model=MODEL --data=DIR --nbest=FILE [--tune_on=FILE] [--out=FILE]
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import flags

from grounded_lm import cli
from grounded_lm.commands import model_flags
from grounded_lm.decoding import rescoring
from grounded_lm.errors import UserError
from grounded_lm.evaluation import wer
from grounded_lm.formats import archives, nbest
from grounded_lm.serving.predictor import Predictor
from grounded_lm.storage import files

NBEST = flags.DEFINE_string(
    "nbest", None, "The lists: a JSON Lines, NeMo or mlm-scoring file, or a Kaldi or ESPnet folder."
)
REFERENCES = flags.DEFINE_string("references", None, "A Kaldi text file or NeMo manifest.")
TUNE_ON = flags.DEFINE_string("tune_on", None, "Development lists on which to tune the weights.")
TUNE_REFERENCES = flags.DEFINE_string("tune_references", None, "--references for --tune_on.")
DATA = flags.DEFINE_string("data", None, "A dataset that holds the utterances' clips.")
VIDEOS = flags.DEFINE_string("videos", None, "Or a folder of videos, named as the recordings.")
FEATURES = flags.DEFINE_string("features", None, "Or precomputed features: a folder or one file.")
SEGMENTS = flags.DEFINE_multi_string("segments", [], "Lines of UTTERANCE RECORDING [START END].")
LM_WEIGHT = flags.DEFINE_float("lm_weight", None, "The language model's weight, if not tuned.")
WORD_BONUS = flags.DEFINE_float("word_bonus", 0.0, "Added for each word, with --lm_weight.")
WORD_FLOOR = flags.DEFINE_float(
    "word_floor", None, "A word's lowest log probability, with --lm_weight.", upper_bound=-1
)
ACOUSTIC_SCALE = flags.DEFINE_float("acoustic_scale", 1.0, "Multiplies Kaldi's ac_cost.")
COSTS = flags.DEFINE_bool("costs", False, "A lower first-pass score is better. Not for Kaldi.")
OUT = flags.DEFINE_string("out", None, "A new file for the transcripts, as id-tab-text lines.")


def _check_flags() -> None:
    cli.required(model_flags.MODEL, NBEST)
    sources = sum(bool(holder.value) for holder in (DATA, VIDEOS, FEATURES))
    if sources > 1 or (SEGMENTS.value and not sources):
        raise UserError("give one of --data, --videos and --features.")
    for given in (holder for holder in (LM_WEIGHT, WORD_BONUS, WORD_FLOOR) if holder.present):
        if TUNE_ON.value:
            raise UserError(f"--tune_on chooses the weights. Leave out --{given.name}.")
        if not LM_WEIGHT.present:
            raise UserError(f"--{given.name} needs --lm_weight.")
    for holder in (LM_WEIGHT, WORD_BONUS, WORD_FLOOR, ACOUSTIC_SCALE):
        if not math.isfinite(holder.value or 0):
            raise UserError(f"--{holder.name} must be a finite number.")
    if OUT.value:
        files.require_absent(OUT.value)


def _read(path: str, references: str | None) -> list[nbest.Utterance]:
    given = nbest.read(path, references, ACOUSTIC_SCALE.value)
    spans = {id: s for name in SEGMENTS.value for id, s in archives.read_segments(name).items()}
    best = min if COSTS.value else max
    if odd := sum(utterance.scores[0] != best(utterance.scores) for utterance in given):
        cli.log(
            f"{path}: in {odd:,} of {len(given):,} lists the first hypothesis does not have the "
            "best score, which is taken as the first pass. Check --costs and --acoustic_scale."
        )
    ordered = (nbest.best_first(utterance, COSTS.value) for utterance in given)
    return [dataclasses.replace(u, span=spans.get(u.id, u.span)) for u in ordered]


def _has_references(utterances: Sequence[nbest.Utterance]) -> bool:
    return any(utterance.reference is not None for utterance in utterances)


def _footage(model: Predictor) -> rescoring.Footage | None:
    from grounded_lm.commands import footage

    if DATA.value:
        return footage.from_dataset(model, DATA.value)
    if model.features and (VIDEOS.value or FEATURES.value):
        return footage.from_files(model, VIDEOS.value or "", FEATURES.value or "")
    return None


def _for_people(result: dict[str, Any]) -> str:
    names = ("lm_weight", "word_bonus", "word_floor")
    lines = [
        f"{result['utterances']:,} utterances: {result['without_video']:,} without video, "
        f"{result['without_hypotheses']:,} without hypotheses, "
        f"{result['without_reference']:,} without a reference, {result['changed']:,} changed.",
        "Weights: " + " ".join(f"--{n}={result[n]:.6g}" for n in names if result[n] is not None),
    ]
    if "wer" in result:
        spans = {
            n: "{:.1f} to {:.1f}".format(*s) if s else "" for n, s in result["interval"].items()
        }
        rows = [[name.replace("_", " "), rate, spans[name]] for name, rate in result["wer"].items()]
        lines += ["", cli.table(rows, ["", "WER", "95% interval"], digits=1)]
    return "\n".join(lines)


def main(arguments: list[str]) -> None:
    cli.no_arguments(arguments)
    _check_flags()
    utterances = _read(str(NBEST.value), REFERENCES.value)
    if not OUT.value and not _has_references(utterances):
        raise UserError(f"{NBEST.value} has no references. Give --references, or --out.")
    development = _read(TUNE_ON.value, TUNE_REFERENCES.value) if TUNE_ON.value else []
    if TUNE_ON.value and not _has_references(development):
        raise UserError(f"{TUNE_ON.value} has no references to tune on. Give --tune_references.")
    development = [utterance for utterance in development if utterance.reference is not None]
    if shared := len(
        {(u.id, *u.texts) for u in development} & {(u.id, *u.texts) for u in utterances}
    ):
        cli.log(f"{shared:,} utterances are also in --tune_on, so the result will be too good.")

    model = model_flags.open_model(bool(DATA.value or VIDEOS.value))
    source = _footage(model)
    evidence, sources = rescoring.gather(model, utterances, source, str(NBEST.value))
    if development:
        known, seen = rescoring.gather(model, development, source, str(TUNE_ON.value))
        if source and None in seen:
            cli.log(f"{TUNE_ON.value}: {seen.count(None):,} utterances have no video.")
        weights = rescoring.tune(known, [wer.word_errors(u) for u in development])
    elif LM_WEIGHT.value is not None:
        weights = rescoring.Weights(LM_WEIGHT.value, WORD_BONUS.value, WORD_FLOOR.value)
    else:
        cli.log("The weights are a guess that balances the two scores. --tune_on does better.")
        weights = rescoring.balanced(evidence)

    choices = [weights.choose(known) for known in evidence]
    if OUT.value:
        pairs = zip(utterances, choices, strict=True)
        files.write_lines(OUT.value, (f"{u.id}\t{u.texts[choice]}" for u, choice in pairs))
    result = {
        "utterances": len(utterances),
        "without_video": sources.count(None),
        "without_hypotheses": sum(not utterance.hypotheses for utterance in utterances),
        "without_reference": sum(utterance.reference is None for utterance in utterances),
        "changed": int(np.count_nonzero(choices)),
        **vars(weights),
    }
    if _has_references(utterances):
        groups = [s or u.place.recording for s, u in zip(sources, utterances, strict=True)]
        result |= wer.summarize(utterances, choices, groups)
    cli.show(result, _for_people(result))


if __name__ == "__main__":
    model_flags.show_in_help()
    cli.run(main)
