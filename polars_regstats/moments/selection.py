"""The arguments of a `Moments` that is read in parts."""

from __future__ import annotations

import polars as pl

from polars_regstats.columns import listed
from polars_regstats.errors import hinted
from polars_regstats.job import Job, Request
from polars_regstats.options import IntoColumn, IntoColumns


class Selection:
    """Columns, keys and weights, to be resolved against each part."""

    def __init__(
        self, columns: IntoColumns | None, group_by: IntoColumns | None, weights: IntoColumn | None
    ) -> None:
        self._columns = None if columns is None else listed("columns", columns)
        self._keys = None if group_by is None else listed("group_by", group_by)
        self._weights = weights

    def job(self, frame: pl.DataFrame | pl.LazyFrame) -> Job:
        """Resolve them, refusing an expression whose values depend on where the parts are cut."""
        job = Request(frame, self._keys, self._weights).joint(self._columns)
        for column in job.inputs:
            source = column.source
            if isinstance(source, pl.Expr) and not source.meta.is_row_separable():
                problem = f"the expression for {column.label!r} looks at other rows than its own"
                hint = "compute it in a Polars frame, and call `frame.regstats.moments()`"
                raise ValueError(hinted(problem, hint))
        return job
