"""`lm_best` and `captioner_best`: a model that consults the texts of similar training clips."""

import dataclasses

import tensorflow as tf

from grounded_lm.config import ModelConfig
from grounded_lm.layers import softmax
from grounded_lm.layers.base import Noise
from grounded_lm.layers.memory import SHARPNESS, ClipMemory
from grounded_lm.layers.phrases import PhraseRarity
from grounded_lm.models.contract import Context, State, Steps
from grounded_lm.models.language_model import LanguageModel


class MemoryModel(LanguageModel):
    """logits = text logits + sum over w of gate_w(hidden) * log_ratio_w(clip).

    No weight reads the features, so none can memorise a clip. Nothing depends on a sentence's
    length, so the model is normalised, generates, and shares every prefix when it scores.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(dataclasses.replace(config, fusion="none"))
        self.memory = ClipMemory(config.memory_clips, config.feature_width, config.vocabulary_size)
        self.rarity = PhraseRarity()
        self.gate_kernel = self.weight([self.lstms[-1].width, len(SHARPNESS)], "zeros")
        self.gate_bias = self.weight([len(SHARPNESS)], "zeros")

    def start(self, context: Context, noise: Noise | None = None) -> State:
        frames, present = context.evenly_spaced(self.config.max_frames)
        present = tf.cast(present, tf.float32)[..., None]
        count = tf.reduce_sum(present, axis=1)
        looks = tf.reduce_sum(tf.cast(frames, tf.float32) * present, axis=1) / tf.maximum(count, 1)
        ratios = self.memory(looks, source=context.source) * tf.sign(count)[..., None]
        return super().start(context, noise)._replace(per_clip=(ratios,))

    def read(
        self, steps: Steps, state: State, noise: Noise | None = None
    ) -> tuple[tf.Tensor, State]:
        """Appends the gates to each hidden vector, in the columns that belong to its clip."""
        hidden, state = super().read(steps, state, noise)
        gates = hidden @ self.cast(self.gate_kernel) + self.cast(self.gate_bias)
        own = tf.one_hot(steps.clip, tf.shape(state.per_clip[0])[0], dtype=gates.dtype)
        shape = [tf.size(steps.clip), tf.shape(own)[1] * len(SHARPNESS)]
        return tf.concat([hidden, tf.reshape(own[..., None] * gates[:, None], shape)], 1), state

    def readout(self, state: State) -> softmax.Readout:
        """Appends every clip's ratios to the table, so the shared output layer does the rest."""
        table, bias = self.softmax.readout()
        ratios = tf.reshape(state.per_clip[0], [-1, self.config.vocabulary_size])
        return softmax.Readout(tf.concat([table, tf.transpose(ratios)], axis=1), bias)
