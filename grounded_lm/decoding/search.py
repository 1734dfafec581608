"""Batched beam search inside the graph. A width of 1 is greedy decoding."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from grounded_lm.config import SearchConfig
from grounded_lm.decoding.scores import NO_SCORE
from grounded_lm.models.contract import Model, State, Steps
from grounded_lm.text.tokenizer import NO_TOKEN, Tokenizer

_BLOCK = 64  # Words, in `top_k`.


class Beams(NamedTuple):
    """K hypotheses for each of C clips, best first."""

    tokens: tf.Tensor  # [C, K, T] ending in the end id, then NO_TOKEN.
    log_probs: tf.Tensor  # [C, K] without the length penalty. NO_SCORE in an unused slot.
    lengths: tf.Tensor  # [C, K] with the end id.
    finished: tf.Tensor  # [C, K]


def growing_shape(part: tf.Tensor) -> tf.TensorShape:
    """The shape of a loop variable whose rows come and go, and whose empty axes fill up."""
    return tf.TensorShape([None] + [size or None for size in part.shape[1:]])


def penalty_on(ids: list[int], vocabulary_size: int) -> tf.Tensor:
    """What to add to log-probabilities [V] so that none of these ids is chosen."""
    indices = tf.constant(ids, tf.int32, [len(ids), 1])
    return tf.scatter_nd(indices, tf.fill([len(ids)], NO_SCORE), [vocabulary_size])


def next_log_probs(model: Model, tokens: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
    """Reads one token [B] in each row, and returns log-probabilities [B, V]."""
    hidden, state = model.read(Steps.grid(tokens[:, None], state.clip), state)
    return model.log_probs(hidden, state), state


def top_k(values: tf.Tensor, k: int) -> tuple[tf.Tensor, tf.Tensor]:
    """`tf.math.top_k` of values [B, V], which on a CPU is slow for a large vocabulary.

    The k best values lie in the k blocks with the largest maxima, so only those are searched.
    """
    size = values.shape[1]
    if size is None or size < 4 * k * _BLOCK:
        return tf.math.top_k(values, k)
    values = tf.pad(values, [[0, 0], [0, -size % _BLOCK]], constant_values=-math.inf)
    blocks = tf.reshape(values, [-1, math.ceil(size / _BLOCK), _BLOCK])
    # In their own order, so that of equal values the first still wins.
    best_blocks = tf.sort(tf.math.top_k(tf.reduce_max(blocks, axis=2), k).indices)
    candidates = tf.reshape(tf.gather(blocks, best_blocks, batch_dims=1), [-1, k * _BLOCK])
    best, places = tf.math.top_k(candidates, k)
    return best, tf.gather(best_blocks, places // _BLOCK, batch_dims=1) * _BLOCK + places % _BLOCK


def _extend(
    beams: Beams,
    scores: tf.Tensor,
    tokens: tf.Tensor,
    allowed: tf.Tensor,
    ends: tf.Tensor,
    config: SearchConfig,
) -> tuple[Beams, tf.Tensor]:
    """Keeps the best of each hypothesis's options [C, K, O]. Also returns each one's parent."""
    num_clips, width, num_options = tf.shape(scores)[0], tf.shape(scores)[1], scores.shape[2]
    # A finished hypothesis has one way on: it stays as it is, in the slot of the end id.
    finished = beams.finished[..., None]
    totals = beams.log_probs[..., None] + tf.where(finished, 0.0, scores)
    usable = tf.where(finished, ends, allowed) & (totals > NO_SCORE / 2)
    lengths = beams.lengths + tf.cast(~beams.finished, tf.int32)
    penalty = tf.cast(lengths, tf.float32)[..., None] ** config.length_penalty
    ranks = tf.reshape(tf.where(usable, totals / penalty, NO_SCORE), [num_clips, -1])
    choice = tf.math.top_k(ranks, tf.minimum(config.beam_width, width * num_options)).indices
    parent = choice // num_options

    def chosen(values: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(values, [num_clips, -1]), choice, batch_dims=1)

    new_tokens = chosen(tf.where(finished | ~usable, NO_TOKEN, tokens))
    history = tf.gather(beams.tokens, parent, batch_dims=1)
    extended = Beams(
        tokens=tf.concat([history, new_tokens[..., None]], axis=2),
        log_probs=chosen(tf.where(usable, totals, NO_SCORE)),
        lengths=tf.gather(lengths, parent, batch_dims=1),
        finished=chosen(ends | ~usable),
    )
    return extended, parent


def beam_search(model: Model, tokenizer: Tokenizer, state: State, config: SearchConfig) -> Beams:
    """Goes on from `model.start`. Hypotheses rank by log-probability / length ** length_penalty."""
    num_clips, end_id = tf.size(state.clip), tokenizer.end_id
    only_words = penalty_on([*tokenizer.reserved_ids, end_id], len(tokenizer))
    num_words = min(config.beam_width, len(tokenizer))

    def step(t: tf.Tensor, last: tf.Tensor, beams: Beams, state: State) -> tuple[Any, ...]:
        log_probs, state = next_log_probs(model, last, state)
        # A hypothesis's options are its best words, and then the end.
        scores, tokens = top_k(log_probs + only_words, num_words)
        scores = tf.concat([scores, log_probs[:, end_id : end_id + 1]], axis=1)
        tokens = tf.pad(tokens, [[0, 0], [0, 1]], constant_values=end_id)
        width = tf.shape(beams.finished)[1]
        scores = tf.reshape(scores, [num_clips, width, num_words + 1])
        tokens = tf.reshape(tokens, [num_clips, width, num_words + 1])

        ends = tf.equal(tf.range(num_words + 1), num_words)
        may_end = t >= min(config.min_length, config.max_length)
        allowed = tf.where(ends, may_end, t < config.max_length)
        beams, parent = _extend(beams, scores, tokens, allowed, ends, config)
        rows = tf.reshape(parent + width * tf.range(num_clips)[:, None], [-1])
        last = tf.maximum(tf.reshape(beams.tokens[:, :, -1], [-1]), 0)
        return t + 1, last, beams, state.take(rows)

    empty = Beams(
        tokens=tf.zeros([num_clips, 1, 0], tf.int32),
        log_probs=tf.zeros([num_clips, 1]),
        lengths=tf.zeros([num_clips, 1], tf.int32),
        finished=tf.zeros([num_clips, 1], tf.bool),
    )
    _, _, beams, _ = tf.while_loop(
        lambda t, last, beams, state: ~tf.reduce_all(beams.finished),
        step,
        (0, tf.fill([num_clips], tokenizer.start_id), empty, state),
        shape_invariants=(
            tf.TensorShape([]),
            tf.TensorShape([None]),
            tf.nest.map_structure(lambda part: tf.TensorShape([None] * len(part.shape)), empty),
            tf.nest.map_structure(growing_shape, state),
        ),
        parallel_iterations=1,
    )
    return beams
