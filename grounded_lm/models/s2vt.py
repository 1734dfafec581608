"""The S2VT captioner, with deep fusion and word vectors (Venugopalan et al., §2 and §3)."""

import tensorflow as tf

from grounded_lm.config import ModelConfig
from grounded_lm.layers.base import Noise, dropout
from grounded_lm.layers.frames import FrameEmbedding
from grounded_lm.layers.lstm import ProjectedLSTM
from grounded_lm.layers.words import VectorPrediction, WordEmbedding
from grounded_lm.models.contract import Context, State, Steps, TrainableModel, by_step
from grounded_lm.models.language_model import LanguageModel


class S2VT(TrainableModel):
    """Two LSTMs read the frames and then write the words.

    The lower one never sees a word, so it runs once per clip, whatever the captions or beams.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        sizes = (config.embedding, config.cell, config.projection)
        self.video = FrameEmbedding(config)
        self.words = WordEmbedding(config)
        self.lower = ProjectedLSTM(*sizes)
        self.upper = ProjectedLSTM(*sizes, side_inputs=self.lower.width)
        self.phase = self.weight([4 * config.cell], "zeros")  # The weights of the phase bit.
        self.language_model = None
        hidden = self.upper.width
        if config.members:
            self.language_model = LanguageModel(config.members[0])
            self.language_model.trainable = False
            hidden += self.language_model.lstms[-1].width
        self.softmax = self.output_layer(hidden)
        if config.word_vectors == "predict":
            self.predict_vector = VectorPrediction(self.upper.width, config.embedding)

    def start(self, context: Context, noise: Noise | None = None) -> State:
        clips, training = tf.size(context.num_frames), noise is not None
        # The padding comes first. With no drive, a state of zeros stays exactly zero.
        frames, present = context.evenly_spaced(self.config.max_frames)
        video = self.video(frames, present, noise=noise)
        video = tf.reshape(tf.transpose(video, [1, 0, 2]), [-1, self.config.embedding])
        mask = self.cast(by_step(present))[:, None]

        drive = mask * self.lower.drive(dropout(video, self.config.dropout, noise))
        seen, lower = self.lower(drive, self.lower.initial(clips), training=training)
        drive = self.upper.side_drive(dropout(seen, self.config.dropout, noise))
        drive = mask * (drive + self.cast(self.upper.bias))
        _, upper = self.upper(drive, self.upper.initial(clips), training=training)

        text = self.language_model.start(context).per_row if self.language_model else ()
        return State(tf.range(clips), (lower, self.cast(present[:, -1:])), (upper, text))

    def read(
        self, steps: Steps, state: State, noise: Noise | None = None
    ) -> tuple[tf.Tensor, State]:
        (lower, has_video), (upper, text) = state.per_clip, state.per_row
        clips, training = tf.shape(has_video)[0], noise is not None
        blank = tf.tile(has_video * self.cast(self.lower.bias), [steps.count, 1])
        seen, lower = self.lower(blank, lower, training=training)
        side = self.upper.side_drive(dropout(seen, self.config.dropout, noise))
        side = tf.gather(side + self.cast(self.phase), steps.depth * clips + steps.clip)

        words = dropout(self.words(steps.tokens), self.config.dropout, noise)
        drive = self.upper.drive(words) + side
        hidden, upper = self.upper(drive, upper, tree=steps.tree, training=training)
        if self.language_model:  # Eq. 2
            known, after = self.language_model.read(steps, State(state.clip, (), text))
            hidden, text = tf.concat([hidden, tf.stop_gradient(known)], axis=1), after.per_row
        state = State(state.clip, (lower, has_video), (upper, text))
        return dropout(hidden, self.config.dropout, noise), state

    def extra_loss(self, hidden: tf.Tensor, targets: tf.Tensor) -> tf.Tensor | None:
        if self.config.word_vectors != "predict":
            return None
        distance = self.predict_vector(hidden[:, : self.upper.width], self.words(targets))
        known = tf.gather(self.words.known.value, targets)
        return self.config.vector_loss_weight * known * distance
