"""How rare each short phrase is among the training clips, as CIDEr weighs phrases."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from grounded_lm.layers.base import Layer
from grounded_lm.text.word_pieces import EOS

ORDERS = 4
BUCKETS = 1 << 20
_MULTIPLIER, _PRIME = 1_000_003, 2**31 - 1


def phrase_hashes(tokens: tf.Tensor) -> tf.Tensor:
    """Maps sentences [B, T] to the hash of each n-gram by its start, [B, ORDERS, T]. -1 is none."""
    steps = tf.shape(tokens)[1]
    padded = tf.pad(tf.cast(tokens, tf.int64), [[0, 0], [0, ORDERS]])
    running, whole, orders = tf.constant(0, tf.int64), True, []
    for offset in range(ORDERS):
        following = padded[:, offset : offset + steps]
        running, whole = (running * _MULTIPLIER + following) % _PRIME, (following > EOS) & whole
        orders.append(tf.where(whole, running, -1))
    return tf.stack(orders, axis=1)


class PhraseRarity(Layer):
    def __init__(self) -> None:
        super().__init__()
        self.inverse_frequency = self.weight([BUCKETS], "ones", trainable=False)

    def adapt(self, texts: Sequence[np.ndarray]) -> None:
        """Takes the pieces of each clip's texts, joined by EOS."""
        hashes = tf.function(phrase_hashes, [tf.TensorSpec([1, None], tf.int64)], autograph=False)
        clips = np.zeros(BUCKETS)
        for text in texts:
            found = hashes(text[None]).numpy()
            clips[found[found >= 0] % BUCKETS] += 1  # A repeated index counts once.
        self.inverse_frequency.assign(np.log(len(texts) / np.maximum(clips, 1)))

    def call(self, hashes: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.inverse_frequency.value, hashes % BUCKETS)
