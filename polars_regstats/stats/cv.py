"""Cross-validated R², from one factor for each fold."""

from __future__ import annotations

import polars as pl

from polars_regstats.scan import readings
from polars_regstats.solve.folds import Folds
from polars_regstats.stats.report import FLOAT, Statistic, tidy


def cross_validate() -> Statistic[Folds]:
    """The R² of each fold's rows, as predicted from the other folds."""

    def solve(folds: Folds) -> pl.DataFrame:
        return tidy((len(folds.whole),), {"cv_r2": folds.r2()})

    return Statistic(readings.folds, solve, {"cv_r2": FLOAT})
