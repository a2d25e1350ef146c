"""Under `auto`, mend the groups whose rounding a native plan cannot bound: read them again."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import polars as pl

from polars_regstats.errors import DataError, hinted
from polars_regstats.request.job import Job
from polars_regstats.scan.row_loss import RowLoss
from polars_regstats.stats.report import Statistic


def mended(job: Job, statistic: Statistic[Any], native: pl.DataFrame) -> pl.DataFrame:
    """A native solution, with that of the matrix-product kernel wherever it is not `trusted`."""
    if "offered" in native:
        gaps = Counter({c.label: int(native[f"gaps{i}"].sum()) for i, c in enumerate(job.columns)})
        used = int(native["n"].sum())
        RowLoss(int(native["offered"].sum()) - used, gaps).warn(used)
    names, keys = list(statistic.schema(job)), job.key_names
    if native["trusted"].all():
        return native[names]
    doubtful = native.filter(~pl.col("trusted")).select(*keys, "rows").unique()
    redone = _read_again(job, statistic, doubtful)
    if not keys:
        return redone
    both = pl.concat([native.filter("trusted")[names], redone])
    return both.sort(keys, nulls_last=True, maintain_order=True)


def _read_again(job: Job, statistic: Statistic[Any], groups: pl.DataFrame) -> pl.DataFrame:
    rows, heights = job.rows(), []
    for key in groups.drop("rows"):
        if not key.dtype.is_nested():  # unlike the join, this prunes a hive
            rows = rows.filter(pl.col(key.name).is_in(key.implode(), nulls_equal=True))
    if job.keys:
        rows = rows.join(groups.lazy(), on=job.key_names, how="semi", nulls_equal=True)

    def count(batch: pl.DataFrame) -> pl.DataFrame:
        heights.append(batch.height)
        return batch

    again = replace(job.reading(rows.map_batches(count, streamable=True)), warns_of_row_loss=False)
    solution = statistic.solution(*statistic.read(again).now())
    if sum(heights) != groups["rows"].sum():
        problem = "this data needs a second read to be right, but its source has changed"
        raise DataError(hinted(problem, "pass kernel='blas', which reads it once"))
    return solution
