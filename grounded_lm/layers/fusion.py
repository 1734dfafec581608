"""The three ways to join a word with its frame (Anastasopoulos et al., §2.1)."""

import tensorflow as tf

from grounded_lm.layers.base import Layer


class ConcatFusion(Layer):
    """e = [w; v]."""

    def call(self, words: tf.Tensor, video: tf.Tensor) -> tf.Tensor:
        """Maps words [N, H] and video [N, E] to [N, H + E]."""
        return tf.concat([words, video], axis=-1)


class LinearFusion(Layer):
    """e = Kw w + Kv v (§2.1a)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.word_kernel = self.weight([width, width])
        self.video_kernel = self.weight([width, width])

    def call(self, words: tf.Tensor, video: tf.Tensor) -> tf.Tensor:
        """Maps words [N, E] and video [N, E] to [N, E]."""
        return words @ self.cast(self.word_kernel) + video @ self.cast(self.video_kernel)


class GatedFusion(Layer):
    """e = [w; sigmoid(w·v) v]: each word decides how much of the frame to see (§2.1b)."""

    def call(self, words: tf.Tensor, video: tf.Tensor) -> tf.Tensor:
        """Maps words [N, E] and video [N, E] to [N, 2E]."""
        gate = tf.sigmoid(tf.reduce_sum(words * video, axis=-1, keepdims=True))
        return tf.concat([words, gate * video], axis=-1)
