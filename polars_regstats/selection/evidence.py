"""Whether a step of the search gains more than chance would, and enough to matter."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from polars_regstats.formulas import f_statistic
from polars_regstats.numeric.arrays import Array
from polars_regstats.selection.terms import Fit, Target

_LEAST_GAIN = 1e-5  # of the SST; near an exact fit, anything gains a share of what is left
_ORDERED = 0.3  # the lag-1 autocorrelation from which rows count as ordered


class Standard(NamedTuple):
    """What a step must show."""

    level: float | Array  # a p-value under this
    share: float | Array  # a net gain of this share of the SSE
    rows: float = 6  # that about so many rows make the gain: t², by White's standard error
    rows_a_term: float = 1  # and so many more for each further term


def net_gain(gain: Array, terms: Array, before: Fit, price: float = 2) -> Array:
    """A fall in SSE, less a `price` in residual variances for each term; 2 is Mallows' Cp."""
    df_resid = before.residuals.shape[1] - 1 - before.rank - terms
    variance = (before.sse - gain).clip(0) / df_resid
    return np.where((df_resid > 0) & (terms > 0), gain - price * terms * variance, -np.inf)


def is_gain(gain: Array, terms: Array, before: Fit, target: Target, standard: Standard) -> Array:
    """Whether some falls in SSE, each by adding so many terms, meet a standard."""
    enough = net_gain(gain, terms, before) > np.maximum(standard.share * before.sse, _LEAST_GAIN)
    return np.asarray(
        enough & (_p_value(gain / before.sse, terms, before, target) < standard.level)
    )


def holds(before: Fit, after: Fit, target: Target, standard: Standard) -> bool:
    """Whether a step that was fitted meets a standard, also where the F test's assumptions fail."""
    gain, terms = np.array(before.sse - after.sse), np.array(after.rank - before.rank)
    if not is_gain(gain, terms, before, target, standard):
        return False
    residuals, fitted = before.residuals, before.residuals - after.residuals

    # With heavy tails or rare flags, a few rows may make the whole gain. Row i makes cᵢ = fᵢ·eᵢ
    # of it, and (Σc)²/Σc² is about how many rows share it. Chance gives one for each term.
    c = (fitted * residuals).sum(axis=0)
    if c.sum() ** 2 < min(standard.rows + standard.rows_a_term * (terms - 1), len(c) / 5) * (c @ c):
        return False

    # Two series that each drift will seem related. So, as Cochrane and Orcutt do, test again on
    # each row less ρ times the row before. A table sorted by its target only seems to drift.
    rho = _autocorrelation(residuals)
    if target.is_sorted or min(rho, _autocorrelation(fitted)) < _ORDERED:
        return True
    residuals, fitted = (rows[:, 1:] - rho * rows[:, :-1] for rows in (residuals, fitted))
    r = np.vdot(fitted, residuals) / np.linalg.norm(fitted) / np.linalg.norm(residuals)
    return bool(r > 0 and _p_value(np.square(r), terms, before, target) < standard.level)


def _p_value(partial_r2: Array, terms: Array, before: Fit, target: Target) -> Array:
    """The F test of some terms, which explain that share of what the model before them leaves."""
    from scipy.special import fdtrc

    df_resid = before.residuals.shape[1] - 1 - before.rank - terms
    f = f_statistic(partial_r2, terms, np.maximum(1 - partial_r2, 0), df_resid)
    return np.asarray(fdtrc(terms * target.df, df_resid * target.df, f))


def _autocorrelation(rows: Array) -> float:
    return float(np.vecdot(rows[:, 1:], rows[:, :-1]).sum() / np.vdot(rows, rows))
