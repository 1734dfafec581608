"""The log-probability of every token of given sentences."""

from typing import Any

import tensorflow as tf

from grounded_lm.data.sentences import Sentences
from grounded_lm.layers.lstm import Tree
from grounded_lm.models.contract import Context, Model, Steps, by_step


def score_grid(model: Model, context: Context, sentences: Sentences) -> tf.Tensor:
    """Token log-probabilities [B, T], 0 on padding. Its shapes are static if its inputs' are."""
    state = model.start(context).take(sentences.clip)
    hidden, state = model.read(Steps.grid(sentences.inputs, state.clip, sentences.shown), state)
    targets = by_step(sentences.targets)
    scores = model.target_log_probs(hidden, state, tf.range(tf.size(targets)), targets)
    scores = tf.transpose(tf.reshape(scores, [tf.shape(sentences.targets)[1], -1]))
    return tf.where(sentences.mask, scores, 0.0)


def _spare(nodes: tf.Tensor) -> tf.Tensor:
    """Unused nodes that round a tree up to one of a few sizes.

    oneDNN compiles and keeps a kernel for each new shape, which costs more than a short list does.
    """
    octave = tf.math.log(tf.cast(tf.maximum(nodes, 256), tf.float32)) / tf.math.log(2.0)
    return -nodes % 2 ** (tf.cast(octave + 1e-3, tf.int32) - 4)


def _prefix_tree(sentences: Sentences, shown: tf.Tensor) -> tuple[Steps, tf.Tensor]:
    """Merges positions whose clip, tokens and frames agree so far.

    Returns the tree, and the node of each real position in the order of `tf.where(mask.T)`.
    """
    tokens, shown = tf.transpose(sentences.inputs), tf.transpose(shown)
    count = tf.shape(tokens)[0]
    # Below 2**24 pieces and 2**12 frames, a label leaves 27 bits of a key for the parent.
    labels = tf.cast(tokens, tf.int64) * 2**12 + tf.cast(shown, tf.int64)

    def grow(t: tf.Tensor, rows: tf.Tensor, node: tf.Tensor, total: tf.Tensor, *out: Any) -> Any:
        alive = tf.where(tf.gather(sentences.lengths, rows) > t)[:, 0]
        rows, parent = tf.gather(rows, alive), tf.gather(node, alive)
        keys, node = tf.unique(tf.cast(parent, tf.int64) * 2**36 + tf.gather(labels[t], rows))
        return (
            t + 1,
            rows,
            node,
            total + tf.size(keys),
            *(
                array.write(t, values)
                for array, values in zip(out, (keys, total + node), strict=True)
            ),
        )

    def array(dtype: tf.DType) -> tf.TensorArray:
        return tf.TensorArray(dtype, count, element_shape=[None], infer_shape=False)

    scalar, vector, any_shape = tf.TensorShape([]), tf.TensorShape([None]), tf.TensorShape(None)
    *_, total, keys, nodes = tf.while_loop(
        lambda t, *_: t < count,
        grow,
        (0, tf.range(tf.size(sentences.clip)), sentences.clip, 0, array(tf.int64), array(tf.int32)),
        shape_invariants=(scalar, vector, vector, scalar, any_shape, any_shape),
        parallel_iterations=1,
    )
    nodes = nodes.concat()
    # Any position of a node describes it, so take the first.
    positions = tf.cast(tf.where(tf.transpose(sentences.mask)), tf.int32)
    first = tf.math.unsorted_segment_min(tf.range(tf.size(nodes)), nodes, total)
    where = tf.gather(positions, tf.pad(first, [[0, _spare(total)]]))
    depth = where[:, 0]
    tree = Tree(
        splits=tf.searchsorted(depth[:total], tf.range(count + 1)),
        parents=tf.cast(keys.concat() // 2**36, tf.int32),
    )
    clip = tf.gather(sentences.clip, where[:, 1])
    steps = Steps(tf.gather_nd(tokens, where), clip, tf.gather_nd(shown, where), depth, count, tree)
    return steps, nodes


def score_tree(model: Model, context: Context, sentences: Sentences) -> tf.Tensor:
    """`score_grid`, computing each distinct prefix once and no padding at all."""
    shown = sentences.shown if model.config.aligned else tf.zeros_like(sentences.shown)
    steps, nodes = _prefix_tree(sentences, shown)
    state = model.start(context)
    hidden, _ = model.read(steps, state)
    positions = tf.reverse(tf.where(tf.transpose(sentences.mask)), [1])
    targets = tf.gather_nd(sentences.targets, positions)
    scores = model.target_log_probs(hidden, state, nodes, targets)
    return tf.scatter_nd(positions, scores, tf.shape(sentences.targets, tf.int64))
