"""Rescores n-best lists, measures the result, and says what video added to it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from grounded_lm import cli
from grounded_lm.decoding import rescoring, tuning
from grounded_lm.decoding.rescoring import Evidence, Weights
from grounded_lm.errors import UserError
from grounded_lm.evaluation import error_rates, verdicts
from grounded_lm.evaluation.evidence import gather
from grounded_lm.evaluation.footage import Footage, swapped
from grounded_lm.formats.nbest import Utterance
from grounded_lm.serving.predictor import Predictor


class Rescored(NamedTuple):
    choices: list[int]  # For each utterance, an index into its texts.
    transcripts: list[str]
    weights: Weights
    result: dict[str, Any]  # What `rescore --json` prints.


@dataclasses.dataclass(frozen=True)
class _Job:
    """The lists, and how to find weights for them. A baseline gets the same care as the models."""

    utterances: Sequence[Utterance]
    development: Sequence[Utterance]
    given: Weights | None

    def weights(self, lists: Sequence[Evidence], development: Sequence[Evidence]) -> Weights:
        if self.given:
            return self.given
        if not self.development:
            return rescoring.default_weights(lists)
        unit = _unit(self.development)
        errors = []
        for utterance in self.development:
            reference = utterance.reference or ""
            errors.append(error_rates.count_errors(reference, utterance.texts, unit))
        return tuning.tune(development, errors)

    def errors(self, weights: Weights, lists: Sequence[Evidence]) -> list[int]:
        """The errors of the chosen hypothesis, for each utterance that has a reference."""
        unit = _unit(self.utterances)
        errors = []
        for utterance, choice in zip(self.utterances, weights.choose_all(lists), strict=True):
            if utterance.reference is not None:
                chosen = utterance.texts[choice]
                errors.append(error_rates.count_errors(utterance.reference, [chosen], unit)[0])
        return errors

    def baseline_errors(self, baseline: Predictor) -> list[int]:
        job = self
        if self.given:
            total = sum(self.given.lm_weights) + sum(self.given.blind_weights)
            as_one = dataclasses.replace(self.given, lm_weights=(total,), blind_weights=())
            job = dataclasses.replace(self, given=as_one)
        lists = gather([baseline], self.utterances, name="--nbest")
        development = gather([baseline], self.development, name="--tune_on")
        return job.errors(job.weights(lists, development), lists)

    def blinded_errors(
        self, lists: Sequence[Evidence], development: Sequence[Evidence]
    ) -> list[int]:
        lists = [evidence.blinded() for evidence in lists]
        development = [evidence.blinded() for evidence in development]
        return self.errors(self.weights(lists, development), lists)


def _unit(utterances: Sequence[Utterance]) -> str:
    return error_rates.unit_for(utterance.reference or "" for utterance in utterances)


def check_weights(weights: Weights | None, num_models: int, is_tuning: bool) -> None:
    if weights and is_tuning:
        raise UserError("--tune_on chooses the weights. Leave out --lm_weight.")
    if weights and not len(weights.blind_weights) <= len(weights.lm_weights) == num_models:
        raise UserError("give one --lm_weight, and at most one --blind_weight, for each --model.")


def _check(
    models: Sequence[Predictor], job: _Job, footage: Footage | None, baseline: Predictor | None
) -> None:
    check_weights(job.given, len(models), bool(job.development))
    if not baseline:
        return
    verdicts.require_text_only(baseline)
    if not footage or not any(model.features for model in models):
        raise UserError(
            "--baseline shows what video adds, so it needs a --model that reads video, and one of "
            "--data, --videos and --features."
        )
    if all(utterance.reference is None for utterance in job.utterances):
        raise UserError("--baseline compares error rates, so it needs references.")


def weight_keys(weights: Weights) -> dict[str, Any]:
    """The weights as JSON. The two singular keys are the first model's."""
    lm_weights = list(weights.lm_weights) or [0.0]
    missing = len(lm_weights) - len(weights.blind_weights)
    blind_weights = [*weights.blind_weights, *[0.0] * missing]
    return {
        "lm_weight": lm_weights[0],
        "blind_weight": blind_weights[0],
        "word_bonus": weights.word_bonus,
        "word_floor": weights.word_floor,
        "lm_weights": lm_weights,
        "blind_weights": blind_weights,
    }


