"""One least-squares fit for each group: its R², its summary and its coefficients."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_regstats.formulas import Formulas
from polars_regstats.native.fit import fit_frame
from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.numeric.linalg import norms
from polars_regstats.request.job import Job
from polars_regstats.request.options import check_share
from polars_regstats.scan import readings
from polars_regstats.solve.design import LeastSquares
from polars_regstats.solve.model import Model
from polars_regstats.stats import tails
from polars_regstats.stats.report import (
    COUNT,
    FIT_FRAME,
    FLOAT,
    NAMES,
    TEXT,
    Statistic,
    as_solved,
    name_lists,
    tidy,
)


def score(job: Job, name: str) -> Statistic[Model]:
    """One formula of the fit: `r2` or `adj_r2`."""

    def solve(model: Model) -> pl.DataFrame:
        return tidy((len(model),), model.fit_frame(model.design.fit()))

    formulas = Formulas(job.intercept, job.min_samples).named(name)
    return Statistic(readings.model, solve, FIT_FRAME, formulas, native=fit_frame)


def summary(job: Job) -> Statistic[Model]:
    """What R's `summary(lm)` says of the model as a whole."""

    def solve(model: Model) -> pl.DataFrame:
        fit = model.design.fit()
        features, aliased = _names(model, fit)
        more = {"rows": model.factor.rows, "features": features, "aliased": aliased}
        return tidy((len(model),), model.fit_frame(fit) | more)

    of = Formulas(job.intercept, job.min_samples)
    solved = FIT_FRAME | {"log_weight": FLOAT, "rows": COUNT, "features": NAMES, "aliased": NAMES}
    formulas = {
        "n": pl.col("n"),
        "n_dropped": pl.col("rows") - pl.col("n"),
        **of.named("r2", "adj_r2", "sst", "ssr", "sse", "sigma", "df_model", "df_resid", "f"),
        "p_value": tails.f_upper(of.f, of.df_model, of.df_resid),
        **of.named("aic", "bic"),
        **as_solved("features", "aliased"),
        "status": of.status,
    }
    return Statistic(readings.model, solve, solved, formulas)


def coefficients(job: Job, confidence: float) -> Statistic[Model]:
    """Each term's estimate, with its test and its interval."""
    check_share("confidence", confidence, ends=False)
    of = Formulas(job.intercept, job.min_samples)

    def solve(model: Model) -> pl.DataFrame:
        fit = model.design.fit()
        residual = pl.DataFrame(model.fit_frame(fit)).select(
            of.sigma, df=pl.when(of.testable).then(of.df_resid)
        )
        sigma, df = (column.to_numpy()[:, None] for column in residual)
        estimate, spread = estimates(model, fit)
        terms = {"term": ["(intercept)", *model.names], "estimate": estimate}
        frame = tidy(estimate.shape, terms | {"std_error": sigma * spread, "df": df})
        return frame.filter(np.c_[np.full(len(model), of.intercept), model.listed].ravel())

    estimate, std_error, df = pl.col("estimate"), pl.col("std_error"), pl.col("df")
    t, margin = (
        pl.when(df > 0).then(estimate / std_error),
        tails.t_critical(confidence, df) * std_error,
    )
    formulas = as_solved("term", "estimate", "std_error") | {
        "t": t,
        "p_value": tails.t_two_sided(t, df),
        "ci_low": estimate - margin,
        "ci_high": estimate + margin,
    }
    solved = {"term": TEXT, "estimate": FLOAT, "std_error": FLOAT, "df": FLOAT}
    return Statistic(readings.model, solve, solved, formulas)


def estimates(model: Model, fit: LeastSquares) -> tuple[Array, Array]:
    """The intercept and the slopes in the data's units, and their standard errors over sigma."""
    slopes, duals = fit.slopes(), fit.duals()
    x_norm, y_norm = model.norm[:, :-1], model.norm[:, -1:]
    centre = ratio(model.mean[:, :-1], x_norm)
    intercept = model.mean[:, -1] - np.vecdot(slopes, centre) * y_norm[:, 0]
    leverage = np.hypot(model.factor.weight**-0.5, norms((centre[:, None] @ duals)[:, 0], axis=1))
    x_norm = np.where(fit.kept, x_norm, np.nan)
    estimate = np.c_[intercept, slopes * y_norm / x_norm]
    estimate[~model.usable] = np.nan
    return estimate, np.c_[leverage, norms(duals, axis=2) / x_norm]


def _names(model: Model, fit: LeastSquares) -> tuple[pl.Series, pl.Series]:
    """The features in the fit; and what was left out, as a feature if whole, else by level."""
    used = model.per_feature(fit.kept) > 0
    partly = model.listed & ~fit.kept & used[:, model.owner]
    order = np.argsort(np.r_[np.arange(used.shape[1]), model.owner], kind="stable")
    names = model.labels + model.names
    aliased = np.c_[~used, partly][:, order] & model.usable[:, None]
    return (
        name_lists(model.labels, used | ~model.usable[:, None]),
        name_lists([names[place] for place in order], aliased),
    )
