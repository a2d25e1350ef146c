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

from polars_regstats.native.rows import as_number
from polars_regstats.numeric.tolerances import ACCURACY
from polars_regstats.request.job import Job
from polars_regstats.scan import node
from polars_regstats.scan.passes import Source, other_rows, read_groups
from polars_regstats.scan.row_loss import RowLoss
from polars_regstats.stats.report import Statistic

# The most columns at which native aggregates took at most 1.25 times as long as matrix products.
# An unweighted lazy fit may have more, where decoding or grouping takes most of its time.
_NARROW, _NARROW_FIT, _NARROW_FIT_BY_GROUP = 5, 8, 11
_MANY_ROWS = 500_000


def run(job: Job, statistic: Statistic[Source]) -> pl.DataFrame | pl.LazyFrame:
    """Answer with the job's own kind of frame."""
    statistic.names(job)  # refuses a clash before any row is read
    is_eager = isinstance(job.frame, pl.DataFrame)
    if statistic.native and runs_natively(job, fit="sse" in statistic.solved):
        (aggregates, solve), schema = statistic.native(job), statistic.schema(job)

        def finish(groups: pl.DataFrame) -> pl.DataFrame:
            return recompute_untrusted(
                job, statistic, solve(groups.lazy()).collect(engine="in-memory")
            )

        if job.kernel == "auto":
            plan = node.by_group(aggregates, finish, schema, job.key_names)
        else:
            plan = solve(aggregates)
        result = statistic.close(job, plan.select(list(schema)))
        return result.collect() if is_eager else result
    if is_eager:
        finished_pass = statistic.new_pass(job).read_frame()
        solution = statistic.answer(finished_pass)
        return statistic.close(job, solution)
    plan = node.scanned(partial(statistic.new_pass, job), statistic.answer, statistic.schema(job))
    return statistic.close(job, plan)


def runs_natively(job: Job, *, fit: bool) -> bool:
    """Whether to reduce the rows by expressions, which `auto` does for a narrow job."""
    if job.kernel != "auto":
        return job.kernel == "expr"
    plain_fit, width = fit and not job.weights, len(job.variables)
    if width > _NARROW_FIT_BY_GROUP or job.nulls == "level" or not job.columns:
        return False
    if any(column.has_levels or column.is_binary for column in job.variables):
        return False
    # A DataFrame has nothing to decode, so matrix products win at all but a large fit by group.
    frame = job.frame
    if isinstance(frame, pl.DataFrame) and not (
        plain_fit and job.keys and len(frame) >= _MANY_ROWS
    ):
        return False
    on_files, most = job.plan.reads_files, _NARROW
    if plain_fit and isinstance(frame, pl.LazyFrame) and (on_files or job.keys):
        most = _NARROW_FIT_BY_GROUP if on_files and job.keys else _NARROW_FIT
    # Groups whose rounding a native plan cannot bound are read again.
    return width <= most and job.is_repeatable


def recompute_untrusted(job: Job, statistic: Statistic[Any], native: pl.DataFrame) -> pl.DataFrame:
    """A native solution, with that of the matrix-product kernel wherever it is not `trusted`."""
    if "offered" in native:
        gaps = Counter({c.label: int(native[f"gaps{i}"].sum()) for i, c in enumerate(job.columns)})
        used = int(native["n"].sum())
        RowLoss(int(native["offered"].sum()) - used, gaps).warn(used, has_levels=True)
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
    reading, hint = statistic.new_pass(replace(job, warns_of_row_loss=False)), "pass kernel='blas'"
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
