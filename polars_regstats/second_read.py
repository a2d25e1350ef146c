"""Under `auto`, mend the groups whose rounding a native plan cannot bound: read them again."""

from __future__ import annotations

from collections import Counter
from typing import Any

import polars as pl

from polars_regstats.request.job import Job
from polars_regstats.scan.reading import read_again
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
    doubtful = native.filter(~pl.col("trusted")).select(*keys, "rows").unique()
    redone = statistic.solution(*read_again(job, statistic.read, doubtful, "pass kernel='blas'"))
    if not keys:
        return redone
    both = pl.concat([native.filter("trusted")[names], redone])
    return both.sort(keys, nulls_last=True, maintain_order=True)
