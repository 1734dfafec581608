"""The flags of the commands that take a pretrained model, a run, an export or a server's URL."""

import sys
from typing import TYPE_CHECKING, Any

from absl import flags

from grounded_lm import cli, precision
from grounded_lm.storage import files, pretrained

if TYPE_CHECKING:
    from grounded_lm.serving.predictor import Predictor

MODEL = flags.DEFINE_string(
    "model",
    pretrained.SMOLVLM2_NAME,
    "A pretrained model, a run, an export, or http://HOST:PORT/v1/models/NAME.",
)
PROMPT = flags.DEFINE_string("prompt", None, "The question that a pretrained model is asked.")
PRECISION = flags.DEFINE_enum(
    "precision",
    None,
    precision.CHOICES,
    "Of the arithmetic. Default: float32 for a run, and the fastest for a pretrained model.",
)
TIMEOUT = flags.DEFINE_float("timeout", 60.0, "Seconds to wait for each answer from a server.")


def show_in_help() -> None:
    for holder in (MODEL, PROMPT, PRECISION, TIMEOUT):
        flags.FLAGS.register_key_flag_for_module(sys.argv[0], flags.FLAGS[holder.name])


def open_model(needs_tensorflow: bool = False, **search: Any) -> "Predictor":
    """A server's URL loads TensorFlow only if the command has another use for it."""
    from grounded_lm import api

    cli.required(MODEL)
    if needs_tensorflow or not api.is_url(MODEL.value):
        cli.load_tensorflow()
    return api.load(
        MODEL.value, prompt=PROMPT.value, precision=PRECISION.value, timeout=TIMEOUT.value, **search
    )


def is_video(path: str | None) -> bool:
    from grounded_lm.formats import feature_files

    return bool(path) and not feature_files.is_features(str(path))


def require_media(path: str) -> None:
    """Finds a mistyped path before the slow start of a model. A folder may hold frames."""
    from grounded_lm.formats import feature_files

    if not files.is_folder(path):
        files.open_bytes(feature_files.split_address(path)[0]).close()
