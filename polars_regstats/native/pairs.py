"""Correlation and covariance matrices, as plans of native Polars expressions.

A *cell* is the entry for variables i and j. It is *trusted* if the bound on its rounding is within
the promised accuracy. A variable's *size* is max|x|, its *range* is max - min, and its *count* is
its rows that are used. Weights are *moderate* if they cannot push a product out of range. `ddof` is
None where Pearson's r is wanted.
"""

from __future__ import annotations

from functools import partial

import polars as pl

from polars_regstats.formulas import covariance_divisor, pearson_r
from polars_regstats.native.rows import Extent, NativePlan, Rows, count, in_range, moderate
from polars_regstats.numeric.tolerances import ACCURACY, EPSILON
from polars_regstats.request import limits
from polars_regstats.request.job import Job


def matrix(job: Job, ddof: int | None = None) -> NativePlan:
    """Each group's covariances or, without `ddof`, Pearson's r; null where not `trusted`."""
    if not job.targets:
        limits.NATIVE_COLUMNS.check(len(job.columns))
    limits.NATIVE_PAIRS.check(len(job.columns) * len(job.across))
    rows = Rows(job)
    # The variables down the matrix, and across it: the targets, or else the same ones.
    down = range(len(job.columns))
    across = range(len(job.columns), len(job.variables)) or down
    ddof = None if ddof is None else int(ddof)
    # Without targets the matrix is symmetric, so its upper triangle is enough.
    pairs = {(i, j): _Pair(rows, i, j, ddof) for i in down for j in across if job.targets or i <= j}
    sums = {f"count{i}": count(rows.value(i).is_not_null()) for i in range(len(job.variables))}
    for pair in pairs.values():
        sums |= pair.sums()
    return NativePlan(rows.aggregate(sums), partial(_solved, rows, pairs, across))


def _solved(
    rows: Rows, pairs: dict[tuple[int, int], _Pair], across: range, frame: pl.LazyFrame
) -> pl.LazyFrame:
    """Turn each group's row of aggregates into the rows of its matrix."""
    job = rows.job
    down = range(len(job.columns))
    frame = frame.with_columns(
        **{f"size{i}": Extent(i).size for i in range(len(job.variables))},
        **{f"range{i}": Extent(i).range for i in range(len(job.variables))},
    )
    frame = frame.with_columns(pair.trusted().alias(f"trusted{pair}") for pair in pairs.values())
    frame = frame.with_columns(pair.value().alias(f"value{pair}") for pair in pairs.values())
    # Each column of the matrix is one list for each group, which is then exploded into rows.
    cells = {
        f"m{place}": pl.concat_list(f"value{pairs[min(i, j), max(i, j)]}" for i in down)
        for place, j in enumerate(across)
    }
    labels = pl.lit([column.label for column in job.columns], pl.List(pl.String))
    trusted = pl.all_horizontal(f"trusted{pair}" for pair in pairs.values())
    lists = rows.in_order(
        frame.select(*job.key_names, "rows", "total", trusted=trusted, label=labels, **cells)
    )
    return lists.explode("label", *cells, empty_as_null=False)


