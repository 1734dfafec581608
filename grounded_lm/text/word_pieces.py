"""Word pieces, made of TensorFlow ops so that Beam, training and serving share them."""

import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text as tf_text

from grounded_lm.errors import UserError
from grounded_lm.storage import files
from grounded_lm.text import splitting
from grounded_lm.text.normalization import UNSPACED
from grounded_lm.text.splitting import Normalization
from grounded_lm.text.tokenizer import Encoded

PAD, UNK, BOS, EOS = range(4)
RESERVED = ("[PAD]", "[UNK]", "[BOS]", "[EOS]")
MODES = ("wordpiece", "word")
SUFFIX = "##"  # Marks a piece that continues a word.

_CONTINUING_BYTES = range(0x80, 0xC0)  # In UTF-8, all but the first byte of a character.
_LEADING_BYTES = range(0xC2, 0xF5)  # The first byte of a character beyond ASCII.
# Each entry, with its byte and whether it continues a word. Normalised text has no brackets, so
# it cannot hold these names.
BYTE_ENTRIES = {f"[0x{byte:X}]": (byte, False) for byte in _LEADING_BYTES} | {
    f"{SUFFIX}[0x{byte:X}]": (byte, True) for byte in (*_CONTINUING_BYTES, *_LEADING_BYTES)
}

# Past these lengths, the library gives UNK for a word.
_MAX_WORD_BYTES = {Normalization.RELEASED: 100, Normalization.SPOKEN: 2**30}


