"""One fit for each group: a figure of it, or the residual of each of its rows.

A formula's `name` is an attribute of `Formulas`, an expression over the *fit frame*, which has a
row of sums for each fit. A *run* is the rows of one group, and a *block* some runs padded to one
length. A column's *anchor* is one of its own values, subtracted so that a large offset cancels.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from polars_regstats.columnwise.groups import (
    Argument,
    Groups,
    flattened,
    floats,
    for_each_target,
    on_groups,
    typed,
    with_types,
)
from polars_regstats.formulas import Formulas
from polars_regstats.native.rows import as_number
from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.numeric.linalg import norms
from polars_regstats.request.columns import (
    Column,
    ordinal,
    present,
)
from polars_regstats.request.options import IntoColumn, IntoColumns, check_count
from polars_regstats.scan.blocks import Block, blocks_of
from polars_regstats.scan.levels import TwoClasses
from polars_regstats.scan.pairs import pair_sums_of
from polars_regstats.scan.table import summarised
from polars_regstats.scan.workers import Workers
from polars_regstats.solve.folds import predictive_slopes
from polars_regstats.solve.model import Model


def aggregate(
    name: str,
    target: pl.Expr,
    features: Iterable[IntoColumns],
    weights: IntoColumn | None,
    min_samples: int,
) -> pl.Expr:
    """The formula `name`, for the fit of each group."""
    check_count("min_samples", min_samples, 1)
    items = flattened(features)
    is_fit = name in ("r2", "adj_r2")

    def plan(y: Column) -> pl.Expr:
        compute = partial(_compute, name, min_samples)
        if is_fit:
            y = replace(y, is_binary=False)  # R² takes any number of classes
        return on_groups(y, items, compute, weights=weights, single=not is_fit, levels=is_fit)

    return for_each_target(target, items, plan, fit=is_fit)


def spearman(target: pl.Expr, other: IntoColumn, min_samples: int) -> pl.Expr:
    """Pearson's r of the ranks, among each group's rows that are complete in both."""
    check_count("min_samples", min_samples, 1)

    items = flattened([other])

    def plan(target_as_given: Column, arguments: list[Argument]) -> pl.Expr:
        y = ordinal(target_as_given).as_target()
        x = ordinal(arguments[0].only_column(beside=target_as_given))
        x.require_number("feature")
        # Text of two classes is ranked as a number for each class.
        if y.is_binary:
            flags = y.expr.map_batches(partial(_as_number, y), pl.Int8)
            y = Column(y.label, pl.Int8(), flags)
        complete = present(x.expr, x.dtype) & present(y.expr, y.dtype)
        # Rho is null with too few complete rows, or with ±inf in one of them.
        conditions = [complete.sum() >= min_samples]
        for column in (x, y):
            if column.dtype.is_float():
                conditions.append(column.expr.filter(complete).is_finite().all())
        x_ranks = as_number(x).filter(complete).rank()
        y_ranks = as_number(y).filter(complete).rank()
        rho = pl.corr(x_ranks, y_ranks).fill_nan(None).clip(-1, 1)
        return pl.when(*conditions).then(rho).alias(y.label)

    def with_target(expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        return with_types(items, partial(plan, typed(expr, dtype)))

    return target.pipe_with_dtype(with_target)


def _as_number(target: Column, names: pl.Series) -> pl.Series:
    return TwoClasses(target).encode(names)


def _compute(name: str, min_samples: int, groups: Groups) -> pl.Series:
    """The formula `name`, with one value for each group."""
    has_levels = bool(groups.coding.coded)  # some variable is categorical, and becomes indicators
    scores_predictions = name == "r2_score"  # that needs ‖y - x‖, which is read from a model
    if len(groups.features) > 1 or has_levels or scores_predictions:
        # Each model holds the fits of a few groups.
        return pl.concat(_of_model(name, model) for model, _ in groups.models(min_samples))
    # One numeric feature needs no matrix decomposition, which would be a call for each group.
    summarise = partial(pair_sums_of, targets=1, pairwise=False)
    sums = summarised(summarise, groups.numbers, groups.runs, size=1)  # one pair: x and y
    fit = sums.fit_frame(min_samples)  # each column is (groups, 1, 1)
    formula = getattr(Formulas(intercept=True, min_samples=min_samples), name)
    frame = pl.DataFrame({column: values.ravel() for column, values in fit.items()})
    return frame.select(formula).to_series()


def _of_model(name: str, model: Model) -> pl.Series:
    """The formula `name`, for each of a model's groups."""
    fit = model.fit_frame(model.design.fit())
    if name == "r2_score":
        # The feature is itself the prediction, so SSE is ‖y - x‖², here as a share of SST.
        fit["sse"] = ratio(_prediction_error(model), fit["norm"]) ** 2
    return pl.DataFrame(fit).select(getattr(model.formulas, name)).to_series()


def _prediction_error(model: Model) -> Array:
    """‖y - x‖ in each group, where the one feature x is a prediction of the target y.

    The factor's columns have the inner products of 1, x and y, each of the last two less its
    anchor. So the difference between the anchors is added back.
    """
    ones, predicted, actual = np.moveaxis(model.factor.chol, 2, 0)
    offset = anchor.difference_across(model.factor.anchor[:, 1], model.factor.anchor[:, 0])
    return norms(actual - predicted + ones * offset[:, None], axis=1)


def residuals(
    target: pl.Expr, features: Iterable[IntoColumns], weights: IntoColumn | None
) -> pl.Expr:
    """The target less its fitted value; as in R, a row of weight 0 has one too."""
    items = flattened(features)

    def plan(y: Column) -> pl.Expr:
        return on_groups(y, items, _residuals, weights=weights, per_row=floats, levels=True)

    return for_each_target(target, items, plan, fit=True)


def _residuals(groups: Groups) -> pl.Series:
    """Each row's residual in the fit of its group; null if the row or the fit is unusable."""
    out = np.empty(groups.runs.lengths.sum())
    coded = groups.coding.coded

    def fill(model: Model, slopes: Array, ids: Array, block: Block) -> None:
        """Write the residuals of a block's rows into `out`; `ids` are its groups in the model."""
        # The ones, and then each variable less its anchor: (1 + variables, groups, rows).
        rows = np.ones((1 + len(block.numbers.columns), *block.shape))
        block.measure(model.factor.anchor[ids], slice(None), rows[1:])
        codes = [block.take(block.numbers.columns[place][0]) for place in coded]
        # The residuals are (groups, rows, targets), with one target.
        values = model.residuals(slopes, np.moveaxis(rows, 0, -1), ids, codes)[..., 0]
        # Padding repeats a group's last row, so writing it again does no harm.
        out[block.rows] = np.where(model.usable[ids, None] & np.isfinite(values), values, np.nan)

    for model, runs in groups.models(min_samples=2):
        slopes = predictive_slopes(model)
        with Workers() as workers:
            for ids, block in blocks_of(runs, groups.numbers, state_size=0):
                workers.submit(partial(fill, model, slopes, ids, block))
    [has_gap] = Block.of_all(groups.numbers).incomplete
    out[has_gap] = np.nan
    if groups.numbers.weights is not None:
        out[np.isnan(groups.numbers.weights)] = np.nan
    return pl.Series(out, nan_to_null=True)
