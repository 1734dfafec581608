"""The S2VT captioner, with deep fusion and word vectors (Venugopalan et al., §2 and §3)."""

from typing import Any

import numpy as np
import tensorflow as tf

from grounded_lm import layers
from grounded_lm.data.training_data import TrainingData
from grounded_lm.layers.base import cast, serializable
from grounded_lm.layers.noise import dropout
from grounded_lm.models.contract import Context, Noise, Parents, State, Steps, copy_weights
from grounded_lm.models.grounded_lstm.base import LSTMModel
from grounded_lm.models.grounded_lstm.model import GroundedLSTMModel
from grounded_lm.models.s2vt.settings import S2VTSettings
from grounded_lm.models.steps import by_step


@serializable
class S2VTModel(LSTMModel):
    """Two LSTMs read the frames and then write the words.

    The upper one reads a word, the lower one's output and a bit that says which phase it is.
    The lower one never sees a word, so it runs once per clip, whatever the captions or beams.
    """

    def __init__(self, config: S2VTSettings, **kwargs: Any) -> None:
        super().__init__(config, config.word_width, **kwargs)
        self.video = self.new_frame_embedding()
        self.lower = layers.ProjectedLSTM(config.cell, config.projection, name="lower")
        self.upper = layers.ProjectedLSTM(
            config.cell, config.projection, side_width=self.lower.output_width, name="upper"
        )
        self.language_model = None
        if config.language_model is not None:
            self.language_model = GroundedLSTMModel(config.language_model, name="language_model")
        self.softmax = self.new_output_layer()
        if config.word_vectors == "predict":
            self.predict_vector = layers.VectorPrediction(name="predict_vector")

    def build(self, input_shape: Any = None) -> None:
        config, hidden_width = self.config, self.upper.output_width
        self.phase = self.add_weight(name="phase", shape=(4 * config.cell,), initializer="zeros")
        self.words.build()
        self.video.build((None, None, config.feature_width))
        self.lower.build((None, config.embedding))
        self.upper.build((None, config.word_width + self.lower.output_width))
        if config.word_vectors == "predict":
            self.predict_vector.build((None, hidden_width), (None, config.word_width))
            self.has_vector = self.add_weight(
                name="has_vector",
                shape=(config.vocabulary_size,),
                initializer="zeros",
                trainable=False,
            )
        if self.language_model is not None:
            self.language_model.build()
            self.language_model.trainable = False
            hidden_width += self.language_model.lstms[-1].output_width
        self.build_output_layer(hidden_width)

    def initialize(self, data: TrainingData, parents: Parents) -> None:
        super().initialize(data, parents)
        if parents.vectors is not None and self.config.word_vectors == "predict":
            self.has_vector.assign(parents.vectors[1].astype(np.float32))
        if parents.lm is None:
            return
        if self.language_model is not None:
            copy_weights(parents.lm.weights, self.language_model.weights)
            return
        # Early fusion: the language model becomes the part that writes words.
        upper = [weight for weight in self.upper.weights if weight is not self.upper.side_kernel]
        copy_weights(parents.lm.lstms[0].weights, upper)
        copy_weights(parents.lm.softmax.weights, self.softmax.weights)
        if parents.vectors is None:
            copy_weights(parents.lm.words.weights, self.words.weights)

    def start(self, context: Context, noise: Noise | None = None) -> State:
        """The encoding phase: both LSTMs read the frames."""
        num_clips, training = tf.size(context.num_frames), noise is not None
        frames, present = context.evenly_spaced(self.config.max_frames)
        video = self.video(frames, present, noise=noise)
        video = tf.reshape(tf.transpose(video, [1, 0, 2]), [-1, self.config.embedding])
        # The padding comes first. With no gate inputs, a state of zeros stays exactly zero.
        mask = cast(by_step(present), self)[:, None]

        gate_inputs = self.lower.gate_inputs(dropout(video, self.config.dropout, noise))
        encoded, lower_state = self.lower.unroll(
            mask * gate_inputs, self.lower.initial_state(num_clips), training=training
        )
        gate_inputs = self.upper.side_gate_inputs(dropout(encoded, self.config.dropout, noise))
        gate_inputs += cast(self.upper.bias, self)
        _, upper_state = self.upper.unroll(
            mask * gate_inputs, self.upper.initial_state(num_clips), training=training
        )

        text_state = ()
        if self.language_model is not None:
            text_state = self.language_model.start(context).per_row
        has_video = cast(present[:, -1:], self)
        return State(tf.range(num_clips), (lower_state, has_video), (upper_state, text_state))

    def read(
        self, steps: Steps, state: State, noise: Noise | None = None
    ) -> tuple[tf.Tensor, State]:
        """The decoding phase: the lower LSTM reads blanks, and the upper one the words."""
        lower_state, has_video = state.per_clip
        upper_state, text_state = state.per_row
        num_clips, training = tf.shape(has_video)[0], noise is not None

        blanks = tf.tile(has_video * cast(self.lower.bias, self), [steps.num_steps, 1])
        encoded, lower_state = self.lower.unroll(blanks, lower_state, training=training)
        from_lower = self.upper.side_gate_inputs(dropout(encoded, self.config.dropout, noise))
        from_lower += cast(self.phase, self)

        words = dropout(self.words(steps.tokens), self.config.dropout, noise)
        gate_inputs = self.upper.gate_inputs(words)
        gate_inputs += tf.gather(from_lower, steps.depth * num_clips + steps.clip)
        hidden, upper_state = self.upper.unroll(gate_inputs, upper_state, steps.tree, training)

        if self.language_model is not None:  # Deep fusion, Eq. 2.
            text_hidden, after = self.language_model.read(steps, State(state.clip, (), text_state))
            hidden = tf.concat([hidden, tf.stop_gradient(text_hidden)], axis=1)
            text_state = after.per_row
        state = State(state.clip, (lower_state, has_video), (upper_state, text_state))
        return dropout(hidden, self.config.dropout, noise), state

    def extra_loss(self, hidden: tf.Tensor, targets: tf.Tensor) -> tf.Tensor | None:
        """Eq. 3, for the words that have a vector."""
        if self.config.word_vectors != "predict":
            return None
        distance = self.predict_vector(hidden[:, : self.upper.output_width], self.words(targets))
        return self.config.vector_loss_weight * tf.gather(self.has_vector.value, targets) * distance
