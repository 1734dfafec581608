"""Measures a run on videos that it has not trained on, and says whether video helps it.

grounded-lm evaluate --model=RUN --data=DIR [--baseline=RUN] [--split=test] [--report=FILE]
"""

from absl import flags

from grounded_lm import cli, config, precision

MODEL = flags.DEFINE_string("model", None, "A run, or smolvlm2-256m.")
DATA = flags.DEFINE_string("data", None, "A dataset with the features that the model reads.")
BASELINE = flags.DEFINE_string(
    "baseline", None, "A text-only run to compare with. Default: the model blinded."
)
SPLIT = flags.DEFINE_enum("split", "test", ["train", "validation", "test"], "What to measure on.")
VIDEO_ONLY = flags.DEFINE_bool("video_only", False, "Leave out the texts that have no video.")
METEOR = flags.DEFINE_bool("meteor", True, "Compute METEOR for a captioner. It needs Java.")
SET = flags.DEFINE_multi_string("set", [], "A search setting, such as search.beam_width=1.")
PROMPT = flags.DEFINE_string("prompt", None, "Replaces a pretrained model's question.")
PRECISION = flags.DEFINE_enum(
    "precision", None, precision.CHOICES, "Default: float32 for a run, auto for smolvlm2-256m."
)
REPORT = flags.DEFINE_string("report", None, "An HTML page to write, with frames and sentences.")


def main(arguments: list[str]) -> None:
    cli.no_arguments(arguments)
    cli.required(MODEL, DATA)
    config.require_search_settings(SET.value)
    cli.load_tensorflow()
    from grounded_lm.evaluation.evaluate import evaluate
    from grounded_lm.evaluation.summary import summarize

    result = evaluate(
        str(MODEL.value),
        str(DATA.value),
        split=SPLIT.value,
        video_only=VIDEO_ONLY.value,
        meteor=METEOR.value,
        settings=SET.value,
        baseline=BASELINE.value,
        report=REPORT.value,
        prompt=PROMPT.value,
        precision=PRECISION.value,
    )
    summary = summarize(result)
    paragraphs = [
        f"{result['model']} ({result['preset']}) on the {summary.scope}",
        cli.table(summary.rows, summary.headers),
        summary.verdict,
        *summary.notes,
    ]
    cli.show(result, "\n\n".join(filter(None, paragraphs)))


if __name__ == "__main__":
    cli.run(main)
