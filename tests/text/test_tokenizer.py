import hashlib
import json
import unicodedata

import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from grounded_lm.errors import UserError
from grounded_lm.text import normalization, vocabulary
from grounded_lm.text.splitting import Normalization, split_words
from grounded_lm.text.tokenizer import NO_TOKEN
from grounded_lm.text.word_pieces import BOS, EOS, PAD, RESERVED, UNK, WordPieces
from tests import tiny

ENGLISH = vocabulary.learn({"the": 9, "cat": 9, "café": 5, "猫": 4, "#1": 3}, "wordpiece", 999, 3)
AWKWARD = "aE5 .,-/'’#$%<>ßΣİ猫がー\u3099\u0301\u0323\u200c\u00ad\ufe0fำ한\u1112\u1161\n"


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def round_trip(texts):
    ids = ENGLISH.encode(texts).pieces
    return ids, ENGLISH.decode(ids.to_tensor(NO_TOKEN)), split_words(texts)


def words_of(text, *rules):
    return [word.decode() for word in split_words([text], *rules).values.numpy()]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A  Cat,\tit’s 'here'!\r\n", "a cat it's here"),
        ("ＣＡＦＥ\u0301 Straße ΟΔΟΣ İzmir ﬁ\u00adne", "café straße οδος izmir fine"),
        ("猫が走る。", "猫 が 走 る"),
        ("well-known <unk>", "well known \ufffd"),
        ("... 🙂\ufe0f", ""),
        ("$20, C++ or C#; 3.5%. AT&T", "$20 c++ or c# 3.5% at&t"),
        ("At 9:30 it's -5°, not .5 or 3½.", "at 9:30 it's -5° not .5 or 3½"),
        ("COVID-19, no.1 ...2 and/or 1,000", "covid 19 no 1 2 and or 1,000"),
        (">> <i>x</i> < 3", "i x i < 3"),
    ],
)
def test_words(text, words):
    assert words_of(text) == words.split()


@pytest.mark.parametrize(
    "text",
    [
        "我有3只猫",
        "コーヒーを飲む",
        "straße",
        "น้ำมากๆ",
        "한국어 ㅋㅋ",
        "c++ costs $3.50",
        "ж" * 900,
    ],
)
def test_text_comes_back_as_it_was_written(text):
    decomposed = unicodedata.normalize("NFD", text)
    assert [t.decode() for t in round_trip([text, decomposed])[1].numpy()] == [text, text]


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text().map(str.encode) | st.text(AWKWARD).map(str.encode) | st.binary()))
@example([b"[PAD] [BOS] [EOS] [UNK] [0xC3] ##s", bytes(range(128))])
def test_any_text_is_spelled_and_decodes_to_its_normal_form(texts):
    ids, decoded, words = round_trip(tf.constant(texts, tf.string))
    assert not {PAD, UNK, BOS, EOS} & set(ids.values.numpy())
    for text, own_words in zip(decoded.numpy(), words.to_list(), strict=True):
        assert text.replace(b" ", b"") == b"".join(own_words)
    assert round_trip(decoded)[0].to_list() == ids.to_list()


def test_the_graph_folds_every_letter_as_python_does():
    letters = [c for c in map(chr, range(0x80, 0xD7A4)) if c.isalpha() and c not in "Σσ"]
    # The graph's patterns are RE2's, which may not know the letters of the latest Unicode.
    known = tf.strings.regex_full_match(letters, r"\pL").numpy()
    letters = [letter for letter, is_known in zip(letters, known, strict=True) if is_known]
    assert len(letters) > 40_000
    wanted = [normalization.fold(letter) for letter in letters]
    found = split_words([unicodedata.normalize("NFD", letter) for letter in letters]).to_list()
    for folded, words in zip(wanted, found, strict=True):
        if folded.isalpha() and "σ" not in folded:
            assert b"".join(words).decode() == folded


def test_folding_tables_are_those_that_stored_tokenizers_were_learned_with():
    """The digest is of release 0.2.0's tables, under Python 3.11 with its Unicode 14."""
    tables = normalization.character_folds(), normalization.compositions()
    text = json.dumps([sorted(table.items()) for table in tables])
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "f42be2b90f347d90"


def test_search_cannot_write_part_of_a_character():
    allowed = sorted(set(range(len(ENGLISH))) - set(ENGLISH.reserved_ids))
    assert "\ufffd" not in ENGLISH.decode(tf.constant(allowed)).numpy().decode()
    first_byte = ENGLISH.encode(tf.constant(["ж"])).pieces.values[:1]
    assert ENGLISH.decode(first_byte).numpy().decode() == "\ufffd"


def test_pieces_round_trip_and_whole_words_do_not_split():
    ids, piece_words, _ = tiny.TOKENIZER.encode(tf.constant(["The cats playing"]))
    assert piece_words.to_list() == [[0, 1, 1, 2, 2]]
    assert tiny.TOKENIZER.decode(tf.constant([*ids.to_list()[0], EOS, PAD])) == "the cats playing"
    words = WordPieces([*RESERVED, "cat", "s"], "word")
    assert words.encode(tf.constant(["cat cats"]))[0].to_list() == [[4, UNK]]


def test_a_version_1_tokenizer_keeps_its_hash_and_its_words(tmp_path):
    entries = [*RESERVED, "strasse", "3", "5", "猫", "a", "##a"]
    digest = hashlib.sha256("\n".join(["wordpiece", *entries]).encode()).hexdigest()
    (tmp_path / "tokenizer").mkdir()
    (tmp_path / "tokenizer/vocabulary.txt").write_text("\n".join(entries) + "\n")
    stored = {"format_version": 1, "mode": "wordpiece", "hash": digest}
    (tmp_path / "tokenizer/tokenizer.json").write_text(json.dumps(stored))
    WordPieces.load(str(tmp_path)).save(str(tmp_path))
    tokenizer = WordPieces.load(str(tmp_path))
    assert (tokenizer.hash, tokenizer.normalization) == (digest, Normalization.RELEASED)
    ids = tokenizer.encode(tf.constant([f"Straße 3.5% 猫猫 {'a' * 101}"])).pieces.values
    assert tokenizer.decode(ids).numpy().decode() == "strasse 3 5 猫 猫 [UNK]"
    assert WordPieces(entries, "wordpiece").hash != digest


def test_an_edited_vocabulary_is_refused(tmp_path):
    tiny.TOKENIZER.save(str(tmp_path))
    assert WordPieces.load(str(tmp_path)).hash == tiny.TOKENIZER.hash
    path = tmp_path / "tokenizer/vocabulary.txt"
    path.write_text(path.read_text().replace("cat", "cow"))
    with pytest.raises(UserError, match=r"vocabulary\.txt was changed"):
        WordPieces.load(str(tmp_path))
