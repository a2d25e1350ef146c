"""The statistics that have two kernels: the native plan, and its second opinion from BLAS."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import polars as pl

from polars_regstats import execute as queries
from polars_regstats.errors import DataError, hinted
from polars_regstats.formulas import Formulas
from polars_regstats.native import fit as native_fit
from polars_regstats.native import pairs as native_pairs
from polars_regstats.native.choice import runs_natively
from polars_regstats.request.job import Job
from polars_regstats.request.options import Kernel
from polars_regstats.scan.row_loss import RowLoss
from polars_regstats.stats import correlation, fit
from polars_regstats.stats.report import Source, Statistic


def score(job: Job, kernel: Kernel, name: str) -> queries.Result:
    """`r2` or `adj_r2`."""
    statistic = fit.score(name)
    if not runs_natively(job, kernel, fit=True):
        return queries.run(job, queries.read_model, statistic)
    warns = job.warns_of_row_loss and kernel == "auto"
    value = pl.when("trusted").then(getattr(Formulas(job.intercept, job.min_samples), name))
    gaps = [f"gaps{i}" for i in range(len(job.columns))]
    groups = native_fit.fit_frame(job, count_gaps=warns).select(
        *job.key_names, "rows", "trusted", *(["offered", "n", *gaps] if warns else []), value=value
    )

    def report(groups: pl.LazyFrame) -> pl.LazyFrame:
        return groups.select(*job.key_names, "value")

    def inspect(groups: pl.DataFrame) -> None:
        if warns:
            offered, used, *counts = groups.select("offered", "n", *gaps).sum().row(0)
            by_column = Counter(
                {c.label: count for c, count in zip(job.columns, counts, strict=True)}
            )
            RowLoss(offered - used, by_column).warn(used)

    return _finish(job, kernel, groups, report, queries.read_model, statistic, inspect)


def pearson(job: Job, kernel: Kernel, label: str) -> queries.Result:
    """The matrix of Pearson's r."""
    read = queries.correlations(job, "pearson")
    return _matrix(job, kernel, native_pairs.correlations, read, correlation.r_matrix(job, label))


def covariance(job: Job, kernel: Kernel, label: str, ddof: int) -> queries.Result:
    """The matrix of covariances."""
    native = partial(native_pairs.covariances, ddof=ddof)
    return _matrix(
        job, kernel, native, queries.read_pairs, correlation.covariance(job, label, ddof)
    )


def _matrix(
    job: Job,
    kernel: Kernel,
    native: Callable[[Job], pl.LazyFrame],
    read: queries.Read[Source],
    statistic: Statistic[Source],
) -> queries.Result:
    if not runs_natively(job, kernel, fit=False):
        return queries.run(job, read, statistic)
    cells = [f"m{j}" for j in range(len(job.across))]
    groups = native(job).select(*job.key_names, "rows", "trusted", *cells)

    def report(groups: pl.LazyFrame) -> pl.LazyFrame:
        labels = pl.lit([column.label for column in job.columns], pl.List(pl.String))
        lists = groups.select(*job.key_names, labels.alias("label"), *cells)
        return lists.explode("label", *cells, empty_as_null=False)

    return _finish(job, kernel, groups, report, read, statistic, lambda _: None)


def _finish(
    job: Job,
    kernel: Kernel,
    groups: pl.LazyFrame,
    report: Callable[[pl.LazyFrame], pl.LazyFrame],
    read: queries.Read[Source],
    statistic: Statistic[Source],
    inspect: Callable[[pl.DataFrame], None],
) -> queries.Result:
    """Label a native plan's groups; under `auto`, first recompute those it cannot vouch for."""
    schema = statistic.schema(job)
    keys = [pl.nth(position) for position in range(len(job.keys))]

    def labelled(groups: pl.LazyFrame) -> pl.LazyFrame:
        ordered = groups.sort(keys, nulls_last=True) if keys else groups
        return report(ordered).select(pl.nth(i).alias(name) for i, name in enumerate(schema))

    def vouch(groups: pl.DataFrame) -> pl.DataFrame:
        inspect(groups)
        doubtful = groups.filter(~pl.col("trusted"))
        result = labelled(groups.lazy().filter("trusted")).collect(engine="in-memory")
        if doubtful.is_empty():
            return result
        redone, rows = _read_again(job, doubtful, read, statistic)
        if rows != doubtful["rows"].sum():
            # A query may give other rows each time, and an answer must come from one set of them.
            redone, rows = _read_again(job, None, read, statistic) if keys else (redone, rows)
            if not rows:
                problem = "this data needs a second read to be right, but the source is spent"
                raise DataError(hinted(problem, "pass kernel='blas', which reads it once"))
            return redone
        result = pl.concat([result, redone])
        return result.sort(keys, nulls_last=True, maintain_order=True) if keys else result

    plan = labelled(groups) if kernel == "expr" else groups.map_batches(vouch, schema=schema)
    return plan.collect() if isinstance(job.frame, pl.DataFrame) else plan


def _read_again(
    job: Job, groups: pl.DataFrame | None, read: queries.Read[Source], statistic: Statistic[Source]
) -> tuple[pl.DataFrame, int]:
    """The result for some groups or for all, by the BLAS kernel; and how many rows they had."""
    inputs = job.inputs
    names = [*job.key_names, *(f"c{i}" for i in range(len(inputs) - len(job.keys)))]
    rows = job.frame.lazy().select(
        c.expr.alias(name) for c, name in zip(inputs, names, strict=True)
    )
    if job.keys and groups is not None:
        wanted = groups.lazy().select(job.key_names)
        rows = rows.join(wanted, on=job.key_names, how="semi", nulls_equal=True)
    heights: list[int] = []

    def count(batch: pl.DataFrame) -> pl.DataFrame:
        heights.append(batch.height)
        return batch

    again = replace(job.reading(rows.map_batches(count, streamable=True)), warns_of_row_loss=False)
    return queries.answer(again, read, statistic), sum(heights)
