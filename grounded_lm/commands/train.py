"""Trains a preset on a prepared dataset. The same command resumes a run that was stopped.

grounded-lm train --data=DIR --preset=NAME --out=DIR [--set=a.b=value]...
"""

from absl import flags

from grounded_lm import api, cli, presets
from grounded_lm import config as configs

DATA = flags.DEFINE_list("data", None, "A dataset, or several separated by commas.")
PRESET = flags.DEFINE_string("preset", None, f"One of: {', '.join(presets.all_presets())}.")
OUT = flags.DEFINE_string("out", None, "The run's folder.")
SET = flags.DEFINE_multi_string(
    "set", [], "NAME=VALUE, such as train.seed=1. A wrong name lists those that the preset has."
)
LM = flags.DEFINE_string("lm", "", "The language model's run, for early and deep fusion.")
VECTORS = flags.DEFINE_string("vectors", "", "GloVe or word2vec text, for the glove presets.")
INIT_FROM = flags.DEFINE_string("init_from", "", "A run to fine-tune. It makes --preset optional.")
STRATEGY = flags.DEFINE_enum("strategy", "mirrored", configs.STRATEGIES, "Where to train.")
TPU = flags.DEFINE_string("tpu", "", "The TPU's name or address, or `local` on a TPU machine.")


def main(arguments: list[str]) -> None:
    cli.no_arguments(arguments)
    cli.required(DATA, OUT, INIT_FROM if INIT_FROM.value else PRESET)
    if PRESET.value:  # A mistyped name should not wait for TensorFlow.
        configs.override(presets.get(PRESET.value), SET.value)

    cli.load_tensorflow()
    from grounded_lm.training import strategies

    with cli.hushed():
        cluster = strategies.connect(STRATEGY.value, TPU.value)
    run = api.train(
        data=DATA.value or [],
        preset=PRESET.value,
        out=str(OUT.value),
        settings=SET.value,
        lm=LM.value,
        vectors=VECTORS.value,
        init_from=INIT_FROM.value,
        strategy=STRATEGY.value,
        tpu=TPU.value,
    )
    if not cluster.is_chief:
        return
    metrics = run.metrics
    best = metrics["validation_perplexity_per_piece"]
    summary = f"{run.path}: {metrics['steps']:,} steps in {metrics['training_seconds']:,.0f} s"
    if best:
        summary += f", validation perplexity {best:.2f} per piece at step {metrics['best_step']:,}"
    cli.show({"run": run.path, "preset": run.config.preset, **metrics}, summary)


if __name__ == "__main__":
    cli.run(main)
