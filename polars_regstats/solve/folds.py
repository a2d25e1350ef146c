"""Predict rows that a model has not seen: each fold, from a fit on the others.

A *term* is one column of the design, and its `owner` is its feature. A term is *aliased* if earlier
ones determine it. A *factor* is a matrix R with RᵀR = XᵀWX, which stands in for the rows.
"""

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
        self._group = cells.group  # of each fold
        self._defined = self.whole.explainable & (cells.count() > 1)
        # A fold's factor has the inner products of its rows, so it has their residual norm too.
        factor = self.training.factor
        self._held_out = cells.factor.widened(factor.width).anchored(factor.anchor)

    def r2(self, terms: Array | bool = True) -> Array:
        """1 - held-out SSE/SST, with some `terms` in each fold; NaN unless two folds have rows."""
        slopes = predictive_slopes(self.training, terms)
        residuals = self.training.residuals(slopes, self._held_out)  # (folds, rows, targets)
        # √SST of each fold's group, (folds, 1, targets): `norm` has the terms, then the targets.
        root_sst = self.whole.norm[self._group, None, len(self.whole.owner) :]
        fold_sse = np.square(ratio(residuals, root_sst)).sum(axis=(1, 2))  # as a share of SST
        sse = np.bincount(self._group, weights=fold_sse, minlength=len(self.whole))
        return np.where(self._defined, 1 - sse, np.nan)


def predictive_slopes(model: Model, mask: Array | bool = True) -> Array:
    """Least-squares slopes whose predictions do not depend on which aliased levels were left out.

    Where a feature is partly aliased, as towns are with their regions, many slopes fit the training
    rows equally well, but they differ on new rows. So move along the null space N to minimise the
    variance of each such feature's effect, ‖X(β + Nt)‖², from the last feature to the first.
    A new town then gets the mean of its region. The result is (targets, groups, terms).
    """
    fit = model.design.fit(mask)
    slopes = fit.slopes()
    owner = model.owner
    aliased = model.per_feature(model.design.offered(mask) & ~fit.kept).sum(axis=0)
    # Only a feature with levels can be partly aliased.
    features = [feature for feature in sorted(model.spec.levels) if aliased[feature]]
    if not features:
        return slopes
    dependence = Dependence.of(model.design, mask, fit)
    null_space = dependence.null_space()  # (groups, terms, aliased terms)
    for feature in reversed(features):
        # The null vectors that come from this feature's aliased terms.
        # In `dependence.aliased`, -1 is padding.
        is_own = (dependence.aliased >= 0) & (owner[dependence.aliased] == feature)
        extras = is_own.any(axis=0)
        null_vectors = null_space[..., extras] * is_own[:, None, extras]
        # -t = (XN)⁺Xβ, where X is this feature's terms alone.
        terms = np.flatnonzero(owner == feature)
        x = model.design.matrix[..., terms]
        effect = x @ slopes[..., terms, None]
        steps = np.linalg.pinv(x @ null_vectors[:, terms]) @ effect
        slopes -= (null_vectors @ steps)[..., 0]
    return slopes
