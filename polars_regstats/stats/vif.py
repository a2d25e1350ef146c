"""Variance inflation: how far the other features determine each one."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.linalg import triangle
from polars_regstats.scan import readings
from polars_regstats.solve.dependence import Dependence, by_width
from polars_regstats.solve.model import Model
from polars_regstats.stats.report import BOOLEAN, COUNT, FLOAT, TEXT, Statistic, tidy


def vif() -> Statistic[Model]:
    """Fox and Monette's GVIF, which for a single term is 1/(1 - R²)."""

    def solve(model: Model) -> pl.DataFrame:
        dependence = Dependence.of(model.design)
        kept = dependence.fit.kept
        inflation = np.ones((len(model), len(model.labels)))
        for features, terms in by_width(model.owner, len(model.labels)):
            # det(C) for the feature's block of the correlations, times that for their inverse's.
            blocks = (model.design.matrix.mT[:, terms], dependence.duals[:, terms])
            inflation[:, features] = np.exp(sum(_log_volume(b, kept[:, terms]) for b in blocks))
        inflation = np.maximum(inflation, 1)
        inflation[model.per_feature(np.count_nonzero(dependence.null_space(), axis=2)) > 0] = np.inf
        usable = model.usable[:, None]
        varies = model.per_feature(model.design.offered()) > 0
        columns = {
            "feature": model.labels,
            "vif": np.where(varies & usable, inflation, np.nan),
            "df": model.per_feature(model.listed),
            "aliased": np.where(usable, model.per_feature(kept) == 0, np.nan),
        }
        return tidy(inflation.shape, columns)

    solved = {"feature": TEXT, "vif": FLOAT, "df": COUNT, "aliased": BOOLEAN}
    return Statistic(readings.model, solve, solved)


def _log_volume(vectors: Array, kept: Array) -> Array:
    """The log determinant of the inner products of the kept vectors."""
    spare = np.eye(kept.shape[-1]) * ~kept[..., None]
    r = triangle(np.concatenate([vectors * kept[..., None], spare], axis=-1).mT)
    return np.asarray(2 * np.log(np.abs(np.diagonal(r, axis1=-2, axis2=-1))).sum(axis=-1))
