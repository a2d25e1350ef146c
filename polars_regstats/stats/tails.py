"""Distributions, from SciPy on first use. Tails are direct, so they keep their digits."""

from __future__ import annotations

import numpy as np

from polars_regstats.numeric.arrays import Array


def t_two_sided(t: Array, df: Array) -> Array:
    """P(|T| ≥ |t|); NaN without a degree of freedom."""
    from scipy.special import stdtr

    return np.asarray(2 * stdtr(_positive(df), -np.abs(t)))


def f_upper(f: Array, df_model: Array, df_resid: Array) -> Array:
    """P(F ≥ f)."""
    from scipy.special import fdtrc

    return np.asarray(fdtrc(_positive(df_model), _positive(df_resid), f))


def t_critical(confidence: float, df: Array) -> Array:
    """The half-width of a central interval of Student's t."""
    from scipy.special import stdtrit

    distinct, inverse = np.unique(df, return_inverse=True)
    return np.asarray(-stdtrit(_positive(distinct), (1 - confidence) / 2)[inverse])


def normal_critical(confidence: float) -> float:
    """The half-width of a central interval of the standard normal."""
    from scipy.special import ndtri

    return float(-ndtri((1 - confidence) / 2))


def factorial(n: Array) -> Array:
    """The factorial, which is inf past Float64's range."""
    from scipy.special import gamma

    return np.asarray(gamma(n + 1))


def _positive(df: Array) -> Array:
    return np.where(df > 0, df, np.nan)
