"""Starts TF Serving on an export with Docker, and compares its answers with the run's.

usage: python -m export.check_server --model=RUN --export=DIR
"""

from absl import flags

from grounded_lm import cli

MODEL = flags.DEFINE_string("model", None, "The run that the export's latest version was made of.")
EXPORT = flags.DEFINE_string("export", None, "The --out folder of grounded-lm export.")
BEAM_WIDTH = flags.DEFINE_integer("beam_width", None, "As given to export.")
LENGTH_PENALTY = flags.DEFINE_float("length_penalty", None, "As given to export.")
PROMPT = flags.DEFINE_string("prompt", None, "As given to export.")
TIMEOUT = flags.DEFINE_float("timeout", 300.0, "Seconds to wait for the start and for an answer.")


def main(arguments: list[str]) -> None:
    cli.no_arguments(arguments)
    cli.required(MODEL, EXPORT)
    cli.load_tensorflow()
    from export import docker

    result = docker.check(
        str(MODEL.value),
        str(EXPORT.value),
        beam_width=BEAM_WIDTH.value,
        length_penalty=LENGTH_PENALTY.value,
        prompt=PROMPT.value,
        timeout=TIMEOUT.value,
    )
    cli.show(
        result,
        f"The server's {', '.join(result['signatures'])} agree with {MODEL.value}, "
        f"within {result['largest_difference']:.1e}.",
    )


if __name__ == "__main__":
    cli.run(main)
