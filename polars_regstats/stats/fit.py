"""Least-squares fits for each group: R², the summary, and a comparison of several models.

A *term* is a column of the design, and `model.owner` gives each term's feature. A term is *aliased*
if earlier ones determine it, and *kept* if it is fitted. An *effect* is a fixed effect, which is
fitted but not reported. The *fit frame* is the columns that `Formulas` reads.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from polars_regstats.formulas import Formulas, f_statistic
from polars_regstats.native.fit import native_fit
from polars_regstats.panel.first_read import Panel, panel
from polars_regstats.request.job import Job
from polars_regstats.scan import fits
from polars_regstats.solve.design import LeastSquares
from polars_regstats.solve.model import Model
from polars_regstats.stats import p_values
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

# Building the expressions takes longer than fitting a small table.
_formulas = lru_cache(Formulas)


def score(job: Job, name: str) -> Statistic[Model]:
    """One formula of the fit: `r2` or `adj_r2`."""

    def solve(model: Model) -> pl.DataFrame:
        return tidy((len(model),), model.fit_frame(model.design.fit()))

    formulas = _formulas(job.intercept, job.min_samples).named(name)
    return Statistic(fits.model, solve, FIT_FRAME, formulas, native=native_fit, is_fit=True)


def summary(job: Job) -> Statistic[Any]:
    """What R's `summary(lm)` says of the model as a whole."""

    def solve(source: Model | Panel) -> pl.DataFrame:
        model = source.model if isinstance(source, Panel) else source
        fit = model.design.fit()
        features, aliased = _names(model, fit)
        more = {"rows": model.factor.rows, "features": features, "aliased": aliased}
        return tidy((len(model),), model.fit_frame(fit) | more)

    of = _formulas(job.intercept, job.min_samples)
    solved = FIT_FRAME | {"log_weight": FLOAT, "rows": COUNT, "features": NAMES, "aliased": NAMES}
    within = {}
    if job.panel.absorbed:
        solved |= dict.fromkeys(["within_ssr", "within_sse", "within_norm"], FLOAT)
        # The within R² is the same formula, read from the `within_` columns where there are any.
        inner = replace(
            of, column=lambda c: pl.col(f"within_{c}" if f"within_{c}" in solved else c)
        )
        within = {"within_r2": inner.r2}
    formulas = {
        "n": pl.col("n"),
        "n_dropped": pl.col("rows") - pl.col("n"),
        **of.named("r2", "adj_r2"),
        **within,
        **of.named("sst", "ssr", "sse", "sigma", "df_model", "df_resid", "f"),
        "p_value": p_values.f_upper(of.f, of.df_model, of.df_resid),
        **of.named("aic", "bic"),
        **as_solved("features", "aliased"),
        "status": of.status,
    }
    return Statistic(
        panel if job.panel.absorbed else fits.model,
        solve,
        solved,
        formulas,
        at_once=bool(job.panel.absorbed),
    )


def _names(model: Model, fit: LeastSquares) -> tuple[pl.Series, pl.Series]:
    """The features in the fit; and what was left out, as a feature if whole, else by level."""
    used = model.per_feature(fit.kept) > 0  # (groups, features): those with a term in the fit
    partly = model.listed & ~fit.kept & used[:, model.owner]  # (groups, terms): their other terms
    # The names are all the features and then all the terms; `order` puts each term by its feature.
    order = np.argsort(np.r_[np.arange(used.shape[1]), model.owner], kind="stable")
    names = model.labels + model.names
    reported = np.array([not column.is_effect for column in model.spec.features], bool)
    # A group that cannot be fitted lists every feature, and none as aliased.
    aliased = np.c_[~used & reported, partly & ~model.is_effect][:, order] & model.usable[:, None]
    return (
        name_lists(model.labels, (used | ~model.usable[:, None]) & reported),
        name_lists([names[place] for place in order], aliased),
    )


def compare(job: Job, models: Mapping[str, list[str]]) -> Statistic[Model]:
    """A row for each model, with the F test against the one before it, if it contains that one.

    A model *contains* another if adding that one's features would not raise its rank.
    """
    labels = [column.label for column in job.columns]
    members = np.array([np.isin(labels, features) for features in models.values()])

    def solve(model: Model) -> pl.DataFrame:
        masks = members[:, model.owner]  # (models, terms)
        fits = [model.fit_frame(model.design.fit(mask)) for mask in masks]
        columns = {
            name: np.column_stack([fit[name] for fit in fits]) for name in solved if name in fits[0]
        }
        rank, sse = columns["rank"], columns["sse"]  # (groups, models)
        joint = rank.copy()  # the rank of each model together with the one before it
        for place, (before, mask) in enumerate(pairwise(masks), 1):
            if (before & ~mask).any():
                joint[:, place] = model.design.fit(before | mask).rank
        # The test's degrees of freedom; 0, for no test, in the first model and any not nested.
        contains_previous = joint == rank
        added = np.where(contains_previous, np.diff(rank, prepend=rank[:, :1]), 0)
        gain = -np.diff(sse, prepend=sse[:, :1])
        return tidy(
            rank.shape, columns | {"model": list(models), "added": added, "gain": gain.clip(0)}
        )

    of = _formulas(intercept=True, min_samples=job.min_samples)
    added = pl.col("added")
    f = f_statistic(pl.col("gain"), added, pl.col("sse"), of.df_resid)
    f = pl.when(added > 0, of.testable).then(f)
    solved = FIT_FRAME | {"log_weight": FLOAT, "model": TEXT, "added": COUNT, "gain": FLOAT}
    formulas = as_solved("model", "n") | of.named("df_model", "r2", "adj_r2", "aic", "bic")
    formulas |= {"f": f, "p_value": p_values.f_upper(f, added, of.df_resid)}
    return Statistic(fits.model, solve, solved, formulas)
