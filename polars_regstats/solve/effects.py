"""Slopes whose predictions do not depend on how the levels are spelled."""

from __future__ import annotations

import numpy as np

from polars_regstats.numeric.arrays import Array
from polars_regstats.solve.dependence import Dependence
from polars_regstats.solve.model import Model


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
