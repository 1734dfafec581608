"""Late fusion (Venugopalan et al., Eq. 1) and ensembles: a weighted mean of probabilities."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from grounded_lm.config import ModelConfig
from grounded_lm.layers.base import Noise
from grounded_lm.models.contract import Context, Model, State, Steps


def mixture_config(members: Sequence[ModelConfig], weights: Sequence[float]) -> ModelConfig:
    """Members share a vocabulary, and those that see video share its features and frame lag."""
    return ModelConfig(
        kind="mixture",
        frame_lag=next((member.frame_lag for member in members if member.aligned), 1),
        vocabulary_size=members[0].vocabulary_size,
        feature_width=max(member.feature_width for member in members),
        members=tuple(members),
        weights=tuple(weights),
    )


class Mixture(Model):
    def __init__(self, config: ModelConfig, members: Sequence[Model]) -> None:
        super().__init__(config)
        self.members = list(members)

    def _join(self, states: Sequence[State]) -> State:
        clip, per_clip, per_row = zip(*states, strict=True)
        return State(clip[0], per_clip, per_row)

    def _split(self, state: State) -> list[tuple[Model, State]]:
        parts = zip(self.members, state.per_clip, state.per_row, strict=True)
        return [(member, State(state.clip, *own)) for member, *own in parts]

    def _mix(self, log_probs: Sequence[tf.Tensor]) -> tf.Tensor:
        pairs = zip(self.config.weights, log_probs, strict=True)
        return tf.reduce_logsumexp([math.log(w) + values for w, values in pairs if w], axis=0)

    def start(self, context: Context, noise: Noise | None = None) -> State:
        return self._join([member.start(context) for member in self.members])

    def read(self, steps: Steps, state: State, noise: Noise | None = None) -> tuple[Any, State]:
        hidden, states = zip(*(m.read(steps, own) for m, own in self._split(state)), strict=True)
        return hidden, self._join(states)

    def log_probs(self, hidden: Any, state: State) -> tf.Tensor:
        parts = zip(self._split(state), hidden, strict=True)
        return self._mix([member.log_probs(h, own) for (member, own), h in parts])

    def target_log_probs(
        self, hidden: Any, state: State, rows: tf.Tensor, targets: tf.Tensor
    ) -> tf.Tensor:
        parts = zip(self._split(state), hidden, strict=True)
        return self._mix([m.target_log_probs(h, own, rows, targets) for (m, own), h in parts])
