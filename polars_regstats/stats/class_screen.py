"""Each feature alone, for a target of k classes. Each function gives columns of the fit frame.

R² is Pillai's trace over k - 1. For one number the trace is η², and for levels it is χ²/n.

A *number* is a numeric feature, and a *cell* the rows of a group with one class, or one class and
level. The *fit frame* is the columns that `Formulas` reads. A *norm* is the root of a sum of
squares, and an *anchor* one of a column's values, from which its mean is measured. The *flags* are
the table of two by two for Fisher's exact test: the rows at 1 on each side, and their r, `phi`.
"""

from __future__ import annotations

import numpy as np

from polars_regstats.numeric.anchor import difference
from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.numeric.keyed import paired, renumbered
from polars_regstats.numeric.linalg import norms
from polars_regstats.numeric.tolerances import ARITHMETIC_NOISE
from polars_regstats.solve.cells import Cells, Classes
from polars_regstats.state.pair_sums import PairSums
from polars_regstats.stats.p_values import count_ones

Columns = dict[str, Array]


def of_numbers(classes: Classes, sums: PairSums, *, keeps_missing: bool) -> Columns:
    """From the one-way analysis of variance of each number, with η² = SS between / SS total.

    The results are (groups, features), and what is by class is (groups, classes, features).
    """

    def by_class(field: Array) -> Array:
        """Lay a field of the sums, (cells, features, one target, ...), out by group and class."""
        return classes.table(np.broadcast_to(field, sums.r.shape + field.shape[3:])[:, :, 0])

    n = by_class(sums.n)
    weight = by_class(sums.weight)
    anchor = by_class(sums.x_anchor)
    # Measure every class's mean from one anchor, that of the heaviest class.
    heaviest = weight.argmax(axis=1)[:, None]
    origin = np.take_along_axis(anchor, heaviest[..., None], axis=1)
    mean = np.where(n > 0, difference(anchor, origin) + by_class(sums.x_mean), 0)
    total = weight.sum(axis=1, keepdims=True)
    grand_mean = (ratio(weight, total) * mean).sum(axis=1, keepdims=True)
    between = np.sqrt(weight) * (mean - grand_mean)  # its squares add up to SS between
    within = norms(by_class(sums.x_norm), axis=1)  # √(SS within)
    norm = np.hypot(norms(between, axis=1), within)  # √(SS total)
    between = ratio(between, norm[:, None])
    eta = norms(between, axis=1)
    rank = (norm > 0).astype(int)
    if len(classes.names) == 2:
        r = np.sign(between[:, -1]) * eta  # the point-biserial correlation
        r[(norm == 0) | ((n > 0).sum(axis=1) < 2)] = np.nan
    else:
        r = np.full(eta.shape, np.nan)
    # The table of two by two for Fisher's exact test, in case the number is 0 or 1.
    flags = {
        "ones": count_ones(n.sum(axis=1), grand_mean[:, 0], norm),
        "target_ones": np.take_along_axis(n, heaviest, axis=1)[:, 0],
        "phi": np.sign(np.take_along_axis(between, heaviest, axis=1)[:, 0]) * eta,
    }
    trace = eta**2
    left = np.where(norm > 0, ratio(within, norm) ** 2, 1)  # 1 - η²
    partly = np.zeros(trace.shape, bool)  # present in some rows, and missing in others
    if keeps_missing:
        # The mean-filled number and the indicator of its gaps are orthogonal, so their η² add.
        factor = classes.cells.factor
        whole = classes.table(factor.weight)[..., None]  # each class's weight, gaps and all
        rows = classes.table(factor.n)[..., None]
        partly = np.asarray(n.any(axis=1) & (n < rows).any(axis=1))
        # With s the share of weight that is present, and w and W a class's present and whole
        # weight, the indicator has η² = Σ (w - W·s)²/(W·Σw·(1 - s)) over the classes.
        share = ratio(total, whole.sum(axis=1, keepdims=True)) * partly[:, None]
        of_gaps = ratio(weight - whole * share, np.sqrt(whole * total * (1 - share)) * (share > 0))
        trace = (between**2 * ratio(weight, whole) + of_gaps**2).sum(axis=1)
        left = np.where(partly, 1 - trace, left)
        rank = rank + partly
        n = np.broadcast_to(rows, n.shape)
        flags["ones"] = np.where(partly, np.nan, flags["ones"])
    fit = _fit(trace, left, n, rank, np.isfinite(norm), flags)
    return fit | {"r": r, "is_one_number": ~partly}


def of_levels(classes: Classes, cells: Cells) -> Columns:
    """From the weight P at each level and class, with margins r and c: χ²/n = ΣP²/(r·c) - 1."""
    used = classes.known[cells.group] & (cells.factor.n > 0)
    groups = classes.cells.groups
    count = len(classes.known)
    # For each used cell of the crosstab: its weight, and the numbers of its class, group and level.
    weight = cells.factor.weight[used]
    of_class = cells.group[used]
    group = classes.cells.group[of_class]
    _, level = renumbered(paired(group, cells.place[used]))
    by_level = np.bincount(level, weight)
    by_class = np.bincount(of_class, weight, count)
    terms = weight / by_level[level] * weight / by_class[of_class]
    trace = np.bincount(group, terms, groups) - 1
    n = classes.table(np.bincount(of_class, cells.factor.n[used], count).astype(int))
    _, first_of_level = np.unique(level, return_index=True)
    levels = np.bincount(group[first_of_level], minlength=groups)

    # In a table of two by two, any one cell and its margins stand for all.
    ones, target_ones, both = np.zeros((3, groups))
    found, first = np.unique(group, return_index=True)
    ones[found] = by_level[level[first]]
    target_ones[found] = by_class[of_class[first]]
    both[found] = weight[first]
    phi = np.sign(both * n.sum(axis=1) - ones * target_ones) * np.sqrt(trace.clip(0))
    flags = {"ones": ones, "target_ones": target_ones, "phi": phi}
    fit = _fit(trace, 1 - trace, n, np.maximum(levels - 1, 0), np.isfinite(trace), flags)
    return fit | {"r": np.full(groups, np.nan), "is_one_number": np.zeros(groups, bool)}


def _fit(
    trace: Array, left: Array, n: Array, rank: Array, finite: Array, flags: Columns
) -> Columns:
    """The columns of the fit frame, from Pillai's trace and the rows `n` of each class.

    `left` is 1 - trace, passed apart because the subtraction would lose digits near a trace of 1.
    """
    count = (n > 0).sum(axis=1)
    df_target = np.maximum(count - 1, 1)
    # Each of the k - 1 targets has SST = 1, so SSE = (k - 1) - trace. Mere rounding counts as 0.
    left = np.where(np.abs(left) > 2 * ARITHMETIC_NOISE, left, 0)
    sse = df_target - 1 + left
    return flags | {
        "n": n.sum(axis=1),
        "rank": rank,
        "ssr": np.where(rank > 0, trace.clip(0), 0),
        "sse": np.where(sse > 2 * ARITHMETIC_NOISE * df_target, sse, 0),
        "within": left,
        "norm": (count > 1).astype(float),
        "finite": finite,
        "df_target": df_target,
        "target_ones": np.where(count == 2, flags["target_ones"], np.nan),
    }
