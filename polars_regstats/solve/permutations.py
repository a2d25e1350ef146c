"""The exact test of Spearman's rho on a few rows, where Student's t is far too bold."""

from __future__ import annotations

from functools import cache

import numpy as np

from polars_regstats.numeric.arrays import Array

_MOST_ROWS = 9


def spearman_exact(rho: Array, n: Array, norms: Array) -> Array:
    """The two-sided p-value; NaN with more rows, or with ties, which lower the norms' product."""
    rho, n, norms = np.broadcast_arrays(rho, n, norms)
    p_value = np.full(rho.shape, np.nan)
    for rows in np.unique(n[(n > 1) & (n <= _MOST_ROWS)]).tolist():
        squares = (rows**3 - rows) / 12  # of the centred ranks; a tie takes off 1/2 or more
        exact = (n == rows) & (norms > squares - 0.1) & ~np.isnan(rho)
        distance = np.rint(2 * squares * (1 - np.abs(rho[exact]))).astype(int)
        p_value[exact] = np.minimum(2 * _distribution(rows)[distance], 1)
    return p_value


@cache
def _distribution(n: int) -> Array:
    """P(Σd² ≤ s) over the n! orders, counted by the set of ranks that the first rows have taken."""
    counts = np.zeros((2**n, (n**3 - n) // 3 + 1))
    counts[0, 0] = 1
    for taken in range(2**n):
        row = taken.bit_count()
        for rank in range(n):
            if not taken >> rank & 1:
                counts[taken | 1 << rank] += np.roll(counts[taken], (row - rank) ** 2)
    return np.asarray(counts[-1].cumsum() / counts[-1].sum())
