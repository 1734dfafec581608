"""The flags of the commands that rescore: the models, their weights and the baseline."""

import functools
import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

from grounded_lm import cli, precision
from grounded_lm.errors import UserError

if TYPE_CHECKING:
    from grounded_lm.decoding.rescoring import Weights
    from grounded_lm.serving.predictor import Predictor

MODEL = flags.DEFINE_multi_string(
    "model", [], "A run, an export, a server's URL or smolvlm2-256m. Repeat it to use several."
)
BASELINE = flags.DEFINE_string("baseline", None, "A text-only model, for the verdict on video.")
PROMPT = flags.DEFINE_string("prompt", None, "The question that a pretrained model is asked.")
PRECISION = flags.DEFINE_enum(
    "precision", None, precision.CHOICES, "Default: float32 for a run, auto for smolvlm2-256m."
)
TIMEOUT = flags.DEFINE_float("timeout", 60.0, "Seconds to wait for each answer from a server.")
LM_WEIGHT = flags.DEFINE_multi_float("lm_weight", [], "Each model's weight, if not tuned.")
BLIND_WEIGHT = flags.DEFINE_multi_float(
    "blind_weight", [], "The weight of each model's score without video, with --lm_weight."
)
WORD_BONUS = flags.DEFINE_float("word_bonus", 0.0, "Added for each word, with --lm_weight.")
WORD_FLOOR = flags.DEFINE_float(
    "word_floor", None, "A word's lowest log probability, with --lm_weight.", upper_bound=-1
)
_WEIGHTS = (LM_WEIGHT, BLIND_WEIGHT, WORD_BONUS, WORD_FLOOR)


def show_in_help() -> None:
    for holder in (MODEL, BASELINE, PROMPT, PRECISION, TIMEOUT, *_WEIGHTS):
        flags.FLAGS.register_key_flag_for_module(sys.argv[0], flags.FLAGS[holder.name])


def given_weights(is_tuning: bool) -> "Weights | None":
    from grounded_lm.decoding.rescoring import Weights

    for holder in _WEIGHTS:
        if holder.present and is_tuning:
            raise UserError(f"--tune_on chooses the weights. Leave out --{holder.name}.")
        if holder.present and not LM_WEIGHT.present:
            raise UserError(f"--{holder.name} needs --lm_weight.")
        values = holder.value if isinstance(holder.value, list) else [holder.value or 0]
        if not all(map(math.isfinite, values)):
            raise UserError(f"--{holder.name} must be a finite number.")
    if not LM_WEIGHT.value:
        return None
    lm_weights, blind_weights = tuple(LM_WEIGHT.value), tuple(BLIND_WEIGHT.value)
    return Weights(lm_weights, blind_weights, WORD_BONUS.value, WORD_FLOOR.value)


def open_models(
    names: Sequence[str], needs_tensorflow: bool
) -> tuple[list["Predictor"], "Predictor | None"]:
    """The models and the baseline. Servers load TensorFlow only if there is another use for it."""
    from grounded_lm import api

    everything = [*names, BASELINE.value] if BASELINE.value else names
    if needs_tensorflow or not all(map(api.is_url, everything)):
        cli.load_tensorflow()
    load = functools.partial(api.load, precision=PRECISION.value, timeout=TIMEOUT.value)
    models = [load(name, prompt=PROMPT.value) for name in names]
    baseline = load(BASELINE.value) if BASELINE.value else None
    return models, baseline
