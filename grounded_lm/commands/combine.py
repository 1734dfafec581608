"""Mixes runs into an ordinary run: late fusion with a language model, or an ensemble.

grounded-lm combine --models=RUN,RUN,... --data=DIR --out=DIR
"""

from absl import flags

from grounded_lm import cli
from grounded_lm.errors import UserError

MODELS = flags.DEFINE_list("models", None, "Runs that share a tokenizer and features.")
DATA = flags.DEFINE_string("data", None, "The dataset whose validation split tunes the weights.")
OUT = flags.DEFINE_string("out", None, "A new folder for the mixture.")
WEIGHTS = flags.DEFINE_list("weights", [], "One weight for each run, in place of tuning.")


def main(arguments: list[str]) -> None:
    cli.no_arguments(arguments)
    cli.required(MODELS, DATA, OUT)
    try:
        given = [float(weight) for weight in WEIGHTS.value]
    except ValueError as error:
        raise UserError("--weights takes numbers, such as --weights=0.8,0.2.") from error

    cli.load_tensorflow()
    from grounded_lm.data.dataset import Dataset
    from grounded_lm.evaluation import held_out
    from grounded_lm.runs import Run
    from grounded_lm.training import combining

    runs = [Run.open(path) for path in MODELS.value or ()]
    mixture = combining.combine(runs, Dataset.open(str(DATA.value)), str(OUT.value), given)
    paths = [run.path for run in runs]
    weights = mixture.config.model.weights
    perplexity = mixture.progress().best_perplexity
    tuned_on = mixture.provenance["tuned_on"]
    result = {
        "run": mixture.path,
        "models": paths,
        "weights": weights,
        "validation_perplexity_per_piece": perplexity,
        "seen_sources": tuned_on["seen_sources"],
        "left_out_sources": tuned_on["left_out_sources"],
    }
    paragraphs = [
        cli.table(zip(paths, weights, strict=True), ["Run", "Weight"], digits=3),
        f"{mixture.path}: validation perplexity {perplexity:.2f} per piece",
        *held_out.caveats("validation", tuned_on),
    ]
    cli.show(result, "\n\n".join(paragraphs))


if __name__ == "__main__":
    cli.run(main)
