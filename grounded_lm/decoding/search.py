"""Batched beam search inside the graph. A width of 1 is greedy decoding."""

from typing import Any, NamedTuple

import tensorflow as tf

from grounded_lm.config import SearchConfig
from grounded_lm.models.contract import Context, Model, State, Steps
from grounded_lm.serving.status import NO_SCORE
from grounded_lm.text.word_pieces import BOS, EOS, PAD


class Beams(NamedTuple):
    """K hypotheses for each of C clips, best first."""

    tokens: tf.Tensor  # [C, K, T] ending in EOS, then PAD.
    log_probs: tf.Tensor  # [C, K] without the length penalty. NO_SCORE in an unused slot.
    lengths: tf.Tensor  # [C, K] with EOS.
    finished: tf.Tensor  # [C, K]


def any_rows(part: tf.Tensor) -> tf.TensorShape:
    """The shape of a loop variable whose number of rows changes."""
    return tf.TensorShape([None, *part.shape[1:]])


def _best_words(log_probs: tf.Tensor, width: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The scores and ids of each row's best ordinary words, and then of EOS. Never UNK."""
    words = log_probs[:, EOS + 1 :]
    best = tf.math.top_k(words, min(width, words.shape[1]))
    scores = tf.concat([best.values, log_probs[:, EOS : EOS + 1]], axis=1)
    return scores, tf.pad(best.indices + EOS + 1, [[0, 0], [0, 1]], constant_values=EOS)


def beam_search(model: Model, context: Context, config: SearchConfig) -> Beams:
    """Ranks hypotheses by log-probability / length ** length_penalty."""
    clips = tf.size(context.num_frames)

    def extend(t: tf.Tensor, last: tf.Tensor, beams: Beams, state: State) -> tuple[Any, ...]:
        tokens = tf.reshape(last, [-1, 1])
        hidden, state = model.read(Steps.grid(tokens, state.clip, tf.zeros_like(tokens)), state)
        best = _best_words(model.log_probs(hidden, state), config.beam_width)
        options, width = best[0].shape[1], tf.shape(last)[1]
        scores, words = (tf.reshape(part, [clips, width, options]) for part in best)

        ends, frozen = tf.equal(words, EOS), beams.finished[..., None]
        allowed = tf.where(
            ends, t >= min(config.min_length, config.max_length), t < config.max_length
        )
        # A finished hypothesis has one way on: it stays as it is, in the slot of EOS.
        totals = beams.log_probs[..., None] + tf.where(frozen, 0.0, scores)
        usable = tf.where(frozen, ends, allowed) & (totals > NO_SCORE / 2)
        lengths = beams.lengths + tf.cast(~beams.finished, tf.int32)
        penalty = tf.cast(lengths, tf.float32)[..., None] ** config.length_penalty
        rank = tf.reshape(tf.where(usable, totals / penalty, NO_SCORE), [clips, -1])
        choice = tf.math.top_k(rank, tf.minimum(config.beam_width, width * options)).indices
        parent = choice // options

        def chosen(values: tf.Tensor) -> tf.Tensor:
            return tf.gather(tf.reshape(values, [clips, -1]), choice, batch_dims=1)

        last = chosen(tf.where(frozen | ~usable, PAD, words))
        beams = Beams(
            tf.concat([tf.gather(beams.tokens, parent, batch_dims=1), last[..., None]], axis=2),
            chosen(tf.where(usable, totals, NO_SCORE)),
            tf.gather(lengths, parent, batch_dims=1),
            chosen(ends | ~usable),
        )
        rows = tf.reshape(parent + width * tf.range(clips)[:, None], [-1])
        return t + 1, last, beams, state.take(rows)

    one = tf.zeros([clips, 1], tf.int32)
    beams = Beams(tf.zeros([clips, 1, 0], tf.int32), tf.zeros([clips, 1]), one, one > 0)
    state = model.start(context)

    def any_size(part: tf.Tensor) -> tf.TensorShape:
        return tf.TensorShape([None] * len(part.shape))

    return tf.while_loop(
        lambda t, last, beams, state: ~tf.reduce_all(beams.finished),
        extend,
        (0, one + BOS, beams, state),
        shape_invariants=(
            tf.TensorShape([]),
            *tf.nest.map_structure(any_size, (one, beams)),
            tf.nest.map_structure(any_rows, state),
        ),
        parallel_iterations=1,
    )[2]
