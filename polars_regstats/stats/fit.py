"""One least-squares fit for each group: its R², its summary and its coefficients."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.numeric.linalg import norms
from polars_regstats.request.options import check_share
from polars_regstats.solve.design import LeastSquares
from polars_regstats.solve.model import Model
from polars_regstats.stats import tails
from polars_regstats.stats.report import COUNT, FLOAT, NAMES, TEXT, Statistic, name_lists, tidy


def score(name: str) -> Statistic[Model]:
    """One formula of the fit: `r2` or `adj_r2`."""

    def compute(model: Model) -> pl.DataFrame:
        value = model.fit_frame().select(getattr(model.formulas, name)).to_series()
        return tidy((len(model),), {name: value})

    return Statistic([(name, FLOAT)], compute)


def summary() -> Statistic[Model]:
    """What R's `summary(lm)` says of the model as a whole."""
    columns = {
        **dict.fromkeys(["n", "n_dropped"], COUNT),
        **dict.fromkeys(["r2", "adj_r2", "sst", "ssr", "sse", "sigma"], FLOAT),
        **dict.fromkeys(["df_model", "df_resid"], COUNT),
        **dict.fromkeys(["f", "p_value", "aic", "bic"], FLOAT),
        **dict.fromkeys(["features", "aliased"], NAMES),
        "status": TEXT,
    }

    def compute(model: Model) -> pl.DataFrame:
        fit, of = model.design.fit(), model.formulas
        features, aliased = _names(model, fit)
        frame = model.fit_frame(fit).with_columns(
            **of.named("r2", "adj_r2", "sst", "ssr", "sse", "sigma", "df_model", "df_resid"),
            **of.named("f", "aic", "bic", "status"),
            n_dropped=pl.Series(model.factor.rows - model.factor.n),
            features=features,
            aliased=aliased,
        )
        return with_p_value(frame).with_row_index("group").select("group", *columns)

    return Statistic(list(columns.items()), compute)


def with_p_value(frame: pl.DataFrame) -> pl.DataFrame:
    """Add the p-value of `f`, on `df_model` and `df_resid` degrees of freedom."""
    tail = tails.f_upper(*(frame[name].to_numpy() for name in ("f", "df_model", "df_resid")))
    return frame.with_columns(p_value=pl.Series(tail, nan_to_null=True))


def coefficients(confidence: float) -> Statistic[Model]:
    """Each term's estimate, with its test and its interval."""
    check_share("confidence", confidence, ends=False)
    floats = ("estimate", "std_error", "t", "p_value", "ci_low", "ci_high")

    def compute(model: Model) -> pl.DataFrame:
        fit, of = model.design.fit(), model.formulas
        residual = model.fit_frame(fit).select(of.sigma, df=pl.when(of.testable).then(of.df_resid))
        sigma, df = (column.to_numpy()[:, None] for column in residual)
        estimate, spread = estimates(model, fit)
        std_error = sigma * spread
        t = np.where(df > 0, estimate / std_error, np.nan)
        margin = tails.t_critical(confidence, df) * std_error
        values = [
            estimate,
            std_error,
            t,
            tails.t_two_sided(t, df),
            estimate - margin,
            estimate + margin,
        ]
        terms = {"term": ["(intercept)", *model.names]}
        frame = tidy(estimate.shape, terms | dict(zip(floats, values, strict=True)))
        return frame.filter(np.c_[np.full(len(model), of.intercept), model.listed].ravel())

    return Statistic([("term", TEXT), *((name, FLOAT) for name in floats)], compute)


def estimates(model: Model, fit: LeastSquares) -> tuple[Array, Array]:
    """The intercept and the slopes in the data's units, and their standard errors over sigma."""
    slopes, duals = fit.slopes(), fit.duals()
    x_norm, y_norm = model.norm[:, :-1], model.norm[:, -1:]
    centre = ratio(model.mean[:, :-1], x_norm)
    intercept = model.mean[:, -1] - np.vecdot(slopes, centre) * y_norm[:, 0]
    leverage = np.hypot(model.factor.weight**-0.5, norms((centre[:, None] @ duals)[:, 0], axis=1))
    x_norm = np.where(fit.kept, x_norm * model.unit[:-1], np.nan)
    estimate = np.c_[intercept, slopes * y_norm / x_norm] * model.unit[-1]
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
