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
    from grounded_lm.runs import Run
    from grounded_lm.training import combining

    runs = [Run.open(path) for path in MODELS.value or ()]
    mixture = combining.combine(runs, Dataset.open(str(DATA.value)), str(OUT.value), given)
    paths, weights = [run.path for run in runs], mixture.config.model.weights
    perplexity = mixture.progress().best_perplexity
    cli.show(
        {
            "run": mixture.path,
            "models": paths,
            "weights": weights,
            "validation_perplexity_per_piece": perplexity,
        },
        cli.table(zip(paths, weights, strict=True), ["Run", "Weight"], digits=3)
        + f"\n\n{mixture.path}: validation perplexity {perplexity:.2f} per piece",
    )


if __name__ == "__main__":
    cli.run(main)
