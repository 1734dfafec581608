import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from grounded_lm.inference import rescoring


def problem(seed, count=60):
    """Lists whose one correct entry wins under a weight of 3 and a bonus of 6."""
    random = np.random.default_rng(seed)
    lists, errors = [], []
    for _ in range(count):
        first = np.sort(random.normal(0, 10, 8))[::-1]
        log_prob, words = random.normal(-20, 4, 8), random.integers(3, 9, 8)
        lists.append(rescoring.Evidence(first, log_prob, words))
        errors.append(1 - np.eye(8, dtype=int)[np.argmax(first + 3 * log_prob + 6 * words)])
    return lists, errors


def test_tuning_recovers_the_true_weights():
    found = rescoring.tune(*problem(0, 400))
    assert (found.lm_weight, found.word_bonus) == pytest.approx((3, 6), rel=0.2)


@hypothesis.settings(max_examples=15, derandomize=True, deadline=None)
@hypothesis.given(st.integers(0, 99), st.floats(1e-4, 1e4), st.floats(-1e3, 1e3))
def test_the_scale_of_first_pass_scores_changes_no_choice(seed, scale, shift):
    lists, errors = problem(seed)
    scaled = [e._replace(first_pass=scale * (e.first_pass + shift)) for e in lists]
    plain, other = rescoring.tune(lists, errors), rescoring.tune(scaled, errors)
    assert [plain.choose(e) for e in lists] == [other.choose(e) for e in scaled]


def test_a_model_that_cannot_help_gets_no_weight():
    lists, _ = problem(0)
    assert rescoring.tune(lists, [np.arange(8)] * len(lists)) == rescoring.Weights(0, 0)