class _Pair:
    """The expressions for one cell, over the rows that are complete for it."""

    def __init__(self, rows: Rows, i: int, j: int, ddof: int | None) -> None:
        self._rows, self._i, self._j, self._ddof = rows, i, j, ddof

    def __str__(self) -> str:
        return f"{self._i}_{self._j}"

    def sums(self) -> dict[str, pl.Expr]:
        """The aggregates that this cell needs, each named with the suffix "i_j"."""
        rows, weight = self._rows, self._rows.weight
        x, y = rows.value(self._i), rows.value(self._j)
        both = x.is_not_null() & y.is_not_null()
        sums = {"n": count(both)}
        if weight is not None:
            # A weighted covariance needs x, y and the weight to be null in the same rows.
            if rows.job.nulls == "pairwise":
                x, y, weight = (pl.when(both).then(value) for value in (x, y, weight))
            sums["cov"] = rows.covariance(x, y, weight)
            spreads = [rows.covariance(value, value, weight).sqrt() for value in (x, y)]
            sums["r"] = pearson_r(sums["cov"], *spreads)
            sums["weight"] = weight.sum()
            sums["cov_divisor"] = weight.sum() - (weight * weight).sum() / weight.sum()
            sums["moderate"] = moderate(weight)
        elif self._i != self._j:
            # sd(x)·sd(y) = cov/r, which is cheaper than two variances masked to the pair's rows.
            sums |= {"cov": rows.covariance(x, y, None), "r": pl.corr(x, y)}
        # On the diagonal r is 1, so only a covariance needs an aggregate.
        elif self._ddof is not None:
            sums["cov"] = rows.covariance(x, y, None)
        return {f"{name}{self}": value for name, value in sums.items()}

    def trusted(self) -> pl.Expr:
        """Whether the cell is known without arithmetic, or its rounding is within `ACCURACY`."""
        n = self._sum("n").cast(pl.Float64)
        cov = self._sum("cov")
        x_size, y_size = self._both("size")
        x_range, y_range = self._both("range")
        # The extents are of whole columns, so they describe the pair only if it has all their rows.
        has_all_rows = pl.all_horizontal(self._sum("n") == own for own in self._both("count"))
        # No arithmetic is needed for too few rows, a constant, or ±inf among the pair's own rows.
        is_trivial = pl.when(self._finite()).then(self._flat()).otherwise(has_all_rows)
        settled = ~self._enough() | is_trivial
        weighted = self._rows.weight is not None
        if self._i == self._j and self._ddof is None and not weighted:
            return settled | self._finite()  # on the diagonal r is 1, with no rounding

        sd_product = cov if self._i == self._j else cov / self._sum("r")  # sd(x)·sd(y)
        if not weighted:
            # If r = 0 that gives nothing, but a least and a greatest value make sd² ≥ range²/2n.
            floor = pl.when(has_all_rows).then(x_range * y_range / (2 * n))
            sd_product = pl.when(cov == 0).then(floor).otherwise(sd_product)
        # The error in r: each mean is rounded by ε·max|x|, and a sum of n values by about ε·√n.
        error = EPSILON * ((x_size * y_range + y_size * x_range) / sd_product + n.sqrt())
        # Within these ranges even the product of two variances, a fourth power, is in range.
        no_overflow = in_range(sd_product) & pl.all_horizontal(
            x_range.is_between(1e-70, 1e70), y_range.is_between(1e-70, 1e70)
        )
        if weighted:
            no_overflow &= self._sum("moderate")
            if self._ddof:
                # The divisor Σw - Σw²/Σw cancels where one weight dominates.
                error += EPSILON * self._sum("weight") / self._sum("cov_divisor").abs()
            settled &= self._sum("moderate") | ~self._enough()
        # The error is an estimate, so it must be within `ACCURACY` with a safety factor of 8.
        return (settled | (no_overflow & (8 * error < ACCURACY))).fill_null(False)

    def value(self) -> pl.Expr:
        """Pearson's r or the covariance; null where it is undefined or not trusted."""
        defined = pl.col(f"trusted{self}") & self._enough() & self._finite()
        if self._ddof is None:
            r = pl.lit(1.0) if self._i == self._j else self._sum("r").clip(-1, 1)
            return pl.when(defined & ~self._flat()).then(r)
        n = self._sum("n").cast(pl.Float64)
        if self._rows.weight is None:
            weight = n
            cov_divisor = n - 1
        else:
            weight = self._sum("weight")
            # For a single row Σw - Σw²/Σw is 0, but rounding might leave a little.
            cov_divisor = pl.when(n > 1).then(self._sum("cov_divisor")).otherwise(0)
        divisor = covariance_divisor(weight, cov_divisor, self._ddof)
        # The aggregate is Sxy/Σw; rescale it to Sxy/divisor. A constant gives exactly 0.
        cov = pl.when(self._flat()).then(0.0).otherwise(self._sum("cov") * (weight / divisor))
        return pl.when(defined & (divisor > 0)).then(cov)

    def _sum(self, name: str) -> pl.Expr:
        """One of this pair's aggregates."""
        return pl.col(f"{name}{self}")

    def _both(self, name: str) -> list[pl.Expr]:
        """An aggregate of a single variable, for x and for y."""
        return [pl.col(f"{name}{position}") for position in (self._i, self._j)]

    def _enough(self) -> pl.Expr:
        return self._sum("n") >= self._rows.job.min_samples

    def _finite(self) -> pl.Expr:
        return pl.all_horizontal(size.is_finite() for size in self._both("size"))

    def _flat(self) -> pl.Expr:
        """Whether x or y is certainly constant on the pair's rows."""
        return Extent(self._i).constant | Extent(self._j).constant | (self._sum("n") == 1)
