"""Each feature alone, for a target of k classes. Each function gives columns of the fit frame.

R² is Pillai's trace over k - 1. For one number the trace is η², and for levels it is χ²/n.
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
    """From the one-way analysis of variance of each number; (groups, features)."""
    n, weight, mean, within, anchor = (
        classes.table(np.broadcast_to(field, sums.r.shape + field.shape[3:])[:, :, 0])
        for field in (sums.n, sums.weight, sums.x_mean, sums.x_norm, sums.x_anchor)
    )
    heaviest = weight.argmax(axis=1)[:, None]
    origin = np.take_along_axis(anchor, heaviest[..., None], axis=1)
    mean = np.where(n > 0, difference(anchor, origin) + mean, 0)
    total = weight.sum(axis=1, keepdims=True)
    grand_mean = (ratio(weight, total) * mean).sum(axis=1, keepdims=True)
    between, within = np.sqrt(weight) * (mean - grand_mean), norms(within, axis=1)
    norm = np.hypot(norms(between, axis=1), within)
    between, rank = ratio(between, norm[:, None]), (norm > 0).astype(int)
    eta = norms(between, axis=1)
    r = np.sign(between[:, -1]) * eta * (len(classes.names) == 2 or np.nan)
    r[(norm == 0) | ((n > 0).sum(axis=1) < 2)] = np.nan
    flags = {
        "ones": count_ones(n.sum(axis=1), grand_mean[:, 0], norm),
        "target_ones": np.take_along_axis(n, heaviest, axis=1)[:, 0],
        "phi": np.sign(np.take_along_axis(between, heaviest, axis=1)[:, 0]) * eta,
    }
    trace, left = eta**2, np.where(norm > 0, ratio(within, norm) ** 2, 1)
    partly = np.zeros(trace.shape, bool)
    if keeps_missing:
        # The mean-filled number and the indicator of its gaps are orthogonal, so their η² add.
        factor = classes.cells.factor
        whole, rows = (classes.table(count)[..., None] for count in (factor.weight, factor.n))
        partly = np.asarray(n.any(axis=1) & (n < rows).any(axis=1))
        share = ratio(total, whole.sum(axis=1, keepdims=True)) * partly[:, None]
        of_gaps = ratio(weight - whole * share, np.sqrt(whole * total * (1 - share)) * (share > 0))
        trace = (between**2 * ratio(weight, whole) + of_gaps**2).sum(axis=1)
        left, rank, n = np.where(partly, 1 - trace, left), rank + partly, rows + 0 * n
        flags["ones"] = np.where(partly, np.nan, flags["ones"])
    fit = _fit(trace, left, n, rank, np.isfinite(norm), flags)
    return fit | {"r": r, "is_one_number": ~partly}


def of_levels(classes: Classes, cells: Cells) -> Columns:
    """From the weight P at each level and class, with margins r and c: χ²/n = ΣP²/(r·c) - 1."""
    used = classes.known[cells.group] & (cells.factor.n > 0)
    cell, weight, groups = cells.group[used], cells.factor.weight[used], classes.cells.groups
    group, count = classes.cells.group[cell], len(classes.known)
    _, level = renumbered(paired(group, cells.place[used]))
    by_level, by_class = np.bincount(level, weight), np.bincount(cell, weight, count)
    trace = np.bincount(group, weight / by_level[level] * weight / by_class[cell], groups) - 1
    n = classes.table(np.bincount(cell, cells.factor.n[used], count).astype(int))
    levels = np.bincount(group[np.unique(level, return_index=True)[1]], minlength=groups)

    # In a table of two by two, any one cell and its margins stand for all.
    ones, target_ones, both = np.zeros((3, groups))
    found, first = np.unique(group, return_index=True)
    ones[found], target_ones[found] = by_level[level[first]], by_class[cell[first]]
    both[found] = weight[first]
    phi = np.sign(both * n.sum(axis=1) - ones * target_ones) * np.sqrt(trace.clip(0))
    flags = {"ones": ones, "target_ones": target_ones, "phi": phi}
    fit = _fit(trace, 1 - trace, n, np.maximum(levels - 1, 0), np.isfinite(trace), flags)
    return fit | {"r": np.full(groups, np.nan), "is_one_number": np.zeros(groups, bool)}


def _fit(
    trace: Array, left: Array, n: Array, rank: Array, finite: Array, flags: Columns
) -> Columns:
    """The rows `n` are by class. What is `left` is 1 - trace, with all its digits."""
    count = (n > 0).sum(axis=1)
    df_target = np.maximum(count - 1, 1)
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
