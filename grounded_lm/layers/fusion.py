"""The three ways to join a word with its frame (Anastasopoulos et al., §2.1)."""

from typing import Any

import keras
import tensorflow as tf

from grounded_lm.layers.base import serializable


class _Fusion(keras.layers.Layer):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def build(self, words_shape: Any, video_shape: Any) -> None:
        pass

    def compute_output_shape(self, words_shape: Any, video_shape: Any) -> Any:
        return (*words_shape[:-1], words_shape[-1] + video_shape[-1])


@serializable
class ConcatFusion(_Fusion):
    """e = [w; v]."""

    def call(self, words: tf.Tensor, video: tf.Tensor) -> tf.Tensor:
        """Maps words [..., H] and video [..., E] to [..., H + E]."""
        return tf.concat([words, video], axis=-1)


@serializable
class LinearFusion(_Fusion):
    """e = Kw w + Kv v (§2.1a)."""

    def build(self, words_shape: Any, video_shape: Any) -> None:
        width = words_shape[-1]
        self.word_kernel = self.add_weight(name="word_kernel", shape=(width, width))
        self.video_kernel = self.add_weight(name="video_kernel", shape=(video_shape[-1], width))

    def call(self, words: tf.Tensor, video: tf.Tensor) -> tf.Tensor:
        """Maps words [..., E] and video [..., E] to [..., E]."""
        return tf.matmul(words, self.word_kernel) + tf.matmul(video, self.video_kernel)

    def compute_output_shape(self, words_shape: Any, video_shape: Any) -> Any:
        return words_shape


@serializable
class GatedFusion(_Fusion):
    """e = [w; sigmoid(w·v) v]: each word decides how much of the frame to see (§2.1b)."""

    def call(self, words: tf.Tensor, video: tf.Tensor) -> tf.Tensor:
        """Maps words [..., E] and video [..., E] to [..., 2E]."""
        gate = tf.sigmoid(tf.reduce_sum(words * video, axis=-1, keepdims=True))
        return tf.concat([words, gate * video], axis=-1)
