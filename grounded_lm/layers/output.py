"""The output layer that every trainable model shares."""

import keras
import numpy as np

from grounded_lm.layers.base import Layer
from grounded_lm.layers.softmax import Readout


class OutputLayer(Layer):
    def __init__(self, vocabulary_size: int, hidden: int, tied: keras.Variable | None) -> None:
        """A `tied` embedding [V, H] serves as the table."""
        super().__init__()
        self._tied = tied
        if tied is None:
            limit = (3 / hidden) ** 0.5
            initializer = keras.initializers.RandomUniform(-limit, limit)
            self.table = self.weight([vocabulary_size, hidden], initializer)
        self.bias = self.weight([vocabulary_size], "zeros")

    def adapt(self, counts: np.ndarray) -> None:
        """Starts as the unigram model, which Adafactor's relative steps would be slow to reach."""
        log_counts = np.log(counts + 0.5)
        self.bias.assign(log_counts - log_counts.mean())

    def readout(self) -> Readout:
        return Readout((self.table if self._tied is None else self._tied).value, self.bias.value)
