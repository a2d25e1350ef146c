"""Predict rows that a model has not seen: each fold, from a fit on the others."""

from __future__ import annotations

import numpy as np

from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.dependence import Dependence
from polars_regstats.solve.model import Model, Spec


class Folds:
    """The `whole` model of each group, and a `training` model for each of its folds."""

    def __init__(self, spec: Spec, cells: Cells) -> None:
        self.whole = Model(spec, cells.whole().mean_filled())
        self.training = Model(spec, cells.others().mean_filled())
        self._group, self._defined = cells.group, self.whole.explainable & (cells.count() > 1)
        # A fold's factor has the inner products of its rows, so it has their residual norm too.
        factor = self.training.factor
        self._held_out = cells.factor.widened(factor.width).anchored(factor.anchor)

    def r2(self, terms: Array | bool = True) -> Array:
        """1 - held-out SSE/SST, with some `terms` in each fold; NaN unless two folds have rows."""
        residuals = self.training.residuals(predictive_slopes(self.training, terms), self._held_out)
        shares = ratio(residuals, self.whole.norm[self._group, None, len(self.whole.owner) :])
        sse = np.bincount(self._group, np.square(shares).sum(axis=(1, 2)), len(self.whole))
        return np.where(self._defined, 1 - sse, np.nan)


def predictive_slopes(model: Model, mask: Array | bool = True) -> Array:
    """Of the slopes that fit the rows equally well, those that leave later features the least.

    Where a feature is partly aliased, as towns are with their regions, the order of its levels
    says which are left out, and new rows can tell. So move along the null space N to minimise
    the variance of each such feature's effect, ‖X(β + Nt)‖², from the last feature to the first.
    A new town then gets the mean of its region.
    """
    fit = model.design.fit(mask)
    slopes, owner = fit.slopes(), model.owner
    aliased = model.per_feature(model.design.offered(mask) & ~fit.kept).sum(axis=0)
    features = [feature for feature in sorted(model.spec.levels) if aliased[feature]]
    if not features:
        return slopes
    dependence = Dependence.of(model.design, mask, fit)
    null_space = dependence.null_space()
    for feature in reversed(features):
        own = (dependence.aliased >= 0) & (owner[dependence.aliased] == feature)
        extras, terms = own.any(axis=0), np.flatnonzero(owner == feature)
        moves, x = null_space[..., extras] * own[:, None, extras], model.design.matrix[..., terms]
        steps = np.linalg.pinv(x @ moves[:, terms]) @ (x @ slopes[..., terms, None])
        slopes -= (moves @ steps)[..., 0]
    return slopes
