"""A job and a statistic become a result: at once for a DataFrame, and else as a plan.

    the user's query -> select the inputs -> reduce -> solve -> formulas

*Reduce* and *solve* are native expressions where those are about as fast, and else the two Python
steps of `scan.node`.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from polars_regstats.native.rows import NativePlan, as_number
from polars_regstats.numeric.tolerances import ACCURACY
from polars_regstats.request.job import Job
from polars_regstats.scan import node
from polars_regstats.scan.passes import Source, other_rows, read_groups
from polars_regstats.scan.row_loss import RowLoss
from polars_regstats.stats.report import Statistic

# The most columns at which native aggregates took at most 1.25 times as long as matrix products.
# An unweighted lazy fit may have more, where decoding or grouping takes most of its time.
_NARROW, _NARROW_FIT = 5, 8
_MANY_ROWS = 500_000


def run(job: Job, statistic: Statistic[Source]) -> pl.DataFrame | pl.LazyFrame:
    """Answer with the job's own kind of frame."""
    statistic.names(job)  # refuses a clash before any row is read
    if statistic.native and runs_natively(job, fit=statistic.is_fit):
        result = _natively(job, statistic, statistic.native(job))
        return result.collect() if isinstance(job.frame, pl.DataFrame) else result
    if isinstance(job.frame, pl.DataFrame):
        finished_pass = statistic.new_pass(job).read_frame()
        return statistic.close(job, statistic.answer(finished_pass))
    plan = node.scanned(partial(statistic.new_pass, job), statistic.answer, statistic.schema(job))
    return statistic.close(job, plan)


def _natively(job: Job, statistic: Statistic[Any], native: NativePlan) -> pl.LazyFrame:
    """Aggregate by expressions. Under `auto`, a Python step solves and can read a group again."""
    schema = statistic.schema(job)

    def solve_and_mend(groups: pl.DataFrame) -> pl.DataFrame:
        solution = native.solve(groups.lazy()).collect(engine="in-memory")
        return recompute_untrusted(job, statistic, solution)

    if job.kernel == "auto":
        plan = node.by_group(native.aggregates, solve_and_mend, schema, job.key_names)
    else:
        plan = native.solve(native.aggregates)
    return statistic.close(job, plan.select(list(schema)))


def runs_natively(job: Job, *, fit: bool) -> bool:
    """Whether to reduce the rows by expressions, which `auto` does for a narrow job."""
    if job.kernel != "auto":
        return job.kernel == "expr"
    if len(job.variables) > _most_native_columns(job, is_plain_fit=fit and not job.weights):
        return False
    has_levels = any(column.has_levels or column.is_binary for column in job.variables)
    if has_levels or job.nulls == "level" or not job.columns:
        return False
    return job.is_repeatable  # a group whose rounding a native plan cannot bound is read again


def _most_native_columns(job: Job, *, is_plain_fit: bool) -> int:
    """The widest job of this kind for which native aggregates are about as fast as products."""
    if isinstance(job.frame, pl.DataFrame):
        # There is nothing to decode, so matrix products win at all but a large fit by group.
        is_large_fit_by_group = is_plain_fit and job.keys and len(job.frame) >= _MANY_ROWS
        return _NARROW if is_large_fit_by_group else 0
    if not is_plain_fit or len(job.variables) > _NARROW_FIT:
        return _NARROW
    return _NARROW_FIT if job.plan.reads_files or job.keys else _NARROW


def recompute_untrusted(job: Job, statistic: Statistic[Any], native: pl.DataFrame) -> pl.DataFrame:
    """A native solution, with that of the matrix-product kernel wherever it is not `trusted`."""
    if "offered" in native:
        gaps = Counter({c.label: int(native[f"gaps{i}"].sum()) for i, c in enumerate(job.columns)})
        used = int(native["n"].sum())
        RowLoss(int(native["offered"].sum()) - used, gaps).warn(used, job)
    names, keys = list(statistic.schema(job)), job.key_names
    if native["trusted"].all():
        return native[names]
    doubtful = native.filter(~pl.col("trusted")).unique([*keys, "rows"])
    redone = statistic.solution(*_read_again(job, statistic, doubtful))
    if not keys:
        return redone
    both = pl.concat([native.filter("trusted")[names], redone])
    return both.sort(keys, nulls_last=True, maintain_order=True)


def _read_again(
    job: Job, statistic: Statistic[Source], doubtful: pl.DataFrame
) -> tuple[pl.DataFrame, Source]:
    """The groups must have as many rows as before, and the same `total` of the first variable."""
    reading, hint = statistic.new_pass(replace(job, on_row_loss="accept")), "pass kernel='blas'"
    place = reading.job.places[len(job.keys)]
    values = as_number(job.variables[0].computed(place)).cast(pl.Float64)
    totals, sizes = [], []

    def add_up(batch: pl.DataFrame) -> None:
        total, size = batch.select(total=values.sum(), size=values.abs().sum()).row(0)
        totals.append(total)
        sizes.append(size)

    groups, rows = doubtful.select(job.key_names), int(doubtful["rows"].sum())
    found = read_groups(reading, groups, rows, hint, add_up)
    if abs(sum(totals) - doubtful["total"].sum()) > ACCURACY * sum(sizes):
        raise other_rows(hint)
    return found
