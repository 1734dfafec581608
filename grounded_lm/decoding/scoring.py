"""The log-probability of every token of given sentences."""

import tensorflow as tf

from grounded_lm.data.sentences import Sentences
from grounded_lm.decoding import prefix_tree
from grounded_lm.models.contract import Context, Model, Steps
from grounded_lm.models.steps import by_step


def score_grid(model: Model, context: Context, sentences: Sentences) -> tf.Tensor:
    """Token log-probabilities [B, T], 0 on padding. Its shapes are static if its inputs' are."""
    state = model.start(context).take(sentences.clip)
    hidden, state = model.read(
        Steps.grid(sentences.inputs, state.clip, sentences.frame_index), state
    )
    targets = by_step(sentences.targets)
    scores = model.target_log_probs(hidden, state, tf.range(tf.size(targets)), targets)
    scores = tf.transpose(tf.reshape(scores, [tf.shape(sentences.targets)[1], -1]))
    return tf.where(sentences.mask, scores, 0.0)


def score_tree(model: Model, context: Context, sentences: Sentences) -> tf.Tensor:
    """`score_grid`, computing each distinct prefix once and no padding at all."""
    steps, node_at = prefix_tree.build(sentences, model.config.aligned)
    state = model.start(context)
    hidden, _ = model.read(steps, state)
    positions = tf.where(sentences.mask)
    nodes, targets = tf.gather_nd(node_at, positions), tf.gather_nd(sentences.targets, positions)
    scores = model.target_log_probs(hidden, state, nodes, targets)
    return tf.scatter_nd(positions, scores, tf.shape(sentences.targets, tf.int64))
