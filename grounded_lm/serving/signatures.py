"""Raw text and unaligned features in, results out. Live models and exports run these same graphs.

A server merges requests and pads each tensor with its own first element. So only counts say what
is real, no op may fail on a bad row, and a bad row is replaced by a harmless one.
"""

from collections.abc import Callable

import tensorflow as tf

from grounded_lm import limits
from grounded_lm.config import SearchConfig
from grounded_lm.data import sentences
from grounded_lm.decoding import consensus, scoring
from grounded_lm.models.contract import Context, Model
from grounded_lm.serving.status import NO_SCORE, Status
from grounded_lm.text.tokenizer import NO_TOKEN, Tokenizer

Outputs = dict[str, tf.Tensor]
_LARGEST_FEATURE = 65_504.0  # Of float16, in which datasets hold features.


def _flag(bad: tf.Tensor, status: Status) -> tf.Tensor:
    return tf.cast(bad, tf.int32) * int(status)


def _context(frames: tf.Tensor, num_frames: tf.Tensor, width: int) -> tuple[Context, tf.Tensor]:
    """Clean clips and their status [B]. A model without video accepts anything."""
    if not width:
        none = tf.zeros_like(num_frames)
        return Context(tf.zeros([tf.size(none), 1, 0]), none), none
    sent = tf.minimum(tf.shape(frames)[1], limits.MAX_FRAMES)
    bad_count = (num_frames < 0) | (num_frames > sent)
    num_frames = tf.where(bad_count, 0, num_frames)
    longest = tf.maximum(tf.reduce_max(num_frames), 1)
    frames = tf.pad(frames[:, :longest], [[0, 0], [0, tf.maximum(longest - sent, 0)], [0, 0]])
    finite = tf.reduce_all(tf.abs(frames) <= _LARGEST_FEATURE, axis=2)
    bad_values = tf.reduce_any(tf.sequence_mask(num_frames, longest) & ~finite, axis=1)
    num_frames = tf.where(bad_values, 0, num_frames)
    frames = tf.where(tf.sequence_mask(num_frames, longest)[..., None], frames, 0.0)
    status = _flag(bad_count, Status.BAD_FRAME_COUNT) + _flag(bad_values, Status.BAD_FEATURES)
    return Context(tf.ensure_shape(frames, [None, None, width]), num_frames), status


def _encode(tokenizer: Tokenizer, texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor, tf.Tensor]:
    """Pieces, word counts and status for texts [N]. A bad text counts as empty."""
    too_long = tf.strings.length(texts) > limits.MAX_TEXT_BYTES
    texts = tf.where(too_long, "", texts)
    invalid = tf.not_equal(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"), texts)
    pieces, _, num_words = tokenizer.encode(texts)
    lengths = pieces.row_lengths()
    too_long |= lengths > limits.MAX_PIECES
    status = tf.maximum(_flag(too_long, Status.TOO_LONG), _flag(invalid, Status.BAD_TEXT))
    good = tf.equal(status, 0)
    values = tf.boolean_mask(pieces.values, tf.gather(good, pieces.value_rowids()))
    lengths *= tf.cast(good, lengths.dtype)
    return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False), num_words, status


