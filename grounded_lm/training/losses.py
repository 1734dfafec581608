"""The training loss of one batch."""

import tensorflow as tf

from grounded_lm.config import TrainConfig
from grounded_lm.data.batches import Batch
from grounded_lm.decoding import prefix_tree
from grounded_lm.layers import softmax
from grounded_lm.models.contract import Context, Model, Noise, Steps
from grounded_lm.models.steps import by_step


def summed_loss(
    model: Model, batch: Batch, config: TrainConfig, noise: Noise
) -> tuple[tf.Tensor, tf.Tensor]:
    """The loss summed over the batch's tokens, and the cross-entropy within it."""
    num_frames, sentences = batch.num_frames, batch.sentences
    if config.video_dropout:
        kept = noise.uniform(tf.shape(num_frames)) >= config.video_dropout
        num_frames = tf.where(kept, num_frames, 0)
    state = model.start(Context(batch.frames, num_frames, batch.source), noise)

    static = sentences.targets.shape.is_fully_defined()
    targets, real = by_step(sentences.targets), by_step(sentences.mask)
    nodes = None  # Which hidden vector each target follows, if that is not the one beside it.
    if model.trains_on_tree and not static:
        steps, node_at = prefix_tree.build(sentences, model.config.aligned)
        hidden, state = model.read(steps, state, noise)
        nodes = tf.boolean_mask(by_step(node_at), real)
    else:
        steps = Steps.grid(sentences.inputs, sentences.clip, sentences.frame_index)
        hidden, state = model.read(steps, state.take(sentences.clip), noise)
        if not static:
            hidden = tf.gather(hidden, tf.where(real)[:, 0])
    if not static:
        targets, real = tf.boolean_mask(targets, real), tf.boolean_mask(real, real)
    weights = tf.cast(real, tf.float32)

    readout, labels = model.readout(state), targets
    if config.sampled_softmax:
        readout, labels = softmax.sample_vocabulary(
            readout, targets, config.sampled_softmax, noise, static
        )
    entropy = softmax.cross_entropy(hidden, readout, labels, weights, nodes, model.readout_learns)
    extra = model.extra_loss(hidden if nodes is None else tf.gather(hidden, nodes), targets)
    if extra is None:
        return entropy, entropy
    return entropy + tf.reduce_sum(weights * extra), entropy
