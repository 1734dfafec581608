"""How rare each short phrase is among the training clips, as CIDEr weighs phrases."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from grounded_lm.layers.base import serializable
from grounded_lm.text.tokenizer import NO_TOKEN

ORDERS = 4
BUCKETS = 1 << 20
NO_PHRASE = -1
_MULTIPLIER, _PRIME = 1_000_003, 2**31 - 1


def phrase_hashes(tokens: tf.Tensor) -> tf.Tensor:
    """Maps sentences [B, T] to the hash of each n-gram by its start, [B, ORDERS, T].

    An n-gram that would hold a NO_TOKEN is NO_PHRASE.
    """
    num_steps = tf.shape(tokens)[1]
    padded = tf.pad(tf.cast(tokens, tf.int64), [[0, 0], [0, ORDERS]], constant_values=NO_TOKEN)
    hashes = tf.zeros(tf.shape(tokens), tf.int64)
    whole = tf.ones(tf.shape(tokens), tf.bool)
    by_order = []
    for offset in range(ORDERS):
        following = padded[:, offset : offset + num_steps]
        hashes = (hashes * _MULTIPLIER + following) % _PRIME
        whole &= following > NO_TOKEN
        by_order.append(tf.where(whole, hashes, NO_PHRASE))
    return tf.stack(by_order, axis=1)


@serializable
class PhraseRarity(keras.layers.Layer):
    """Maps the hashes of `phrase_hashes` to inverse document frequencies."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})

    def build(self, hashes_shape: Any = None) -> None:
        self.inverse_frequency = self.add_weight(
            name="inverse_frequency", shape=(BUCKETS,), initializer="ones", trainable=False
        )

    def adapt(self, texts: Sequence[np.ndarray]) -> None:
        """Takes the pieces of each clip's texts, with NO_TOKEN between texts."""
        if not self.built:
            self.build()
        one_row = tf.TensorSpec([1, None], tf.int64)
        hashes_of = tf.function(phrase_hashes, [one_row], autograph=False)
        clips_with_phrase = np.zeros(BUCKETS)
        for text in texts:
            hashes = hashes_of(text[None]).numpy()
            clips_with_phrase[np.unique(hashes[hashes != NO_PHRASE] % BUCKETS)] += 1
        self.inverse_frequency.assign(np.log(len(texts) / np.maximum(clips_with_phrase, 1)))

    def call(self, hashes: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.inverse_frequency.value, hashes % BUCKETS)
