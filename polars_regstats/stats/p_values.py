"""The distributions behind the tests, from SciPy on first use. Direct tails keep their digits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.tolerances import ACCURACY

# As in R, a table counts as no more likely than the observed one up to this ratio.
_LOG_TIE = 1e-7
_WHOLE = 1e-4  # how near a count must be to a whole number


def t_two_sided(t: pl.Expr, df: pl.Expr) -> pl.Expr:
    """P(|T| ≥ |t|); null without a degree of freedom."""
    return 2 * _special("stdtr", _positive(df), -t.abs())


def f_upper(f: pl.Expr, df_model: pl.Expr, df_resid: pl.Expr) -> pl.Expr:
    """P(F ≥ f)."""
    return _special("fdtrc", _positive(df_model), _positive(df_resid), f)


def t_critical(confidence: float, df: pl.Expr) -> pl.Expr:
    """The half-width of a central interval of Student's t."""
    return df.map_batches(
        partial(_t_quantile, (1 - confidence) / 2), pl.Float64, is_elementwise=True
    )


def factorial(n: pl.Expr) -> pl.Expr:
    """The factorial, which is inf past Float64's range."""
    return _special("gamma", n + 1)


def _positive(df: pl.Expr) -> pl.Expr:
    return pl.when(df > 0).then(df)


def _special(name: str, *arguments: pl.Expr) -> pl.Expr:
    """The function `name` of `scipy.special`, as an expression."""
    floats = [argument.cast(pl.Float64) for argument in arguments]
    return pl.map_batches(floats, partial(_call, name), pl.Float64, is_elementwise=True)


def _call(name: str, arguments: Sequence[pl.Series]) -> pl.Series:
    import scipy.special

    values = getattr(scipy.special, name)(*(series.to_numpy() for series in arguments))
    return pl.Series(values, nan_to_null=True)


def _t_quantile(tail: float, df: pl.Series) -> pl.Series:
    """The t with this upper `tail`. It is slow to find, so each distinct `df` is done once."""
    from scipy.special import stdtrit

    distinct, inverse = np.unique(df.to_numpy(), return_inverse=True)
    return pl.Series(-stdtrit(distinct, tail)[inverse], nan_to_null=True)


def count_ones(n: Array, mean: Array, norm: Array) -> Array:
    """The rows at the upper of two values that are 1 apart, such as 0 and 1; NaN for any others.

    The `mean` is measured from one of the values. With f its fraction, whole numbers have a sum of
    squares of at least n·f(1 - f), and exactly that only if they are two neighbours.
    """
    fraction = mean % 1
    ones = n * fraction
    least = ones * (1 - fraction)
    is_flag = (np.abs(norm**2 - least) <= ACCURACY * least) & (np.abs(mean) < 1) & (least > 0)
    return np.where(is_flag, ones, np.nan)


def fisher_exact(n: Array, ones: Array, target_ones: Array, phi: Array) -> Array:
    """Fisher's exact two-sided p-value of each table of two by two; NaN if it is not of counts.

    A table is given by its margins and its correlation, φ. The p-value is the chance of all the
    tables with those margins that are no more likely than it.
    """
    spread = np.sqrt(ones * (n - ones) * target_ones * (n - target_ones))
    both = (ones * target_ones + phi * spread) / n  # the rows at 1 in both, from φ's definition
    counts = np.array([ones, target_ones, both])
    is_table = (np.abs(counts - counts.round()) < _WHOLE).all(axis=0) & (spread > 0)
    p_value = np.full(n.shape, np.nan)
    if is_table.any():
        p_value[is_table] = _hypergeometric_tails(n[is_table], *counts[:, is_table].round())
    return p_value


def _hypergeometric_tails(n: Array, a: Array, b: Array, both: Array) -> Array:
    """The chance of a count no more likely than `both`, given `n` rows and margins `a` and `b`."""
    from scipy.stats import hypergeom

    # Counting the other value of one side mirrors the distribution, so let `both` be its low tail.
    is_high = both > _mode(n, a, b)
    b = np.where(is_high, n - b, b)
    both = np.where(is_high, a - both, both)
    observed = hypergeom.logpmf(both, n, a, b) + _LOG_TIE
    # Past the mode the chances fall, so bisect for the last count that is more likely than `both`.
    last = _mode(n, a, b)
    beyond = np.minimum(a, b) + 1
    # If even the mode is no more likely than `both`, every table counts, and the p-value is 1.
    is_likeliest = hypergeom.logpmf(last, n, a, b) <= observed
    while (beyond - last > 1).any():
        middle = (last + beyond) // 2
        is_likelier = hypergeom.logpmf(middle, n, a, b) > observed
        last = np.where(is_likelier, middle, last)
        beyond = np.where(is_likelier, beyond, middle)
    tails = hypergeom.cdf(both, n, a, b) + hypergeom.sf(last, n, a, b)
    return np.where(is_likeliest, 1, tails.clip(max=1))


def _mode(n: Array, a: Array, b: Array) -> Array:
    """The likeliest count of the hypergeometric distribution."""
    return np.asarray((a + 1) * (b + 1) // (n + 2))
