"""The arguments of a `Moments` that is read in parts."""

from __future__ import annotations

import polars as pl

from polars_regstats.request.columns import listed, require_row_wise
from polars_regstats.request.job import Job
from polars_regstats.request.options import IntoColumn, IntoColumns, RowNulls
from polars_regstats.request.request import Request


class Selection:
    """Columns, keys and weights, to be resolved against each part."""

    def __init__(
        self,
        columns: IntoColumns | None,
        group_by: IntoColumns | None,
        weights: IntoColumn | None,
        nulls: RowNulls | None,
    ) -> None:
        self._columns = None if columns is None else listed("columns", columns)
        self._keys = None if group_by is None else listed("group_by", group_by)
        self._weights, self._nulls = weights, nulls

    def job(self, frame: pl.DataFrame | pl.LazyFrame) -> Job:
        """Resolve them, refusing an expression whose values depend on where the parts are cut."""
        request = Request(frame, self._keys, self._weights, self._nulls)
        job = request.joint(self._columns)
        hint = "compute it in a Polars frame, and call `frame.regstats.moments()`"
        require_row_wise(job.inputs, frame.collect_schema(), hint)
        return job

    def judged(self, first_rows: pl.DataFrame) -> Job:
        """Resolve them for a source that begins with these rows, and check its text now."""
        job = self.job(first_rows.lazy())
        if job.defaulted:
            job.frame.lazy().head(1).collect()
        return job
