"""Compares captions with references: BLEU, METEOR, ROUGE-L and CIDEr.

usage: grounded-lm metrics --predictions=FILE --references=FILE
"""

from absl import flags

from grounded_lm import cli

PREDICTIONS = flags.DEFINE_string(
    "predictions", None, "One caption for each id: id-tab-caption lines, a table or COCO JSON."
)
REFERENCES = flags.DEFINE_string("references", None, "Any number for each id, in the same formats.")
COLUMNS = flags.DEFINE_string(
    "columns", None, "What the columns hold, as in id=NAME,prediction=NAME,reference=NAME."
)
METEOR = flags.DEFINE_bool("meteor", True, "Compute METEOR, which needs Java and is slow to start.")
SUBSET = flags.DEFINE_bool("subset", False, "Leave out the references that have no prediction.")


def main(arguments: list[str]) -> None:
    cli.no_arguments(arguments)
    cli.required(PREDICTIONS, REFERENCES)
    from grounded_lm.evaluation import captions

    result = captions.compare_files(
        str(PREDICTIONS.value),
        str(REFERENCES.value),
        columns=COLUMNS.value,
        meteor=METEOR.value,
        subset=SUBSET.value,
    )
    if METEOR.value and result["meteor"] is None:
        cli.log("METEOR is unavailable: it needs a working `java` on PATH.")
    row = ["unavailable" if value is None else value for value in result.values()]
    cli.show(result, cli.table([row], ["Clips", *captions.TITLES.values()], digits=1))


if __name__ == "__main__":
    cli.run(main)
