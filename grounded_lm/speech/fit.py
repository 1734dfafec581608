"""How far a model is trusted with a video's speech when nothing has been tuned."""

from collections.abc import Sequence

from grounded_lm.decoding.rescoring import Weights
from grounded_lm.serving.predictor import Predictor
from grounded_lm.speech.alternatives import Segment


def default_weights(num_models: int) -> Weights:
    return Weights((0.3 / num_models,) * num_models, word_bonus=0.5, word_floor=-10.0)


def unknown_languages(models: Sequence[Predictor], found: Sequence[Segment]) -> set[str]:
    return set()
