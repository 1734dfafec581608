"""Writes a run as a versioned SavedModel, with what TF Serving needs to run it.

usage: grounded-lm export --model=RUN --out=DIR
"""

from absl import flags

from grounded_lm import cli

MODEL = flags.DEFINE_string("model", None, "The run to export.")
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


def main(arguments: list[str]) -> None:
    cli.no_arguments(arguments)
    cli.required(MODEL, OUT)
    cli.load_tensorflow()
    from export import writer
    from grounded_lm.runs import Run
    from grounded_lm.serving import backends

    run = Run.open(str(MODEL.value))
    search = backends.search_of(run, BEAM_WIDTH.value, LENGTH_PENALTY.value)
    done = writer.export(run, str(OUT.value), NAME.value, VERSION.value, search, WITH_ENCODER.value)
    cli.show(
        vars(done),
        f"Wrote {done.path} with {', '.join(done.signatures)}.\n"
        f"Reloaded, it differs from the run by at most {done.largest_difference:.1e}.\n"
        f"To serve it at http://127.0.0.1:8501/v1/models/{done.name}, run `docker compose up` in "
        f"{OUT.value}.",
    )


if __name__ == "__main__":
    cli.run(main)
