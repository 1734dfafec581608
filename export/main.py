"""Writes a run as a versioned SavedModel, with what TF Serving needs to run it.

usage: grounded-lm export --model=RUN --out=DIR
"""

from absl import flags

from grounded_lm import cli, precision

MODEL = flags.DEFINE_string("model", None, "A run, or smolvlm2-256m.")
OUT = flags.DEFINE_string("out", None, "A new folder, or an export to add a version to.")
NAME = flags.DEFINE_string("name", None, "The model's name on the server. Default: grounded_lm.")
VERSION = flags.DEFINE_integer(
    "model_version", None, "Default: one above the folder's latest.", 0, 2**63 - 1
)
WITH_ENCODER = flags.DEFINE_bool(
    "with_encoder", False, "Add the signature `encode`, from JPEG bytes to frame features."
)
BEAM_WIDTH = flags.DEFINE_integer("beam_width", None, "For `caption`. Default: the run's.")
LENGTH_PENALTY = flags.DEFINE_float("length_penalty", None, "For `caption`. Default: the run's.")
PROMPT = flags.DEFINE_string("prompt", None, "The question that a pretrained model is asked.")
PRECISION = flags.DEFINE_enum(
    "precision",
    precision.FLOAT32,
    precision.CHOICES,
    "Of the arithmetic. int8 is fastest for LSTMs.",
)


def main(arguments: list[str]) -> None:
    cli.no_arguments(arguments)
    cli.required(MODEL, OUT)
    cli.load_tensorflow()
    from export import writer

    done = writer.export(
        str(MODEL.value),
        str(OUT.value),
        name=NAME.value,
        model_version=VERSION.value,
        with_encoder=WITH_ENCODER.value,
        beam_width=BEAM_WIDTH.value,
        length_penalty=LENGTH_PENALTY.value,
        prompt=PROMPT.value,
        precision=PRECISION.value,
    )
    lines = [
        f"Wrote {done.path} with {', '.join(done.signatures)}.",
        f"Reloaded, it differs from the run by at most {done.largest_difference:.1e}.",
        *done.notes,
        f"To serve it at http://127.0.0.1:8501/v1/models/{done.name}, run `docker compose up` in "
        f"{OUT.value}.",
    ]
    cli.show(vars(done), "\n".join(lines))


if __name__ == "__main__":
    cli.run(main)
