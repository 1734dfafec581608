"""The log-probability of every token of given sentences."""

import math

import tensorflow as tf

from grounded_lm.data.sentences import Sentences
from grounded_lm.decoding import prefix_tree
from grounded_lm.models.contract import Context, Model, State, Steps
from grounded_lm.models.steps import by_step

_SHORT = 32  # Sentences of up to this many tokens count as equally long.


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
    state = model.start(context)
    if not model.tokens_at_once:
        return _score_as_one_tree(model, state, sentences)
    parts = _parts(sentences.lengths, model.tokens_at_once)

    def score_part(part: tf.Tensor, scores: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rows = tf.where(tf.equal(parts, part))
        inputs, targets, frame_index, lengths, clip = (tf.gather_nd(x, rows) for x in sentences)
        longest = tf.maximum(tf.reduce_max(lengths), 1)
        columns = (column[:, :longest] for column in (inputs, targets, frame_index))
        found = _score_as_one_tree(model, state, Sentences._make([*columns, lengths, clip]))
        found = tf.pad(found, [[0, 0], [0, tf.shape(scores)[1] - longest]])
        return part + 1, tf.tensor_scatter_nd_update(scores, rows, found)

    return tf.while_loop(
        lambda part, scores: part <= tf.reduce_max(parts),
        score_part,
        (0, tf.zeros_like(sentences.targets, tf.float32)),
        parallel_iterations=1,
    )[1]


def _parts(lengths: tf.Tensor, tokens_at_once: int) -> tf.Tensor:
    """Numbers the part of each sentence [B]. Neighbours stay together, unless one is far longer.

    A tree's cost grows with its depth, so one long sentence would slow many short ones.
    """
    doublings = tf.math.log(tf.cast(tf.maximum(lengths, _SHORT) / _SHORT, tf.float32)) / math.log(2)
    length_class = tf.cast(tf.math.ceil(doublings), tf.int32)
    order = tf.argsort(length_class, stable=True)
    tokens_before = tf.cumsum(tf.gather(lengths, order), exclusive=True)
    # Neither term ever falls, so their sum changes wherever one of them does.
    _, parts = tf.unique(tokens_before // tokens_at_once + tf.gather(length_class, order))
    return tf.gather(parts, tf.math.invert_permutation(order))


def _score_as_one_tree(model: Model, state: State, sentences: Sentences) -> tf.Tensor:
    steps, node_at = prefix_tree.build(sentences, model.config.aligned)
    hidden, _ = model.read(steps, state)
    positions = tf.where(sentences.mask)
    nodes, targets = tf.gather_nd(node_at, positions), tf.gather_nd(sentences.targets, positions)
    scores = model.target_log_probs(hidden, state, nodes, targets)
    return tf.scatter_nd(positions, scores, tf.shape(sentences.targets, tf.int64))
