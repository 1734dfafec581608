"""Measures a run on a split, beside controls that show whether it really uses the video.

grounded-lm evaluate --model=RUN --data=DIR [--split=test] [--report=FILE]
"""

from typing import Any

from absl import flags

from grounded_lm import cli
from grounded_lm import config as configs
from grounded_lm.errors import UserError
from grounded_lm.storage import files

MODEL = flags.DEFINE_string("model", None, "A run.")
DATA = flags.DEFINE_string("data", None, "A dataset with the run's tokenizer and features.")
SPLIT = flags.DEFINE_enum("split", "test", ["train", "validation", "test"], "What to measure on.")
VIDEO_ONLY = flags.DEFINE_bool("video_only", False, "Leave out the texts that have no video.")
METEOR = flags.DEFINE_bool("meteor", True, "Compute METEOR for a captioner. It needs Java.")
SET = flags.DEFINE_multi_string("set", [], "A search setting, such as search.beam_width=1.")
REPORT = flags.DEFINE_string("report", "", "An HTML page to write, with frames and sentences.")
BASELINE = flags.DEFINE_string("baseline", "", "The report's text-only run. Default: no video.")


def _for_people(result: dict[str, Any]) -> str:
    from grounded_lm.evaluation.captions import TITLES

    columns = {"perplexity_per_piece": "Perplexity per piece", "perplexity_per_word": "Per word"}
    columns |= {name: title for name, title in TITLES.items() if name in result}
    rows = {
        "Own video": result,
        "Blinded": result["controls"]["blind"],
        "Another clip's video": result["controls"]["other_clip"],
    }
    cells = [
        [label, *("unavailable" if row.get(n, "") is None else row.get(n, "") for n in columns)]
        for label, row in rows.items()
    ]
    return (
        f"{result['model']} ({result['preset']}) on the {result['split']} split: "
        f"{result['texts']:,} texts, {result['clips_with_video']:,} clips with video, "
        f"{result['unknown_rate']:.2%} unknown pieces\n\n"
        + cli.table(cells, ["", *columns.values()])
    )


def main(arguments: list[str]) -> None:
    cli.no_arguments(arguments)
    cli.required(MODEL, DATA)
    if REPORT.value:
        files.require_absent(REPORT.value)
    if BASELINE.value and not REPORT.value:
        raise UserError("--baseline is for the report. Add --report=FILE.")
    if other := [setting for setting in SET.value if not setting.startswith("search.")]:
        raise UserError(f"--set={other[0]} is not a search setting. The run fixes the others.")

    cli.load_tensorflow()
    from grounded_lm.data.dataset import Dataset
    from grounded_lm.evaluation import report
    from grounded_lm.evaluation.captioning import Captioning
    from grounded_lm.evaluation.perplexity import Perplexity
    from grounded_lm.runs import Run
    from grounded_lm.serving.predictor import Predictor

    run, dataset, split = Run.open(str(MODEL.value)), Dataset.open(str(DATA.value)), SPLIT.value
    run.require_match(dataset)
    baseline = Run.open(BASELINE.value) if BASELINE.value else None
    search = configs.override(run.config, SET.value).search
    result: dict[str, Any] = {"model": run.path, "preset": run.config.preset}
    result |= Perplexity(run.model, dataset, split, VIDEO_ONLY.value).result()

    if run.config.task == "caption":
        captioning = Captioning(Predictor.from_run(run, search), dataset, split)
        control = result["controls"]["other_clip"] | captioning.other_clip_metrics(METEOR.value)
        result |= captioning.metrics(METEOR.value)
        result["controls"]["other_clip"] = control
        if REPORT.value:
            report.captioner_report(REPORT.value, captioning.captions, dataset, split)
    elif REPORT.value:
        against = Predictor.from_run(baseline) if baseline else None
        report.language_model_report(REPORT.value, Predictor.from_run(run), against, dataset, split)
    cli.show(result, _for_people(result))


if __name__ == "__main__":
    cli.run(main)
