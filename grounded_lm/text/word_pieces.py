"""Word pieces, made of TensorFlow ops so that Beam, training and serving share them."""

import functools
import hashlib
import os
from collections.abc import Sequence

import tensorflow as tf
import tensorflow_text as tf_text

from grounded_lm.errors import UserError
from grounded_lm.storage import files
from grounded_lm.text.tokenizer import Encoded

PAD, UNK, BOS, EOS = range(4)
RESERVED = ("[PAD]", "[UNK]", "[BOS]", "[EOS]")
MODES = ("wordpiece", "word")
SUFFIX = "##"
# Stands for `<unk>` and for broken bytes. No vocabulary holds it, so its word becomes UNK.
UNKNOWN_MARK = "\ufffd"

_REWRITES = (
    (r"<unk>|\[unk\]", f" {UNKNOWN_MARK} "),
    ("[\u2019\u02bc]", "'"),
    # These scripts put no spaces between words.
    (r"([\p{Han}\p{Hiragana}\p{Katakana}])", r" \1 "),
    (rf"[^\pL\pN\pM'{UNKNOWN_MARK}]+", " "),
    (r"(^| )'+", " "),
    (r"'+( |$)", " "),
)


def split_words(texts: tf.Tensor) -> tf.RaggedTensor:
    """Maps texts [B] to case-folded words [B, (words)]. Only inner apostrophes survive."""
    texts = tf_text.case_fold_utf8(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"))
    for pattern, rewrite in _REWRITES:
        texts = tf.strings.regex_replace(texts, pattern, rewrite)
    words = tf.raw_ops.StringSplitV2(input=texts, sep="")
    return tf.RaggedTensor.from_value_rowids(
        words.values, words.indices[:, 0], words.shape[0], validate=False
    )


class WordPieces:
    """Maps text to ids. A `word` vocabulary has no suffix pieces, so unlisted words are UNK."""

    start_id, end_id, unknown_id = BOS, EOS, UNK
    reserved_ids = (PAD, UNK, BOS)

    def __init__(self, vocabulary: Sequence[str], mode: str) -> None:
        """`vocabulary` starts with RESERVED, whose brackets no normalised text can hold."""
        if tuple(vocabulary[: len(RESERVED)]) != RESERVED or mode not in MODES:
            raise ValueError(f"A vocabulary starts with {RESERVED}, and a mode is one of {MODES}.")
        self.vocabulary = tuple(vocabulary)
        self.mode = mode
        self.hash = hashlib.sha256("\n".join([mode, *vocabulary]).encode()).hexdigest()

    def __len__(self) -> int:
        return len(self.vocabulary)

    def __str__(self) -> str:
        return f"a {self.mode} tokenizer of {len(self):,} entries ({self.hash[:8]})"

    @functools.cached_property
    def _pieces(self) -> tf_text.FastWordpieceTokenizer:
        with tf.init_scope():
            return tf_text.FastWordpieceTokenizer(
                list(self.vocabulary), token_out_type=tf.int32, no_pretokenization=True
            )

    def split_pieces(self, words: tf.Tensor) -> tf.RaggedTensor:
        """Maps normalised words [W] to ids [W, (pieces)]."""
        return self._pieces.tokenize(words)

    def encode(self, texts: tf.Tensor) -> Encoded:
        words = split_words(texts)
        pieces = self.split_pieces(words.values)
        splits = tf.gather(pieces.row_splits, words.row_splits)
        ids = tf.RaggedTensor.from_row_splits(pieces.values, splits, validate=False)
        piece_words = pieces.value_rowids() - tf.gather(words.row_splits, ids.value_rowids())
        num_words = tf.cast(words.row_lengths(), tf.int32)
        return Encoded(ids, ids.with_values(tf.cast(piece_words, tf.int32)), num_words)

    def spell(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.constant(["", *self.vocabulary[1:]]), tf.maximum(ids, PAD))

    def decode(self, ids: tf.Tensor) -> tf.Tensor:
        pieces = self.spell(tf.where(tf.equal(ids, EOS), PAD, ids))
        joined = tf.strings.reduce_join(pieces, axis=-1, separator=" ")
        return tf.strings.strip(tf.strings.regex_replace(joined, f" ?{SUFFIX}", ""))

    def require_same(self, owner: str, other: "WordPieces", other_owner: str) -> None:
        if self.hash != other.hash:
            raise UserError(
                f"{owner} has {self}, but {other_owner} has {other}. They need one vocabulary: "
                f"prepare the data of {other_owner} with --tokenizer_from={owner}."
            )

    def to_files(self) -> dict[str, bytes]:
        """The content of a tokenizer folder, by path inside a dataset, run or export."""
        settings = files.versioned_json({"mode": self.mode, "hash": self.hash})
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
        tokenizer = cls([*RESERVED, *entries[len(RESERVED) :]], settings["mode"])
        if tokenizer.hash != settings["hash"]:
            raise UserError(f"{path} was changed after it was written. Restore it.")
        return tokenizer
