"""Mixed precision for layers whose methods also run outside `call`."""

import keras
import tensorflow as tf

serializable = keras.saving.register_keras_serializable("grounded_lm")


def cast(value: tf.Tensor | keras.Variable, layer: keras.layers.Layer) -> tf.Tensor:
    """Brings a value to the layer's compute type, which Keras does only inside `call`."""
    return tf.cast(tf.convert_to_tensor(value), layer.compute_dtype)
