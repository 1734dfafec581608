import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from grounded_lm.errors import UserError
from grounded_lm.text.word_pieces import BOS, EOS, PAD, RESERVED, UNK, WordPieces, split_words
from tests import tiny


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A  Cat,\tit’s 'here'!\r\n", "a cat it's here"),
        ("ＣＡＦＥ\u0301 Straße", "café strasse"),
        ("猫が走る", "猫 が 走 る"),
        ("well-known <unk>", "well known \ufffd"),
        ("...", ""),
    ],
)
def test_words(text, words):
    assert [word.decode() for word in split_words([text]).to_list()[0]] == words.split()


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.text().map(str.encode) | st.binary())
@example(b"[PAD] [BOS] [EOS] ##s")
def test_no_text_yields_a_control_token_and_every_word_has_a_piece(text):
    ids, _, words = tiny.TOKENIZER.encode(tf.constant([text]))
    assert not {PAD, BOS, EOS} & set(ids.to_list()[0])
    starts = [n for n in ids.to_list()[0] if not tiny.TOKENIZER.vocabulary[n].startswith("##")]
    assert len(starts) == int(words[0])


def test_pieces_round_trip_and_whole_words_do_not_split():
    ids = tiny.TOKENIZER.encode(tf.constant(["The cats playing"]))[0].to_list()[0]
    assert tiny.TOKENIZER.decode(tf.constant([*ids, EOS, PAD])) == "the cats playing"
    words = WordPieces([*RESERVED, "cat", "s"], "word")
    assert words.encode(tf.constant(["cat cats"]))[0].to_list() == [[4, UNK]]


def test_an_edited_vocabulary_is_refused(tmp_path):
    tiny.TOKENIZER.save(str(tmp_path))
    assert WordPieces.load(str(tmp_path)).vocabulary == tiny.TOKENIZER.vocabulary
    path = tmp_path / "tokenizer/vocabulary.txt"
    path.write_text(path.read_text().replace("cat", "cow"))
    with pytest.raises(UserError, match=r"vocabulary\.txt was changed"):
        WordPieces.load(str(tmp_path))
