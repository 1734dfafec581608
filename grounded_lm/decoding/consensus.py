"""Minimum Bayes risk decoding: the beam's caption that agrees most with the model's own samples.

The likeliest caption is short and vague. The one that shares most rare phrases with what the model
might say is both safe and specific.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from grounded_lm.config import SearchConfig
from grounded_lm.decoding import search
from grounded_lm.decoding.scores import NO_SCORE
from grounded_lm.layers.phrases import NO_PHRASE, phrase_hashes
from grounded_lm.models.contract import Context, Model, State
from grounded_lm.text.tokenizer import NO_TOKEN, Tokenizer

LENGTH_SIGMA = 6.0  # As in CIDEr-D.

PhraseWeights = Callable[[tf.Tensor], tf.Tensor | None]


def sample(
    model: Model, tokenizer: Tokenizer, state: State, count: int, max_length: int
) -> tf.Tensor:
    """Draws sentences [count, max_length] from the state of one clip, the same ones every time."""
    uniforms = tf.random.stateless_uniform([max_length, count], [0, 0], alg="philox")
    no_reserved = search.penalty_on(list(tokenizer.reserved_ids), len(tokenizer))

    def step(t: tf.Tensor, rows: tf.Tensor, last: tf.Tensor, samples: Any, state: State) -> Any:
        """`rows` are the samples that have not ended."""
        log_probs, state = search.next_log_probs(model, last, state)
        cumulative = tf.cumsum(tf.exp(log_probs + no_reserved), axis=1)
        thresholds = tf.gather(uniforms[t], rows)[:, None] * cumulative[:, -1:]
        tokens = tf.searchsorted(cumulative, thresholds)[:, 0]
        places = tf.stack([rows, tf.fill(tf.shape(rows), t)], axis=1)
        samples = tf.tensor_scatter_nd_update(samples, places, tokens)
        going_on = tf.where(tf.not_equal(tokens, tokenizer.end_id))[:, 0]
        rows, tokens = tf.gather(rows, going_on), tf.gather(tokens, going_on)
        return t + 1, rows, tokens, samples, state.take(going_on)

    first = (
        tf.range(count),
        tf.fill([count], tokenizer.start_id),
        tf.fill([count, max_length], NO_TOKEN),
        state.take(tf.zeros([count], tf.int32)),
    )
    _, _, _, samples, _ = tf.while_loop(
        lambda t, rows, *_: (t < max_length) & (tf.size(rows) > 0),
        step,
        (0, *first),
        shape_invariants=(tf.TensorShape([]), *tf.nest.map_structure(search.growing_shape, first)),
        parallel_iterations=1,
    )
    return samples


def _unit_vectors(hashes: tf.Tensor, phrase_weights: PhraseWeights) -> tuple[tf.Tensor, tf.Tensor]:
    """Each occurrence's weight, scaled so that a sentence's n-grams of one order have length 1.

    Also returns how often the occurrence's n-gram stands in its sentence. Both are like `hashes`.
    """
    weights = phrase_weights(hashes)
    weights = tf.where(tf.equal(hashes, NO_PHRASE), 0.0, 1.0 if weights is None else weights)
    same = tf.equal(hashes[..., :, None], hashes[..., None, :])
    repeats = tf.reduce_sum(tf.cast(same, tf.float32), axis=-1)
    squared_length = tf.reduce_sum(weights**2 * repeats, axis=-1, keepdims=True)
    return weights * tf.math.rsqrt(squared_length + 1e-12), repeats


def agreement(
    candidates: tf.Tensor, references: tf.Tensor, phrase_weights: PhraseWeights
) -> tf.Tensor:
    """The mean CIDEr-like similarity [K] of candidates [K, T] to references [S, T].

    It is the cosine of weighted n-gram counts, summed over n and damped by the gap in length.
    A phrase that a candidate repeats matches only once. Both are padded with NO_TOKEN.
    """
    num_candidates = tf.shape(candidates)[0]
    sentences = tf.concat([candidates, references], axis=0)
    lengths = tf.math.count_nonzero(sentences > NO_TOKEN, axis=1, dtype=tf.int32)
    longest = tf.maximum(tf.reduce_max(lengths), 1)
    hashes = phrase_hashes(sentences[:, :longest])
    weights, repeats = _unit_vectors(hashes, phrase_weights)
    distinct, phrase = tf.unique(tf.reshape(hashes, [-1]))
    phrase = tf.reshape(phrase, tf.shape(hashes))

    # Summing the references by phrase and length keeps the cost linear in their number.
    num_lengths = longest + 1
    slots = phrase[num_candidates:] * num_lengths + lengths[num_candidates:, None, None]
    reference_weights = tf.math.unsorted_segment_sum(
        weights[num_candidates:], slots, tf.size(distinct) * num_lengths
    )
    reference_weights = tf.reshape(reference_weights, [-1, num_lengths])

    candidate_weights = (weights / repeats)[:num_candidates, ..., None]
    matched = tf.gather(reference_weights, phrase[:num_candidates])
    cosines_by_length = tf.reduce_sum(candidate_weights * matched, axis=[1, 2])
    gaps = tf.cast(lengths[:num_candidates, None] - tf.range(num_lengths), tf.float32)
    damping = tf.exp(-0.5 * (gaps / LENGTH_SIGMA) ** 2)
    total = tf.reduce_sum(cosines_by_length * damping, axis=1)
    return total / tf.cast(tf.shape(references)[0], tf.float32)


def _decode_clip(
    model: Model, tokenizer: Tokenizer, context: Context, config: SearchConfig
) -> tuple[tf.Tensor, tf.Tensor]:
    """One clip's beam [K, max_length + 1] and its log-probabilities [K], in order of agreement."""
    state = model.start(context)
    beams = search.beam_search(model, tokenizer, state, config)
    tokens, log_probs = beams.tokens[0], beams.log_probs[0]
    unused_slots = [0, config.beam_width - tf.shape(tokens)[0]]
    unused_steps = [0, config.max_length + 1 - tf.shape(tokens)[1]]
    tokens = tf.pad(tokens, [unused_slots, unused_steps], constant_values=NO_TOKEN)
    log_probs = tf.pad(log_probs, [unused_slots], constant_values=NO_SCORE)

    def words_of(rows: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.equal(rows, tokenizer.end_id), NO_TOKEN, rows)[:, : config.max_length]

    samples = sample(model, tokenizer, state, config.consensus, config.max_length)
    agreements = agreement(words_of(tokens), words_of(samples), model.phrase_weights)
    agreements = tf.where(log_probs > NO_SCORE, agreements, -1.0)
    order = tf.math.top_k(agreements, config.beam_width).indices
    return tf.gather(tokens, order), tf.gather(log_probs, order)


def decode(
    model: Model, tokenizer: Tokenizer, context: Context, config: SearchConfig
) -> tuple[tf.Tensor, tf.Tensor]:
    """Captions [C, K, T], padded with NO_TOKEN, and their log-probabilities [C, K], best first."""
    if not config.consensus:
        beams = search.beam_search(model, tokenizer, model.start(context), config)
        return beams.tokens, beams.log_probs

    def decode_clip(clip: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        frames, num_frames = clip
        return _decode_clip(model, tokenizer, Context(frames[None], num_frames[None]), config)

    # Clip by clip: the samples fill a batch, and memory does not grow with the request.
    outputs = (
        tf.TensorSpec([config.beam_width, config.max_length + 1], tf.int32),
        tf.TensorSpec([config.beam_width], tf.float32),
    )
    clips = (context.frames, context.num_frames)
    return tf.map_fn(decode_clip, clips, fn_output_signature=outputs, parallel_iterations=1)
