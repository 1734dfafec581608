"""Byte-level byte-pair encoding (Radford et al. 2019), as SmolLM2 and SmolVLM2 use it.

It is made of TensorFlow's core ops and constants, so it needs no lookup table and no ICU data.
"""

import hashlib
import json
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from grounded_lm.text import splitting

# Marks places in a text. Valid UTF-8 never holds this byte, and no regex matches it.
_MARK = b"\xff"
_SPACE = r"\t-\r\x{85}\pZ"  # Unicode's white space, for use inside a character class.
# Merges stay inside a chunk. This is GPT-2's pattern, with each digit on its own.
_CHUNK = "|".join(
    [
        "'s|'t|'re|'ve|'m|'ll|'d",  # English contractions.
        r" ?\pL+",  # Letters, with the space before them.
        r"\pN",  # One digit.
        rf" ?[^{_SPACE}\pL\pN]+",  # Other signs, with the space before them.
        rf"[{_SPACE}]+",  # White space.
    ]
)
# The last of several spaces belongs to what follows, unless that is a digit.
_LAST_SPACE = rf"[{_SPACE}][^{_SPACE}\pN]"

# A round of merging takes time in proportion to a chunk's length, and a chunk of 10,000 random
# letters needs thousands. One that is unfinished after this many is finished in short parts.
_EXACT_ROUNDS = 512
_PART_BYTES = 128

_NO_ID = -1
_NO_RANK = np.iinfo(np.int32).max


def _mark_bytes(texts: tf.Tensor, patterns: Sequence[str]) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """The bytes [B, (bytes)] of valid texts [B], and whether a match starts at each, flattened.

    The patterns are applied in turn, and no match reaches across the start of an earlier one.
    """
    for pattern in patterns:
        texts = tf.strings.regex_replace(texts, pattern, _MARK + rb"\0")
    marked = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(texts), tf.uint8), tf.int32)
    is_mark = tf.equal(marked, ord(_MARK))
    follows_mark = tf.pad(is_mark, [[1, 0]])[:-1]
    kept = tf.where(~is_mark)[:, 0]
    text_starts = tf.pad(tf.cumsum(tf.cast(tf.strings.length(texts), tf.int64)), [[1, 0]])
    row_splits = tf.searchsorted(kept, text_starts, out_type=tf.int64)
    rows = tf.RaggedTensor.from_row_splits(tf.gather(marked, kept), row_splits, validate=False)
    return rows, tf.gather(follows_mark, kept)


