"""Each term's estimate, with a classical or a robust standard error.

A *term* is a column of the design: a numeric feature, or the indicator of a level or of a feature's
gaps. `model.owner` gives each term's feature. The fit is of standardised columns, and `model.mean`
and `model.norm` lead back to the data's units. They are (groups, terms + 1), with the target last.
"""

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
        # Of the intercept and the terms, report all but fixed effects, which take in the intercept.
        reported = np.r_[job.intercept and not job.panel.absorbed, ~model.is_effect]
        estimate, loadings = (values[:, reported] for values in estimates(model, fit))
        # An estimate's standard error is ‖L‖·σ, for L its loadings; both are (groups, reported).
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
        # A group lists the intercept and its own terms: no reference level, and no absent one.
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
    # HAC's `time` is held as one of the clusters, so any beyond that came from `cluster`.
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
    The shapes are (groups, 1 + terms) and (groups, 1 + terms, basis vectors).
    """
    x_norm, y_norm = model.norm[:, :-1, None], model.norm[:, -1, None, None]
    # The estimates and the loadings are alike linear in the terms, so they go side by side. The
    # last axis is [estimate, loading on the intercept's basis vector, loadings on the terms'].
    no_loading = np.zeros_like(x_norm)
    slopes = ratio(np.c_[fit.slopes()[0, ..., None] * y_norm, no_loading, fit.r_inverse()], x_norm)
    # The intercept is ȳ - Σ βⱼx̄ⱼ, where ȳ has the loading 1/√Σw on the first basis vector.
    intercept = -model.mean[:, None, :-1] @ slopes
    intercept[:, 0, :2] += np.c_[model.mean[:, -1], model.factor.weight**-0.5]
    both = np.concatenate([intercept, slopes], axis=1)
    if model.spec.gaps:
        both += _zero_filling(model, fit) @ slopes
    is_estimable = np.c_[model.usable, fit.kept & model.usable[:, None]]
    estimate = np.where(is_estimable, both[..., 0], np.nan)
    return estimate, both[..., 1:]


def _zero_filling(model: Model, fit: LeastSquares) -> Array:
    """How the estimates change if the gaps of numeric features hold 0, and not their mean μ.

    With d the indicator of a feature's gaps, x₀ = x_μ - μ·d, so β·x_μ = β·x₀ + β·μ·d. Write d in
    the kept terms, as c + Σ aₖxₖ. Then the intercept gains β·μ·c, and term k's slope β·μ·aₖ.

    Gives the matrix M, (groups, 1 + terms, terms), for which those gains are M @ slopes.
    """
    groups, terms = len(model), len(model.owner)
    gappy = np.array(sorted(model.spec.gaps))  # the features that have an indicator of gaps
    value_term = np.searchsorted(model.owner, gappy)  # x is its feature's first term
    gap_term = value_term + 1  # and d is the next

    # The aₖ, (groups, terms, gappy). An aliased d has them from its regression on the kept terms,
    # which is exact. A kept d is simply 1 times itself.
    of_gaps = model.design.decompose(fit.kept, np.broadcast_to(gap_term, (groups, len(gappy))))
    standardised = of_gaps.r_inverse() @ of_gaps.coordinates
    if_aliased = ratio(standardised, model.norm[:, :-1, None]) * model.norm[:, None, gap_term]
    if_kept = np.arange(terms)[:, None] == gap_term
    a = np.where(fit.kept[:, None, gap_term], if_kept, if_aliased)
    c = model.mean[:, None, gap_term] - model.mean[:, None, :-1] @ a  # mean(d) - Σ aₖ·mean(xₖ)

    mu = anchor.value(model.factor.anchor)[:, None, gappy]  # the gaps were filled with the anchor
    change = np.zeros((groups, 1 + terms, terms))
    change[..., value_term] = np.concatenate([c, a], axis=1) * mu
    return change
