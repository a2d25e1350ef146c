"""Each term's estimate, with a classical, White's or a clustered standard error."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.numeric.linalg import norms
from polars_regstats.numeric.tolerances import ACCURACY
from polars_regstats.request.job import Job
from polars_regstats.request.options import Vcov, check_choice, check_share
from polars_regstats.scan import readings
from polars_regstats.scan.meat import meat
from polars_regstats.solve.design import LeastSquares
from polars_regstats.solve.model import Model
from polars_regstats.solve.regression import Basis, Regression
from polars_regstats.stats import tails
from polars_regstats.stats.report import FLOAT, TEXT, Statistic, as_solved, tidy

INTERCEPT = "(intercept)"


def coefficients(job: Job, confidence: float, vcov: Vcov = "classical") -> Statistic[Regression]:
    """Each term's estimate, with its test and its interval."""
    check_share("confidence", confidence, ends=False)
    check_choice("vcov", vcov, Vcov)
    if job.cluster and vcov != "classical":
        problem = f"vcov={vcov!r} and `cluster` ask for different standard errors"
        raise ValueError(hinted(problem, "leave `vcov` out: clustered errors are robust too"))

    def solve(regression: Regression) -> pl.DataFrame:
        model, fit = regression.model, regression.model.design.fit()
        basis = Basis.of(fit)
        estimate, loadings = estimates(model, fit, basis)
        df_resid = np.where(model.usable, model.design.df_total - fit.rank, 0)
        variance, df = _variance(job, vcov, regression, fit, basis, loadings, df_resid)
        error = norms(loadings, axis=2) * np.sqrt(variance.clip(0)) * model.norm[:, -1:]
        columns = {
            "term": [INTERCEPT, *model.names],
            "estimate": estimate,
            "std_error": np.where((df > 0)[:, None] & ~np.isnan(estimate), error, np.nan),
            "df": np.where((df > 0) & (fit.sse > 0), df, np.nan)[:, None],
        }
        reported = np.c_[np.full(len(model), job.intercept and not job.absorb), model.listed]
        return tidy(estimate.shape, columns).filter(reported.ravel())

    estimate, std_error, df = pl.col("estimate"), pl.col("std_error"), pl.col("df")
    t = pl.when(df > 0).then(estimate / std_error)
    margin = tails.t_critical(confidence, df) * std_error
    formulas = as_solved("term", "estimate", "std_error") | {
        "t": t,
        "p_value": tails.t_two_sided(t, df),
        "ci_low": estimate - margin,
        "ci_high": estimate + margin,
    }
    solved = {"term": TEXT, "estimate": FLOAT, "std_error": FLOAT, "df": FLOAT}
    return Statistic(readings.regression, solve, solved, formulas, at_once=vcov != "classical")


def estimates(model: Model, fit: LeastSquares, basis: Basis) -> tuple[Array, Array]:
    """The intercept and the slopes; and the *loadings* L, for which their errors are L·Qᵀe."""
    x_norm, y_norm = model.norm[:, :-1, None], model.norm[:, -1, None, None]
    # The estimates and the loadings are alike linear in the terms, so they go side by side.
    no_loading = np.zeros_like(x_norm)
    slopes = ratio(np.c_[basis.slopes[..., None] * y_norm, no_loading, basis.duals], x_norm)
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
    recipe = ratio(others.duals() @ others.coordinates, model.norm[:, :-1, None])
    itself = np.arange(len(model.owner))[:, None] == terms + 1
    recipe = np.where(fit.kept[:, None, terms + 1], itself, recipe * model.norm[:, None, terms + 1])
    constant = model.mean[:, None, terms + 1] - model.mean[:, None, :-1] @ recipe
    out = np.zeros((len(model), 1 + len(model.owner), len(model.owner)))
    filling = anchor.value(model.factor.anchor)[:, None, numbers]
    out[..., terms] = np.concatenate([constant, recipe], axis=1) * filling
    return out


def _variance(
    job: Job,
    vcov: Vcov,
    regression: Regression,
    fit: LeastSquares,
    basis: Basis,
    loadings: Array,
    df_resid: Array,
) -> tuple[Array, Array]:
    """The variance of Qᵀe along each estimate's loadings, in SSTs; and the degrees of freedom."""
    if vcov == "classical" and not job.cluster:
        return (fit.sse / df_resid)[:, None], df_resid
    n, direction = regression.model.factor.n, ratio(loadings, norms(loadings, axis=2)[..., None])

    def along(matrix: Array) -> Array:
        return np.asarray(np.vecdot(direction @ matrix, direction) * (fit.sse > 0)[:, None])

    if job.cluster:
        matrix, count, nested = regression.clustered(basis)
        # As in fixest, keys that are nested in the clusters cost no more than one intercept.
        left = np.where(nested & bool(job.absorb), n - 1 - fit.rank, df_resid)
        factor = count / (count - 1) * (n - 1) / left
        return along(matrix) * factor[:, None], np.where(df_resid > 0, count - 1, 0)
    found = meat(job, regression, basis, {"HC2": 1, "HC3": 2}.get(vcov, 0))
    variance = along(found.matrix) * ((n / df_resid)[:, None] if vcov == "HC1" else 1)
    return np.where(along(found.blind) > ACCURACY, np.nan, variance), df_resid
