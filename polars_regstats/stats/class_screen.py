"""Wilks' Λ of each feature alone, for a target of classes. Each gives columns of the fit frame."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_regstats.numeric.anchor import difference
from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.numeric.linalg import norms
from polars_regstats.numeric.tolerances import ARITHMETIC_NOISE
from polars_regstats.request import limits
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.classes import Classes
from polars_regstats.state.pair_sums import PairSums

Columns = dict[str, Array]


def of_numbers(classes: Classes, sums: PairSums, *, keeps_missing: bool) -> Columns:
    """Λ = 1 - η², from the one-way analysis of variance of each number; (groups, features)."""
    n, weight, mean, within, anchor = (
        classes.table(np.broadcast_to(field, sums.r.shape + field.shape[3:])[:, :, 0])
        for field in (sums.n, sums.weight, sums.x_mean, sums.x_norm, sums.x_anchor)
    )
    heaviest = np.take_along_axis(anchor, weight.argmax(axis=1)[:, None, :, None], axis=1)
    mean = np.where(n > 0, difference(anchor, heaviest) + mean, 0)
    total = weight.sum(axis=1, keepdims=True)
    between = np.sqrt(weight) * (mean - (ratio(weight, total) * mean).sum(axis=1, keepdims=True))
    within = norms(within, axis=1)
    norm = np.hypot(norms(between, axis=1), within)
    between, rank = ratio(between, norm[:, None]), (norm > 0).astype(int)
    wilks = np.where(norm > 0, ratio(within, norm) ** 2, 1)
    r = np.sign(between[:, -1]) * norms(between, axis=1) * (len(classes.names) == 2 or np.nan)
    r[(norm == 0) | ((n > 0).sum(axis=1) < 2)] = np.nan
    finite = np.isfinite(norm)
    if keeps_missing:
        # The mean-filled number and the indicator of its gaps are orthogonal, so with their unit
        # vectors of class means b and g, Λ = (1 - b·b)(1 - g·g) - (b·g)².
        factor = classes.cells.factor
        whole, rows = (classes.table(count)[..., None] for count in (factor.weight, factor.n))
        partly = np.asarray(n.any(axis=1) & (n < rows).any(axis=1))
        share = ratio(total, whole.sum(axis=1, keepdims=True)) * partly[:, None]
        g = ratio(weight - whole * share, np.sqrt(whole * total * (1 - share)) * (share > 0))
        b = between * np.sqrt(ratio(weight, whole))
        filled = (1 - (b * b).sum(1)) * (1 - (g * g).sum(1)) - (b * g).sum(1) ** 2
        wilks, rank, n = np.where(partly, filled, wilks), rank + partly, rows + 0 * n
    return _fit(wilks, n, rank, finite) | {"r": r}


def of_levels(classes: Classes, cells: Cells) -> Columns:
    """Λ from the table P of the weight at each level and class; (groups,).

    With margins r and c, the matrix c^-½·Pᵀr⁻¹P·c^-½ has the eigenvalue 1, and then each ρ².
    """
    from scipy.sparse import csr_array

    used = classes.known[cells.group] & (cells.factor.n > 0)
    cell, weight, groups = cells.group[used], cells.factor.weight[used], classes.cells.groups
    group, count = classes.cells.group[cell], len(classes.known)
    rows = pl.DataFrame({"group": group, "name": cells.names.filter(used)})
    level = (rows.to_struct().rank("dense") - 1).to_numpy()
    by_level, by_class = np.bincount(level, weight), np.bincount(cell, weight, count)
    scaled = weight / np.sqrt(by_level[level]) / np.sqrt(by_class[cell])
    table = csr_array((scaled, (level, cell)), shape=(len(by_level), count))
    products, margin = (table.T @ table).tocoo(), classes.table(by_class)
    limits.STATE.check(margin.size * margin.shape[1])
    matrix = np.zeros((*margin.shape, margin.shape[1]))
    first, second = products.row, products.col
    matrix[classes.cells.group[first], classes.place[first], classes.place[second]] = products.data
    finite = np.asarray(np.isfinite(matrix).all(axis=(1, 2)))
    unexplained = 1 - np.linalg.eigvalsh(np.nan_to_num(matrix, posinf=0))[:, :-1]
    wilks = (unexplained.clip(0, 1) * (unexplained > ARITHMETIC_NOISE)).prod(axis=1)
    n = classes.table(np.bincount(cell, cells.factor.n[used], count).astype(int))
    levels = np.bincount(group[np.unique(level, return_index=True)[1]], minlength=groups)
    fit = _fit(wilks, n, np.maximum(levels - 1, 0), finite, exact=0)
    return fit | {"r": np.full(groups, np.nan)}


def _fit(
    wilks: Array, n: Array, rank: Array, finite: Array, exact: float = 2 * ARITHMETIC_NOISE
) -> Columns:
    """The rows `n` are by class; a Λ up to `exact` is rounding."""
    count, wilks = (n > 0).sum(axis=1), np.where(wilks > exact, wilks, 0)
    return {
        "n": n.sum(axis=1),
        "rank": rank,
        "ssr": 1 - wilks,
        "sse": wilks,
        "norm": (count > 1).astype(float),
        "finite": finite,
        "df_target": np.maximum(count - 1, 1),
    }
