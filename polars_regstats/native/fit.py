"""The fit frame, as a plan of native Polars expressions.

The *fit frame* has a row for each group, with the n, rank and sums of squares that the formulas
read. A row is *trusted* if the bound on its rounding is within the promised accuracy. The features
are variables 0 to `last` - 1, and the target is variable `last`. A variable's *size* is max|x|.
Weights are *moderate* if they cannot push a product out of range.
"""

from __future__ import annotations

from functools import lru_cache, partial
from itertools import combinations_with_replacement

import polars as pl

from polars_regstats.errors import ColumnTypeError, hinted
from polars_regstats.native.rows import Extent, NativePlan, Rows, count, in_range, moderate
from polars_regstats.numeric.tolerances import EPSILON
from polars_regstats.request import limits
from polars_regstats.request.job import Job
from polars_regstats.solve.elimination import Values, eliminate


def native_fit(job: Job) -> NativePlan:
    """The fit frame, null where it is not `trusted`; and the counts for a `RowLossWarning`."""
    _require_fitting(job)
    rows = Rows(job)
    last = len(job.columns)  # the target's position
    variables = range(last + 1)
    cells = list(combinations_with_replacement(variables, 2))  # the upper triangle, i ≤ j
    sums = {
        f"cov{i}_{j}": rows.covariance(rows.value(i), rows.value(j), rows.weight) for i, j in cells
    }
    sums["n"] = count(rows.value(last).is_not_null())
    if not job.intercept:
        # Moments about 0 need the means as well as the covariances.
        sums |= {f"mean{i}": rows.mean(rows.value(i), rows.weight) for i in variables}
    if job.weights:
        sums |= {"moderate": moderate(pl.col("w")), "heaviest": pl.col("w").max()}
    loss = {}
    if job.on_row_loss != "accept" and job.kernel == "auto":
        # Of the rows that have a target, how many each feature's missing values cost.
        loss = {f"gaps{i}": count(rows.present(last) & ~rows.present(i)) for i in range(last)}
        loss["offered"] = count(rows.present(last))
    return NativePlan(rows.aggregate(sums | loss), partial(_solved, rows, list(loss)))


def _solved(rows: Rows, loss: list[str], frame: pl.LazyFrame) -> pl.LazyFrame:
    """Turn each group's aggregates into its row of the fit frame, keeping the `loss` counts."""
    job = rows.job
    for stage in _stages(len(job.columns), job.intercept, bool(job.weights), job.min_samples):
        frame = frame.with_columns(stage)
    counts = *job.key_names, "rows", "total", "trusted", *loss, "n", "rank", "finite"
    return rows.in_order(
        frame.select(*counts, pl.when("trusted").then(pl.col("ssr", "sse", "norm")))
    )


@lru_cache(maxsize=16)
def _stages(last: int, intercept: bool, weighted: bool, min_samples: int) -> list[list[pl.Expr]]:
    """Eliminate on each group's covariances, with a bound on how far rounding has moved those.

    Each stage is one `with_columns`. The target is variable number `last`.
    """
    variables = range(last + 1)
    stages = []
    cells = list(combinations_with_replacement(variables, 2))

    def stage(values: Values) -> Values:
        """Compute these values as columns, and give expressions that read them."""
        stages.append([value.alias(name) for name, value in values.items()])
        return {name: pl.col(name) for name in values}

    extents = [Extent(i) for i in variables]
    per_variable = {f"size{i}": extents[i].size for i in variables}
    for i, extent in enumerate(extents):
        # Without an intercept, a constant is a real term unless it is 0.
        per_variable[f"varies{i}"] = ~extent.constant if intercept else extent.size > 0
    stage(per_variable)
    sizes = [pl.col(f"size{i}") for i in variables]
    varies = [pl.col(f"varies{i}") for i in variables]

    # Without an intercept the moments are about 0: E[xy] = cov(x, y) + x̄ȳ.
    moments = {}
    for i, j in cells:
        moment = pl.col(f"cov{i}_{j}")
        if not intercept:
            moment += pl.col(f"mean{i}") * pl.col(f"mean{j}")
        moments[f"cov{i}_{j}"] = pl.when(varies[i] & varies[j]).then(moment).otherwise(0.0)
    stage(moments)
    covariance = {(i, j): pl.col(f"cov{i}_{j}") for i, j in cells}

    # A mean is rounded by ε·max|x|, which moves a variance by a share ε·max|x|·sd/var of itself.
    # Weighted covariances are made of unweighted ones, whose sd only the range bounds.
    mean_errors = []
    for i in variables:
        variance = covariance[i, i]
        sd = variance.sqrt()
        if weighted:
            sd = pl.max_horizontal(extents[i].range, sd)
        share = sizes[i] * (sd / variance)
        mean_error = pl.when(in_range(variance)).then(share).otherwise(float("inf"))
        mean_errors.append(pl.when(varies[i]).then(mean_error).otherwise(0.0))
    n = pl.col("n")
    # A sum of n values adds about ε·√n.
    error = EPSILON * (pl.sum_horizontal(mean_errors) + n.sqrt())
    finite = pl.all_horizontal(size.is_finite() for size in sizes)
    if weighted:
        finite &= pl.col("heaviest").fill_null(1).is_finite()
        error = pl.when("moderate").then(error).otherwise(float("inf"))
    bounds = stage({"error": error, "df_total": n - int(intercept), "finite": finite})

    fit, _ = eliminate(covariance, varies[:last], bounds["df_total"], bounds["error"], stage)
    # A fit that is undefined has no digits to lose, so it counts as trusted.
    undefined = (n < min_samples) | ~pl.col("finite") | ~varies[last]
    fit["trusted"] = undefined | (fit["trusted"] & pl.col("error").is_finite()).fill_null(False)
    stage(fit | {"norm": (covariance[last, last] * n).sqrt()})
    return stages


def _require_fitting(job: Job) -> None:
    """Refuse a job that expressions cannot fit: too wide, or with levels."""
    limits.NATIVE_COLUMNS.check(len(job.variables))
    if job.nulls == "level":
        raise ValueError(hinted("kernel='expr' takes no nulls='level'", limits.NATIVE_COLUMNS.hint))
    for column in job.columns:
        if column.has_levels:
            problem = f"feature {column.label!r} is {column.dtype}, but kernel='expr' takes numbers"
            raise ColumnTypeError(hinted(problem, limits.NATIVE_COLUMNS.hint))
