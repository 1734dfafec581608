"""JPEG bytes to an encoder's input, in TensorFlow ops that a served graph can hold."""

import tensorflow as tf

from grounded_lm.video import timeline
from grounded_lm.video.checkpoints import Preprocessing

OK, NOT_JPEG, TOO_LARGE = range(3)

# No op can catch a failed decode, so the structure is checked first. RE2 reads UTF-8, so the
# bytes are matched as the code points of the same numbers.
_HEAD_BYTES = 1 << 18
_TAIL_BYTES = 64
_HEAD = (
    r"(?s)\xff\xd8\xff.*"
    r"[\xc0-\xc2]\x00[\x0b\x11\x14]\x08(?:[^\x00].|\x00[^\x00]){2}[\x01\x03\x04]"  # A frame header
    r".*\xff\xda.*"  # and a scan.
)


def _matches(content: tf.Tensor, pattern: str) -> tf.Tensor:
    points = tf.cast(tf.io.decode_raw(content, tf.uint8), tf.int32)
    text = tf.raw_ops.UnicodeEncode(
        input_values=points,
        input_splits=tf.stack([0, tf.size(points)]),
        output_encoding="UTF-8",
    )
    return tf.strings.regex_full_match(text[0], pattern)


def _status(content: tf.Tensor) -> tf.Tensor:
    head = tf.strings.substr(content, 0, _HEAD_BYTES)
    tail_start = tf.maximum(tf.strings.length(content) - _TAIL_BYTES, 0)
    tail = tf.strings.substr(content, tail_start, _TAIL_BYTES)
    whole = _matches(head, _HEAD) & _matches(tail, r"(?s).*\xff\xd9.*")

    def check_size() -> tf.Tensor:
        sides = tf.image.extract_jpeg_shape(content, tf.int64)[:2]
        fits = tf.reduce_prod(sides) <= timeline.MAX_PIXELS
        fits &= tf.reduce_max(sides) <= timeline.MAX_ASPECT_RATIO * tf.reduce_min(sides)
        return tf.where(fits, OK, TOO_LARGE)

    return tf.cond(whole, check_size, lambda: tf.constant(NOT_JPEG))


def _pixels(content: tf.Tensor, recipe: Preprocessing) -> tf.Tensor:
    image = tf.io.decode_jpeg(
        content, 3, try_recover_truncated=True, acceptable_fraction=0, dct_method="INTEGER_ACCURATE"
    )
    sides = tf.shape(image)[:2]
    sides = sides * recipe.resize // tf.reduce_min(sides)
    image = tf.image.resize(image, sides, recipe.interpolation, antialias=True)
    corner = tf.concat([recipe.corner(sides), [0]], axis=0)
    return tf.saturate_cast(tf.round(tf.slice(image, corner, [recipe.size] * 2 + [3])), tf.uint8)


def decode(contents: tf.Tensor, recipe: Preprocessing) -> tuple[tf.Tensor, tf.Tensor]:
    """Maps bytes [B] to uint8 images [B, S, S, 3], black where the status [B] is not OK."""
    shape = [recipe.size, recipe.size, 3]

    def one(content: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        status = _status(content)
        image = tf.cond(
            tf.equal(status, OK),
            lambda: _pixels(content, recipe),
            lambda: tf.zeros(shape, tf.uint8),
        )
        return image, status

    signature = (tf.TensorSpec(shape, tf.uint8), tf.TensorSpec([], tf.int32))
    return tf.map_fn(one, contents, fn_output_signature=signature)
