import hypothesis
import pytest
import tensorflow as tf
from hypothesis import strategies

from grounded_lm.models.smolvlm import published
from grounded_lm.text import splitting
from grounded_lm.text.tokenizer import NO_TOKEN
from tests.models.smolvlm import tiny_weights


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return published.tokenizer_in(tiny_weights.write(tmp_path_factory.mktemp("weights")))


@pytest.fixture(scope="module")
def encode(tokenizer):
    return tf.function(tokenizer.encode, input_signature=[tf.TensorSpec([None], tf.string)])


def spelled(tokenizer, ids):
    return b"".join(tokenizer.byte_pairs.spellings[id] for id in ids).decode()


@pytest.mark.parametrize(
    ("texts", "answer"),
    [
        (["the cat runs", "THE CAT RUNS", "The cat runs.", " the  cat\nruns ?! "], " The cat runs"),
        (["élan vital", "ÉLAN VITAL…", "Élan vital,"], " Élan vital"),
        (["now i'm here", "NOW I'M HERE", "Now I'm here."], " Now I'm here"),
        (["Dr. Lee met NASA. It rained."], " Dr. Lee met NASA. It rained"),
        (["猫が走る。", "猫が走る"], " 猫が走る"),
        (["", " ", "..."], ""),
        ([b"bad \xff byte"], " Bad \ufffd byte"),
    ],
)
def test_capitals_and_final_marks_do_not_count(tokenizer, encode, texts, answer):
    for ids in encode(texts).pieces.to_list():
        assert spelled(tokenizer, ids) == answer


def test_pieces_know_their_words(tokenizer, encode):
    encoded = encode(["a dog", "- the well-known cat , runs", "猫が"])
    assert encoded.num_words.numpy().tolist() == [2, 5, 2]
    found = []
    for ids, words in zip(encoded.pieces.to_list(), encoded.piece_words.to_list(), strict=True):
        by_word = {}
        for id, word in zip(ids, words, strict=True):
            by_word.setdefault(word, []).append(id)
        found.append({word: spelled(tokenizer, own) for word, own in by_word.items()})
    assert found == [
        {0: " A", 1: " dog"},
        {0: " - the", 1: " well-known", 3: " cat ,", 4: " runs"},
        {0: " 猫", 1: "が"},
    ]


@hypothesis.settings(derandomize=True, deadline=None, max_examples=60, database=None)
@hypothesis.given(strategies.lists(strategies.text() | strategies.binary(), max_size=4))
def test_any_text_is_encoded_as_it_would_be_alone(encode, texts):
    together = encode(tf.constant(texts, tf.string))
    for row, text in enumerate(texts):
        alone = encode([text])
        words = together.piece_words[row].numpy().tolist()
        assert together.pieces[row].numpy().tolist() == alone.pieces.to_list()[0]
        assert words == alone.piece_words.to_list()[0] == sorted(words)
        assert all(word < max(together.num_words[row], 1) for word in words)


def test_words_are_counted_as_word_pieces_count_them(encode):
    texts = ["It's 3.5% off -- isn't it?", "a <unk> ran", "x-ray, 9:30", "東京 2020"]
    wanted = splitting.split_words(tf.constant(texts)).row_lengths()
    assert encode(texts).num_words.numpy().tolist() == wanted.numpy().tolist()


def test_decoding_keeps_inner_full_stops_and_gives_valid_text(tokenizer, encode):
    [ids] = encode(["dr. lee"]).pieces.to_list()
    assert tokenizer.decode(tf.constant([*ids, tokenizer.end_id, NO_TOKEN])) == b"Dr. lee"
    half_a_character = tf.constant(encode(["猫"]).pieces.to_list()[0][:2])
    assert tokenizer.decode(half_a_character).numpy().decode() == "\ufffd"
    assert tokenizer.spell(half_a_character).numpy().tolist() == [b" ", rb"\xe7"]


def test_search_may_write_no_control_token_or_line_break(tokenizer):
    byte_pairs = tokenizer.byte_pairs
    reserved = {*byte_pairs.control_ids.values(), byte_pairs.spellings.index(b"\n")}
    assert reserved <= set(tokenizer.reserved_ids)
    assert not {tokenizer.end_id, byte_pairs.spellings.index(b" cat")} & set(tokenizer.reserved_ids)
