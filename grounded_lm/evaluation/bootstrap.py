"""Bootstrap intervals for a statistic of summed totals, such as a word error rate."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import numpy.typing as npt


def interval(
    totals: npt.ArrayLike,
    groups: Sequence[Hashable],
    statistic: Callable[[np.ndarray], float],
    confidence: float = 0.95,
    resamples: int = 2_000,
) -> tuple[float, float] | None:
    """Returns the percentile interval of `statistic`, which maps the sums [K] of `totals` [N, K].

    Rows of one group, such as the sentences of one video, are not independent, so whole groups are
    drawn. For a paired comparison, put both systems in the columns and return their difference.
    The result does not depend on the order of the rows. One group alone gives None.
    """
    names, index = np.unique([str(group) for group in groups], return_inverse=True)
    if len(names) < 2:
        return None
    rows = np.asarray(totals, np.float64)
    sums = np.zeros([len(names), rows.shape[1]])
    np.add.at(sums, index, rows)
    random = np.random.default_rng(0)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(resamples))
    values = [statistic(np.bincount(draw, minlength=len(sums)) @ sums) for draw in draws]
    low, high = np.quantile(values, [(1 - confidence) / 2, (1 + confidence) / 2])
    return float(low), float(high)
