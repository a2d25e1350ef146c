"""Each term's estimate, with a classical or a robust standard error."""

from __future__ import annotations

from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.numeric.linalg import norms
from polars_regstats.panel.first_read import Panel, panel
from polars_regstats.panel.sandwich import residual_df, robust_variance
from polars_regstats.request.job import Job
from polars_regstats.request.options import Vcov, check_choice, check_count, check_share
from polars_regstats.scan import fits
from polars_regstats.solve.design import LeastSquares
from polars_regstats.solve.model import Model
from polars_regstats.stats import p_values
from polars_regstats.stats.report import FLOAT, TEXT, Statistic, as_solved, tidy

INTERCEPT = "(intercept)"


def coefficients(
    job: Job, confidence: float, vcov: Vcov = "classical", lags: int | None = None
) -> Statistic[Any]:
    """Each term's estimate, with its test and its interval."""
    check_share("confidence", confidence, ends=False)
    _check_errors(job, vcov, lags)
    is_robust = vcov != "classical" or bool(job.panel.clusters)

    def solve(source: Model | Panel) -> pl.DataFrame:
        model = source.model if isinstance(source, Panel) else source
        fit = model.design.fit()
        reported = np.r_[job.intercept and not job.panel.absorbed, ~model.is_effect]
        estimate, loadings = (values[:, reported] for values in estimates(model, fit))
        size = norms(loadings, axis=2)
        if isinstance(source, Panel) and is_robust:
            directions = ratio(loadings, size[..., None])
            variance, df = robust_variance(source, fit, directions, vcov, int(lags or 0))
        else:
            df = residual_df(model, fit)
            variance = (fit.sse / df)[:, None]
        df = np.where(model.usable, df, 0)
        error = size * np.sqrt(variance) * model.target_norm[:, None]
        columns = {
            "term": list(compress([INTERCEPT, *model.names], reported)),
            "estimate": estimate,
            "std_error": np.where((df > 0)[:, None] & ~np.isnan(estimate), error, np.nan),
            "df": np.where((df > 0) & (fit.sse > 0), df, np.nan)[:, None],
        }
        listed = np.c_[np.ones(len(model), bool), model.listed][:, reported]
        return tidy(estimate.shape, columns).filter(listed.ravel())

    estimate, std_error, df = pl.col("estimate"), pl.col("std_error"), pl.col("df")
    t = pl.when(df > 0).then(estimate / std_error)
    margin = p_values.t_critical(confidence, df) * std_error
    formulas = as_solved("term", "estimate", "std_error") | {
        "t": t,
        "p_value": p_values.t_two_sided(t, df),
        "ci_low": estimate - margin,
        "ci_high": estimate + margin,
    }
    solved = {"term": TEXT, "estimate": FLOAT, "std_error": FLOAT, "df": FLOAT}
    if is_robust or job.panel.absorbed:
        read = partial(panel, reads_again=is_robust)
        return Statistic(read, solve, solved, formulas, at_once=True)
    return Statistic(fits.model, solve, solved, formulas)


def _check_errors(job: Job, vcov: Vcov, lags: int | None) -> None:
    check_choice("vcov", vcov, Vcov)
    if len(job.panel.clusters) > bool(job.panel.time) and vcov != "classical":
        problem = f"vcov={vcov!r} and `cluster` ask for different standard errors"
        raise ValueError(hinted(problem, "leave `vcov` out: clustered errors are robust too"))
    if not (vcov == "HAC") == bool(job.panel.time) == (lags is not None):
        problem = "vcov='HAC', `time` and `lags` go together"
        hint = "pass all three; `lags` is how many times apart two errors may still be correlated"
        raise ValueError(hinted(problem, hint))
    if lags is not None:
        check_count("lags", lags, 0)


def estimates(model: Model, fit: LeastSquares) -> tuple[Array, Array]:
    """The intercept and the slopes; and the *loadings* L, for which their errors are L·Qᵀe.

    Q is an orthonormal basis of the intercept and the terms, and e holds the errors of the rows.
    """
    x_norm, y_norm = model.norm[:, :-1, None], model.norm[:, -1, None, None]
    # The estimates and the loadings are alike linear in the terms, so they go side by side.
    no_loading = np.zeros_like(x_norm)
    slopes = ratio(np.c_[fit.slopes()[0, ..., None] * y_norm, no_loading, fit.r_inverse()], x_norm)
    intercept = -model.mean[:, None, :-1] @ slopes
    intercept[:, 0, :2] += np.c_[model.mean[:, -1], model.factor.weight**-0.5]
    both = np.concatenate([intercept, slopes], axis=1)
    if model.spec.gaps:
        both += _zero_filling(model, fit) @ slopes
    estimate = np.where(np.c_[model.usable, fit.kept & model.usable[:, None]], both[..., 0], np.nan)
    return estimate, both[..., 1:]


def _zero_filling(model: Model, fit: LeastSquares) -> Array:
    """What each number's slope adds to each estimate, if its gaps hold 0 and not its mean μ.

    That takes μ·β from the rows of its indicator, which is a term, or a sum of earlier ones.
    """
    numbers = np.array(sorted(model.spec.gaps))
    terms = np.searchsorted(model.owner, numbers)
    gaps = np.broadcast_to(terms + 1, (len(model), len(terms)))
    others = model.design.decompose(fit.kept, gaps)
    recipe = ratio(others.r_inverse() @ others.coordinates, model.norm[:, :-1, None])
    itself = np.arange(len(model.owner))[:, None] == terms + 1
    recipe = np.where(fit.kept[:, None, terms + 1], itself, recipe * model.norm[:, None, terms + 1])
    constant = model.mean[:, None, terms + 1] - model.mean[:, None, :-1] @ recipe
    out = np.zeros((len(model), 1 + len(model.owner), len(model.owner)))
    filling = anchor.value(model.factor.anchor)[:, None, numbers]
    out[..., terms] = np.concatenate([constant, recipe], axis=1) * filling
    return out
