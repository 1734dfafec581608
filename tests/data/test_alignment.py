import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from grounded_lm.data import alignment, sentences
from grounded_lm.text import normalization, splitting
from tests import tiny


def test_timed_pieces_get_their_written_words_frames_and_others_are_spread():
    texts = ["a cat runs", "- the-dog plays", "", "a cat", "a cat runs"]
    word_frames = [[], [9, 2, 7], [], [1, 2, 3], [4, 0, 4]]
    pieces, frames = sentences.align(tiny.TOKENIZER, texts, word_frames, [8, 10, 3, 4, 5])
    assert [len(row) for row in pieces] == [4, 4, 0, 2, 4]
    assert frames == [[1, 3, 5, 7], [2, 2, 7, 7], [], [1, 3], [4, 0, 4, 4]]


def test_each_written_word_takes_the_frame_of_its_timed_part():
    assert alignment.by_written_word("猫が  go go", ["猫が", "go", "go"], [1, 2, 3]) == [1, 1, 2, 3]
    assert alignment.by_written_word("猫が走る", ["猫", "が走", "る"], [1, 2, 3]) == [1, 2, 2, 3]


def test_a_version_1_record_has_a_frame_for_each_normalised_word():
    assert sentences.from_released_word_frames("3.5% - of 猫が", [1, 1, 4, 6, 6]) == [1, 4, 4, 6, 6]
    assert sentences.from_released_word_frames("a cat", [1]) == []


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.text() | st.text("a-猫ｶﾞ\u3099\u0301 \t\x0b\x1f\x85\xa0\u2028\u200b\u3000"))
def test_python_and_the_graph_find_the_same_written_words(text):
    words = splitting.split_written_words(tf.constant([text])).values.numpy()
    starts = normalization.written_word_starts(text)
    assert len(words) == len(starts) >= len(text.split())
