"""What the native plans share: prepared rows, aggregates, and the bound on their rounding.

Variables are numbered in the job's order, and columns of the plan are named by that number:
`raw{i}` is variable i as a numeric column, `has{i}` whether it is present, and `used{i}` is null in
the rows left out. `given` is the weight as given, and `w` that of a row that is used. `low{i}` and
`high{i}` are the least and the greatest value used.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from polars_regstats.errors import hinted, missing_values, negative_weights, raise_if
from polars_regstats.numeric.tolerances import LARGEST_SQUARES, SMALLEST_SQUARES
from polars_regstats.request import text
from polars_regstats.request.columns import Column, present
from polars_regstats.request.job import Job


class NativePlan(NamedTuple):
    """The aggregates of each group, and the expressions that then solve them."""

    aggregates: pl.LazyFrame
    solve: Callable[[pl.LazyFrame], pl.LazyFrame]


def as_number(column: Column) -> pl.Expr:
    """Float64 for a float, and a physical number for time; integers keep all their digits."""
    if column.is_binary:
        return _second_class(column)
    if column.dtype.is_temporal():
        return column.expr.to_physical()
    if column.dtype == pl.Boolean:
        return column.expr.cast(pl.UInt8)
    return column.expr.cast(pl.Float64) if column.dtype.is_float() else column.expr


def _second_class(column: Column) -> pl.Expr:
    """The indicator of the greater of two classes. It needs the whole column, so cannot stream."""
    # Refuse more than two classes, and text that looks like mistyped numbers.
    names = column.expr.drop_nulls().unique()
    refused = names.len() > 2
    if column.dtype == pl.String:
        refused |= text.are_mostly_numbers(names)
    problem = f"target {column.label!r} is {column.dtype}, but a number or two classes are needed"
    message = pl.lit(hinted(problem, "pass kernel='auto', which shows how to convert it"))
    return pl.when(raise_if(refused, message)).then(column.expr == names.max()).cast(pl.UInt8)


def count(condition: pl.Expr) -> pl.Expr:
    """The rows where it holds, as Int64: Polars' own counts stop at 2³²."""
    return condition.cast(pl.UInt8).sum()


def in_range(variance: pl.Expr) -> pl.Expr:
    """Whether a variance has neither overflowed nor underflowed."""
    return variance.is_between(SMALLEST_SQUARES, LARGEST_SQUARES)


def moderate(weight: pl.Expr) -> pl.Expr:
    """Aggregate whether the weights are finite, and too mild to push a product out of range."""
    return (weight.min() > 1e-20) & (weight.max() < 1e20)


@dataclass(frozen=True)
class Extent:
    """The least and greatest value of a variable, once aggregated; these are exact."""

    position: int

    @property
    def constant(self) -> pl.Expr:
        """Whether it has one value, or none."""
        return pl.col(f"low{self.position}").eq_missing(pl.col(f"high{self.position}"))

    @property
    def size(self) -> pl.Expr:
        """Its greatest magnitude."""
        return pl.max_horizontal(*(end.abs() for end in self._ends())).fill_null(0)

    @property
    def range(self) -> pl.Expr:
        """A bound on any of its standard deviations, whatever the rows and the weights."""
        low, high = self._ends()
        return high - low

    def _ends(self) -> list[pl.Expr]:
        return [pl.col(f"{end}{self.position}").cast(pl.Float64) for end in ("low", "high")]


