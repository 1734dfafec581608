"""A stack of projected LSTMs. Video joins below one of them, or below the output layer."""

from typing import Any

import tensorflow as tf

from grounded_lm import layers
from grounded_lm.layers.base import serializable
from grounded_lm.layers.noise import dropout
from grounded_lm.layers.recurrence import LSTMState
from grounded_lm.models.contract import Context, Noise, State, Steps
from grounded_lm.models.grounded_lstm.base import LSTMModel
from grounded_lm.models.grounded_lstm.settings import GroundedLSTMSettings

_FUSIONS = {"linear": layers.LinearFusion, "gated": layers.GatedFusion}


@serializable
class GroundedLSTMModel(LSTMModel):
    def __init__(self, config: GroundedLSTMSettings, **kwargs: Any) -> None:
        super().__init__(config, config.embedding, **kwargs)
        # How many LSTMs lie below the video.
        self.text_layers = {"none": config.layers, "late": config.layers, "middle": 1}.get(
            config.fusion, 0
        )
        if config.aligned:
            self.video = self.new_frame_embedding()
            self.fuse = _FUSIONS.get(config.fusion, layers.ConcatFusion)(name="fuse")
        self.lstms = [
            layers.ProjectedLSTM(config.cell, config.projection, name=f"lstm_{level}")
            for level in range(config.layers)
        ]
        self.softmax = self.new_output_layer()

    def build(self, input_shape: Any = None) -> None:
        self.words.build()
        shape = video_shape = (None, self.config.embedding)
        for lstm in self.lstms[: self.text_layers]:
            lstm.build(shape)
            shape = lstm.compute_output_shape(shape)
        if self.config.aligned:
            self.video.build((None, None, self.config.feature_width))
            self.fuse.build(shape, video_shape)
            shape = self.fuse.compute_output_shape(shape, video_shape)
        for lstm in self.lstms[self.text_layers :]:
            lstm.build(shape)
            shape = lstm.compute_output_shape(shape)
        self.build_output_layer(shape[-1])

    def start(self, context: Context, noise: Noise | None = None) -> State:
        num_clips = tf.size(context.num_frames)
        video = ()
        if self.config.aligned:
            present = tf.sequence_mask(context.num_frames, tf.shape(context.frames)[1])
            video = self.video(context.frames, present, noise=noise)
        lstm_states = tuple(lstm.initial_state(num_clips) for lstm in self.lstms)
        return State(tf.range(num_clips), video, lstm_states)

    def read(
        self, steps: Steps, state: State, noise: Noise | None = None
    ) -> tuple[tf.Tensor, State]:
        lstm_states: list[LSTMState] = list(state.per_row)

        def run_lstm(level: int, inputs: tf.Tensor, over: Steps) -> tf.Tensor:
            lstm = self.lstms[level]
            gate_inputs = lstm.gate_inputs(dropout(inputs, self.config.dropout, noise))
            outputs, lstm_states[level] = lstm.unroll(
                gate_inputs, lstm_states[level], over.tree, training=noise is not None
            )
            return outputs

        text_steps, text_node = steps, None
        if steps.text_only is not None and self.text_layers:
            text_steps, text_node = steps.text_only
        values = self.words(text_steps.tokens)
        for level in range(self.text_layers):
            values = run_lstm(level, values, text_steps)
        if text_node is not None:
            values = tf.gather(values, text_node)

        if self.config.aligned:
            values = self.fuse(values, self._frame_of_each(steps, state.per_clip))
        for level in range(self.text_layers, len(self.lstms)):
            values = run_lstm(level, values, steps)
        state = state._replace(per_row=tuple(lstm_states))
        return dropout(values, self.config.dropout, noise), state

    def _frame_of_each(self, steps: Steps, video: tf.Tensor) -> tf.Tensor:
        """Maps embedded frames [C, F, E] to the one that each position sees, [N, E]."""
        all_frames = tf.reshape(video, [-1, self.config.embedding])
        return tf.gather(all_frames, steps.clip * tf.shape(video)[1] + steps.frame_index)
