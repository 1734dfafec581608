"""JPEG bytes to an encoder's input, in TensorFlow ops that a served graph can hold."""

import tensorflow as tf

from grounded_lm.video import timeline
from grounded_lm.video.preprocessing import FULL_CHROMA, Preprocessing

OK, NOT_JPEG, TOO_LARGE = range(3)


def _pixels(content: tf.Tensor, recipe: Preprocessing) -> tf.Tensor:
    """A graph cannot call FFmpeg's scaler, so this is TensorFlow's filter of the same name."""
    image = tf.io.decode_jpeg(content, channels=3, dct_method="INTEGER_ACCURATE")
    sides = tf.shape(image)[:2]
    sides = tf.broadcast_to(recipe.scaled(sides, tf.reduce_min(sides)), [2])
    method = recipe.interpolation.removesuffix(FULL_CHROMA).replace("lanczos", "lanczos3")
    image = tf.image.resize(image, sides, method, antialias=True)
    corner = tf.concat([recipe.corner(sides), [0]], axis=0)
    image = tf.slice(image, corner, [recipe.size, recipe.size, 3])
    return tf.saturate_cast(tf.round(image), tf.uint8)


def decode(contents: tf.Tensor, recipe: Preprocessing) -> tuple[tf.Tensor, tf.Tensor]:
    """Maps bytes [B] to uint8 images [B, S, S, 3], black where the status [B] is not OK.

    A failed op ends its whole graph, except inside a `tf.data` pipeline that ignores errors.
    There it only drops its row.
    """
    shape = [recipe.size, recipe.size, 3]

    def decode_row(row: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        content = contents[row]
        sides = tf.image.extract_jpeg_shape(content, tf.int64)[:2]  # Reads only the header.
        fits = tf.reduce_prod(sides) <= timeline.MAX_PIXELS
        fits &= tf.reduce_max(sides) <= timeline.MAX_ASPECT_RATIO * tf.reduce_min(sides)
        image = tf.cond(fits, lambda: _pixels(content, recipe), lambda: tf.zeros(shape, tf.uint8))
        return row, image, tf.where(fits, OK, TOO_LARGE)

    def keep(state: tuple[tf.Tensor, ...], decoded: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
        images, statuses = state
        row, image, status = decoded
        images = tf.tensor_scatter_nd_update(images, [[row]], [image])
        return images, tf.tensor_scatter_nd_update(statuses, [[row]], [status])

    count = tf.size(contents, tf.int64)
    rows = tf.data.Dataset.range(count).map(decode_row).ignore_errors()
    unread = (tf.zeros([count, *shape], tf.uint8), tf.fill([count], NOT_JPEG))
    return rows.reduce(unread, keep)
