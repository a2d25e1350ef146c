"""Kendall's tau-b in many groups, and the exact p-values of rank correlations on a few rows.

τ = S/√((n₀ - n₁)(n₀ - n₂)), where S is the concordant less the discordant pairs of rows, n₀ all the
pairs, and n₁ and n₂ those tied in x and in y.

A *run* is the consecutive rows of one group. A *code* is an integer that stands for a value.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.keyed import Runs
from polars_regstats.scan.blocks import size_classes

# Up to this, comparing all pairs for many groups at once beats a call to SciPy for each.
_SHORT = 400
_MOST_EXACT_KENDALL = 33

_MOST_EXACT_SPEARMAN = 9


class _Ties(NamedTuple):
    """Three sums for each group, over its sets of t tied rows."""

    pairs: Array  # Σt(t - 1), which counts each tied pair twice
    triples: Array  # Σt(t - 1)(t - 2)
    variance: Array  # Σt(t - 1)(2t + 5)


def kendall_tau(x: Array, y: Array, runs: Runs, *, is_same: bool) -> tuple[Array, Array]:
    """Each group's tau and two-sided p-value.

    `x` and `y` are codes that rise with the group and then the value. `is_same` says that they are
    one column.
    """
    n = runs.lengths.astype(float)
    group = runs.ids.repeat(runs.lengths)
    x_ties = _ties(x, group, len(n))
    y_ties = _ties(y, group, len(n))
    all_pairs = n * (n - 1) / 2  # n₀
    # `_Ties.pairs` is Σt(t - 1), which counts each tied pair in both orders.
    tied_in_x = x_ties.pairs / 2  # n₁
    tied_in_y = y_ties.pairs / 2  # n₂
    denominator = np.sqrt((all_pairs - tied_in_x) * (all_pairs - tied_in_y))
    # Against itself, a column is concordant in every untied pair, so S = n₀ - n₁.
    s = denominator if is_same else _kendall_s(x, y, runs, denominator)
    tau = (s / denominator).clip(-1, 1)
    p_value = _kendall_p_value(s, runs.lengths, x_ties, y_ties)
    return tau, np.where(denominator > 0, p_value, np.nan)


def _kendall_s(x: Array, y: Array, runs: Runs, denominator: Array) -> Array:
    """Each group's concordant less discordant pairs; 0 where a column is constant."""
    from scipy.stats import kendalltau

    s = np.zeros(len(denominator))
    lengths = np.where(denominator > 0, runs.lengths, 0)
    for some, size in size_classes(lengths, per_row=16, per_run=0):
        # All pairs take a NumPy step for each row, and SciPy a call for each run. So the first
        # pays if the runs are short, and many for their length.
        if size <= min(_SHORT, 16 * len(some)):
            s[some] = _by_all_pairs(x, y, runs.starts[some], lengths[some], size)
            continue
        for run in some:
            rows = slice(runs.starts[run], runs.starts[run] + lengths[run])
            tau, _ = kendalltau(x[rows], y[rows], method="asymptotic")
            s[run] = np.rint(tau * denominator[run])  # SciPy gives τ, but not the integer S
    return s


def _kendall_p_value(s: Array, lengths: Array, x_ties: _Ties, y_ties: _Ties) -> Array:
    """From the normal approximation to S, or from its exact distribution where SciPy takes that."""
    from scipy.special import erfc, gamma

    n = lengths.astype(float)
    pairs = n * (n - 1) / 2
    # Kendall's variance of S, corrected for ties.
    variance = (2 * pairs * (2 * n + 5) - x_ties.variance - y_ties.variance) / 18
    pairs_term = x_ties.pairs * y_ties.pairs / (4 * pairs)
    triples_term = x_ties.triples * y_ties.triples / (18 * pairs * (n - 2))
    variance += pairs_term + triples_term
    p_value = erfc(np.abs(s) / np.sqrt(2 * variance))

    untied = (x_ties.pairs + y_ties.pairs == 0) & (n > 1)
    swaps = ((pairs - np.abs(s)) / 2).astype(int)  # the fewer of concordant and discordant pairs
    # Of the n! orders, one has no swap and n have at most one.
    p_value = np.where(untied & (swaps < 2), 2 / gamma(n + 1 - swaps), p_value)
    for length in np.unique(lengths[untied & (n <= _MOST_EXACT_KENDALL)]).tolist():
        exact = untied & (n == length)
        p_value[exact] = 2 * _kendall_distribution(length)[swaps[exact]]
    return np.asarray(p_value.clip(max=1))