class Rows:
    """A job's rows under positional names, with whatever does not count made null."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.weight = pl.col("w") if job.weights else None

    def value(self, position: int) -> pl.Expr:
        """A variable as Float64."""
        if self.job.variables[position].dtype.is_float():
            return pl.col(f"used{position}")
        return pl.col(f"float{position}")

    def present(self, position: int) -> pl.Expr:
        """Whether a variable has a value, in a row that has a weight."""
        has = pl.col(f"has{position}")
        return has & (pl.col("given") > 0) if self.job.weights else has

    def covariance(self, x: pl.Expr, y: pl.Expr, weight: pl.Expr | None) -> pl.Expr:
        """The aggregate covariance at ddof=0, of values that are null in the same rows."""
        if weight is None:
            return x.var(ddof=0) if x.meta.eq(y) else pl.cov(x, y, ddof=0)
        # Polars has no weighted covariance, so build it from the stable unweighted one:
        # cov_w(x, y) = (cov(wx, y) - x̄_w·cov(w, y)) / w̄.
        moment = pl.cov(weight * x, y, ddof=0) - self.mean(x, weight) * pl.cov(weight, y, ddof=0)
        return moment / weight.mean()

    def mean(self, x: pl.Expr, weight: pl.Expr | None) -> pl.Expr:
        """The aggregate mean."""
        return x.mean() if weight is None else (weight * x).mean() / weight.mean()

    def aggregate(self, aggregates: dict[str, pl.Expr]) -> pl.LazyFrame:
        """A row for each group: the aggregates, and each `Extent`.

        A second read is compared with the number of `rows` and the `total` of the first variable.
        """
        job = self.job
        aggregates = aggregates | {
            # `has0` is never null, so this counts every row.
            "rows": count(pl.col("has0").is_not_null()),
            "total": pl.col("raw0").cast(pl.Float64).sum(),
        }
        for i in range(len(job.variables)):
            aggregates |= {
                f"low{i}": pl.col(f"used{i}").min(),
                f"high{i}": pl.col(f"used{i}").max(),
            }
        # Each error's message, and the aggregate that is true if it is to be raised.
        checks = {}
        if job.nulls == "raise":
            for i, column in enumerate(job.variables):
                checks[missing_values(column.label)] = ~pl.col(f"has{i}").all()
            if job.weights:
                checks[missing_values(job.weights.label)] = pl.col("given").is_null().any()
        if job.weights:
            checks[negative_weights(job.weights.label)] = pl.col("given").min() < 0
        aggregates |= {f"bad{i}": check for i, check in enumerate(checks.values())}

        rows = self._prepared()
        if job.keys:
            groups = rows.group_by(job.key_names).agg(**aggregates)
        else:
            groups = rows.select(**aggregates)
        for i, message in enumerate(checks):
            # The filter drops nothing; it is there to raise the error when the plan runs.
            groups = groups.filter(raise_if(pl.col(f"bad{i}"), pl.lit(message)))
        return groups

    def in_order(self, groups: pl.LazyFrame) -> pl.LazyFrame:
        """Sort the groups as every result is."""
        return groups.sort(self.job.key_names, nulls_last=True) if self.job.keys else groups

    def _prepared(self) -> pl.LazyFrame:
        """The keys and the columns below, each made in a separate step so that it is computed once.

        For variable i, `raw{i}` is its number, `has{i}` whether it is present, `used{i}` is null in
        the rows left out, and `float{i}` is that as Float64, if it was not. `given` is the weight,
        `counts` whether a row is used at all, and `w` the weight of such a row.
        """
        job = self.job
        variables = range(len(job.variables))
        inputs = {name: key.expr for name, key in zip(job.key_names, job.keys, strict=True)}
        has = {}
        for i, column in enumerate(job.variables):
            inputs[f"raw{i}"] = as_number(column)
            has[f"has{i}"] = present(pl.col(f"raw{i}"), column.dtype)
        # The conditions that a row must meet, whichever variable is read.
        shared = [] if job.nulls == "pairwise" else list(map(pl.col, has))
        if job.weights:
            inputs["given"] = as_number(job.weights).cast(pl.Float64).fill_nan(None)
            shared.append(pl.col("given") > 0)
        rows = job.frame.lazy().select(job.in_place(e.alias(n) for n, e in inputs.items()))
        rows = rows.with_columns(**has)
        if shared:
            rows = rows.with_columns(counts=pl.all_horizontal(shared))
        used = {"w": pl.when("counts").then("given")} if job.weights else {}
        for i in variables:
            # Pairwise, a value needs only itself and any weight; otherwise it needs a complete row.
            conditions = []
            if job.nulls == "pairwise":
                conditions.append(f"has{i}")
            if shared:
                conditions.append("counts")
            used[f"used{i}"] = pl.when(*conditions).then(f"raw{i}")
        not_floats = [i for i in variables if not job.variables[i].dtype.is_float()]
        floats = {f"float{i}": pl.col(f"used{i}").cast(pl.Float64) for i in not_floats}
        return rows.with_columns(**used).with_columns(**floats)
