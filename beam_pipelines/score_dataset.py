"""Scores every text of a dataset's split with an export, on any Beam runner.

usage: grounded-lm score-dataset --model=EXPORT --data=DIR --out=DIR [-- BEAM_FLAGS]
"""

import contextlib

from absl import flags

from grounded_lm import cli

MODEL = flags.DEFINE_string("model", None, "An export, or one version of it.")
DATA = flags.DEFINE_string("data", None, "A dataset from grounded-lm prepare.")
SPLIT = flags.DEFINE_string("split", "test", "train, validation or test.")
OUT = flags.DEFINE_string("out", None, "A new folder for the scores.")
PIECES = flags.DEFINE_bool("pieces", False, "Also write each piece and its score.")
WORKERS = flags.DEFINE_integer("workers", 1, "Processes on the local engine.", lower_bound=1)


def main(beam_flags: list[str]) -> None:
    cli.required(MODEL, DATA, OUT)
    if beam_flags and not beam_flags[0].startswith("-"):
        cli.no_arguments(beam_flags)
    cli.load_tensorflow()
    model, data, out = (str(holder.value) for holder in (MODEL, DATA, OUT))
    with contextlib.nullcontext() if flags.FLAGS["verbosity"].present else cli.hushed():
        from beam_pipelines import bulk_scoring

        summary = bulk_scoring.score_dataset(
            model, data, SPLIT.value, out, PIECES.value, WORKERS.value, beam_flags
        )
    cli.show(
        summary,
        f"Wrote the scores of {summary['texts']:,} texts to {out}. "
        f"Perplexity per word: {summary['perplexity_per_word']:,.2f}.",
    )


if __name__ == "__main__":
    cli.run(main)
