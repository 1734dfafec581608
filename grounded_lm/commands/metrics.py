"""Compares captions with references: BLEU, METEOR, ROUGE-L and CIDEr.

usage: grounded-lm metrics --predictions=FILE --references=FILE
"""

from absl import flags

from grounded_lm import cli
from grounded_lm.errors import UserError

PREDICTIONS = flags.DEFINE_string(
    "predictions", None, "One caption for each id: id-tab-caption lines, CSV or COCO JSON."
)
REFERENCES = flags.DEFINE_string("references", None, "Any number for each id, in the same formats.")
METEOR = flags.DEFINE_bool("meteor", True, "Compute METEOR, which needs Java and is slow to start.")
SUBSET = flags.DEFINE_bool("subset", False, "Leave out the references that have no prediction.")


def main(arguments: list[str]) -> None:
    cli.no_arguments(arguments)
    cli.required(PREDICTIONS, REFERENCES)
    from grounded_lm.evaluation import captions
    from grounded_lm.formats import caption_files

    predictions = caption_files.read_predictions(str(PREDICTIONS.value))
    references = caption_files.read_references(str(REFERENCES.value))
    if SUBSET.value:
        references = {id: texts for id, texts in references.items() if id in predictions}
    try:
        metrics = captions.caption_metrics(predictions, references, METEOR.value)
    except UserError as error:
        hint = " Pass --subset to leave them out." if predictions.keys() < references.keys() else ""
        raise UserError(f"{PREDICTIONS.value} against {REFERENCES.value}: {error}{hint}") from error
    if METEOR.value and metrics["meteor"] is None:
        cli.log("METEOR is unavailable: it needs a working `java` on PATH.")
    row = [len(predictions), *("unavailable" if v is None else v for v in metrics.values())]
    shown = cli.table([row], ["Clips", *captions.TITLES.values()], digits=1)
    cli.show({"clips": len(predictions), **metrics}, shown)


if __name__ == "__main__":
    cli.run(main)
