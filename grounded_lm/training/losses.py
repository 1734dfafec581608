"""The training loss of one batch."""

import tensorflow as tf

from grounded_lm.config import TrainConfig
from grounded_lm.data.batches import Batch
from grounded_lm.layers import softmax
from grounded_lm.layers.base import Noise
from grounded_lm.models.contract import Context, Steps, TrainableModel, by_step


def summed_loss(
    model: TrainableModel, batch: Batch, config: TrainConfig, noise: Noise
) -> tuple[tf.Tensor, tf.Tensor]:
    """The loss summed over the batch's tokens, and the cross-entropy within it."""
    num_frames, sentences = batch.num_frames, batch.sentences
    if config.video_dropout:
        kept = noise.uniform(tf.shape(num_frames)) >= config.video_dropout
        num_frames = tf.where(kept, num_frames, 0)
    state = model.start(Context(batch.frames, num_frames, batch.source), noise).take(sentences.clip)
    hidden, state = model.read(
        Steps.grid(sentences.inputs, state.clip, sentences.shown), state, noise
    )

    targets, real = by_step(sentences.targets), by_step(sentences.mask)
    static = sentences.targets.shape.is_fully_defined()
    if not static:
        positions = tf.where(real)[:, 0]
        hidden, targets, real = (tf.gather(part, positions) for part in (hidden, targets, real))
    weights = tf.cast(real, tf.float32)

    readout, labels = model.readout(state), targets
    if config.sampled_softmax:
        readout, labels = softmax.sample_vocabulary(
            readout, targets, config.sampled_softmax, noise, static
        )
    entropy = softmax.cross_entropy(hidden, readout, labels, weights)
    extra = model.extra_loss(hidden, targets)
    return entropy + (0.0 if extra is None else tf.reduce_sum(weights * extra)), entropy
