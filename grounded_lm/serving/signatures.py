"""Raw text and features in, results out. Live models and exports run these same graphs."""

from collections.abc import Callable, Iterable

import tensorflow as tf

from grounded_lm.config import SearchConfig
from grounded_lm.data.sentences import Sentences
from grounded_lm.decoding import consensus, scoring
from grounded_lm.models.contract import Context, Model
from grounded_lm.serving import checks, lists
from grounded_lm.serving.lists import Outputs
from grounded_lm.serving.status import NO_SCORE, Status
from grounded_lm.text.tokenizer import NO_TOKEN, Tokenizer

_TEXT = tf.TensorSpec([None], tf.string, "text")
_LISTS = (
    tf.TensorSpec([None, None], tf.string, "hypotheses"),
    tf.TensorSpec([None], tf.int32, "num_hypotheses"),
)
_NUM_FRAMES = tf.TensorSpec([None], tf.int32, "num_frames")
_WORD_FRAMES = (
    tf.TensorSpec([None, None, None], tf.int32, "word_frames"),
    tf.TensorSpec([None, None], tf.int32, "num_word_frames"),
)
_ANY_FRAMES = tf.TensorSpec([None, None, None], tf.float32, "frames")
_FRAME_WIDTH = tf.TensorSpec([None], tf.int32, "frame_width")

_TOTALS = ("log_prob", "num_words", "num_unknown", "status")
_SENTENCE = ("log_prob", "tokens", "token_log_probs", "num_tokens", "num_words")


def _signature(*specs: tf.TensorSpec) -> Callable:
    return tf.function(input_signature=specs, autograph=False)


def _only(outputs: Outputs, names: Iterable[str]) -> Outputs:
    return {name: outputs[name] for name in names}


def build(model: Model, tokenizer: Tokenizer, config: SearchConfig) -> dict[str, Callable]:
    """Every signature that the model offers, as `tf.function`s that are traced on first use."""
    width = model.config.feature_width
    video = (tf.TensorSpec([None, None, width or None], tf.float32, "frames"), _NUM_FRAMES)

    # The scoring signatures share these functions, so the model is traced and saved once.
    @tf.function(autograph=False)
    def score_tree(context: Context, sentences: Sentences) -> tf.Tensor:
        return scoring.score_tree(model, context, sentences)

    def score_lists(*inputs: tf.Tensor) -> Outputs:
        return lists.score(model, tokenizer, score_tree, lists.Request(*inputs))

    without_times = _signature(*_LISTS, *video)(score_lists)

    def one_each(text: tf.Tensor, frames: tf.Tensor, num_frames: tf.Tensor) -> Outputs:
        outputs = without_times(text[:, None], tf.ones_like(num_frames), frames, num_frames)
        first = {name: outputs[name][:, 0] for name in _SENTENCE}
        return {**first, "status": outputs["status"]}

    @_signature(_TEXT)
    def score_text(text: tf.Tensor) -> Outputs:
        rows = tf.size(text)
        return one_each(text, tf.zeros([rows, 1, width]), tf.zeros([rows], tf.int32))

    @_signature(*_LISTS, *video)
    def score_nbest(
        hypotheses: tf.Tensor, num_hypotheses: tf.Tensor, frames: tf.Tensor, num_frames: tf.Tensor
    ) -> Outputs:
        return _only(without_times(hypotheses, num_hypotheses, frames, num_frames), _TOTALS)

    @_signature(*_LISTS, *video)
    def score_nbest_tokens(
        hypotheses: tf.Tensor, num_hypotheses: tf.Tensor, frames: tf.Tensor, num_frames: tf.Tensor
    ) -> Outputs:
        return without_times(hypotheses, num_hypotheses, frames, num_frames)

    @_signature(*_LISTS, _ANY_FRAMES, _NUM_FRAMES, _FRAME_WIDTH, *_WORD_FRAMES)
    def score_aligned(
        hypotheses: tf.Tensor,
        num_hypotheses: tf.Tensor,
        frames: tf.Tensor,
        num_frames: tf.Tensor,
        frame_width: tf.Tensor,
        word_frames: tf.Tensor,
        num_word_frames: tf.Tensor,
    ) -> Outputs:
        # The server pads frames to the widest request's, so each row has to state its own width.
        right_width = tf.equal(frame_width, width) & (tf.shape(frames)[2] >= width)
        bad = (num_frames > 0) & ~right_width & (width > 0)
        inputs = (
            hypotheses,
            tf.where(bad, 0, num_hypotheses),
            checks.to_width(frames, width),
            num_frames,
        )
        if model.config.aligned:
            outputs = score_lists(*inputs, word_frames, num_word_frames)
        else:
            outputs = without_times(*inputs)
        return {**outputs, "status": tf.where(bad, int(Status.BAD_WIDTH), outputs["status"])}

    @_signature(*video)
    def caption(frames: tf.Tensor, num_frames: tf.Tensor) -> Outputs:
        context, status = checks.clips(frames, num_frames, width)
        tokens, log_probs = consensus.decode(model, tokenizer, context, config)
        good = tf.equal(status, 0)[:, None]
        return {
            "captions": tokenizer.decode(tf.where(good[..., None], tokens, NO_TOKEN)),
            "log_probs": tf.where(good, log_probs, NO_SCORE),
            "status": status,
        }

    signatures = {
        "score": _signature(_TEXT, *video)(one_each),
        "score_text": score_text,
        "score_nbest": score_nbest,
        "score_nbest_tokens": score_nbest_tokens,
        "score_aligned": score_aligned,
    }
    if model.config.generates:
        signatures["caption"] = caption
    return signatures
