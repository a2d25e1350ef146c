"""Fits in which a row's weight decays with its age, by Welford's update on differences.

Let a be the decay since the previous complete row, and Δx the step in x since then. With W the
total weight, u the newest row's distance from the mean, and ' marking the value at the previous
complete row:

    W = a·W' + 1        W·u = a·W'·(u' + Δx)        Sxy = a·Sxy' + ux·uy·W/(a·W')

Only steps enter, so an offset cancels exactly, and a constant is exactly 0.
"""

from __future__ import annotations

from collections.abc import Sequence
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
    """The formula `name` at each row, from the complete rows of its group up to there."""
    runs, numbers = groups.runs, groups.numbers
    group_start = runs.starts.repeat(runs.lengths)  # for every row
    [complete] = ~Block.of_all(numbers).incomplete
    rows = np.flatnonzero(complete)
    if not len(rows):
        return pl.Series(dtype=pl.Float64).clear(len(group_start))
    # Among the complete rows: where each group begins, and how many it has.
    is_first = np.diff(group_start[rows], prepend=-1) > 0
    firsts = np.flatnonzero(is_first)
    counts = np.diff(firsts, append=len(rows))

    steps = np.array([_steps(limbs, rows) for limbs in numbers.columns])  # Δx and Δy: (2, rows)
    steps[:, firsts] = 0
    # Measure in units of a typical step, so that no square leaves the range of Float64.
    scale = _typical_step(steps, firsts).repeat(counts, axis=1)
    steps /= scale
    infinite = ~(steps**2 < LARGEST_SQUARES).all(axis=0)
    steps[:, infinite] = 0
    # No weight makes an infinite value vanish, so the rest of its group is null.
    last_infinite_row = np.maximum.accumulate(np.where(infinite, rows, -1))
    finite = last_infinite_row < group_start[rows]

    decay = 0.5 ** (np.diff(rows, prepend=0) / half_life)  # a; rows with gaps count towards age
    decay[firsts] = 0  # nothing carries over from the previous group
    s_xx, s_yy, s_xy = _sums(decay, steps)

    # A sum of squares is held as its root, a norm. These are the columns that `Formulas` reads.
    x_norm = _norm(s_xx)
    norm = _norm(s_yy)
    x_scale, y_scale = scale * np.reshape(numbers.units, (-1, 1))
    fit = {
        "n": np.arange(1, len(rows) + 1) - firsts.repeat(counts),
        "finite": finite,
        "rank": (x_norm > 0).view(np.int8),
        "r": correlation(s_xy, x_norm, norm),
        "x_norm": x_norm * x_scale,
        "norm": norm * y_scale,
    }
    formula = getattr(groups.spec(min_samples).formulas, name)
    values = pl.DataFrame(fit).select(formula).to_series()
    if len(rows) == len(group_start):
        return values
    # A row with a gap multiplies every earlier weight by the same factor, so the fit does not
    # change. It takes the value of the latest complete row, if its group has had one.
    latest = complete.cumsum() - 1
    has_latest = pl.Series((latest >= 0) & (rows[latest] >= group_start))
    return values.gather(latest).set(~has_latest, None)


def _steps(limbs: Sequence[Array], rows: Array) -> Array:
    """The first differences of a column over some `rows`.

    A long integer is the sum of its limbs. The highest goes first, so that an offset cancels.
    """
    differences = (np.diff(limb[rows].astype(float), prepend=0) for limb in reversed(limbs))
    return np.asarray(sum(differences))


def _typical_step(steps: Array, firsts: Array) -> Array:
    """A power of 2 near the geometric mean of the finite, nonzero steps: (columns, groups)."""
    counted = np.isfinite(steps) & (steps != 0)
    exponent_sum = np.add.reduceat(np.frexp(steps)[1] * counted, firsts, axis=1, dtype=int)
    count = np.add.reduceat(counted, firsts, axis=1, dtype=int)
    mean_exponent = exponent_sum // count.clip(min=1)  # `frexp` gives e for m·2ᵉ, with ½ ≤ |m| < 1
    return np.asarray(np.ldexp(0.5, mean_exponent))


def _norm(squares: Array) -> Array:
    """The root of a sum of squares; 0 where that has decayed too far to keep its digits."""
    return np.asarray(np.sqrt(squares * (squares > SMALLEST_SQUARES)))


def _sums(decay: Array, steps: Array) -> Array:
    """Sxx, Syy and Sxy after each row, by the three recurrences at the top of this file."""
    [weight] = _recurrence(decay, np.ones((1, len(decay))))  # W
    earlier_weight = decay * np.roll(weight, 1)  # a·W'
    distances = _recurrence(decay, earlier_weight * steps)  # W·u
    distances *= ratio(1, np.sqrt(earlier_weight * weight))  # now u·√(W/(a·W'))
    x, y = distances
    return _recurrence(decay, np.array([x * x, y * y, x * y]))


def _recurrence(decay: Array, terms: Array) -> Array:
    """Solve s[t] = decay[t]·s[t - 1] + term[t] along each row of `terms`.

    That is a lower bidiagonal system with a unit diagonal, so LAPACK runs the loop.
    """
    from scipy.linalg.lapack import dtbtrs

    bands = np.ones((len(decay), 2))  # the diagonal, and the band below it
    bands[:-1, 1] = -decay[1:]
    solution, _ = dtbtrs(bands.T, terms.T, uplo="L", diag="U", overwrite_b=True)
    return np.asarray(solution.T)
