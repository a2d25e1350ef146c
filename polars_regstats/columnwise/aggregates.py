"""One value for each group: natively for one plain feature, and else from a factor."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np
import polars as pl

from polars_regstats.columnwise.groups import (
    Groups,
    flattened,
    for_each_target,
    on_groups,
    typed,
)
from polars_regstats.formulas import Formulas, sums_from_r
from polars_regstats.native.rows import as_number
from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.numeric.linalg import norms
from polars_regstats.request.columns import Column, literal, ordinal, present, require_one
from polars_regstats.request.options import IntoColumn, IntoColumns, check_count
from polars_regstats.scan.classes import TwoClasses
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
    items, is_fit = flattened(features), name in ("r2", "adj_r2")

    def plan(y: Column) -> pl.Expr:
        compute = partial(_of_factor, name, min_samples)
        general = on_groups(y, items, compute, weights=weights, single=not is_fit, levels=is_fit)
        first = items[0]
        several = isinstance(first, pl.Expr) and first.meta.has_multiple_outputs()
        if weights is not None or len(items) > 1 or several or y.is_binary:
            return general

        def choose(expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
            x = typed(expr, dtype)
            x.require_number("feature", or_levels=is_fit)
            parts = anchor.parts([x.dtype, y.dtype])
            # Natively, a long integer less a float would be rounded first.
            rounds = name == "r2_score" and parts > 1 and x.dtype.is_float() != y.dtype.is_float()
            return (
                general
                if rounds or parts > 2 or x.has_levels
                else _natively(name, x, y, min_samples)
            )

        return literal(first).pipe_with_dtype(choose)

    return for_each_target(target, items, plan, fit=is_fit)


def spearman(target: pl.Expr, other: IntoColumn, min_samples: int) -> pl.Expr:
    """Pearson's r of the ranks, among each group's rows that are complete in both."""
    check_count("min_samples", min_samples, 1)

    def plan(inputs: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        y, *others = (typed(*given) for given in inputs)
        y, x = ordinal(y).as_target(), ordinal(require_one("other", others))
        x.require_number("feature")
        if y.is_binary:
            flags = y.expr.map_batches(partial(_as_number, y), pl.Int8)
            y = Column(y.label, pl.Int8(), flags)
        both = present(x.expr, x.dtype) & present(y.expr, y.dtype)
        finite = (c.expr.filter(both).is_finite().all() for c in (x, y) if c.dtype.is_float())
        r = pl.corr(*(as_number(c).filter(both).rank() for c in (x, y))).fill_nan(None).clip(-1, 1)
        return pl.when(both.sum() >= min_samples, *finite).then(r).alias(y.label)

    return target.pipe_with_dtype(lambda y, _: pl.pipe_with_dtype([y, literal(other)], plan))


def _as_number(target: Column, names: pl.Series) -> pl.Series:
    return TwoClasses(target).encode(names)


def _natively(name: str, x: Column, y: Column, min_samples: int) -> pl.Expr:
    """Map each column onto 0 to 1 first: an offset cancels, and no square overflows."""
    exact = anchor.parts([x.dtype, y.dtype]) > 1
    x_value, y_value = (_wide(column, exact) for column in (x, y))
    both = x_value.is_not_null() & y_value.is_not_null()
    x_value, y_value = (pl.when(both).then(value) for value in (x_value, y_value))
    x_range, y_range = ((v.max() - v.min()).cast(pl.Float64) for v in (x_value, y_value))
    x_unit = (x_value - x_value.min()).cast(pl.Float64) / _scale(x_range)
    y_unit = (y_value - y_value.min()).cast(pl.Float64) / _scale(y_range)

    fit = {"n": both.sum().cast(pl.Int64), "x_range": x_range, "y_range": y_range}
    if name == "r2_score":
        miss = (y_value - x_value).cast(pl.Float64) / _scale(y_range)
        fit["sse"] = (miss * miss).mean() / y_unit.var(ddof=0)
    else:
        fit["r"] = pl.corr(x_unit, y_unit)
    if name == "slope":
        fit |= {"x_sd": x_unit.std(), "y_sd": y_unit.std()}

    given = pl.element().struct.field
    r = given("r").fill_nan(0)
    derived = {
        "finite": given("x_range").is_finite() & given("y_range").is_finite(),
        "rank": (given("x_range") > 0).cast(pl.Int64),
        "norm": _scale(given("y_range")) * given("y_sd") if name == "slope" else given("y_range"),
        "x_norm": _scale(given("x_range")) * given("x_sd"),
        "r": r,
        "n": given("n"),
        **({"sse": given("sse")} if name == "r2_score" else sums_from_r(r)),
    }
    formula = getattr(Formulas(True, min_samples, derived.__getitem__), name)
    # A list of one struct gives the aggregates names, so that each is computed only once.
    named = pl.struct(value.alias(name) for name, value in fit.items())
    return pl.concat_list(named).list.eval(formula).list.first().alias(y.label)


def _scale(extent: pl.Expr) -> pl.Expr:
    """Polars divides by taking the reciprocal, which would overflow for a tinier extent."""
    return extent.clip(1e-300)


def _wide(column: Column, exact: bool) -> pl.Expr:
    """A type in which differences neither wrap nor round."""
    value = as_number(column)
    return (
        value.fill_nan(None)
        if column.dtype.is_float()
        else value.cast(pl.Int128 if exact else pl.Float64)
    )


def _of_factor(name: str, min_samples: int, groups: Groups) -> pl.Series:
    model = groups.model(min_samples)
    fit = model.fit_frame(model.design.fit())
    if name == "r2_score":
        fit["sse"] = ratio(_miss(model), fit["norm"]) ** 2
    return pl.DataFrame(fit).select(getattr(model.formulas, name)).to_series()


def _miss(model: Model) -> Array:
    """The norm of the target less the one feature."""
    ones, guess, actual = np.moveaxis(model.factor.chol, 2, 0)
    offset = anchor.difference_across(model.factor.anchor[:, 1], model.factor.anchor[:, 0])
    return norms(actual - guess + ones * offset[:, None], axis=1)
