import pathlib
import random

import pytest
import tensorflow as tf
import tokenizers

from grounded_lm.storage import pretrained
from grounded_lm.text.byte_pairs import BytePairs

# fmt: off
AWKWARD = [
    " ", "  ", "\n", "\n\n", "\r\n", "\t", "\x0b", "\x85", "\xa0", "\u2003", "\u3000", "\x1c",
    "\x00", "\x04", "\x7f", "\u200b", "\u200d", "\ufeff", "\ufffd", "\U0010ffff", "\U000e0041",
    "a", "aaa", "the", "The", "THE", "ing", "'", "'s", "'S", "'ll", "n't", "\u2019", ".", "...",
    "-", "---", "====", "#", "\\", "\\0", '"', "0", "12", "3.5", "½", "²", "Ⅷ", "६", "٣",
    "é", "e\u0301", "ß", "İ", "ǅ", "Привет", "λόγος", "שלום", "مرحبا", "नमस्ते", "สวัสดี",
    "猫が", "한국어", "😀", "👩\u200d👩\u200d👧", "🇳🇴",
    "<image>", "<|im_start|>", "<end_of_utterance>",
]
# fmt: on


@pytest.fixture(scope="module")
def path():
    return pathlib.Path(pretrained.SMOLVLM2.folder("--model"), "tokenizer.json")


@pytest.fixture(scope="module")
def ours(path):
    return BytePairs(path.read_bytes())


@pytest.fixture(scope="module")
def encode(ours):
    return tf.function(ours.encode, input_signature=[tf.TensorSpec([None], tf.string)])


@pytest.fixture(scope="module")
def reference(path):
    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    tokenizer.encode_special_tokens = True
    return lambda texts: [encoding.ids for encoding in tokenizer.encode_batch(texts)]


def test_equals_the_reference_on_awkward_unicode(encode, reference):
    rng = random.Random(0)
    texts = ["".join(rng.choices(AWKWARD, k=rng.randrange(12))) for _ in range(5000)]
    for text, got, wanted in zip(texts, encode(texts)[0].to_list(), reference(texts), strict=True):
        assert got == wanted, ascii(text)


def test_equals_the_reference_on_long_runs(encode, reference):
    letters = "".join(random.Random(0).choices("abcdefghijklmnopqrstuvwxyz", k=500))
    texts = ["a" * 10_000, " " * 9_999 + "x", "ha" * 5_000, "=" * 9_999, "7" * 10_000, letters]
    assert encode(texts)[0].to_list() == reference(texts)


def test_an_endless_word_is_spelled_whole_whatever_its_neighbours(ours, encode):
    word = "".join(random.Random(0).choices("abcdefghijklmnopqrstuvwxyz", k=10_000))
    [alone] = encode([word])[0].to_list()
    assert b"".join(ours.spellings[id] for id in alone).decode() == word
    assert encode(["a neighbour", word])[0].to_list()[1] == alone


def test_a_typed_control_token_is_its_characters(ours, encode):
    [ids] = encode(["".join(ours.control_ids)])[0].to_list()
    assert not set(ids) & set(ours.control_ids.values())


def test_offsets_count_bytes_through_the_batch(encode):
    pieces, offsets = encode(["a café", "", "is open"])
    assert pieces.row_lengths().numpy().tolist() == [2, 0, 2]
    assert offsets.numpy().tolist() == [0, 1, 7, 9]


def test_takes_no_texts(encode):
    assert encode(tf.constant([], tf.string))[0].to_list() == []
