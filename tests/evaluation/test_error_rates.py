import pytest

from grounded_lm.evaluation import error_rates
from grounded_lm.formats.nbest import Utterance


def test_rates_equal_a_count_by_hand():
    utterances = [
        Utterance(
            "a", [("attack moves", 0), ("a cat moved", -1), ("a cat moves", -2)], "A cat moves."
        ),
        Utterance("lost", [], "two words"),
        Utterance("silence", [("um", 0), ("", -1)], ""),
        Utterance("unlabelled", [("anything", 0)]),
    ]
    found = error_rates.summarize(utterances, [1, 0, 1, 0], ["x", "y", "y", "z"])
    assert (found["reference_words"], found["reference_characters"]) == (5, 17)
    assert found["wer"] == pytest.approx(
        {"first_pass": 100, "rescored": 60, "oracle": 40, "change": -40}
    )
    assert found["cer"]["rescored"] == pytest.approx(100 * (1 + 8) / 17)
    assert found["interval"]["change"] is None


@pytest.mark.parametrize(
    ("reference", "text", "errors"),
    [
        ("it costs $20", "it costs 20", 1),
        ("it costs $20", "It costs €20.", 1),
        ("C++ and C#", "C and C", 3),
        ("3.5%", "3 5", 2),
        ("it is -5°", "it is 5", 2),
        ("x > 5", "x 5", 1),
        ("R&D", "r & d", 0),
        ("well - 5, “no” -- it's a T-shirt…", ">> Well 5 no it’s a t-shirt!", 0),
    ],
)
def test_spoken_symbols_count_and_punctuation_does_not(reference, text, errors):
    assert error_rates.count_errors(reference, [text]).tolist() == [errors]


@pytest.mark.parametrize(
    ("reference", "unit"),
    [
        ("แมวกินปลา USB", "cer"),
        ("猫が走る", "cer"),
        ("ឆ្មាស៊ីត្រី", "cer"),
        ("고양이가 달린다", "wer"),
        ("we flew to 東京", "wer"),
        ("", "wer"),
    ],
)
def test_scripts_without_spaces_are_measured_in_characters(reference, unit):
    assert error_rates.unit_for([reference]) == unit


def test_spaces_are_not_characters():
    assert error_rates.count_errors("แมวกินปลา", ["แมว กิน ปลา", "แมวกินปู"], "cer").tolist() == [0, 2]