def _ties(codes: Array, group: Array, groups: int) -> _Ties:
    """Sum over the tied rows: each of the t rows of a tie adds 1/t of that tie's term."""
    t = np.bincount(codes)[codes].astype(float)
    tied = np.flatnonzero(t > 1)
    t, group = t[tied], group[tied]
    return _Ties(
        pairs=np.bincount(group, t - 1, groups),
        triples=np.bincount(group, (t - 1) * (t - 2), groups),
        variance=np.bincount(group, (t - 1) * (2 * t + 5), groups),
    )


def _by_all_pairs(x: Array, y: Array, starts: Array, lengths: Array, size: int) -> Array:
    """S = Σ sign(xⱼ - xᵢ)·sign(yⱼ - yᵢ) over i < j, for runs of at most `size` rows."""
    places = np.arange(size)[:, None]
    rows = starts + places.clip(max=lengths - 1)  # (size, runs), padded with each run's last row
    is_real = (places < lengths).view(np.int8)
    x, y = x[rows], y[rows]
    total = np.zeros(rows.shape, np.int16)
    for row in range(size - 1):
        total[row + 1 :] += _signs_after(x, row) * _signs_after(y, row)
    return np.asarray((total * is_real).sum(axis=0))


def _signs_after(codes: Array, row: int) -> Array:
    """The sign of each later row less this one. Codes are unsigned, so they are only compared."""
    later = codes[row + 1 :]
    return np.asarray((later > codes[row]).view(np.int8) - (later < codes[row]).view(np.int8))


@cache
def _kendall_distribution(n: int) -> Array:
    """P(at most k discordant pairs) for each k, over the n! orders.

    Row i is discordant with 0 to i - 1 of the earlier rows, each number being equally likely. So
    the total is a convolution of uniform distributions.
    """
    chances = np.ones(1)
    for row in range(1, n + 1):
        chances = np.convolve(chances, np.full(row, 1 / row))
    return chances.cumsum()


def spearman_exact(rho: Array, n: Array, norms: Array) -> Array:
    """The exact two-sided p-value of Spearman's rho; NaN with too many rows, or with ties.

    `norms` is the product of the norms of the centred ranks, which is (n³ - n)/12 without ties.
    Then rho = 1 - 6·Σd²/(n³ - n), where d is the difference between a row's two ranks.
    """
    rho, n, norms = np.broadcast_arrays(rho, n, norms)
    p_value = np.full(rho.shape, np.nan)
    for rows in np.unique(n[(n > 1) & (n <= _MOST_EXACT_SPEARMAN)]).tolist():
        squares = (rows**3 - rows) / 12  # of the centred ranks; a tie takes off 1/2 or more
        exact = (n == rows) & (norms > squares - 0.1) & ~np.isnan(rho)
        sum_d_squared = np.rint(2 * squares * (1 - np.abs(rho[exact]))).astype(int)
        p_value[exact] = np.minimum(2 * _spearman_distribution(rows)[sum_d_squared], 1)
    return p_value


@cache
def _spearman_distribution(n: int) -> Array:
    """P(Σd² ≤ s) for each s, over the n! orders, by dynamic programming.

    `taken` has a bit for each rank that the first rows have taken, and `counts[taken, s]` is the
    number of ways in which they take those with Σd² = s.
    """
    counts = np.zeros((2**n, (n**3 - n) // 3 + 1))
    counts[0, 0] = 1
    for taken in range(2**n):
        row = taken.bit_count()
        for rank in range(n):
            bit = 1 << rank
            if not taken & bit:
                counts[taken | bit] += np.roll(counts[taken], (row - rank) ** 2)
    return np.asarray(counts[-1].cumsum() / counts[-1].sum())
