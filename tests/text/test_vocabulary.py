import hypothesis
import tensorflow as tf
from hypothesis import strategies as st

from grounded_lm.text import vocabulary
from grounded_lm.text.normalization import UNKNOWN_MARK
from grounded_lm.text.word_pieces import RESERVED, UNK

COUNTS = {"cook": 40, "cooking": 30, "baking": 2, "frying": 2, "mixing": 1, "zebra": 2, "the": 90}


def pieces(tokenizer, text):
    ids, _, _ = tokenizer.encode(tf.constant([text]))
    return [tokenizer.vocabulary[i] for i in ids.values.numpy()]


def test_words_are_the_frequent_ones_in_order():
    counts = COUNTS | {UNKNOWN_MARK: 99}
    assert vocabulary.learn(counts, "word", 99, 3).vocabulary == (
        *RESERVED,
        "the",
        "cook",
        "cooking",
    )
    assert vocabulary.learn(counts, "word", 5, 3).vocabulary == (*RESERVED, "the")


def test_a_corpus_with_no_frequent_word_still_has_words():
    assert vocabulary.learn({"b": 1, "a": 1}, "word", 99, 3).vocabulary == (*RESERVED, "a", "b")


def test_rare_and_unseen_words_are_spelled_from_pieces():
    tokenizer = vocabulary.learn(COUNTS, "wordpiece", 66_000, 3)
    assert pieces(tokenizer, "the cooking") == ["the", "cooking"]
    assert pieces(tokenizer, "frying")[-1] == "##ing"
    assert pieces(tokenizer, "zebra") == ["z", "##e", "##b", "##r", "##a"]
    assert pieces(tokenizer, "q7") == ["q", "##7"]


@hypothesis.settings(derandomize=True, deadline=None, max_examples=25)
@hypothesis.given(
    st.dictionaries(st.text("abcdéж", min_size=1, max_size=8), st.integers(3, 500), min_size=1),
    st.integers(276, 310),
)
def test_any_counts_give_a_bounded_vocabulary_that_spells_them_in_any_order(counts, size):
    tokenizer = vocabulary.learn(counts, "wordpiece", size, 3)
    assert len(set(tokenizer.vocabulary)) == len(tokenizer) <= size
    assert UNK not in tokenizer.split_pieces(tf.constant(list(counts))).values.numpy()
    backwards = dict(reversed(counts.items()))
    assert vocabulary.learn(backwards, "wordpiece", size, 3).hash == tokenizer.hash
