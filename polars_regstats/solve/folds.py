"""Models that are fitted without a fold, and scored on it."""

from __future__ import annotations

import numpy as np

from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.effects import predictive_slopes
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