def rescore(
    models: Predictor | Sequence[Predictor],
    utterances: Sequence[Utterance],
    footage: Footage | None = None,
    development: Sequence[Utterance] = (),
    weights: Weights | None = None,
    baseline: Predictor | None = None,
) -> Rescored:
    """Chooses a hypothesis from each list. `formats.utterances.read` reads the lists.

    The weights are those given, or tuned on `development`, or else the default ones. The verdict on
    video is against the text-only `baseline`, or without one, against the models blinded. With no
    models at all, the first pass stands.
    """
    models = [models] if isinstance(models, Predictor) else models
    if not models:
        development, weights = (), Weights(())
    job = _Job(utterances, [each for each in development if each.reference is not None], weights)
    _check(models, job, footage, baseline)
    labelled = [i for i, utterance in enumerate(utterances) if utterance.reference is not None]

    tuning_lists = gather(models, job.development, footage, "--tune_on") if job.development else []
    tuned = job.weights([], tuning_lists) if job.development else weights
    weighs_blind = bool(tuned and any(tuned.blind_weights))
    compares_with_blind = bool(labelled) and not baseline
    lists = gather(models, utterances, footage, "--nbest", weighs_blind or compares_with_blind)
    used = tuned or job.weights(lists, [])
    sources = [evidence.source for evidence in lists]
    without_video = sum(evidence.source is None for evidence in tuning_lists)
    if any(sources) and without_video:
        cli.log(f"--tune_on: {without_video:,} utterances have no video.")

    choices = used.choose_all(lists)
    transcripts = [each.texts[choice] for each, choice in zip(utterances, choices, strict=True)]
    result = {
        "utterances": len(utterances),
        "without_video": sources.count(None),
        "without_hypotheses": sum(not utterance.hypotheses for utterance in utterances),
        "without_reference": len(utterances) - len(labelled),
        "changed": int(np.count_nonzero(choices)),
        **weight_keys(used),
        "tuned_for": _unit(job.development) if job.development else None,
    }
    if not labelled:
        return Rescored(choices, transcripts, used, result)
    groups = [source or u.place.recording for source, u in zip(sources, utterances, strict=True)]
    result |= error_rates.summarize(utterances, choices, groups)
    result["video_gain"] = None
    if not footage or not any(sources):
        return Rescored(choices, transcripts, used, result)

    def errors_with_other_clips() -> list[int]:
        other_clips = swapped(footage, [utterance.place for utterance in utterances], sources)
        other_lists = gather(models, utterances, other_clips, blind=False)
        pairs = zip(lists, other_lists, strict=True)
        return job.errors(used, [other._replace(blind=own.blind) for own, other in pairs])

    unit = _unit(utterances)
    verdict = verdicts.error_rate_gain(
        job.errors(used, lists),
        job.baseline_errors(baseline) if baseline else job.blinded_errors(lists, tuning_lists),
        [error_rates.length(utterances[i].reference or "", unit) for i in labelled],
        [groups[i] for i in labelled],
        "baseline" if baseline else "blinded",
        unit,
        errors_with_other_clips,
    )
    result["video_gain"] = verdict.to_json()
    return Rescored(choices, transcripts, used, result)


def weight_flags(result: dict[str, Any]) -> str:
    """The flags that would give a result's weights again."""
    flags = [f"--lm_weight={weight:.6g}" for weight in result["lm_weights"]]
    if any(result["blind_weights"]):
        flags += [f"--blind_weight={weight:.6g}" for weight in result["blind_weights"]]
    for name in ("word_bonus", "word_floor"):
        if result[name] is not None:
            flags.append(f"--{name}={result[name]:.6g}")
    return " ".join(flags)


def _rates_table(result: dict[str, Any]) -> str:
    headers = [""]
    rows: dict[str, list[Any]] = {name: [name.replace("_", " ")] for name in result["wer"]}
    for unit, (interval_key, _) in error_rates.KEYS.items():
        bounds = result[interval_key]
        has_intervals = all(bounds.values())
        headers += [unit.upper(), "95% interval"] if has_intervals else [unit.upper()]
        for name, row in rows.items():
            row.append(result[unit][name])
            if has_intervals:
                row.append("{:.1f} to {:.1f}".format(*bounds[name]))
    return cli.table(rows.values(), headers, digits=1)


def for_people(result: dict[str, Any]) -> str:
    """What `rescore` prints without --json."""
    lines = [
        f"{result['utterances']:,} utterances: {result['without_video']:,} without video, "
        f"{result['without_hypotheses']:,} without hypotheses, "
        f"{result['without_reference']:,} without a reference, {result['changed']:,} changed.",
        f"Weights: {weight_flags(result)}",
    ]
    if "wer" in result:
        lines += ["", _rates_table(result)]
    if result.get("video_gain"):
        lines += ["", str(verdicts.Verdict.from_json(result["video_gain"]))]
    elif "wer" in result and not result["interval"]["change"]:
        lines += ["", "There are too few source videos for intervals."]
    return "\n".join(lines)
