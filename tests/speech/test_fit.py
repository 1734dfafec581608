import numpy as np
import pytest

from grounded_lm.decoding.rescoring import Evidence, Reading, Word
from grounded_lm.speech import fit


def choice(nats_per_word, preference, first_pass_lead=1.0):
    """The model prefers the second of two hypotheses by `preference` nats."""
    words = [Word(-nats_per_word, 4)] * 7
    reading = Reading.of([[*words, Word(-1.0 - gap, 4), Word(0.0, 0)] for gap in (preference, 0)])
    evidence = Evidence(np.array([0, -first_pass_lead]), np.array([8, 8]), (reading,), (reading,))
    return fit.default_weights(1).choose_all([evidence])[0]


@pytest.mark.parametrize(("preference", "expected"), [(1.0, 0), (4.0, 1)])
def test_a_model_that_fits_needs_real_evidence_to_overrule_the_first_pass(preference, expected):
    assert choice(2.5, preference) == expected


def test_a_model_that_does_not_fit_has_no_say():
    assert choice(9.0, preference=9.0, first_pass_lead=0.1) == 0
