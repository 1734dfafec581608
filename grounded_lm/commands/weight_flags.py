"""The flags that give rescoring's weights, in place of tuning them."""

import math
import sys
from typing import TYPE_CHECKING

from absl import flags

from grounded_lm.errors import UserError

if TYPE_CHECKING:
    from grounded_lm.decoding.rescoring import Weights

LM_WEIGHT = flags.DEFINE_multi_float("lm_weight", [], "Each model's weight, if not tuned.")
BLIND_WEIGHT = flags.DEFINE_multi_float(
    "blind_weight", [], "The weight of each model's score without video, with --lm_weight."
)
WORD_BONUS = flags.DEFINE_float("word_bonus", 0.0, "Added for each word, with --lm_weight.")
WORD_FLOOR = flags.DEFINE_float(
    "word_floor", None, "A word's lowest log probability, with --lm_weight.", upper_bound=-1
)
_ALL = (LM_WEIGHT, BLIND_WEIGHT, WORD_BONUS, WORD_FLOOR)


def show_in_help() -> None:
    for holder in _ALL:
        flags.FLAGS.register_key_flag_for_module(sys.argv[0], flags.FLAGS[holder.name])


def given(tuning: bool) -> "Weights | None":
    """The weights on the command line, if any. `tuning` says that --tune_on is there too."""
    from grounded_lm.decoding.rescoring import Weights

    for holder in _ALL:
        if not holder.present:
            continue
        if tuning:
            raise UserError(f"--tune_on chooses the weights. Leave out --{holder.name}.")
        if not LM_WEIGHT.present:
            raise UserError(f"--{holder.name} needs --lm_weight.")
        values = holder.value if isinstance(holder.value, list) else [holder.value or 0.0]
        if not all(map(math.isfinite, values)):
            raise UserError(f"--{holder.name} must be a finite number.")
    if not LM_WEIGHT.present:
        return None
    lm_weights, blind_weights = tuple(LM_WEIGHT.value), tuple(BLIND_WEIGHT.value)
    return Weights(lm_weights, blind_weights, WORD_BONUS.value, WORD_FLOOR.value)