def _byte_of_character() -> dict[str, int]:
    """GPT-2's files write a byte as its own character if visible, or else from U+0100 on."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    alphabet = {chr(byte): byte for byte in visible}
    for index, byte in enumerate(sorted(set(range(256)) - set(visible))):
        alphabet[chr(0x100 + index)] = byte
    return alphabet


def _place_in_run(starts: tf.Tensor) -> tf.Tensor:
    """Counts from 0 again wherever `starts` [N] is true, as it must be at first."""
    first = tf.cast(tf.where(starts)[:, 0], tf.int32)
    run = tf.cumsum(tf.cast(starts, tf.int32)) - 1
    return tf.range(tf.size(starts)) - tf.gather(first, run)


def _differs_from_previous(values: tf.Tensor) -> tf.Tensor:
    """For values [N] that are never -1. It is true of the first."""
    return tf.not_equal(values, tf.pad(values, [[1, 0]], constant_values=-1)[:-1])


class BytePairs:
    """Spells any text as it stands. A typed control token such as `<image>` is its characters."""

    def __init__(self, tokenizer_json: bytes) -> None:
        """Takes the content of a `tokenizer.json` of the `tokenizers` library."""
        self.hash = hashlib.sha256(tokenizer_json).hexdigest()
        described = json.loads(tokenizer_json)
        steps = [step["type"] for step in described["pre_tokenizer"].get("pretokenizers", [])]
        if described["normalizer"] or steps != ["Digits", "ByteLevel"]:
            raise ValueError("it splits text by other rules")
        ids = described["model"]["vocab"]
        self.control_ids = {token["content"]: token["id"] for token in described["added_tokens"]}

        alphabet = _byte_of_character()
        to_latin1 = str.maketrans(alphabet)
        self.spellings = [b""] * (max([*ids.values(), *self.control_ids.values()]) + 1)
        for entry, id in ids.items():
            if entry not in self.control_ids:
                self.spellings[id] = entry.translate(to_latin1).encode("latin-1")
        self._byte_ids = np.zeros(256, np.int32)
        for character, byte in alphabet.items():
            self._byte_ids[byte] = ids.get(character, _NO_ID)

        pairs, merged_ids = [], []
        for merge in described["model"]["merges"]:
            left, right = merge.split(" ") if isinstance(merge, str) else merge
            pairs.append(ids[left] * len(self) + ids[right])
            merged_ids.append(ids[left + right])
        self._ranks = np.argsort(pairs).astype(np.int32)
        self._sorted_pairs = np.array(pairs, np.int64)[self._ranks]
        self._merged_ids = np.array(merged_ids, np.int32)  # By rank.

    def __len__(self) -> int:
        return len(self.spellings)

    def encode(self, texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """Maps valid UTF-8 texts [B] to ids [B, (pieces)].

        Also returns where each piece starts, in bytes, if the texts are laid end to end.
        """
        text_bytes, starts_chunk = _mark_bytes(texts, [_LAST_SPACE, _CHUNK])
        ids = self._merge(tf.gather(self._byte_ids, text_bytes.values), starts_chunk)
        offsets = tf.where(tf.not_equal(ids, _NO_ID))[:, 0]
        row_splits = tf.searchsorted(offsets, text_bytes.row_splits, out_type=tf.int64)
        pieces = tf.RaggedTensor.from_row_splits(
            tf.gather(ids, offsets), row_splits, validate=False
        )
        return pieces, offsets

    def _rank_with_next(self, ids: tf.Tensor, chunks: tf.Tensor) -> tf.Tensor:
        """The rank of the merge that joins each piece [N] to the next of its chunk, or _NO_RANK."""
        ids = tf.cast(ids, tf.int64)
        pairs = ids * len(self) + tf.pad(ids, [[0, 1]])[1:]
        has_next = tf.equal(chunks, tf.pad(chunks, [[0, 1]], constant_values=-1)[1:])
        found, is_known = splitting.look_up(self._sorted_pairs, pairs)
        return tf.where(has_next & is_known, tf.gather(self._ranks, found), _NO_RANK)

    def _merge(self, byte_ids: tf.Tensor, starts_chunk: tf.Tensor) -> tf.Tensor:
        """Puts each piece's id at its first byte [N], and _NO_ID at its others.

        In a round, every unfinished chunk applies its best merge wherever that fits.
        """
        starts_part = tf.equal(_place_in_run(starts_chunk) % _PART_BYTES, 0)
        whole_chunks = tf.cumsum(tf.cast(starts_chunk, tf.int32))
        parts = tf.cumsum(tf.cast(starts_part, tf.int32))

        def merge_best(done: tf.Tensor, ids: tf.Tensor, active: tf.Tensor) -> tuple[tf.Tensor, ...]:
            chunks = tf.where(
                done < _EXACT_ROUNDS, tf.gather(whole_chunks, active), tf.gather(parts, active)
            )
            ranks = self._rank_with_next(tf.gather(ids, active), chunks)
            segments = tf.cumsum(tf.cast(_differs_from_previous(chunks), tf.int32)) - 1
            best = tf.gather(tf.math.segment_min(ranks, segments), segments)
            unfinished = best < _NO_RANK
            # The pairs of "aaaa" overlap, so only every other one can merge.
            is_free = tf.equal(_place_in_run(_differs_from_previous(ranks)) % 2, 0)
            is_left = unfinished & tf.equal(ranks, best) & is_free
            is_right = tf.pad(is_left, [[1, 0]])[:-1]

            left = tf.where(is_left)[:, 0]
            merged = tf.gather(self._merged_ids, tf.gather(ranks, left))
            places = tf.gather(active, tf.concat([left, left + 1], axis=0))
            updates = tf.concat([merged, tf.fill(tf.shape(merged), _NO_ID)], axis=0)
            ids = tf.tensor_scatter_nd_update(ids, places[:, None], updates)
            return done + 1, ids, tf.gather(active, tf.where(unfinished & ~is_right)[:, 0])

        # A few rare bytes have no id. The reference drops them too.
        active = tf.where(tf.not_equal(byte_ids, _NO_ID))[:, 0]
        vector = tf.TensorShape([None])
        return tf.while_loop(
            lambda done, ids, active: tf.size(active) > 0,
            merge_best,
            (0, byte_ids, active),
            shape_invariants=(tf.TensorShape([]), vector, vector),
            parallel_iterations=1,
        )[1]
