"""Word embeddings, learned or pretrained."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from grounded_lm.layers.base import cast, serializable


@serializable
class WordEmbedding(keras.layers.Layer):
    """A table of vectors, whose gradient stays sparse under mixed precision."""

    def __init__(self, vocabulary_size: int, embedding: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.vocabulary_size = vocabulary_size
        self.embedding = embedding

    def build(self, tokens_shape: Any = None) -> None:
        self.table = self.add_weight(
            name="table",
            shape=(self.vocabulary_size, self.embedding),
            initializer=keras.initializers.RandomUniform(-0.2, 0.2),
            autocast=False,
        )

    def adapt(self, vectors: np.ndarray, found: np.ndarray) -> None:
        """Takes vectors [V, E]. Words that have none keep a random one of the same spread."""
        if not self.built:
            self.build()
        random = self.table.numpy()
        random *= vectors[found].std() / random.std()
        self.table.assign(np.where(found[:, None], vectors, random))

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        """Maps tokens [...] to [..., E]."""
        return cast(tf.gather(self.table.value, tf.cast(tokens, tf.int32)), self)

    def compute_output_shape(self, tokens_shape: Any) -> Any:
        return (*tokens_shape, self.embedding)

    def get_config(self) -> dict[str, Any]:
        sizes = {"vocabulary_size": self.vocabulary_size, "embedding": self.embedding}
        return super().get_config() | sizes


@serializable
class VectorPrediction(keras.layers.Layer):
    """The loss of predicting the next word's pretrained vector (Venugopalan et al., Eq. 3)."""

    def build(self, hidden_shape: Any, vectors_shape: Any) -> None:
        width = vectors_shape[-1]
        self.kernel = self.add_weight(name="kernel", shape=(hidden_shape[-1], width))
        self.bias = self.add_weight(name="bias", shape=(width,), initializer="zeros")

    def call(self, hidden: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
        """Maps hidden [..., H] and target vectors [..., E] to squared distances [...]."""
        predicted = tf.matmul(hidden, self.kernel) + self.bias
        return tf.reduce_sum(tf.square(tf.cast(predicted - vectors, tf.float32)), axis=-1)
