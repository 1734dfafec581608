"""95% intervals over source videos, for a statistic of summed totals such as an error rate."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import numpy.typing as npt

# Five videos that all point one way do so by chance once in 16 times, which is more than 5%.
MIN_SOURCES = 6

Interval = tuple[float, float]


def ratio(sums: np.ndarray) -> float:
    """The commonest statistic: the first total for each unit of size."""
    return float(sums[0] / max(sums[-1], 1))


def interval(
    totals: npt.ArrayLike,
    sources: Sequence[Hashable],
    statistic: Callable[[np.ndarray], float] = ratio,
) -> Interval | None:
    """Returns the interval of `statistic`, which maps the sums [K] of `totals` [N, K] to a number.

    Rows of one source video are not independent, so the jackknife leaves out a whole source at a
    time, and Student's t allows for how few there are. A percentile bootstrap is too narrow with a
    few videos, or where one is much longer than the rest.

    The last column is each row's size, such as its words. For a paired comparison, put both systems
    in the others and return their difference. Fewer than MIN_SOURCES sources give None.
    """
    from scipy import special

    names, source_of_row = np.unique([str(source) for source in sources], return_inverse=True)
    count = len(names)
    if count < MIN_SOURCES:
        return None
    rows = np.asarray(totals, np.float64)
    by_source = np.zeros([count, rows.shape[1]])
    np.add.at(by_source, source_of_row, rows)
    whole = by_source.sum(axis=0)

    estimate = statistic(whole)
    left_out = np.array([statistic(whole - sums) for sums in by_source])
    variance = (count - 1) / count * np.sum((left_out - estimate) ** 2)
    # Kish's effective count: a few long videos among short ones are little more than a few.
    sizes = by_source[:, -1]
    effective_count = sizes.sum() ** 2 / max(np.sum(sizes**2), 1)
    degrees_of_freedom = max(effective_count - 1, 1)
    margin = float(special.stdtrit(degrees_of_freedom, 0.975) * np.sqrt(variance))
    return estimate - margin, estimate + margin
