"""Under `auto`, mend the groups whose rounding a native plan cannot bound: read them again."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import polars as pl

from polars_regstats.native.rows import as_number
from polars_regstats.numeric.tolerances import ACCURACY
from polars_regstats.request.job import Job
from polars_regstats.scan.reading import Source, other_rows, read_groups
from polars_regstats.scan.row_loss import RowLoss
from polars_regstats.stats.report import Statistic


def mended(job: Job, statistic: Statistic[Any], native: pl.DataFrame) -> pl.DataFrame:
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
    reading, hint = statistic.read(replace(job, warns_of_row_loss=False)), "pass kernel='blas'"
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
