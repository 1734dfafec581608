"""SmolVLM2's decoder behind the contract: `start` reads the prompt, and `read` the answer."""

import dataclasses
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from grounded_lm.layers.base import serializable
from grounded_lm.models.contract import Context, Model, Noise, Readout, State, Steps
from grounded_lm.models.smolvlm import blocks, published, weights
from grounded_lm.models.smolvlm.decoder import Decoder, as_array, pretrained_weight
from grounded_lm.models.smolvlm.prompt import Prompt
from grounded_lm.models.smolvlm.settings import SmolVLMSettings


class PromptCache(NamedTuple):
    """What is left of C prompts, of M tokens in all, once they are read."""

    keys: tf.Tensor  # [L, M, cache_width]
    tokens: tf.Tensor  # [C, P] where each clip's tokens are among the M.
    real: tf.Tensor  # [C, P]


@serializable
class SmolVLMModel(Model):
    """Only its adapters learn. The vision tower is an encoder, whose frames are tokens here."""

    readout_learns = False
    trains_on_tree = True
    tokens_at_once = 4_096

    def __init__(self, config: SmolVLMSettings, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        shape = (config.vocabulary_size, config.width)
        self.embedding = pretrained_weight(self, "embedding", shape, self.compute_dtype)
        self.decoder = Decoder(config, name="decoder", dtype=self.dtype_policy)
        self.head = pretrained_weight(self, "head", shape, self.compute_dtype)

    def build(self, input_shape: Any = None) -> None:
        """The settings fix every shape, so the weights are made already."""

    def load_pretrained(self) -> None:
        weights.load(self, published.find(self.config))

    def stored_weights(self) -> list[keras.Variable]:
        adapters = []
        for projection in self.decoder.projections():
            adapters += projection.adapter_weights()
        return adapters

    def for_inference(self) -> "SmolVLMModel":
        """A copy whose kernels have the adapters added in."""
        if not self.config.rank:
            return self
        merged = SmolVLMModel(dataclasses.replace(self.config, rank=0), dtype=self.dtype_policy)
        merged.build()
        merged.embedding.assign(self.embedding)
        merged.head.assign(self.head)
        merged.decoder.merge_from(self.decoder)
        return merged

    def start(self, context: Context, noise: Noise | None = None) -> State:
        """Reads each clip's prompt. Those of the clips without video are one, and are read once."""
        clips = tf.range(tf.size(context.num_frames))
        if blocks.needs_fixed_shapes(context.frames):
            prompts = self._read_prompts(context)
        else:
            has_video = (context.num_frames > 0) & (self.config.feature_width > 0)
            distinct, prompt_of_clip = tf.unique(tf.where(has_video, clips, -1))
            frames = tf.gather(context.frames, tf.maximum(distinct, 0))
            num_frames = tf.gather(tf.pad(context.num_frames, [[1, 0]]), distinct + 1)
            keys, tokens, real = self._read_prompts(Context(frames, num_frames))
            prompts = PromptCache(
                keys, tf.gather(tokens, prompt_of_clip), tf.gather(real, prompt_of_clip)
            )
        nothing_read = tf.zeros([tf.size(clips), 0, self.config.depth, self.config.cache_width])
        return State(clips, prompts, nothing_read)

    def _read_prompts(self, context: Context) -> PromptCache:
        table = tf.convert_to_tensor(self.embedding)
        prompt = Prompt(*self.config.prompt_ids)
        embeddings, real = prompt.lay_out(table, *self._frame_tokens(context))
        positions = tf.cumsum(tf.cast(real, tf.int32), axis=1, exclusive=True)
        if blocks.needs_fixed_shapes(context.frames):  # Then the padding is read too.
            slots = tokens = tf.range(tf.size(real))
        else:
            is_read = tf.reshape(real, [-1])
            slots = tf.cast(tf.where(is_read)[:, 0], tf.int32)
            tokens = tf.cumsum(tf.cast(is_read, tf.int32)) - 1
        tokens = tf.reshape(tokens, tf.shape(real))

        _, keys = self.decoder(
            tf.gather(tf.reshape(embeddings, [-1, self.config.width]), slots),
            positions=tf.gather(tf.reshape(positions, [-1]), slots),
            blocks=blocks.for_prompts(tokens, real, slots),
            earlier=lambda layer: [],
        )
        keys = tf.ensure_shape(keys, [self.config.depth, None, self.config.cache_width])
        return PromptCache(keys, tokens, real)

    def _frame_tokens(self, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """The frames that the model sees, as tokens [C, F, tokens, H], and which are real."""
        clips, width = tf.size(context.num_frames), self.config.width
        if not self.config.feature_width:
            return tf.zeros([clips, 0, 0, width]), tf.zeros([clips, 0], tf.bool)
        frames, real = context.evenly_spaced(self.config.max_frames)
        frames = tf.where(real[..., None], tf.cast(frames, tf.float32), 0.0)
        shape = [clips, tf.shape(real)[1], self.config.feature_width // width, width]
        return tf.reshape(frames, shape), real

    def read(self, steps: Steps, state: State, noise: Noise | None = None) -> tuple[Any, State]:
        """A row's state is the keys and values of the text that it has read, [B, T, L, ...]."""
        prompts, text_keys = state.per_clip, state.per_row
        rows, length = tf.shape(text_keys)[0], tf.shape(text_keys)[1]
        layers, cache_width = self.config.depth, self.config.cache_width

        past = blocks.Past(prompts.tokens, prompts.real, tf.shape(prompts.keys)[1], length)
        if steps.tree is None:
            in_blocks = blocks.for_grid(steps, state.clip, past)
        else:
            in_blocks = blocks.for_tree(steps, steps.tree, past)
        # An array copies the keys, which pays only where there is a gradient.
        array = None if noise is None else as_array(prompts.keys)
        flat_text_keys = tf.reshape(text_keys, [rows * length, layers, cache_width])

        def earlier_keys(layer: tf.Tensor) -> list[tf.Tensor]:
            of_prompts = prompts.keys[layer] if array is None else array.read(layer)
            return [of_prompts, flat_text_keys[:, layer]]

        prompt_lengths = tf.math.count_nonzero(prompts.real, axis=1, dtype=tf.int32)
        hidden, keys = self.decoder(
            tf.cast(tf.gather(tf.convert_to_tensor(self.embedding), steps.tokens), tf.float32),
            positions=tf.gather(prompt_lengths, steps.clip) + length + steps.depth,
            blocks=in_blocks,
            earlier=earlier_keys,
            keep_keys=steps.tree is None,
        )
        if steps.tree is not None:
            return hidden, state
        keys = tf.reshape(keys, [layers, steps.num_steps, rows, cache_width])
        text_keys = tf.concat([text_keys, tf.transpose(keys, [2, 1, 0, 3])], axis=1)
        return hidden, state._replace(per_row=text_keys)

    def readout(self, state: State) -> Readout:
        return Readout(tf.convert_to_tensor(self.head), tf.zeros([self.config.vocabulary_size]))
