"""The flags of every command that takes a run, an export or a server's URL."""

import sys
from typing import TYPE_CHECKING, Any

from absl import flags

from grounded_lm import cli
from grounded_lm.storage import files

if TYPE_CHECKING:
    from grounded_lm.serving.predictor import Predictor

MODEL = flags.DEFINE_string("model", None, "A run, an export, or http://HOST:PORT/v1/models/NAME.")
TIMEOUT = flags.DEFINE_float("timeout", 60.0, "Seconds to wait for each answer from a server.")


def show_in_help() -> None:
    for holder in (MODEL, TIMEOUT):
        flags.FLAGS.register_key_flag_for_module(sys.argv[0], flags.FLAGS[holder.name])


def open_model(needs_tensorflow: bool = False, **search: Any) -> "Predictor":
    """A server's URL loads TensorFlow only if the command has another use for it."""
    from grounded_lm import api

    cli.required(MODEL)
    if needs_tensorflow or not api.is_url(str(MODEL.value)):
        cli.load_tensorflow()
    return api.load(str(MODEL.value), timeout=TIMEOUT.value, **search)


def is_video(path: str | None) -> bool:
    from grounded_lm.formats import feature_files

    return bool(path) and not feature_files.is_features(str(path))


def require_media(path: str) -> None:
    """Finds a mistyped path before the slow start of a model."""
    from grounded_lm.formats import feature_files

    files.open_bytes(feature_files.split_address(path)[0]).close()
