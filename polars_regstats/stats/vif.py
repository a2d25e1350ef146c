"""Variance inflation: how far the other features determine each one."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_regstats.scan import readings
from polars_regstats.solve.dependence import Dependence
from polars_regstats.solve.inflation import inflation
from polars_regstats.solve.model import Model
from polars_regstats.stats.report import BOOLEAN, COUNT, FLOAT, TEXT, Statistic, tidy


def vif() -> Statistic[Model]:
    """Fox and Monette's GVIF, which for a single term is 1/(1 - R²)."""

    def solve(model: Model) -> pl.DataFrame:
        dependence = Dependence.of(model.design)
        usable = model.usable[:, None]
        varies = model.per_feature(model.design.offered()) > 0
        columns = {
            "feature": model.labels,
            "vif": np.where(varies & usable, inflation(model, dependence), np.nan),
            "df": model.per_feature(model.listed),
            "aliased": np.where(usable, model.per_feature(dependence.fit.kept) == 0, np.nan),
        }
        return tidy(varies.shape, columns)

    solved = {"feature": TEXT, "vif": FLOAT, "df": COUNT, "aliased": BOOLEAN}
    return Statistic(readings.model, solve, solved)
