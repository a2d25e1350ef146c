"""What a statistic is, and the pieces that its tidy table is made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.numeric.arrays import Array
from polars_regstats.request.job import Job

Source = TypeVar("Source")

FLOAT, COUNT, TEXT, NAMES = pl.Float64(), pl.Int64(), pl.String(), pl.List(pl.String)


@dataclass(frozen=True)
class Statistic(Generic[Source]):
    """A result's columns, and how to compute them: a `group` number first, then those in order."""

    columns: Sequence[tuple[str, pl.DataType]]
    compute: Callable[[Source], pl.DataFrame]

    def schema(self, job: Job) -> dict[str, pl.DataType]:
        """The result's schema, keys first; no two of its columns may share a name."""
        schema: dict[str, pl.DataType] = {}
        for name, dtype in [*((key.label, key.dtype) for key in job.keys), *self.columns]:
            if name in schema:
                problem = f"the result would have two columns named {name!r}"
                hint = (
                    f"rename yours with pl.col({name!r}).alias(...);"
                    " a matrix also takes another `label` for its first column"
                )
                raise pl.exceptions.DuplicateError(hinted(problem, hint))
            schema[name] = dtype
        return schema

    def answer(self, job: Job, keys: pl.DataFrame, source: Source) -> pl.DataFrame:
        """Compute the result, under its own names."""
        group, *values = self.compute(source).get_columns()
        series = [key.gather(group) for key in keys] + values
        return pl.DataFrame(
            {
                name: column if column.dtype == dtype else column.cast(dtype)
                for (name, dtype), column in zip(self.schema(job).items(), series, strict=True)
            }
        )


def tidy(shape: tuple[int, ...], columns: Mapping[str, Any]) -> pl.DataFrame:
    """A row for each cell of `shape`, whose first axis is the `group`; NaN becomes null.

    Arrays are broadcast to the shape, and a list of names labels its last axis.
    """
    series = {"group": pl.Series(np.arange(shape[0]).repeat(np.prod(shape[1:], dtype=int)))}
    for name, values in columns.items():
        if isinstance(values, list):
            places = np.broadcast_to(np.arange(len(values)), shape).ravel()
            values = pl.Series(values, dtype=TEXT).gather(places)
        elif not isinstance(values, pl.Series):
            values = pl.Series(np.broadcast_to(values, shape).ravel(), nan_to_null=True)
        series[name] = values
    return pl.DataFrame(series)


def name_lists(names: Sequence[str], mask: Array) -> pl.Series:
    """For each row of `mask`, the list of the names that it marks."""
    places = pl.Series(np.where(mask, np.arange(len(names)), np.nan).ravel(), nan_to_null=True)
    marked = pl.Series(names, dtype=TEXT).gather(places.cast(pl.UInt32))
    return marked.reshape(mask.shape).arr.to_list().list.drop_nulls()
