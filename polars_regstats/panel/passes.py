"""A pass whose rows have keys beside their group's, and can be read a second time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import polars as pl

from polars_regstats.numeric.arrays import BLOCK_VALUES, Array
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.scan.blocks import Numbers, RowKey
from polars_regstats.scan.passes import (
    Batch,
    Reduction,
    Results,
    Source,
    StreamingPass,
    read_groups,
)
from polars_regstats.scan.table import Table

Other = TypeVar("Other")

_MOST_KEPT = 8 * BLOCK_VALUES  # values, of a query that may not give its rows twice


class PanelPass(StreamingPass[Source]):
    """Gives each block its `row_keys`, such as its clusters, and merges the blocks in a `table`."""

    def __init__(
        self,
        job: Job,
        reductions: Sequence[Reduction[Any]],
        combine: Callable[[Results], tuple[pl.DataFrame, Source]],
        review: Callable[[Any], None] = lambda _: None,
        *,
        row_keys: Callable[[dict[Column, pl.Series]], list[RowKey]],
        table: Callable[..., Table[Any]] = Table,
    ) -> None:
        self._row_keys, self._table = row_keys, table
        self._kept: list[list[pl.Series]] | None = None  # batches of columns; None if none are kept
        self._capacity = 0.0  # the values that may still be kept
        super().__init__(job, reductions, combine, review)

    @property
    def most_rows(self) -> int:
        """In one batch."""
        return self._batch_rows()[1]

    def keep_rows(self) -> None:
        """Keep the rows for `read_again`, if that is free or the query may not give them twice."""
        if isinstance(self.job.frame, pl.DataFrame) or self.job.plan.is_cached:
            self._kept, self._capacity = [], math.inf  # they are in memory anyway
        elif not self.job.is_repeatable:
            self._kept, self._capacity = [], _MOST_KEPT

    def read_again(
        self, again: PanelPass[Other], groups: pl.DataFrame, rows: Array
    ) -> tuple[pl.DataFrame, Other]:
        """Give another pass the same rows, which are so many in each of some sorted groups."""
        again.binary.update(self.binary)  # code a target's two classes the same way
        for index in again._indexes.values():
            index.keys = groups  # and give each group its sorted place as its id
        if self._kept is None:  # run the query again
            return read_groups(again, groups, int(rows.sum()))
        again.read(self._kept)
        return again.finish()

    def _new_table(self, reduction: Reduction[Any]) -> Table[Any]:
        return self._table(reduction.summarise, len(reduction.columns), reduction.size)

    def _submit(self, series: list[pl.Series]) -> None:
        if self._kept is not None:
            # Columns times rows. Once they no longer fit, all the kept rows are let go.
            self._capacity -= len(series) * len(series[0])
            self._kept = [*self._kept, series] if self._capacity >= 0 else None
        super()._submit(series)

    def _converter(self, batch: Batch, reduction: Reduction[Any]) -> Callable[..., Numbers]:
        convert = super()._converter(batch, reduction)
        return partial(convert, keys=self._row_keys(batch.columns))
