import numpy as np
import pytest
from scipy import stats

from grounded_lm.evaluation import intervals


def test_a_mean_gets_students_interval_and_copies_within_sources_do_not_narrow_it():
    values = np.random.default_rng(1).normal(size=8)
    totals = np.stack([values, np.ones(8)], axis=1)
    expected = tuple(stats.ttest_1samp(values, 0).confidence_interval(0.95))
    assert intervals.interval(totals, range(8)) == pytest.approx(expected)
    copies = intervals.interval(np.tile(totals, [9, 1])[::-1], [*range(7, -1, -1)] * 9)
    assert copies == pytest.approx(expected)


@pytest.mark.parametrize("count", [6, 10, 40])
def test_it_covers_the_truth_with_few_videos_of_very_different_lengths(count):
    rng = np.random.default_rng(count)
    covered = []
    for _ in range(600):
        words = np.ceil(100 * rng.lognormal(0, 1, count))
        totals = np.stack([words * rng.normal(0.2, 0.1, count), words], axis=1)
        low, high = intervals.interval(totals, range(count))
        covered.append(low < 0.2 < high)
    assert 0.92 < np.mean(covered) < 0.98


def test_five_sources_have_no_interval_however_many_rows():
    assert intervals.interval(np.ones([500, 2]), [*range(5)] * 100) is None
