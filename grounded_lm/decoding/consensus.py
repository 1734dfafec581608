"""Minimum Bayes risk decoding: the beam's caption that agrees most with the model's own samples.

The likeliest caption is short and vague. The one that shares most rare phrases with what the model
might say is both safe and specific.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from grounded_lm.config import SearchConfig
from grounded_lm.decoding import search
from grounded_lm.layers.phrases import PhraseRarity, phrase_hashes
from grounded_lm.models.contract import Context, Model, State
from grounded_lm.serving.status import NO_SCORE
from grounded_lm.text.tokenizer import Tokenizer
from grounded_lm.text.word_pieces import BOS, EOS

LENGTH_SIGMA = 6.0  # As in CIDEr-D.


def sample(model: Model, context: Context, count: int, max_length: int) -> tf.Tensor:
    """Draws sentences [count, max_length] about one clip. The dice are the same every time."""
    dice = tf.random.stateless_uniform([max_length, count], [0, 0], alg="philox")

    def extend(
        t: tf.Tensor, rows: tf.Tensor, last: tf.Tensor, drawn: tf.Tensor, state: State
    ) -> Any:
        log_probs, state = model.advance(last[:, None], state)
        totals = tf.cumsum(tf.exp(log_probs[:, 0, EOS:]), axis=1)
        thresholds = tf.gather(dice[t], rows)[:, None] * totals[:, -1:]
        last = EOS + tf.searchsorted(totals, thresholds)[:, 0]
        drawn = tf.tensor_scatter_nd_update(drawn, tf.stack([rows, t + 0 * rows], axis=1), last)
        alive = tf.where(last > EOS)[:, 0]
        return t + 1, tf.gather(rows, alive), tf.gather(last, alive), drawn, state.take(alive)

    state = model.start(context).take(tf.zeros([count], tf.int32))
    first = (tf.range(count), tf.fill([count], BOS), tf.zeros([count, max_length], tf.int32), state)
    return tf.while_loop(
        lambda t, rows, *_: (t < max_length) & (tf.size(rows) > 0),
        extend,
        (0, *first),
        shape_invariants=(tf.TensorShape([]), *tf.nest.map_structure(search.any_rows, first)),
        parallel_iterations=1,
    )[3]


def agreement(
    candidates: tf.Tensor, references: tf.Tensor, rarity: Callable[[tf.Tensor], tf.Tensor]
) -> tf.Tensor:
    """The mean CIDEr-like similarity [K] of candidates [K, T] to references [S, T].

    It is the cosine of weighted n-gram counts, summed over n and damped by the gap in length.
    A phrase that a candidate repeats matches only once.
    """
    sentences, own = tf.concat([candidates, references], axis=0), tf.shape(candidates)[0]
    lengths = tf.math.count_nonzero(sentences > EOS, axis=1, dtype=tf.int32)
    longest = tf.maximum(tf.reduce_max(lengths), 1)
    hashes = phrase_hashes(sentences[:, :longest])
    weights = tf.where(hashes >= 0, rarity(hashes), 0.0)
    same = tf.cast(tf.equal(hashes[..., None], hashes[..., None, :]), tf.float32)
    repeats = tf.reduce_sum(same, axis=-1)
    weights *= tf.math.rsqrt(tf.reduce_sum(weights**2 * repeats, axis=-1, keepdims=True) + 1e-12)

    # Summing the references by phrase and length keeps the cost linear in their number.
    distinct, phrase = tf.unique(tf.reshape(hashes, [-1]))
    phrase, sizes = tf.reshape(phrase, tf.shape(hashes)), longest + 1
    slots = phrase[own:] * sizes + lengths[own:, None, None]
    mass = tf.math.unsorted_segment_sum(weights[own:], slots, tf.size(distinct) * sizes)
    matched = tf.gather(tf.reshape(mass, [-1, sizes]), phrase[:own])
    by_length = tf.reduce_sum((weights / repeats)[:own, ..., None] * matched, axis=[1, 2])
    gaps = tf.cast(lengths[:own, None] - tf.range(sizes), tf.float32)
    total = tf.reduce_sum(by_length * tf.exp(-0.5 * (gaps / LENGTH_SIGMA) ** 2), axis=1)
    return total / tf.cast(tf.shape(references)[0], tf.float32)


def decode(
    model: Model, tokenizer: Tokenizer, context: Context, config: SearchConfig
) -> tuple[tf.Tensor, tf.Tensor]:
    """Captions [C, K, T] and their log-probabilities [C, K], best first."""
    if not config.consensus:
        return search.beam_search(model, context, config)[:2]
    known = [part for part in model.named_parts().values() if isinstance(part, PhraseRarity)]
    rarity = known[0] if known else lambda hashes: tf.ones_like(hashes, tf.float32)

    def for_clip(clip: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        one = Context(clip[0][None], clip[1][None])
        beams = search.beam_search(model, one, config)
        tokens, log_probs = beams.tokens[0], beams.log_probs[0]
        tokens = tf.pad(tokens, [[0, 0], [0, config.max_length + 1 - tf.shape(tokens)[1]]])
        samples = sample(model, one, config.consensus, config.max_length)
        merit = tf.where(log_probs > NO_SCORE, agreement(tokens[:, :-1], samples, rarity), -1.0)
        order = tf.math.top_k(merit, tf.size(merit)).indices
        unused = [0, config.beam_width - tf.size(order)]
        return (
            tf.pad(tf.gather(tokens, order), [unused, [0, 0]]),
            tf.pad(tf.gather(log_probs, order), [unused], constant_values=NO_SCORE),
        )

    # Clip by clip: the samples fill a batch, and memory does not grow with the request.
    outputs = (
        tf.TensorSpec([config.beam_width, config.max_length + 1], tf.int32),
        tf.TensorSpec([config.beam_width], tf.float32),
    )
    clips = (context.frames, context.num_frames)
    return tf.map_fn(for_clip, clips, fn_output_signature=outputs, parallel_iterations=1)
