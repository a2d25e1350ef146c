"""Find pairs of features that matter together, from the residuals in the cells of their bins.

A mean for each cell would lower SSE by Σ (Σwe)²/Σw over the cells. Less the same sums over each
feature's own bins, that is about what their interaction adds. With B holding the indicators of all
the bins, BᵀWB and Bᵀdiag(we)B give the sums of every pair at once.

- *feature*: as an integer, a column's position among the candidates.
- *shape*: a few terms, made from a column, that enter a model together; such as a line or a curve.
- *code*: a small integer for each row of a column: its bin or its level.
- *gain*: a fall in SSE, where the target's SST is 1.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import replace

import numpy as np

from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.selection import shapes
from polars_regstats.selection.additive import AdditiveModel
from polars_regstats.selection.coding import Codes
from polars_regstats.selection.evidence import net_gain, p_value
from polars_regstats.selection.features import Coarse
from polars_regstats.selection.shapes import Shape
from polars_regstats.selection.targets import Target

# So many rows show a gain of 1% clearly. The best few pairs are then fitted on all the rows.
_ROWS, _OFFERED = 10_000, 4
_MOST_VARIABLES = 200
# Where all pairs would take more multiplications, a pair must have one of the first variables.
_MOST_WORK, _LEAST_FIRST = 2**33, 8
_MOST_COLUMNS = 8  # of a target of classes; more are projected at random onto so many
LEAST_SHARE = 0.01  # of the SSE


class CellSearch:
    """The pairs among some coarsely binned variables, which come in order of promise.

    A *variable* is a feature, or a part of a date, cut into a few bins. Arrays over the pairs are
    (first variables, variables): a pair must have one of the first, to bound the work. A pair is
    *open* until it has been offered. The chance `level` is shared out among the pairs.
    """

    def __init__(self, variables: Sequence[Coarse], model: AdditiveModel, level: float) -> None:
        # A variable with all its rows in bin 0 tells nothing.
        self._variables = [v for v in variables if v.bins.any()][:_MOST_VARIABLES]
        count, terms, random = len(self._variables), model.terms, np.random.default_rng(0)
        self._rows = np.sort(random.permutation(terms.n)[:_ROWS])
        root = np.ones(terms.n) if terms.root is None else terms.root[:, 0]  # √w, (rows,)
        self._root = root[self._rows].astype(np.float32)
        columns = model.target.rows.shape[1]
        self._projection = np.eye(columns)
        if columns > _MOST_COLUMNS:
            self._projection = np.linalg.qr(random.normal(size=(columns, _MOST_COLUMNS))).Q
        bins = 1 + max((int(v.bins.max()) for v in self._variables), default=0)
        self._indicators = np.empty((count, bins, len(self._rows)), np.float32)
        for indicators, v in zip(self._indicators, self._variables, strict=True):
            indicators[:] = v.bins[v.codes.of_row[self._rows]] == np.arange(bins)[:, None]
        # The multiplications for each first variable: for the weights, and each column of
        # residuals.
        work = self._indicators.size * bins * (1 + self._projection.shape[1])
        self._first = min(count, max(_LEAST_FIRST, _MOST_WORK // max(1, work)))
        self._weight = self._sums(self._root**2)
        filled = self._weight > 0
        margins = filled.any(axis=2).sum(axis=2) + filled.any(axis=3).sum(axis=2)  # c + r
        self._terms = filled.sum(axis=(2, 3)) - margins + 1  # (r - 1)(c - 1), if no cell is empty
        # Above the diagonal, so each pair comes once.
        self._is_open = ~np.tri(self._first, count, dtype=bool)
        self.level = level / max(1, int(self._is_open.sum()))

    def promising(self, model: AdditiveModel, kept: Set[int]) -> list[Shape]:
        """The best pairs that were not offered before, as shapes."""
        residuals = model.residuals()[self._rows] @ self._projection
        residuals = residuals / (np.linalg.norm(residuals) or 1)
        # The residuals have norm 1, so each pair's gain is a share of the SSE.
        share = np.zeros(self._is_open.shape)
        for column in residuals.T:
            share += self._interaction(self._sums(self._root * column.astype(np.float32)))
        df_resid = model.df_resid * len(self._rows) // model.terms.n
        target = Target("residuals", residuals, min(model.target.df, _MOST_COLUMNS))
        merit = net_gain(share, self._terms, sse=1, df_resid=df_resid)
        is_beyond_chance = p_value(share, self._terms, df_resid, target) < self.level
        passes = self._is_open & (merit > LEAST_SHARE) & is_beyond_chance
        # Of a kept feature and its near copy, prefer the first.
        is_kept = np.array([variable.feature in kept for variable in self._variables], int)
        merit *= 1 + (is_kept[: self._first, None] + is_kept) / 5
        # Prefer a real column to the same part of a date, too.
        is_derived = np.array([bool(variable.calendar) for variable in self._variables], int)
        merit /= 1 + (is_derived[: self._first, None] + is_derived) / 2
        # (pairs, 2): the positions of each one's two variables.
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
        """What each pair's cells explain beyond its margins, from the cells' Σwe of `_sums`."""

        def explained(axis: int | tuple[()]) -> Array:
            """(Σwe)²/Σw, with the cells merged along an axis of bins; () merges none."""
            return ratio(sums.sum(axis) ** 2, self._weight.sum(axis))

        margins = explained(2).sum(axis=2) + explained(3).sum(axis=2)
        return np.asarray(explained(()).sum(axis=(2, 3)) - margins).clip(0)


def _cells(a: Coarse, b: Coarse) -> Shape:
    """An indicator for each cell of two variables' bins."""
    cells = a.bins[a.codes.of_row] * (b.bins.max() + 1) + b.bins[b.codes.of_row]
    features = tuple(dict.fromkeys([a.feature, b.feature]))  # two parts of one date are one
    shape = shapes.of_cells(features, shapes.with_rare_pooled(Codes.of(cells)), "interaction")
    return replace(shape, calendar=a.calendar + b.calendar)
