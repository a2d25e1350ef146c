"""Find pairs of variables that matter together, from the residuals in the cells of their bins.

A mean for each cell would lower SSE by Σ (Σwe)²/Σw over the cells. Less the same sums over each
variable's own bins, that is about what their interaction adds. With B holding the indicators of all
the bins, BᵀWB and Bᵀdiag(we)B give the sums of every pair at once.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.selection.evidence import Standard, is_gain, net_gain
from polars_regstats.selection.shapes import Shape, Variable, indicators
from polars_regstats.selection.terms import Fit, Target

# So many rows show a gain of 1% clearly. The best few pairs are then fitted on all the rows.
_ROWS, _OFFERED = 10_000, 4
_MOST_VARIABLES = 200
# Where all pairs would take more multiplications, a pair must have one of the first variables.
_MOST_WORK, _LEAST_FIRST = 2**33, 8
_LEAST_SHARE = 0.01  # of the SSE


class Pairs:
    """The pairs among some variables, which come in order of promise."""

    def __init__(
        self, variables: Sequence[Variable], root: Array, target: Target, level: float
    ) -> None:
        self._variables = [v for v in variables if len(v.edges)][:_MOST_VARIABLES]
        self._target, count = target, len(self._variables)
        self._rows = np.sort(np.random.default_rng(0).permutation(len(root))[:_ROWS])
        self._root = root[self._rows].astype(np.float32)
        bins = 1 + max((len(v.edges) for v in self._variables), default=0)
        codes = np.array([_bins(v, self._rows) for v in self._variables]).reshape(
            count, 1, len(self._rows)
        )
        self._indicators = (codes == np.arange(bins)[:, None]).astype(np.float32)
        work = self._indicators.size * bins * (1 + len(target.scale))
        self._first = min(count, max(_LEAST_FIRST, _MOST_WORK // max(1, work)))
        self._weight = self._sums(self._root**2)
        filled = self._weight > 0
        margins = filled.any(axis=2).sum(axis=2) + filled.any(axis=3).sum(axis=2)
        self._terms = filled.sum(axis=(2, 3)) - margins + 1  # (r - 1)(c - 1), if no cell is empty
        self._is_open = ~np.tri(self._first, count, dtype=bool)
        self.standard = Standard(level / max(1, int(self._is_open.sum())), _LEAST_SHARE)

    def promising(self, fit: Fit, kept: Set[int]) -> list[Shape]:
        """The best pairs that were not offered before, as shapes."""
        fit = fit._replace(residuals=fit.residuals[:, self._rows])
        fit = fit._replace(sse=float(np.vdot(fit.residuals, fit.residuals)))
        gain = np.zeros(self._is_open.shape)
        for residuals in fit.residuals:
            gain += self._interaction(self._sums(self._root * residuals.astype(np.float32)))
        passes = self._is_open & is_gain(gain, self._terms, fit, self._target, self.standard)
        # Of a kept feature and its near copy, prefer the first.
        is_kept = np.array([variable.feature in kept for variable in self._variables], int)
        merit = net_gain(gain, self._terms, fit) * (
            1 + (is_kept[: self._first, None] + is_kept) / 5
        )
        best = np.argwhere(passes)[np.argsort(-merit[passes], kind="stable")[:_OFFERED]]
        self._is_open[*best.T] = False
        return [_cells(self._variables[a], self._variables[b]) for a, b in best]

    def _sums(self, values: Array) -> Array:
        """The sum of some values in each cell, (first variables, variables, bins, bins)."""
        count, bins, rows = self._indicators.shape
        left = (self._indicators[: self._first] * values).reshape(-1, rows)
        sums = left @ self._indicators.reshape(-1, rows).T
        return np.asarray(sums.reshape(self._first, bins, count, bins).swapaxes(1, 2).astype(float))

    def _interaction(self, sums: Array) -> Array:
        def explained(axis: int | tuple[()]) -> Array:
            return ratio(sums.sum(axis) ** 2, self._weight.sum(axis))

        margins = explained(2).sum(axis=2) + explained(3).sum(axis=2)
        return np.asarray(explained(()).sum(axis=(2, 3)) - margins).clip(0)


def _bins(variable: Variable, rows: Array | slice = np.s_[:]) -> Array:
    return variable.edges.searchsorted(variable.values.to_numpy()[rows], "right")


def _cells(a: Variable, b: Variable) -> Shape:
    """An indicator for each cell of two variables' bins."""
    cells = _bins(a) * (len(b.edges) + 1) + _bins(b)
    terms = indicators(pl.lit(pl.Series(cells)), *np.unique(cells, return_counts=True))
    return Shape("interaction", tuple({a.feature: 0, b.feature: 0}), terms)
