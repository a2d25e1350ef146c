"""Cross-validated R², from one factor for each fold."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import ratio
from polars_regstats.scan import readings
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.effects import predictive_slopes
from polars_regstats.solve.model import Model, Spec
from polars_regstats.stats.report import FLOAT, Statistic, tidy


def cross_validate() -> Statistic[tuple[Spec, Cells]]:
    """1 - held-out SSE / SST; null unless at least two folds have rows."""

    def solve(source: tuple[Spec, Cells]) -> pl.DataFrame:
        spec, folds = source
        whole = Model(spec, folds.totals())
        training = Model(spec, folds.others().mean_filled())
        # A fold's factor has the inner products of its rows, so it has their residual norm too.
        held_out = folds.factor.widened(training.factor.width).anchored(training.factor.anchor)
        residuals = training.residuals(predictive_slopes(training), held_out)
        shares = ratio(residuals, whole.norm[folds.group, -1:])
        sse = np.bincount(folds.group, np.vecdot(shares, shares), len(whole))
        cv_r2 = np.where(whole.explainable & (folds.count() > 1), 1 - sse, np.nan)
        return tidy((len(whole),), {"cv_r2": cv_r2})

    return Statistic(readings.cells, solve, {"cv_r2": FLOAT})
