import numpy as np
import pytest

from grounded_lm.evaluation import bootstrap


def mean(sums):
    return sums[0] / sums[1]


def test_a_mean_gets_the_normal_interval_and_copies_within_groups_do_not_narrow_it():
    values = np.random.default_rng(1).normal(size=400)
    totals = np.stack([values, np.ones(400)], axis=1)
    found = bootstrap.interval(totals, range(400), mean)
    margin = 1.96 * values.std() / 20
    assert found == pytest.approx((values.mean() - margin, values.mean() + margin), abs=0.01)
    copies = bootstrap.interval(np.tile(totals, [9, 1])[::-1], [*range(399, -1, -1)] * 9, mean)
    assert copies == pytest.approx(found)


def test_one_group_has_no_interval():
    assert bootstrap.interval([[1, 2], [3, 4]], ["a", "a"], mean) is None
