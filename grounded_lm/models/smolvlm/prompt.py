"""What the decoder reads before an answer, in the model's chat format.

<|im_start|>User:FRAME FRAME QUESTION<end_of_utterance>\\nAssistant:
"""

from typing import NamedTuple

import tensorflow as tf

from grounded_lm.text import splitting
from grounded_lm.text.byte_pairs import BytePairs

START, END = "<|im_start|>", "<end_of_utterance>"
AROUND_FRAME, WHOLE_FRAME = "<fake_token_around_image>", "<global-img>"


class Prompt(NamedTuple):
    """Token ids. The last colon is missing, because `read` gets it as the start token."""

    opening: tuple[int, ...]
    before_frame: tuple[int, ...]
    after_frame: tuple[int, ...]
    question: tuple[int, ...]
    blind_question: tuple[int, ...]  # Without frames, a space comes before it.
    closing: tuple[int, ...]

    @classmethod
    def asking(cls, question: str, byte_pairs: BytePairs) -> "Prompt":
        """Control tokens are spliced in as numbers, so that a question can hold none."""
        texts = ["User:", question, f" {question}", "\nAssistant"]
        encoded = [text.encode(errors="replace") for text in texts]
        pieces, _ = byte_pairs.encode(splitting.valid_utf8(tf.constant(encoded)))
        user, seeing, blind, assistant = map(tuple, pieces.to_list())
        control = byte_pairs.control_ids
        return cls(
            opening=(control[START], *user),
            before_frame=(control[AROUND_FRAME], control[WHOLE_FRAME]),
            after_frame=(control[AROUND_FRAME],),
            question=seeing,
            blind_question=blind,
            closing=(control[END], *assistant),
        )

    def lay_out(
        self, table: tf.Tensor, frames: tf.Tensor, real_frames: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The embeddings [C, P, H] of each clip's prompt, and which of them are real.

        Takes the embedding table [V, H], frames [C, F, tokens, H] and which are real [C, F].
        """
        clips, slots = tf.shape(frames)[0], tf.shape(frames)[1]

        def embed(ids: tuple[int, ...], *copies: tf.Tensor) -> tf.Tensor:
            rows = tf.cast(tf.gather(table, tf.constant(ids, tf.int32)), tf.float32)
            return tf.broadcast_to(rows, [*copies, *rows.shape])

        def text(ids: tuple[int, ...], is_used: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return embed(ids, clips), tf.tile(is_used[:, None], [1, len(ids)])

        before, after = (
            embed(self.before_frame, clips, slots),
            embed(self.after_frame, clips, slots),
        )
        video = tf.concat([before, frames, after], axis=2)
        frame_length = len(self.before_frame) + frames.shape[2] + len(self.after_frame)
        video = tf.reshape(video, [clips, slots * frame_length, table.shape[1]])

        always, has_video = tf.ones([clips], tf.bool), tf.reduce_any(real_frames, axis=1)
        parts = [
            text(self.opening, always),
            (video, tf.repeat(real_frames, frame_length, axis=1)),
            text(self.question, has_video),
            text(self.blind_question, ~has_video),
            text(self.closing, always),
        ]
        embeddings, real = zip(*parts, strict=True)
        return tf.concat(embeddings, axis=1), tf.concat(real, axis=1)
