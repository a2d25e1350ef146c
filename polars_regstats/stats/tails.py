"""Distributions as expressions, from SciPy on first use. Direct tails keep their digits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl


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
    floats = [argument.cast(pl.Float64) for argument in arguments]
    return pl.map_batches(floats, partial(_call, name), pl.Float64, is_elementwise=True)


def _call(name: str, arguments: Sequence[pl.Series]) -> pl.Series:
    import scipy.special

    values = getattr(scipy.special, name)(*(series.to_numpy() for series in arguments))
    return pl.Series(values, nan_to_null=True)


def _t_quantile(tail: float, df: pl.Series) -> pl.Series:
    """Once for each distinct value, as inverting the distribution is slow."""
    from scipy.special import stdtrit

    distinct, inverse = np.unique(df.to_numpy(), return_inverse=True)
    return pl.Series(-stdtrit(distinct, tail)[inverse], nan_to_null=True)
