"""Fisher's exact test, where a feature and its target each have two values.

The F test assumes normal errors, and finds false relations between two flags that are both rare.
"""

from __future__ import annotations

import numpy as np

from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.tolerances import ACCURACY

# As in R, a table counts as no more likely than the observed one up to this ratio.
_LOG_TIE = 1e-7
_WHOLE = 1e-4  # how near a count must be to a whole number


def count_ones(n: Array, mean: Array, norm: Array) -> Array:
    """The rows at the upper of two values that are 1 apart, such as 0 and 1; NaN for any others.

    The `mean` is measured from one of the values. With f its fraction, whole numbers have a sum of
    squares of at least n·f(1 - f), and exactly that only if they are two neighbours.
    """
    ones = n * (mean % 1)
    least = ones * (1 - mean % 1)
    is_flag = (np.abs(norm**2 - least) <= ACCURACY * least) & (np.abs(mean) < 1) & (least > 0)
    return np.where(is_flag, ones, np.nan)


def fisher_exact(n: Array, ones: Array, target_ones: Array, phi: Array) -> Array:
    """The two-sided p-value of each table of two by two; NaN where the counts are not one's.

    A table is given by its margins and its correlation, φ. The p-value is the chance of all the
    tables with those margins that are no more likely than it.
    """
    spread = np.sqrt(ones * (n - ones) * target_ones * (n - target_ones))
    counts = np.array([ones, target_ones, (ones * target_ones + phi * spread) / n])
    is_table = (np.abs(counts - counts.round()) < _WHOLE).all(axis=0) & (spread > 0)
    p_value = np.full(n.shape, np.nan)
    if is_table.any():
        p_value[is_table] = _two_sided(n[is_table], *counts[:, is_table].round())
    return p_value


def _two_sided(n: Array, a: Array, b: Array, both: Array) -> Array:
    from scipy.stats import hypergeom

    # Counting the other value of one side mirrors the distribution, so let `both` be its low tail.
    is_high = both > (a + 1) * (b + 1) // (n + 2)
    b, both = np.where(is_high, n - b, b), np.where(is_high, a - both, both)
    # Past the mode the chances fall, so bisect for the last count that is more likely than it.
    last, beyond = (a + 1) * (b + 1) // (n + 2), np.minimum(a, b) + 1
    level = hypergeom.logpmf(both, n, a, b) + _LOG_TIE
    is_likeliest = hypergeom.logpmf(last, n, a, b) <= level
    while (beyond - last > 1).any():
        middle = (last + beyond) // 2
        is_likelier = hypergeom.logpmf(middle, n, a, b) > level
        last, beyond = np.where(is_likelier, middle, last), np.where(is_likelier, beyond, middle)
    tails = hypergeom.cdf(both, n, a, b) + hypergeom.sf(last, n, a, b)
    return np.where(is_likeliest, 1, tails.clip(max=1))
