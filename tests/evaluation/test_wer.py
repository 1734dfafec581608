import pytest

from grounded_lm.evaluation import wer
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
    found = wer.summarize(utterances, [1, 0, 1, 0], ["x", "y", "y", "z"])
    assert found["reference_words"] == 5
    assert found["wer"] == pytest.approx(
        {"first_pass": 100, "rescored": 60, "oracle": 40, "change": -40}
    )
    # The extremes are the draws of x alone and of y alone.
    assert found["interval"]["rescored"] == pytest.approx((100 / 3, 100))
