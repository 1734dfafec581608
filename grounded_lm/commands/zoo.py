"""Trains and compares presets over several seeds. The same command resumes where it stopped.

grounded-lm zoo --data=DIR --out=DIR [--presets=NAME,...] [--seeds=3]
"""

from absl import flags

from grounded_lm import cli
from grounded_lm.zoo import rows

DATA = flags.DEFINE_string("data", None, "A dataset with video and all three splits.")
OUT = flags.DEFINE_string("out", None, "The folder for runs and for results.md, .json and .png.")
PRESETS = flags.DEFINE_list("presets", [], "Rows to train. Default: all that the flags allow.")
SEEDS = flags.DEFINE_integer("seeds", 3, "Seeds for each row.", lower_bound=1, upper_bound=100)
GENERAL_TEXT = flags.DEFINE_string("general_text", "", "A text dataset, for the fusion rows.")
DOMAIN_TEXT = flags.DEFINE_string("domain_text", "", "A text dataset, for the in-domain row.")
EXTRA_TEXT = flags.DEFINE_list("extra_text", [], "Text datasets that every row also trains on.")
VECTORS = flags.DEFINE_string("vectors", "", "GloVe or word2vec text, for the GloVe rows.")
METEOR = flags.DEFINE_bool("meteor", True, "Compute METEOR for captioners. It needs Java.")
SET = flags.DEFINE_multi_string("set", [], "NAME=VALUE for all presets, or PRESET:NAME=VALUE.")


def main(arguments: list[str]) -> None:
    cli.no_arguments(arguments)
    cli.required(DATA, OUT)
    # A wrong row should not wait for TensorFlow. What the dataset allows is known only later.
    given = [flag.name for flag in (GENERAL_TEXT, DOMAIN_TEXT, VECTORS) if flag.value]
    rows.choose(PRESETS.value, [*given, rows.SMOLVLM_FEATURES])
    cli.load_tensorflow()
    from grounded_lm.zoo import experiment, tables

    result = experiment.run_zoo(
        str(DATA.value),
        str(OUT.value),
        presets=PRESETS.value,
        seeds=SEEDS.value,
        general_text=GENERAL_TEXT.value,
        domain_text=DOMAIN_TEXT.value,
        extra_text=EXTRA_TEXT.value,
        vectors=VECTORS.value,
        meteor=METEOR.value,
        settings=SET.value,
    )
    cli.log(f"\nWrote results.md, results.json and results.png in {OUT.value}\n")
    cli.show(result, tables.markdown(result))


if __name__ == "__main__":
    cli.run(main)
