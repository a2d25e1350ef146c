"""The arguments of a `Moments` that is read in parts."""

from __future__ import annotations

import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.request.columns import listed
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
        job, schema = request.joint(self._columns), frame.collect_schema()
        for column in job.inputs:
            if not column.is_row_wise(schema):
                problem = f"the expression for {column.label!r} looks at other rows than its own"
                hint = "compute it in a Polars frame, and call `frame.regstats.moments()`"
                raise ValueError(hinted(problem, hint))
        return job
