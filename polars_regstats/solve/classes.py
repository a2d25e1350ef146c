"""A target of k classes: k - 1 indicators, of which a fit leaves Wilks' Λ = det(E)/det(T).

E and T hold the residual and the total sums of squares and products of those indicators. Λ is the
product of 1 - ρ² over their canonical correlations ρ with the features.
"""

from __future__ import annotations

import math

import numpy as np

from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.tolerances import MOST_EXACT_SSE
from polars_regstats.request import limits
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.model import Model, Spec
from polars_regstats.state.factor import Factor


class Classes:
    """The cells of each group's classes; one may hold the rows that have none."""

    def __init__(self, cells: Cells) -> None:
        self.cells, self.names = cells, cells.names.drop_nulls().unique().sort()
        self.known = cells.names.is_not_null().to_numpy()
        self.place = (cells.names.rank("dense") - 1).fill_null(0).to_numpy()

    def table(self, by_cell: Array) -> Array:
        """Lay values out as (groups, classes, ...), with 0 where a group lacks a class."""
        shape = self.cells.groups, max(len(self.names), 1), *by_cell.shape[1:]
        limits.STATE.check(math.prod(shape))
        out = np.zeros(shape, by_cell.dtype)
        out[self.cells.group[self.known], self.place[self.known]] = by_cell[self.known]
        return out


class ClassModel(Model):
    """A model of three classes or more. The target's norm is det(T) to the power 1/2(k - 1)."""

    has_many_classes = True

    def __init__(self, spec: Spec, factor: Factor) -> None:
        super().__init__(spec, factor)
        columns = len(spec.features) + 1 + np.array([level.indicator for level in spec.classes])
        count = factor.chol[..., 1 + columns].any(axis=1).sum(axis=1)
        indicators = np.where(self.finite[:, None, None], factor.centred(columns)[0], 0)
        basis, spread, _ = np.linalg.svd(indicators, full_matrices=False)
        real = np.arange(spread.shape[1]) < (count - 1)[:, None]
        self.responses, self.df_target = basis * real[:, None, :], np.maximum(count - 1, 1)
        # All k indicators have k times the determinant of any k - 1.
        log_root = np.log(np.where(real, spread, 1)).sum(axis=1) - np.log(count) / 2
        self.norm[:, -1] = np.where(self.finite & (count > 1), np.exp(log_root / self.df_target), 0)


def wilks_root(unexplained: Array, df_target: Array) -> Array:
    """Λ to the power 1/(k - 1), from the falling values of 1 - ρ² on the last axis."""
    if unexplained.shape[-1] == 1:
        return unexplained[..., 0]
    real = np.arange(unexplained.shape[-1]) < df_target[..., None]
    # A root would magnify what rounding leaves of a class that is told apart exactly.
    logs = np.log(unexplained * (unexplained > MOST_EXACT_SSE))
    return np.asarray(np.exp(logs.sum(axis=-1, where=real) / df_target))
