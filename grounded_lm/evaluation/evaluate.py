"""Measures a run on videos that it has not trained on, and says what video adds."""

import os
from collections.abc import Sequence
from typing import Any

from grounded_lm import config as configs
from grounded_lm.data.dataset import Dataset
from grounded_lm.errors import UserError
from grounded_lm.evaluation import report as reports
from grounded_lm.evaluation import verdicts
from grounded_lm.evaluation.caption_totals import MeteorAligner
from grounded_lm.evaluation.captioning import Captioning
from grounded_lm.evaluation.held_out import HeldOut
from grounded_lm.evaluation.perplexity import Perplexity
from grounded_lm.runs import Run
from grounded_lm.serving.predictor import Predictor
from grounded_lm.storage import files

Path = str | os.PathLike[str]  # A Run and a Dataset are paths too.


def _open(model: Path, prompt: str | None, precision: str | None) -> Run:
    if isinstance(model, Run) and prompt is None and precision is None:
        return model
    return Run.open(model, prompt, precision)


def _search(run: Run, settings: Sequence[str]) -> configs.SearchConfig:
    configs.require_search_settings(settings)
    if settings and run.config.task != "caption":
        raise UserError(f"--set={settings[0]} has no effect, since {run.path} is not a captioner.")
    return configs.override(run.config, settings).search


def _require_video(measured: Perplexity, flag: str) -> None:
    if not measured.predictor.features:
        raise UserError(
            f"{measured.predictor.name} reads no video, so {flag} has no gain to show. Make it "
            "the --baseline of a model that does."
        )
    if not measured.sees_video:
        split, dataset = measured.held_out.split, measured.held_out.dataset
        raise UserError(f"{flag} needs video, and the {split} split of {dataset.path} has none.")


def add_caption_metrics(
    result: dict[str, Any], predictor: Predictor, held_out: HeldOut, aligner: MeteorAligner
) -> Captioning:
    """Adds the captions' measures to the `result` of `Perplexity`, and to its control."""
    own = Captioning(predictor, held_out.with_video(), aligner)
    metrics = own.metrics()
    control: dict[str, float | None] = dict.fromkeys(metrics)
    if held_out.donors:
        control = Captioning(predictor, held_out.with_other_video(), aligner).metrics()
    result.update(metrics)
    result["controls"]["other_clip"].update(control)
    return own


def evaluate(
    model: Path,
    data: Path,
    *,
    split: str = "test",
    video_only: bool = False,
    meteor: bool = True,
    settings: Sequence[str] = (),
    baseline: Path | None = None,
    report: Path | None = None,
    prompt: str | None = None,
    precision: str | None = None,
) -> dict[str, Any]:
    """Returns what `grounded-lm evaluate --json` prints. The arguments are its flags.

    `settings` are those of `--set`, such as `["search.beam_width=1"]`.
    """
    if report:
        files.require_absent(os.fspath(report))
    dataset = data if isinstance(data, Dataset) else Dataset.open(os.fspath(data))
    run = _open(model, prompt, precision)
    search = _search(run, settings)
    baseline_run = _open(baseline, None, precision) if baseline else None
    held_out = HeldOut.of(dataset, split, filter(None, [run, baseline_run]), video_only)

    predictor = Predictor.from_run(run, search)
    writes_captions = run.config.task == "caption"
    keep_scores = bool(report) and not writes_captions
    measured = Perplexity(predictor, held_out, keep_scores)
    if report or baseline:
        _require_video(measured, "--report" if report else "--baseline")
    result: dict[str, Any] = {"model": run.path, "preset": run.config.preset, "baseline": None}
    text_only = None
    if baseline_run:
        text_only = Perplexity(Predictor.from_run(baseline_run), held_out, keep_scores)
        verdicts.require_text_only(text_only.predictor)
        measured.require_comparable(text_only)
        result["baseline"] = {"model": baseline_run.path, **text_only.rates()}
    result |= measured.result()
    verdict = measured.verdict(text_only)
    result["video_gain"] = verdict.to_json() if verdict else None

    if writes_captions and measured.sees_video:
        with MeteorAligner(meteor) as aligner:
            captioning = add_caption_metrics(result, predictor, held_out, aligner)
        if report:
            reports.write_captions(os.fspath(report), result, held_out, captioning)
    elif report:
        reports.write_scores(os.fspath(report), result, measured, text_only)
    return result