def _score_lists(
    model: Model,
    tokenizer: Tokenizer,
    hypotheses: tf.Tensor,
    num_hypotheses: tf.Tensor,
    frames: tf.Tensor,
    num_frames: tf.Tensor,
) -> Outputs:
    """Scores hypotheses [B, N]. Outputs lead with [B, N], and `tokens` holds ids."""
    context, status = _context(frames, num_frames, model.config.feature_width)
    shape = tf.shape(hypotheses)
    limit = tf.minimum(shape[1], limits.MAX_HYPOTHESES)
    bad_count = (num_hypotheses < 0) | (num_hypotheses > limit)
    status = tf.maximum(status, _flag(bad_count, Status.BAD_HYPOTHESIS_COUNT))
    wanted = tf.sequence_mask(tf.where(status > 0, 0, num_hypotheses), shape[1])
    slots = tf.cast(tf.where(wanted), tf.int32)
    clip = slots[:, 0]

    pieces, num_words, text_status = _encode(tokenizer, tf.gather_nd(hypotheses, slots))
    status = tf.maximum(status, tf.math.unsorted_segment_max(text_status, clip, shape[0]))
    laid_out = sentences.from_pieces(
        tokenizer, pieces, clip, context.num_frames, model.config.frame_lag
    )
    scores = scoring.score_tree(model, context, laid_out)

    good = tf.equal(status, 0)
    kept = tf.where(tf.gather(good, clip))[:, 0]

    def place(values: tf.Tensor) -> tf.Tensor:
        full = tf.concat([shape, tf.shape(values)[1:]], axis=0)
        placed = tf.scatter_nd(tf.gather(slots, kept), tf.gather(values, kept), full)
        return tf.ensure_shape(placed, [None] * (len(values.shape) + 1))

    return {
        "log_prob": tf.where(wanted & good[:, None], place(tf.reduce_sum(scores, 1)), NO_SCORE),
        "token_log_probs": place(scores),
        "tokens": place(laid_out.targets),
        "num_tokens": place(laid_out.lengths),
        "num_words": place(num_words),
        "status": status,
    }


def build(model: Model, tokenizer: Tokenizer, config: SearchConfig) -> dict[str, Callable]:
    """Every signature that the model offers, as `tf.function`s that are not traced yet."""
    width = model.config.feature_width
    video = [
        tf.TensorSpec([None, None, width or None], tf.float32, "frames"),
        tf.TensorSpec([None], tf.int32, "num_frames"),
    ]
    text_spec = tf.TensorSpec([None], tf.string, "text")
    lists = [
        tf.TensorSpec([None, None], tf.string, "hypotheses"),
        tf.TensorSpec([None], tf.int32, "num_hypotheses"),
    ]

    def signature(*specs: tf.TensorSpec) -> Callable:
        return tf.function(input_signature=specs, autograph=False)

    @signature(*lists, *video)
    def score_lists(*inputs: tf.Tensor) -> Outputs:
        return _score_lists(model, tokenizer, *inputs)

    def spelled(*inputs: tf.Tensor) -> Outputs:
        outputs = score_lists(*inputs)
        return {**outputs, "tokens": tokenizer.spell(outputs["tokens"])}

    def one_each(text: tf.Tensor, frames: tf.Tensor, num_frames: tf.Tensor) -> Outputs:
        outputs = spelled(text[:, None], tf.ones_like(num_frames), frames, num_frames)
        return {name: v if name == "status" else v[:, 0] for name, v in outputs.items()}

    @signature(text_spec)
    def score_text(text: tf.Tensor) -> Outputs:
        rows = tf.size(text)
        return one_each(text, tf.zeros([rows, 1, width]), tf.zeros([rows], tf.int32))

    @signature(*lists, *video)
    def score_nbest(
        hypotheses: tf.Tensor, num_hypotheses: tf.Tensor, frames: tf.Tensor, num_frames: tf.Tensor
    ) -> Outputs:
        outputs = score_lists(hypotheses, num_hypotheses, frames, num_frames)
        return {name: outputs[name] for name in ("log_prob", "num_words", "status")}

    @signature(*lists, *video)
    def score_nbest_tokens(
        hypotheses: tf.Tensor, num_hypotheses: tf.Tensor, frames: tf.Tensor, num_frames: tf.Tensor
    ) -> Outputs:
        return spelled(hypotheses, num_hypotheses, frames, num_frames)

    @signature(*video)
    def caption(frames: tf.Tensor, num_frames: tf.Tensor) -> Outputs:
        context, status = _context(frames, num_frames, width)
        tokens, log_probs = consensus.decode(model, tokenizer, context, config)
        good = tf.equal(status, 0)[:, None]
        return {
            "captions": tokenizer.decode(tf.where(good[..., None], tokens, NO_TOKEN)),
            "log_probs": tf.where(good, log_probs, NO_SCORE),
            "status": status,
        }

    signatures = {
        "score": signature(text_spec, *video)(one_each),
        "score_text": score_text,
        "score_nbest": score_nbest,
        "score_nbest_tokens": score_nbest_tokens,
    }
    return {**signatures, "caption": caption} if model.config.generates else signatures
