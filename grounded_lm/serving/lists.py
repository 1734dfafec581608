"""The one path from texts and frames to token scores. Every scoring signature takes it.

A request has B rows, each a clip with up to N hypotheses. S of those are real.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from grounded_lm import limits
from grounded_lm.data import sentences
from grounded_lm.models.contract import Context, Model
from grounded_lm.serving import checks
from grounded_lm.serving.status import NO_SCORE, Status
from grounded_lm.text.tokenizer import NO_TOKEN, Encoded, Tokenizer

Outputs = dict[str, tf.Tensor]
ScoreTree = Callable[[Context, sentences.Sentences], tf.Tensor]  # The model's token scores.

# Words are padded to one length to be decoded. In a huge request, very long ones are shown cut.
_MAX_PADDED_PIECES = 1 << 22
_MIN_PIECES_SHOWN = 16


class Request(NamedTuple):
    hypotheses: tf.Tensor  # [B, N]
    num_hypotheses: tf.Tensor  # [B]
    frames: tf.Tensor  # [B, F, D]
    num_frames: tf.Tensor  # [B]
    word_frames: tf.Tensor | None = None  # [B, N, W] the frame of each written word.
    num_word_frames: tf.Tensor | None = None  # [B, N] 0 spreads a hypothesis evenly.


def _real(values: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
    """From [B, any, ...] to [S, ...]. Slots that were not sent read as zeros."""
    missing = tf.maximum(tf.reduce_max(slots[:, 1]), 0) + 1 - tf.shape(values)[1]
    padding = [[0, 0], [0, tf.maximum(missing, 0)]] + [[0, 0]] * (len(values.shape) - 2)
    return tf.gather_nd(tf.pad(values, padding), slots)


def _by_word_frames(
    tokenizer: Tokenizer,
    texts: tf.Tensor,
    encoded: Encoded,
    request: Request,
    slots: tf.Tensor,
    num_frames: tf.Tensor,
) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """The frame of each piece [S, (pieces)], and which texts have bad word frames [S]."""
    # An op cannot gather from a tensor with an empty axis, so that axis is padded for a moment.
    frames = _real(tf.pad(request.word_frames, [[0, 0], [0, 0], [0, 1]]), slots)[:, :-1]
    given, bad = checks.word_frames(frames, _real(request.num_word_frames, slots), num_frames)
    piece_frames, used = sentences.piece_frames(tokenizer, texts, encoded, given, num_frames)
    return piece_frames, bad | ((given.row_lengths() > 0) & ~used)


def _words(tokenizer: Tokenizer, encoded: Encoded, laid_out: sentences.Sentences) -> Outputs:
    """How the tokens [S, T] make up words. The end token's word is the number of words."""
    pieces, piece_words, num_words = encoded
    text = pieces.value_rowids()
    # A text of punctuation alone may have pieces but no word. They go with a word that is unused.
    room = tf.maximum(num_words, 1)
    own_word = tf.minimum(piece_words.values, tf.gather(room, text) - 1)
    is_end = tf.equal(tf.range(tf.shape(laid_out.targets)[1]), laid_out.lengths[:, None] - 1)
    token_words = tf.pad(pieces.with_values(own_word).to_tensor(), [[0, 0], [0, 1]])

    total = tf.reduce_sum(room)
    word = tf.gather(tf.cumsum(room, exclusive=True), text) + own_word
    by_word = tf.RaggedTensor.from_value_rowids(pieces.values, word, total, validate=False)
    most = tf.maximum(_MAX_PADDED_PIECES // tf.maximum(total, 1), _MIN_PIECES_SHOWN)
    longest = tf.clip_by_value(tf.reduce_max(by_word.row_lengths()), 1, most)
    index = by_word.row_starts()[:, None] + tf.range(longest)
    index = tf.where(index < by_word.row_limits()[:, None], index + 1, 0)
    words = tokenizer.decode(tf.gather(tf.concat([[NO_TOKEN], pieces.values], axis=0), index))
    return {
        "token_words": tf.where(is_end, num_words[:, None], token_words),
        "words": tf.RaggedTensor.from_row_lengths(words, room, validate=False).to_tensor(),
    }


def score(model: Model, tokenizer: Tokenizer, score_tree: ScoreTree, request: Request) -> Outputs:
    """Every output but `status` [B] leads with [B, N]."""
    context, status = checks.clips(request.frames, request.num_frames, model.config.feature_width)
    shape = tf.shape(request.hypotheses)
    count = request.num_hypotheses
    bad_count = (count < 0) | (count > tf.minimum(shape[1], limits.MAX_HYPOTHESES))
    status = tf.maximum(status, checks.flag(bad_count, Status.BAD_HYPOTHESIS_COUNT))
    wanted = tf.sequence_mask(tf.where(status > 0, 0, count), shape[1])
    slots = tf.cast(tf.where(wanted), tf.int32)  # [S, 2]
    clip = slots[:, 0]

    texts, encoded, text_status = checks.texts(tokenizer, tf.gather_nd(request.hypotheses, slots))
    piece_frames = None
    if request.word_frames is not None:
        num_frames = tf.gather(context.num_frames, clip)
        piece_frames, bad = _by_word_frames(tokenizer, texts, encoded, request, slots, num_frames)
        text_status += checks.flag(bad & tf.equal(text_status, 0), Status.BAD_WORD_FRAMES)
    status = tf.maximum(status, tf.math.unsorted_segment_max(text_status, clip, shape[0]))

    laid_out = sentences.from_pieces(
        tokenizer, encoded.pieces, clip, context.num_frames, model.config.frame_lag, piece_frames
    )
    scores = score_tree(context, laid_out)
    tokens = tf.where(laid_out.mask, laid_out.targets, NO_TOKEN)
    unknown = tf.zeros_like(tokens)
    if tokenizer.unknown_id is not None:
        unknown = tf.cast(tf.equal(tokens, tokenizer.unknown_id), tf.int32)
    by_text = {
        "log_prob": tf.reduce_sum(scores, axis=1),
        "num_words": encoded.num_words,
        "num_unknown": tf.reduce_sum(unknown, axis=1),
        "tokens": tokenizer.spell(tokens),
        "token_log_probs": scores,
        "token_unknown": unknown,
        "num_tokens": laid_out.lengths,
        **_words(tokenizer, encoded, laid_out),
    }

    scored = wanted & tf.equal(status, 0)[:, None]
    outputs = _by_slot(by_text, wanted, scored)
    outputs["log_prob"] = tf.where(scored, outputs["log_prob"], NO_SCORE)
    return {**outputs, "status": status}


def _by_slot(by_text: Outputs, wanted: tf.Tensor, scored: tf.Tensor) -> Outputs:
    """From [S, ...] to [B, N, ...], with zeros or empty strings where nothing was `scored`."""
    number = tf.cumsum(tf.cast(tf.reshape(wanted, [-1]), tf.int32))  # The texts count from 1.
    rows = tf.where(scored, tf.reshape(number, tf.shape(wanted)), 0)
    outputs = {}
    for name, values in by_text.items():
        blank = tf.zeros(tf.concat([[1], tf.shape(values)[1:]], axis=0), values.dtype)
        placed = tf.gather(tf.concat([blank, values], axis=0), rows)
        outputs[name] = tf.ensure_shape(placed, [None] * (len(values.shape) + 1))
    return outputs
