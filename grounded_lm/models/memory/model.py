"""A text-only LSTM whose logits are corrected by a memory of the training clips."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from grounded_lm import layers
from grounded_lm.data.batches import source_hash
from grounded_lm.data.training_data import TrainingData
from grounded_lm.layers.base import cast, serializable
from grounded_lm.layers.memory import SHARPNESS
from grounded_lm.models.contract import Context, Noise, Parents, Readout, State, Steps
from grounded_lm.models.grounded_lstm.model import GroundedLSTMModel
from grounded_lm.models.memory import MemorySettings
from grounded_lm.text.tokenizer import NO_TOKEN


@serializable
class MemoryModel(GroundedLSTMModel):
    """logits = text logits + sum over w of gate_w(hidden) * log_ratio_w(clip).

    No weight reads the features, so none can memorise a clip. Nothing depends on a sentence's
    length, so the model is normalised, generates, and shares every prefix when it scores.
    """

    def __init__(self, config: MemorySettings, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.memory = layers.ClipMemory(config.memory_clips, config.vocabulary_size, name="memory")
        self.rarity = layers.PhraseRarity(name="rarity")

    def build(self, input_shape: Any = None) -> None:
        gates = len(SHARPNESS)
        self.gate_kernel = self.add_weight(
            name="gate_kernel", shape=(self.lstms[-1].output_width, gates), initializer="zeros"
        )
        self.gate_bias = self.add_weight(name="gate_bias", shape=(gates,), initializer="zeros")
        self.memory.build((None, self.config.feature_width))
        self.rarity.build()
        super().build(input_shape)

    def transferable_weights(self) -> list[keras.Variable]:
        """All but the remembered clips, which come from the new run's own data."""
        remembered = {id(weight) for weight in self.memory.non_trainable_weights}
        return [weight for weight in self.stored_weights() if id(weight) not in remembered]

    def initialize(self, data: TrainingData, parents: Parents) -> None:
        super().initialize(data, parents)
        mean_features, sources, texts = [], [], []
        for clip in data.sample(self.config.memory_clips, with_video=True):
            mean_features.append(clip.frames.mean(axis=0, dtype=np.float32))
            sources.append(clip.source_id)
            texts.append(data.tokens(clip))
        self.memory.adapt(np.array(mean_features), source_hash(sources).numpy(), texts)
        end_id = data.tokenizer.end_id
        self.rarity.adapt([np.where(text == end_id, NO_TOKEN, text) for text in texts])

    def use_int8(self) -> None:
        """The output layer stays float32, because each request adds its own columns to it."""
        for lstm in self.lstms:
            lstm.use_int8()

    def start(self, context: Context, noise: Noise | None = None) -> State:
        mean_features = context.mean_features(self.config.max_frames)
        log_ratios = self.memory(mean_features, source=context.source)
        log_ratios = tf.where(context.num_frames[:, None, None] > 0, log_ratios, 0.0)
        return super().start(context, noise)._replace(per_clip=log_ratios)

    def read(
        self, steps: Steps, state: State, noise: Noise | None = None
    ) -> tuple[tf.Tensor, State]:
        """Appends the gates to each hidden vector, in the columns that belong to its clip."""
        hidden, state = super().read(steps, state, noise)
        gates = tf.matmul(hidden, cast(self.gate_kernel, self)) + cast(self.gate_bias, self)
        num_clips = tf.shape(state.per_clip)[0]
        own_clip = tf.one_hot(steps.clip, num_clips, dtype=gates.dtype)
        gates_by_clip = own_clip[:, :, None] * gates[:, None, :]  # [N, C, W]
        gates_by_clip = tf.reshape(gates_by_clip, [tf.size(steps.clip), num_clips * len(SHARPNESS)])
        return tf.concat([hidden, gates_by_clip], axis=1), state

    def readout(self, state: State) -> Readout:
        """Appends every clip's log ratios to the table, so that one product does the rest."""
        table, bias = super().readout(state)
        table = tf.convert_to_tensor(table)
        log_ratios = tf.reshape(state.per_clip, [-1, self.config.vocabulary_size])
        return Readout(tf.concat([table, tf.cast(tf.transpose(log_ratios), table.dtype)], 1), bias)

    def phrase_weights(self, hashes: tf.Tensor) -> tf.Tensor:
        return self.rarity(hashes)
