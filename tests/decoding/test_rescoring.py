import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from grounded_lm.decoding import rescoring
from grounded_lm.formats.nbest import Utterance
from grounded_lm.serving.predictor import Score


def problem(seed, count=60):
    """Lists whose one correct entry wins under a weight of 3 and a bonus of 6."""
    random = np.random.default_rng(seed)
    lists, errors = [], []
    for _ in range(count):
        first = np.sort(random.normal(0, 10, 8))[::-1]
        log_prob, words = random.normal(-20, 4, 8), random.integers(3, 9, 8)
        lists.append(rescoring.Evidence(first, log_prob[:, None], words))
        errors.append(1 - np.eye(8, dtype=int)[np.argmax(first + 3 * log_prob + 6 * words)])
    return lists, errors


def test_tuning_recovers_the_true_weights():
    found = rescoring.tune(*problem(0, 400))
    assert found.lm_weight == pytest.approx(3, rel=0.1)
    assert found.word_bonus / found.lm_weight == pytest.approx(2, abs=0.2)


@hypothesis.settings(max_examples=15, derandomize=True, deadline=None)
@hypothesis.given(st.integers(0, 99), st.floats(1e-4, 1e4), st.floats(-1e3, 1e3))
def test_the_scale_of_first_pass_scores_changes_no_choice(seed, scale, shift):
    lists, errors = problem(seed)
    scaled = [e._replace(first_pass=scale * (e.first_pass + shift)) for e in lists]
    plain, other = rescoring.tune(lists, errors), rescoring.tune(scaled, errors)
    assert [plain.choose(e) for e in lists] == [other.choose(e) for e in scaled]


def test_tuning_keeps_a_rare_word_from_outvoting_the_first_pass():
    def evidence(first_pass, words):
        return rescoring.Evidence(np.array(first_pass), np.array(words)[:, None], np.ones(2))

    misheard, rare = evidence([0.0, -4], [-9.0, -1]), evidence([0.0, -12], [-40.0, -3])
    found = rescoring.tune([misheard, rare], [np.array([1, 0]), np.array([0, 1])])
    assert (found.choose(misheard), found.choose(rare)) == (1, 0)


def test_the_floor_applies_to_whole_words():
    scores = [
        Score("", 0, ["a", "b", "##c", "[EOS]"], [-1, -6, -6, -2], 2),
        Score("", 0, ["[EOS]"], [-3], 0),
    ]
    known = rescoring.Evidence.of(Utterance("u", [("a bc", 0), ("", -1)]), scores)
    assert known.log_prob(None).tolist() == [-15, -3]
    assert known.log_prob(-10).tolist() == [-13, -3]


def test_a_model_that_cannot_help_gets_no_weight():
    lists, _ = problem(0)
    assert rescoring.tune(lists, [np.arange(8)] * len(lists)) == rescoring.Weights(0, 0)
