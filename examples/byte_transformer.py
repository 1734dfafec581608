"""A whole family in one file: a small transformer that spells its captions byte by byte.

Importing it adds the preset `byte_transformer`. docs/adding-a-model.md explains each part.
"""

import dataclasses
from typing import Any

import keras
import keras_nlp
import tensorflow as tf

from grounded_lm.config import Config, ModelSettings, SearchConfig, TrainConfig, within
from grounded_lm.models import families
from grounded_lm.models.contract import Context, Model, Noise, Readout, State, Steps
from grounded_lm.models.family import Family
from grounded_lm.text.tokenizer import NO_TOKEN, Encoded


class Bytes:
    """Each byte is its own id. A space begins a new word."""

    start_id, end_id, unknown_id = 256, 257, None
    reserved_ids = (256, *range(32), *range(127, 256))  # Captions keep to printable ASCII.
    hash = "bytes"

    def __len__(self) -> int:
        return 258

    def encode(self, texts: tf.Tensor) -> Encoded:
        characters = tf.strings.bytes_split(texts)
        ids = tf.cast(tf.io.decode_raw(characters.values, tf.uint8, fixed_length=1), tf.int32)
        pieces = characters.with_values(ids[:, 0])
        spaces = tf.cast(tf.equal(pieces, ord(" ")), tf.int32)
        piece_words = tf.RaggedTensor.from_tensor(
            tf.cumsum(spaces.to_tensor(), axis=1), pieces.row_lengths()
        )
        has_text = tf.cast(pieces.row_lengths() > 0, tf.int32)
        return Encoded(pieces, piece_words, tf.reduce_sum(spaces, axis=1) + has_text)

    def spell(self, ids: tf.Tensor) -> tf.Tensor:
        entries = [chr(byte) if 32 <= byte < 127 else f"<{byte:02X}>" for byte in range(256)]
        return tf.gather(["", *entries, "<start>", "<end>"], ids - NO_TOKEN)

    def decode(self, ids: tf.Tensor) -> tf.Tensor:
        ids = tf.where(tf.equal(ids, self.end_id), NO_TOKEN, ids)
        return tf.strings.reduce_join(self.spell(ids), axis=-1)

    def to_files(self) -> dict[str, bytes]:
        return {}


@dataclasses.dataclass(frozen=True)
class Settings(ModelSettings):
    family = "byte_transformer"

    width: int = within(32, 2, 4_096)
    heads: int = within(2, 1, 64)
    max_frames: int = within(8, 1, 4_096)  # Above 0, the model sees whole clips and can caption.


@keras.saving.register_keras_serializable("examples")
class ByteTransformer(Model):
    """A row's state is its tokens so far. A faster model would keep their keys and values."""

    def __init__(self, config: Settings, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.video = keras.layers.Dense(config.width)
        self.embedding = keras.layers.Embedding(config.vocabulary_size, config.width)
        self.positions = keras_nlp.layers.SinePositionEncoding()
        self.decoder = keras_nlp.layers.TransformerDecoder(4 * config.width, config.heads)

    def start(self, context: Context, noise: Noise | None = None) -> State:
        video = self.video(context.mean_features(self.config.max_frames))
        num_clips = tf.size(context.num_frames)
        return State(
            tf.range(num_clips), per_clip=video, per_row=tf.zeros([num_clips, 0], tf.int32)
        )

    def read(self, steps: Steps, state: State, noise: Noise | None = None) -> tuple[Any, State]:
        # Each position's own text: the tokens before this call, then those on its path.
        earlier = tf.gather(state.per_row, steps.rows())
        texts = tf.concat([earlier, tf.gather(steps.tokens, steps.paths())], axis=1)
        inputs = self.embedding(texts) + tf.gather(state.per_clip, steps.clip)[:, None]
        outputs = self.decoder(inputs + self.positions(inputs))
        hidden = tf.gather(outputs, tf.shape(earlier)[1] + steps.depth, batch_dims=1)
        # In a grid, the last step's positions come last.
        return hidden, state._replace(per_row=texts[-tf.size(state.clip) :])

    def readout(self, state: State) -> Readout:
        return Readout(self.embedding.embeddings.value, tf.zeros([self.config.vocabulary_size]))


class ByteTransformers(Family):
    settings = Settings

    def presets(self) -> dict[str, Config]:
        train = TrainConfig(optimizer="adam", learning_rate=0.01, clip_rest=1.0, texts_per_clip=4)
        return {
            "byte_transformer": Config(Settings(), train, SearchConfig(max_length=60), "caption")
        }

    def model_class(self) -> type[Model]:
        return ByteTransformer

    def tokenizer_for(self, settings: Settings, dataset: Any) -> Bytes:
        return Bytes()

    def load_tokenizer(self, settings: Settings, folder: str) -> Bytes:
        return Bytes()


families.register(ByteTransformers())
