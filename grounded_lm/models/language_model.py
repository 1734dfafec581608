"""The LSTM language models of Anastasopoulos et al., Table 1."""

import tensorflow as tf

from grounded_lm.config import ModelConfig
from grounded_lm.layers import fusion
from grounded_lm.layers.base import Noise, dropout
from grounded_lm.layers.frames import FrameEmbedding
from grounded_lm.layers.lstm import ProjectedLSTM
from grounded_lm.layers.words import WordEmbedding
from grounded_lm.models.contract import Context, State, Steps, TrainableModel


class LanguageModel(TrainableModel):
    """A stack of projected LSTMs. Video joins below one of them, or below the output layer."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.words = WordEmbedding(config)
        widths = [config.embedding] + [config.projection or config.cell] * config.layers
        self.fuse_at = {"none": None, "middle": 1, "late": config.layers}.get(config.fusion, 0)
        if self.fuse_at is not None:
            self.video = FrameEmbedding(config)
            if config.fusion == "linear":
                self.fuse = fusion.LinearFusion(config.embedding)
            else:
                gated = config.fusion == "gated"
                self.fuse = fusion.GatedFusion() if gated else fusion.ConcatFusion()
                widths[self.fuse_at] += config.embedding
        self.lstms = [ProjectedLSTM(n, config.cell, config.projection) for n in widths[:-1]]
        self.softmax = self.output_layer(widths[-1])

    def start(self, context: Context, noise: Noise | None = None) -> State:
        clips = tf.size(context.num_frames)
        per_clip: tuple[tf.Tensor, ...] = ()
        if self.fuse_at is not None:
            present = tf.sequence_mask(context.num_frames, tf.shape(context.frames)[1])
            per_clip = (self.video(context.frames, present, noise=noise),)
        return State(tf.range(clips), per_clip, tuple(lstm.initial(clips) for lstm in self.lstms))

    def read(
        self, steps: Steps, state: State, noise: Noise | None = None
    ) -> tuple[tf.Tensor, State]:
        def enter(level: int, values: tf.Tensor) -> tf.Tensor:
            if level == self.fuse_at:
                (video,) = state.per_clip
                frame = steps.clip * tf.shape(video)[1] + steps.shown
                seen = tf.gather(tf.reshape(video, [-1, self.config.embedding]), frame)
                values = self.fuse(values, seen)
            return dropout(values, self.config.dropout, noise)

        values, carries = self.words(steps.tokens), []
        for level, (lstm, carry) in enumerate(zip(self.lstms, state.per_row, strict=True)):
            drive = lstm.drive(enter(level, values))
            values, carry = lstm(drive, carry, tree=steps.tree, training=noise is not None)
            carries.append(carry)
        return enter(len(self.lstms), values), state._replace(per_row=tuple(carries))
