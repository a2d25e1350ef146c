"""Kendall's tau-b in many groups, and the exact p-values of rank correlations on a few rows.

τ = S/√((n₀ - n₁)(n₀ - n₂)), where S is the concordant less the discordant pairs of rows, n₀ all the
pairs, and n₁ and n₂ those tied in x and in y.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.keyed import Runs
from polars_regstats.scan.blocks import size_classes

# Up to this, comparing all pairs for many groups at once beats a call to SciPy for each.
_SHORT = 400
_MOST_EXACT_KENDALL = 33

_MOST_EXACT_SPEARMAN = 9


def kendall_tau(x: Array, y: Array, runs: Runs, *, is_same: bool) -> tuple[Array, Array]:
    """Tau and its two-sided p-value, from codes that rise with the group and then the value."""
    from scipy.special import erfc, gamma
    from scipy.stats import kendalltau

    n, group = runs.lengths.astype(float), runs.ids.repeat(runs.lengths)
    pairs, (x_ties, y_ties) = n * (n - 1) / 2, (_ties(codes, group, len(n)) for codes in (x, y))
    scale = np.sqrt((pairs - x_ties[0] / 2) * (pairs - y_ties[0] / 2))
    s = scale.copy() if is_same else np.zeros(len(n))
    lengths = np.where((scale > 0) & (not is_same), runs.lengths, 0)
    for some, size in size_classes(lengths, 16, 0):
        if size <= min(_SHORT, 16 * len(some)):
            s[some] = _by_all_pairs(x, y, runs.starts[some], lengths[some], size)
            continue
        for run in some:
            rows = slice(runs.starts[run], runs.starts[run] + lengths[run])
            s[run] = np.rint(kendalltau(x[rows], y[rows], method="asymptotic")[0] * scale[run])

    # Kendall's variance of S, corrected for ties.
    variance = (2 * pairs * (2 * n + 5) - x_ties[2] - y_ties[2]) / 18
    variance += x_ties[0] * y_ties[0] / (4 * pairs) + x_ties[1] * y_ties[1] / (18 * pairs * (n - 2))
    p_value = erfc(np.abs(s) / np.sqrt(2 * variance))
    untied, swaps = (x_ties[0] + y_ties[0] == 0) & (n > 1), ((pairs - np.abs(s)) / 2).astype(int)
    p_value = np.where(untied & (swaps < 2), 2 / gamma(n + 1 - swaps), p_value)
    for rows_in_group in np.unique(runs.lengths[untied & (n <= _MOST_EXACT_KENDALL)]).tolist():
        exact = untied & (n == rows_in_group)
        p_value[exact] = 2 * _kendall_distribution(rows_in_group)[swaps[exact]]
    return (s / scale).clip(-1, 1), np.where(scale > 0, p_value.clip(max=1), np.nan)


def _ties(codes: Array, group: Array, groups: int) -> list[Array]:
    """Σt(t - 1), Σt(t - 1)(t - 2) and Σt(t - 1)(2t + 5), over each group's ties of t rows."""
    t = np.bincount(codes)[codes].astype(float)  # each of a run's rows adds a share of its term
    tied = np.flatnonzero(t > 1)
    t, group = t[tied], group[tied]
    return [np.bincount(group, (t - 1) * factor, groups) for factor in (1, t - 2, 2 * t + 5)]


def _by_all_pairs(x: Array, y: Array, starts: Array, lengths: Array, size: int) -> Array:
    """S of some short runs, by comparing each row with all the later ones."""
    places = np.arange(size)[:, None]
    rows, real = starts + places.clip(max=lengths - 1), (places < lengths).view(np.int8)
    x, y, total = x[rows], y[rows], np.zeros(rows.shape, np.int16)
    for row in range(size - 1):
        dx, dy = (
            (v[row + 1 :] > v[row]).view(np.int8) - (v[row + 1 :] < v[row]).view(np.int8)
            for v in (x, y)
        )
        total[row + 1 :] += dx * dy
    return np.asarray((total * real).sum(axis=0))


@cache
def _kendall_distribution(n: int) -> Array:
    """P(at most k discordant pairs) over the n! orders: row i adds any of 0 to i - 1."""
    chances = np.ones(1)
    for row in range(1, n + 1):
        chances = np.convolve(chances, np.full(row, 1 / row))
    return chances.cumsum()


def spearman_exact(rho: Array, n: Array, norms: Array) -> Array:
    """The two-sided p-value; NaN with more rows, or with ties, which lower the norms' product."""
    rho, n, norms = np.broadcast_arrays(rho, n, norms)
    p_value = np.full(rho.shape, np.nan)
    for rows in np.unique(n[(n > 1) & (n <= _MOST_EXACT_SPEARMAN)]).tolist():
        squares = (rows**3 - rows) / 12  # of the centred ranks; a tie takes off 1/2 or more
        exact = (n == rows) & (norms > squares - 0.1) & ~np.isnan(rho)
        distance = np.rint(2 * squares * (1 - np.abs(rho[exact]))).astype(int)
        p_value[exact] = np.minimum(2 * _spearman_distribution(rows)[distance], 1)
    return p_value


@cache
def _spearman_distribution(n: int) -> Array:
    """P(Σd² ≤ s) over the n! orders, counted by the set of ranks that the first rows have taken."""
    counts = np.zeros((2**n, (n**3 - n) // 3 + 1))
    counts[0, 0] = 1
    for taken in range(2**n):
        row = taken.bit_count()
        for rank in range(n):
            if not taken >> rank & 1:
                counts[taken | 1 << rank] += np.roll(counts[taken], (row - rank) ** 2)
    return np.asarray(counts[-1].cumsum() / counts[-1].sum())
