"""R² on rows that the model was not fitted to: by cross-validation, or of given predictions."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_regstats.formulas import Formulas
from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import ratio
from polars_regstats.numeric.linalg import norms
from polars_regstats.request.job import Job
from polars_regstats.scan import fits
from polars_regstats.solve.folds import Folds
from polars_regstats.state.factor import Factor
from polars_regstats.stats.report import FIT_FRAME, FLOAT, Statistic, tidy


def cross_validate() -> Statistic[Folds]:
    """The R² of each fold's rows, as predicted from the other folds."""

    def solve(folds: Folds) -> pl.DataFrame:
        return tidy((len(folds.whole),), {"cv_r2": folds.r2()})

    return Statistic(fits.folds, solve, {"cv_r2": FLOAT})


def holdout(job: Job) -> Statistic[Factor]:
    """1 - SSE/SST and √(SSE/Σw), for a job whose one feature is the residual."""

    def solve(factor: Factor) -> pl.DataFrame:
        spread, mean = factor.centred()
        # Each group has two variables, the residual e and the target, whose `norm` is √SST.
        residual_norm, norm = norms(spread, axis=1).T
        residual_mean, _ = (anchor.value(factor.anchor) + mean).T
        root_weight = np.sqrt(factor.weight)
        # SSE = Σw·e² = Σw·(e - ē)² + ē²·Σw
        root_sse = np.hypot(residual_norm, root_weight * residual_mean)
        fit = {"n": factor.n, "norm": norm, "finite": ~factor.infinite.any(axis=1)}
        fit |= {"sse": ratio(root_sse, norm) ** 2, "rmse": root_sse / root_weight}
        return tidy(norm.shape, fit)

    solved = {name: FIT_FRAME[name] for name in ("n", "sse", "norm", "finite")} | {"rmse": FLOAT}
    formulas = {
        "n": pl.col("n"),
        "r2": Formulas(intercept=True, min_samples=job.min_samples).r2_score,
        "rmse": pl.when("finite").then("rmse"),
    }
    return Statistic(fits.factor, solve, solved, formulas)
