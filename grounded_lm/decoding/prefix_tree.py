"""Merges the sentences' common prefixes, so that a model reads each distinct prefix once."""

import tensorflow as tf

from grounded_lm import limits
from grounded_lm.data.sentences import Sentences
from grounded_lm.layers.tree import Tree, spare_rows
from grounded_lm.models.steps import Steps

_LABELS = 2**36  # Room for 2**24 pieces at each of limits.MAX_FRAMES frames.


def _number_prefixes(labels: tf.Tensor, clip: tf.Tensor) -> tf.Tensor:
    """Maps labels [T, B] to numbers [T, B]. Within a step, equal prefixes get equal numbers."""

    def extend(prefix: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        return tf.unique(prefix * _LABELS + label, out_idx=tf.int64).idx

    return tf.scan(extend, labels, tf.cast(clip, tf.int64), parallel_iterations=1)


def _merge(sentences: Sentences, frame_index: tf.Tensor) -> tuple[Steps, tf.Tensor, tf.Tensor]:
    """Merges positions whose clip, tokens and frames agree so far.

    Returns the tree, the node of each position [B, T], and a position (row, step) of each node.
    """
    num_rows, num_steps = tf.shape(sentences.inputs)[0], tf.shape(sentences.inputs)[1]
    labels = tf.cast(sentences.inputs, tf.int64) * limits.MAX_FRAMES
    labels += tf.cast(frame_index, tf.int64)
    prefixes = _number_prefixes(tf.transpose(labels), sentences.clip)

    # A node is a step and a prefix. Listing the real positions by step numbers the nodes by step.
    step_and_row = tf.cast(tf.where(tf.transpose(sentences.mask)), tf.int32)
    positions = tf.reverse(step_and_row, [1])
    prefix = tf.cast(tf.gather_nd(prefixes, step_and_row), tf.int32)
    distinct, node = tf.unique(step_and_row[:, 0] * num_rows + prefix)
    num_nodes = tf.size(distinct)
    node_at = tf.scatter_nd(positions, node, [num_rows, num_steps])

    # Any position of a node describes it, so take the first.
    first = tf.math.unsorted_segment_min(tf.range(tf.size(node)), node, num_nodes)
    example = tf.gather(positions, tf.pad(first, [[0, spare_rows(num_nodes)]]))
    row, depth = example[:, 0], example[:, 1]
    clip = tf.gather(sentences.clip, row)

    splits = tf.searchsorted(depth[:num_nodes], tf.range(num_steps + 1))
    step_before = tf.maximum(depth - 1, 0)
    parent = tf.gather_nd(node_at, tf.stack([row, step_before], axis=1))
    parents = tf.where(depth > 0, parent - tf.gather(splits, step_before), clip)
    path_steps = tf.minimum(tf.range(num_steps), depth[:, None])
    paths = tf.gather(tf.reshape(node_at, [-1]), row[:, None] * num_steps + path_steps)

    steps = Steps(
        tokens=tf.gather_nd(sentences.inputs, example),
        clip=clip,
        frame_index=tf.gather_nd(frame_index, example),
        depth=depth,
        num_steps=num_steps,
        tree=Tree(splits, parents[:num_nodes], paths),
    )
    return steps, node_at, example


def build(sentences: Sentences, aligned: bool) -> tuple[Steps, tf.Tensor]:
    """The tree, and the node of each position [B, T]. For an `aligned` model, frames count too."""
    text_steps, text_node_at, _ = _merge(sentences, tf.zeros_like(sentences.inputs))
    if not aligned:
        return text_steps, text_node_at
    steps, node_at, example = _merge(sentences, sentences.frame_index)
    return steps._replace(text_only=(text_steps, tf.gather_nd(text_node_at, example))), node_at
