"""Trains a preset on a prepared dataset. The same command resumes a run that was stopped.

grounded-lm train --data=DIR --preset=NAME --out=DIR [--set=a.b=value]...
"""

from absl import flags

from grounded_lm import cli, presets
from grounded_lm import config as configs

DATA = flags.DEFINE_list("data", None, "A dataset, or several separated by commas.")
PRESET = flags.DEFINE_string("preset", None, f"One of: {', '.join(presets.PRESETS)}.")
OUT = flags.DEFINE_string("out", None, "The run's folder.")
SET = flags.DEFINE_multi_string("set", [], f"NAME=VALUE, for: {', '.join(configs.SETTINGS)}.")
LM = flags.DEFINE_string("lm", "", "The language model's run, for early and deep fusion.")
VECTORS = flags.DEFINE_string("vectors", "", "GloVe or word2vec text, for the glove presets.")
INIT_FROM = flags.DEFINE_string("init_from", "", "A run to fine-tune. It makes --preset optional.")
STRATEGY = flags.DEFINE_enum(
    "strategy", "mirrored", ["mirrored", "multi_worker", "tpu"], "Where to train."
)
TPU = flags.DEFINE_string("tpu", "", "The TPU's name or address, or `local` on a TPU machine.")


def main(arguments: list[str]) -> None:
    cli.no_arguments(arguments)
    cli.required(DATA, OUT, INIT_FROM if INIT_FROM.value else PRESET)
    config = configs.override(presets.get(PRESET.value), SET.value) if PRESET.value else None

    cli.load_tensorflow()
    from grounded_lm.training import strategies

    with cli.hushed():
        cluster = strategies.connect(STRATEGY.value, TPU.value)
    from grounded_lm.data.dataset import Dataset
    from grounded_lm.runs import Run
    from grounded_lm.training import job

    config = config or configs.override(Run.open(INIT_FROM.value).config, SET.value)
    datasets = [Dataset.open(path) for path in DATA.value or ()]
    parents = job.Parents(LM.value, VECTORS.value, INIT_FROM.value)
    run = job.train(config, datasets, str(OUT.value), parents, cluster)
    if cluster.is_chief:
        metrics = run.metrics
        summary = f"{run.path}: {metrics['steps']:,} steps in {metrics['training_seconds']:,.0f} s"
        if best := metrics["validation_perplexity_per_piece"]:
            summary += (
                f", validation perplexity {best:.2f} per piece at step {metrics['best_step']:,}"
            )
        cli.show({"run": run.path, "preset": config.preset, **metrics}, summary)


if __name__ == "__main__":
    cli.run(main)
