"""Word embeddings, learned or pretrained."""

import keras
import numpy as np
import tensorflow as tf

from grounded_lm.config import ModelConfig
from grounded_lm.layers.base import Layer


class WordEmbedding(Layer):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.table = self.weight(
            [config.vocabulary_size, config.embedding],
            keras.initializers.RandomUniform(-0.2, 0.2),
            trainable=config.word_vectors in ("none", "tuned"),
        )
        if config.word_vectors == "predict":
            self.known = self.weight([config.vocabulary_size], "zeros", trainable=False)

    def adapt(self, vectors: np.ndarray, found: np.ndarray) -> None:
        """Takes vectors [V, E]. Words that have none keep a random one of the same spread."""
        random = self.table.numpy()
        random *= vectors[found].std() / random.std()
        self.table.assign(np.where(found[:, None], vectors, random))
        if hasattr(self, "known"):
            self.known.assign(found.astype(np.float32))

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        """Maps tokens [N] to [N, E]. Gathering from the variable keeps its gradient sparse."""
        return self.cast(tf.gather(self.table.value, tokens))


class VectorPrediction(Layer):
    """The loss of predicting the next word's pretrained vector (Venugopalan et al., Eq. 3)."""

    def __init__(self, hidden: int, embedding: int) -> None:
        super().__init__()
        self.kernel = self.weight([hidden, embedding])
        self.bias = self.weight([embedding], "zeros")

    def call(self, hidden: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
        """Maps hidden [N, H] and target vectors [N, E] to squared distances [N]."""
        predicted = tf.cast(hidden @ self.cast(self.kernel), tf.float32) + self.bias
        return tf.reduce_sum(tf.square(predicted - tf.cast(vectors, tf.float32)), axis=-1)
