"""The published weights against Transformers, in float32, with the default prompt."""

import numpy as np

import grounded_lm

TEXTS = ["a man is riding a bicycle", "Dr. Lee's 2 cats nap"]
# Numbers with the spread of the vision tower's, which has a test of its own.
FRAME = (4 * np.sin(np.arange(64 * 576) ** 1.5 / 7)).astype(np.float32)[None]
SEEING = [
    [-1.8316, -4.6803, -1.6457, -4.3386, -0.3970, -1.6087, -4.2132],
    [-5.9674, -0.3967, -6.5821, -2.9234, -4.7625, -1.0761, -11.2306, -9.2265, -4.2684],
]
BLIND = [
    [-1.5842, -5.7195, -0.8968, -4.6950, -0.4299, -1.6461, -4.9378],
    [-6.8843, -0.3149, -2.3343, -2.2864, -6.2074, -1.4464, -10.9681, -9.2913, -5.0929],
]


def test_token_log_probs_equal_those_of_transformers():
    model = grounded_lm.load("smolvlm2-256m", precision="float32")
    seeing, blind = model.score_nbest([TEXTS, TEXTS], [FRAME, None], tokens=True)
    for score, wanted in zip([*seeing, *blind], [*SEEING, *BLIND], strict=True):
        np.testing.assert_allclose(score.token_log_probs, wanted, atol=1e-3)
    assert seeing[0].tokens == [" A", " man", " is", " riding", " a", " bicycle", "."]
