"""What shared code needs of a tokenizer. Each model family chooses its own."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import tensorflow as tf

NO_TOKEN = -1  # Pads rows of ids that are to be spelled or decoded.


class Encoded(NamedTuple):
    """B texts as int32 ids, without the start and end ids."""

    pieces: tf.RaggedTensor  # [B, (pieces)]
    piece_words: tf.RaggedTensor  # [B, (pieces)] the word of each piece, counted in its text.
    num_words: tf.Tensor  # [B]


class Tokenizer(Protocol):
    """It is made of TensorFlow ops, so that training and serving run the same code."""

    @property
    def start_id(self) -> int:
        """What a model reads before the first piece of a text."""

    @property
    def end_id(self) -> int:
        """What a model predicts after the last piece."""

    @property
    def unknown_id(self) -> int | None:
        """What stands for a word that cannot be spelled, if any word cannot."""

    @property
    def reserved_ids(self) -> Sequence[int]:
        """Ids that search never writes. `end_id` is not among them."""

    @property
    def hash(self) -> str:
        """Two tokenizers with one hash give the same ids."""

    def __len__(self) -> int: ...

    def encode(self, texts: tf.Tensor) -> Encoded:
        """Takes strings [B]. No text may make an op fail."""

    def spell(self, ids: tf.Tensor) -> tf.Tensor:
        """Maps each id to valid UTF-8 that shows it, and NO_TOKEN to the empty string."""

    def decode(self, ids: tf.Tensor) -> tf.Tensor:
        """Maps ids [..., T] to texts [...]. `end_id` and NO_TOKEN add nothing."""

    def to_files(self) -> dict[str, bytes]:
        """What a dataset, run or export stores of it, by path inside that folder."""
