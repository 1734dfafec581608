"""From timed words to segments, lists, cues and references, without a recogniser."""

import hypothesis
import jiwer
import numpy as np
import pytest
from hypothesis import strategies as st

from grounded_lm.speech import alternatives, cues, hallucinations, references, segments
from grounded_lm.speech.segments import Word
from tests.speech.talks import segment, words


def split(timed):
    return [segments.text_of(part) for part in segments.split(timed)]


def test_segments_end_at_full_stops_and_long_pauses():
    text = "Dr. Who came. Did he? he ran off | and we stayed"
    assert split(words(text)) == ["Dr. Who came.", "Did he?", "he ran off", "and we stayed"]


def test_a_first_word_that_is_aligned_to_noise_joins_its_sentence():
    [sentence] = segments.split(words("A | man eats food."))
    assert sentence[0].start == pytest.approx(2.0)


def test_last_words_that_are_aligned_to_silence_stay_with_their_sentence():
    [sentence] = segments.split(words("The cat is playing on | | the couch."))
    assert sentence[-1].end < 3.5


def test_a_long_sentence_is_cut_at_its_comma():
    first, second = " ".join(["so"] * 17) + ",", " ".join(["on"] * 23)
    assert split(words(f"{first} {second}")) == [first, second]


def test_marks_join_their_words_and_give_up_their_time():
    pieces = [Word(" ¿", 0, 1), Word("Qué", 1, 2), Word("?", 2, 9), Word("猫", 9, 10)]
    assert [word[:3] for word in segments.attach_punctuation(pieces)] == [
        (" ¿Qué?", 1, 2),
        ("猫", 9, 10),
    ]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("No, no, no. Very very good.", "No, no, no. Very very good."),
        ("No no no no no no, not that one.", "No no no no no no, not that one."),
        ("He said no, no, no, no, no, no", "He said"),
        ("So I don't know. I don't know, I don't know.", "So I don't know."),
    ],
)
def test_a_loop_is_cut(text, kept):
    assert segments.text_of(hallucinations.cut_loop(words(text))) == kept


@pytest.mark.parametrize(
    ("first", "other", "expected"),
    [
        ("Well, Anna is writing.", "well anna is riding", "Well, Anna is riding."),
        ("A man sings?", "the man sings.", "The man sings?"),
        ("and then,", "But then.", "but then,"),
        ("eye see", "I see.", "I see"),
        ("Cats play.", "The cats play.", "The cats play."),
        ("Two, it is time.", "It is time.", "Two, it is time."),
        ("It is time.", "It is time. We", "It is time."),
    ],
)
def test_an_alternative_is_written_as_the_first_pass_is(first, other, expected):
    restyled, _ = alternatives.restyle(words(first), [word.text for word in words(other)])
    assert segments.text_of(restyled) == expected


def test_the_first_pass_leads_its_list_and_styles_are_merged():
    searched = [("a bat sat", -1.0), ("A bat sat.", -1.0), ("A rat sat.", -0.5), (".", 0.0)]
    searched += [("A cat sat. A cat sat.", 0.0), ("1 cat sat.", 0.0)]
    nbest = [([word.text for word in words(text)], score) for text, score in searched]
    first, bat, rat = alternatives.hypotheses(words("A cat sat."), nbest)
    assert (first.text, bat.text, rat.text) == ("A cat sat.", "A bat sat.", "A rat sat.")
    assert first.score > bat.score
    assert bat.score - rat.score == pytest.approx(np.log(2) - 0.5)


def test_each_cue_starts_with_its_first_word_and_keeps_its_own_first_pass():
    start, end = "one two three four five six seven eight nine ten,", "| " + "later " * 7
    found = segment(f"{start} {end} bat.", f"{start} {end} cat.", start=10)
    first, second = cues.of_segment(found, 1)
    assert first == (10, 15, start, start)
    assert second == (15, 17.4, "later " * 7 + "cat.", "later " * 7 + "bat.")


def test_a_missed_word_goes_to_the_segment_that_is_nearer_in_time():
    truth = [(0, 1, "A cat sits down."), (5, 6, "Two dogs bark.")]
    found = [segment("A cat"), segment("Dogs bark", start=5)]
    assert references.share(truth, found) == ["a cat sits down", "two dogs bark"]
    assert references.share(truth, []) == ["a cat sits down two dogs bark"]


def errors(reference, text):
    counts = jiwer.process_words(reference, text)
    return counts.substitutions + counts.deletions + counts.insertions


TEXTS = st.lists(
    st.lists(st.sampled_from("abcdef"), min_size=1, max_size=5).map(" ".join), max_size=6
)


@hypothesis.settings(derandomize=True, deadline=None, max_examples=300)
@hypothesis.given(TEXTS, TEXTS.filter(bool))
def test_the_segments_errors_add_up_to_the_videos(true_texts, heard):
    truth = [(index, index + 1, text) for index, text in enumerate(true_texts)]
    shares = references.share(truth, [segment(text, start=2 * i) for i, text in enumerate(heard)])
    assert " ".join(shares).split() == " ".join(true_texts).split()
    assert sum(map(errors, shares, heard)) == errors(" ".join(true_texts), " ".join(heard))