class WordPieces:
    """Maps text to ids, by the longest pieces that fit.

    A vocabulary with BYTE_ENTRIES and an ASCII alphabet spells any word. Without them, as in the
    `word` mode, a word that no pieces make up is UNK.
    """

    start_id, end_id, unknown_id = BOS, EOS, UNK

    def __init__(
        self,
        vocabulary: Sequence[str],
        mode: str,
        normalization: Normalization = Normalization.SPOKEN,
    ) -> None:
        """`vocabulary` starts with RESERVED, whose brackets no normalised text can hold."""
        if tuple(vocabulary[: len(RESERVED)]) != RESERVED or mode not in MODES:
            raise ValueError(f"A vocabulary starts with {RESERVED}, and a mode is one of {MODES}.")
        self.vocabulary = tuple(vocabulary)
        self.mode = mode
        self.normalization = normalization
        self._byte_ids = [n for n, entry in enumerate(vocabulary) if entry in BYTE_ENTRIES]
        # Search writes no single bytes, so it cannot break a character.
        self.reserved_ids = (PAD, UNK, BOS, *self._byte_ids)
        kind = mode if normalization == Normalization.RELEASED else f"{mode} {normalization:d}"
        self.hash = hashlib.sha256("\n".join([kind, *vocabulary]).encode()).hexdigest()

    def __len__(self) -> int:
        return len(self.vocabulary)

    def __str__(self) -> str:
        return f"a {self.mode} tokenizer of {len(self):,} entries ({self.hash[:8]})"

    @functools.cached_property
    def _longest_match(self) -> tf_text.FastWordpieceTokenizer:
        with tf.init_scope():
            return tf_text.FastWordpieceTokenizer(
                list(self.vocabulary),
                max_bytes_per_word=_MAX_WORD_BYTES[self.normalization],
                token_out_type=tf.int32,
                no_pretokenization=True,
            )

    @functools.cached_property
    def _single_ids(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sorted keys of single characters, their ids, and the ids of bytes [256, 2].

        A key is twice the code point, plus 1 where the entry continues a word.
        """
        characters = {}
        byte_ids = np.full([256, 2], UNK, np.int32)
        for index, entry in enumerate(self.vocabulary):
            text = entry.removeprefix(SUFFIX)
            if entry in BYTE_ENTRIES:
                byte, continues = BYTE_ENTRIES[entry]
                byte_ids[byte, int(continues)] = index
            elif len(text) == 1:
                characters[2 * ord(text) + (text != entry)] = index
        keys = sorted(characters)
        return np.array(keys), np.array([characters[key] for key in keys], np.int32), byte_ids

    def _spell_out(self, words: tf.Tensor) -> tf.RaggedTensor:
        """Maps words [W] to an id for each character, or for each byte of an unlisted one."""
        keys, character_ids, byte_ids = self._single_ids
        points, offsets = tf.strings.unicode_decode_with_offsets(words, "UTF-8")
        continues = tf.cast(offsets.values > 0, tf.int32)
        place, listed = splitting.look_up(keys, 2 * points.values + continues)

        byte = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(words), tf.uint8), tf.int32)
        leads = (byte < _CONTINUING_BYTES.start) | (byte >= _CONTINUING_BYTES.stop)
        character = tf.cumsum(tf.cast(leads, tf.int32)) - 1
        byte_continues = tf.where(leads, tf.gather(continues, character), 1)
        as_byte = tf.gather_nd(byte_ids, tf.stack([byte, byte_continues], axis=1))
        as_character = tf.gather(tf.gather(character_ids, place), character)

        # A listed character takes the place of its first byte.
        listed = tf.gather(listed, character)
        kept = tf.where(leads | ~listed)[:, 0]
        ids = tf.gather(tf.where(listed, as_character, as_byte), kept)
        word = tf.gather(points.value_rowids(), tf.gather(character, kept))
        return tf.RaggedTensor.from_value_rowids(ids, word, points.nrows(), validate=False)

    @functools.cached_property
    def _with_spelling(self) -> Callable:
        """Maps words [W], their pieces and which are unknown [W] to pieces without UNK."""

        def respell(words: tf.Tensor, pieces: tf.RaggedTensor, unknown: tf.Tensor) -> Any:
            spelled = self._spell_out(tf.gather(words, tf.where(unknown)[:, 0]))
            # Its rows are put after those of `pieces`, and each word takes one of the two.
            spelled_row = tf.size(words) + tf.cumsum(tf.cast(unknown, tf.int32), exclusive=True)
            rows = tf.where(unknown, spelled_row, tf.range(tf.size(words)))
            return tf.gather(tf.concat([pieces, spelled], axis=0), rows)

        return splitting.out_of_line(
            respell,
            tf.TensorSpec([None], tf.string),
            tf.RaggedTensorSpec([None, None], tf.int32),
            tf.TensorSpec([None], tf.bool),
        )

    def split_pieces(self, words: tf.Tensor) -> tf.RaggedTensor:
        """Maps normalised words [W] to ids [W, (pieces)]."""
        pieces = self._longest_match.tokenize(words)
        if not self._byte_ids:
            return pieces
        unknown = tf.equal(tf.gather(pieces.values, pieces.row_starts()), UNK)
        return tf.cond(
            tf.reduce_any(unknown),
            lambda: self._with_spelling(words, pieces, unknown),
            lambda: pieces,
        )

    def encode(self, texts: tf.Tensor) -> Encoded:
        words = splitting.split_words(texts, self.normalization)
        pieces = self.split_pieces(words.values)
        splits = tf.gather(pieces.row_splits, words.row_splits)
        ids = tf.RaggedTensor.from_row_splits(pieces.values, splits, validate=False)
        piece_words = pieces.value_rowids() - tf.gather(words.row_splits, ids.value_rowids())
        num_words = tf.cast(words.row_lengths(), tf.int32)
        return Encoded(ids, ids.with_values(tf.cast(piece_words, tf.int32)), num_words)

    def spell(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.constant(["", *self.vocabulary[1:]]), tf.maximum(ids, PAD))

    def decode(self, ids: tf.Tensor) -> tf.Tensor:
        surfaces = tf.constant([_surface(entry) for entry in self.vocabulary])
        texts = tf.strings.reduce_join(tf.gather(surfaces, tf.maximum(ids, PAD)), axis=-1)
        texts = tf.strings.strip(splitting.valid_utf8(texts))
        if self.normalization == Normalization.RELEASED:
            return texts
        return tf.strings.regex_replace(texts, f" ?([{UNSPACED}]) ?", r"\1")

    def to_files(self) -> dict[str, bytes]:
        """The content of a tokenizer folder, by path inside a dataset, run or export."""
        settings = files.versioned_json(
            {"mode": self.mode, "normalization": int(self.normalization), "hash": self.hash}
        )
        return {
            "tokenizer/vocabulary.txt": "".join(f"{e}\n" for e in self.vocabulary).encode(),
            "tokenizer/tokenizer.json": f"{settings}\n".encode(),
        }

    def save(self, owner: str) -> None:
        for name, content in self.to_files().items():
            files.write_bytes(os.path.join(owner, name), content)

    @classmethod
    def load(cls, owner: str) -> "WordPieces":
        """Reads the `tokenizer` folder inside the dataset, run or export `owner`."""
        settings = files.read_versioned(os.path.join(owner, "tokenizer/tokenizer.json"))
        path = os.path.join(owner, "tokenizer/vocabulary.txt")
        entries = list(files.read_lines(path))
        normalization = Normalization(settings.get("normalization", Normalization.RELEASED))
        tokenizer = cls([*RESERVED, *entries[len(RESERVED) :]], settings["mode"], normalization)
        if tokenizer.hash != settings["hash"]:
            raise UserError(f"{path} was changed after it was written. Restore it.")
        return tokenizer


def _surface(entry: str) -> bytes:
    """What an entry adds to a text, with a space before it if it starts a word."""
    if entry in (RESERVED[PAD], RESERVED[EOS]):
        return b""
    space = b"" if entry.startswith(SUFFIX) else b" "
    if entry in BYTE_ENTRIES:
        return space + bytes([BYTE_ENTRIES[entry][0]])
    return space + entry.removeprefix(SUFFIX).encode()
