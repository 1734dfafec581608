import numpy as np
import pytest
from scipy import stats

from grounded_lm.evaluation import verdicts

RNG = np.random.default_rng(0)
OWN, WORDS, SOURCES = RNG.uniform(30, 60, 12), np.full(12, 10), range(12)
STEADY, NOISE = RNG.normal(2, 0.3, 12), np.resize([1.0, -1.0], 12)


def judge(baseline, control=None, against="baseline"):
    return verdicts.perplexity_gain(OWN, OWN + baseline, WORDS, SOURCES, against, control)


def test_the_gain_is_the_fall_in_perplexity_with_a_paired_interval():
    found = judge(STEADY).to_json()
    perplexity, baseline = np.exp(OWN.sum() / 120), np.exp((OWN + STEADY).sum() / 120)
    nats = stats.ttest_1samp(STEADY / 10, 0).confidence_interval(0.95)
    assert found["estimate"] == pytest.approx(100 * (1 - perplexity / baseline))
    assert [found["low"], found["high"]] == pytest.approx(100 * (1 - np.exp(-np.array(nats))))
    assert verdicts.Verdict.from_json(found) == judge(STEADY)


@pytest.mark.parametrize(
    ("baseline", "other_clip", "words"),
    [
        (STEADY, STEADY, "Video helped"),
        (-STEADY, STEADY, "Video hurt"),
        (-STEADY, -STEADY, "Video hurt"),
        (NOISE, STEADY, "Video made no measurable difference"),
        (STEADY, NOISE, "Video made no measurable difference"),
        (-STEADY, NOISE, "Video made no measurable difference"),
        (STEADY, -STEADY, "Video made no measurable difference"),
    ],
)
def test_video_gets_credit_or_blame_only_if_it_matters_which_video(baseline, other_clip, words):
    found = judge(baseline, lambda: OWN + other_clip)
    assert str(found).startswith(words)
    assert (found.low <= 0 <= found.high) == ("no measurable" in words)
    assert found.estimate == judge(baseline).estimate


def test_a_blinded_model_is_labelled_as_the_weaker_baseline():
    assert "blinded (a weaker baseline" in str(judge(STEADY, against="blinded"))
    assert "blinded" not in str(judge(STEADY))


def test_too_few_videos_get_a_difference_and_no_interval():
    found = verdicts.error_rate_gain([1] * 50, [3] * 50, [10] * 50, "ab" * 25, "blinded")
    assert (found.estimate, found.low, found.high) == (pytest.approx(20), None, None)
    assert "20.0 points lower" in str(found) and "too few source videos" in str(found)
