"""What every pass over the rows offers, whoever drives it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, Self, TypeVar

import polars as pl

from polars_regstats.errors import DataError, hinted, missing_values
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.scan.classes import TwoClasses
from polars_regstats.scan.numbers import unnamed

Source = TypeVar("Source")

_CACHE = "end the query with `.cache()`, which keeps them in memory for it"


class Reading(ABC, Generic[Source]):
    """One pass over a job's rows, in any order, which leaves what a statistic is computed from."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.binary = {target: TwoClasses(target) for target in job.targets if target.is_binary}

    @abstractmethod
    def read(self, batches: Iterable[list[pl.Series]]) -> None:
        """Take rows, as a Series for each of the job's inputs, on threads of its own."""

    def fold(self, batch: pl.DataFrame) -> None:
        """Take a batch of the job's `rows`; Polars calls this from several threads."""
        self._take_streamed(list(map(batch.to_series, self.job.places)))

    def _take_streamed(self, batch: list[pl.Series]) -> None:
        self.read([batch])

    @abstractmethod
    def finish(self) -> tuple[pl.DataFrame, Source]:
        """The sorted keys of the groups, and what was gathered for each."""

    def solved(self, solve: Callable[[pl.DataFrame, Source], pl.DataFrame]) -> pl.DataFrame:
        """Finish, and give what `solve` makes of the groups, each of which it treats apart."""
        return solve(*self.finish())

    def of(self, frames: Iterable[pl.DataFrame]) -> tuple[pl.DataFrame, Source]:
        """Read frames that have the job's schema, and finish."""
        self.read(map(self.job.evaluate, frames))
        return self.finish()

    def now(self) -> tuple[pl.DataFrame, Source]:
        """Read the job's own frame, and finish."""
        return self.own_rows().finish()

    def own_rows(self) -> Self:
        """Read the job's own frame."""
        if isinstance(self.job.frame, pl.DataFrame):
            self.read([self.job.evaluate(self.job.frame)])
        else:
            _stream(self.job.rows(), self.fold)
        return self

    def _labelled(self, series: Sequence[pl.Series]) -> dict[Column, pl.Series]:
        """A batch by its inputs, once it has passed `nulls="raise"`; two classes become numbers."""
        batch = dict(zip(self.job.inputs, series, strict=True))
        for column in self.job.inputs[len(self.job.keys) :] if self.job.nulls == "raise" else ():
            values = unnamed(batch[column])
            if values.has_nulls() or (values.dtype.is_float() and values.is_nan().any()):
                raise DataError(missing_values(column.label))
        return batch | {c: classes.encode(batch[c]) for c, classes in self.binary.items()}


def read_groups(
    reading: Reading[Source],
    groups: pl.DataFrame,
    count: int,
    way_out: str = _CACHE,
    watch: Callable[[pl.DataFrame], None] = lambda _: None,
) -> tuple[pl.DataFrame, Source]:
    """Read some groups of a job a second time, which must give the same `count` of rows.

    The caller compares some sums too, for which it may `watch` each batch of the job's rows.
    """
    rows, heights = reading.job.rows(), []
    for key in groups:
        if not key.dtype.is_nested():  # unlike the join, this prunes a hive
            rows = rows.filter(pl.col(key.name).is_in(key.implode(), nulls_equal=True))
    if groups.width:
        rows = rows.join(groups.lazy(), on=groups.columns, how="semi", nulls_equal=True)

    def fold(batch: pl.DataFrame) -> None:
        heights.append(batch.height)
        watch(batch)
        reading.fold(batch)

    _stream(rows, fold)
    found = reading.finish()
    if sum(heights) != count:
        raise other_rows(way_out)
    return found


def other_rows(way_out: str = _CACHE) -> DataError:
    """The error for a second read that disagrees with the first."""
    problem = "this needs a second read, but its source is spent or has changed"
    return DataError(hinted(problem, f"collect the rows first, or {way_out}"))


def _stream(rows: pl.LazyFrame, fold: Callable[[pl.DataFrame], None]) -> None:
    def step(batch: pl.DataFrame) -> pl.DataFrame:
        fold(batch)
        return pl.DataFrame()

    rows.map_batches(step, schema={}, streamable=True).collect(engine="streaming")
