"""Fits in which a row's weight decays with its age, by Welford's update on differences.

Let a be the decay since the previous complete row, and Δx the step in x since then. With W the
total weight, and u the newest row's distance from the mean:

    W = a·W' + 1        W·u = a·W'·(u' + Δx)        Sxy = a·Sxy' + ux·uy·W/(a·W')

Only steps enter, so an offset cancels exactly, and a constant is exactly 0.
"""

from __future__ import annotations

from functools import partial

import numpy as np
import polars as pl

from polars_regstats.columnwise.groups import Groups, floats, for_each_target, on_groups
from polars_regstats.numeric.arrays import Array, correlation, ratio
from polars_regstats.numeric.tolerances import LARGEST_SQUARES, SMALLEST_SQUARES
from polars_regstats.request.columns import Column
from polars_regstats.request.options import IntoColumn, check_above, check_count
from polars_regstats.scan.blocks import Block


def decaying(
    name: str, target: pl.Expr, x: IntoColumn, half_life: float, min_samples: int
) -> pl.Expr:
    """The formula `name`, for the fit on all the rows so far."""
    check_above("half_life", half_life, 0)
    check_count("min_samples", min_samples, 1)
    compute = partial(_compute, name, float(half_life), min_samples)

    def plan(y: Column) -> pl.Expr:
        return on_groups(y, [x], compute, per_row=floats, single=True)

    return for_each_target(target, [x], plan, fit=False)


def _compute(name: str, half_life: float, min_samples: int, groups: Groups) -> pl.Series:
    runs, numbers = groups.runs, groups.numbers
    origin = runs.starts.repeat(runs.lengths)
    [complete] = ~Block.of_all(numbers).incomplete
    rows = np.flatnonzero(complete)
    if not len(rows):
        return pl.Series(dtype=pl.Float64).clear(len(origin))
    is_first = np.diff(origin[rows], prepend=-1) > 0
    firsts = np.flatnonzero(is_first)
    counts = np.diff(firsts, append=len(rows))

    # Highest limb first, so that a long integer's offset cancels.
    steps = np.array(
        [
            sum(np.diff(limb[rows].astype(float), prepend=0) for limb in reversed(limbs))
            for limbs in numbers.columns
        ]
    )
    steps[:, firsts] = 0
    # In units of a typical step, so that no square leaves the range of Float64.
    counted = np.isfinite(steps) & (steps != 0)
    exponents = np.add.reduceat(np.frexp(steps)[1] * counted, firsts, axis=1, dtype=int)
    typical = exponents // np.add.reduceat(counted, firsts, axis=1, dtype=int).clip(1)
    scale = np.ldexp(0.5, typical).repeat(counts, axis=1)
    steps /= scale
    infinite = ~(steps**2 < LARGEST_SQUARES).all(axis=0)
    steps[:, infinite] = 0
    # From there on the rows are null: no weight makes an infinite value vanish.
    finite = np.maximum.accumulate(np.where(infinite, rows, -1)) < origin[rows]
    decay = 0.5 ** (np.diff(rows, prepend=0) / half_life) * ~is_first
    s_xx, s_yy, s_xy = _sums(decay, steps)

    x_norm, norm = (np.sqrt(s * (s > SMALLEST_SQUARES)) for s in (s_xx, s_yy))
    x_scale, y_scale = scale * np.reshape(numbers.units, (-1, 1))
    fit = {
        "n": np.arange(1, len(rows) + 1) - firsts.repeat(counts),
        "finite": finite,
        "rank": (x_norm > 0).view(np.int8),
        "r": correlation(s_xy, x_norm, norm),
        "x_norm": x_norm * x_scale,
        "norm": norm * y_scale,
    }
    values = pl.DataFrame(fit).select(getattr(groups.spec(min_samples).formulas, name)).to_series()
    if len(rows) == len(origin):
        return values
    # An incomplete row only ages the others alike, so the last figure stands.
    latest = complete.cumsum() - 1
    stands = pl.Series((latest >= 0) & (rows[latest] >= origin))
    return values.gather(latest).set(~stands, None)


def _sums(decay: Array, steps: Array) -> Array:
    """Sxx, Syy and Sxy after each row."""
    [weight] = _recurrence(decay, np.ones((1, len(decay))))
    earlier = decay * np.roll(weight, 1)
    x, y = _recurrence(decay, earlier * steps) * ratio(1, np.sqrt(earlier * weight))
    return _recurrence(decay, np.array([x * x, y * y, x * y]))


def _recurrence(decay: Array, terms: Array) -> Array:
    """Solve s = decay·s' + term along each row of `terms`: a bidiagonal system."""
    from scipy.linalg.lapack import dtbtrs

    bands = np.ones((len(decay), 2))
    bands[:-1, 1] = -decay[1:]
    return np.asarray(dtbtrs(bands.T, terms.T, uplo="L", diag="U", overwrite_b=True)[0].T)
