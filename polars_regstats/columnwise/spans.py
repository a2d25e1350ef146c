"""Which rows each window spans, whether it is measured in rows or in time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_regstats.columnwise.groups import Groups
from polars_regstats.errors import ArgumentError, ColumnTypeError, hinted
from polars_regstats.numeric.arrays import Array
from polars_regstats.request.columns import Column
from polars_regstats.request.options import (
    Closed,
    IntoColumn,
    WindowSize,
    check_choice,
    check_count,
)

# Roughly how many of each unit of a duration make a year.
_IN_A_YEAR = {
    "y": 1,
    "q": 4,
    "mo": 12,
    "w": 52,
    "d": 365,
    "h": 9e3,
    "m": 5e5,
    "s": 3e7,
    "ms": 3e10,
    "ns": 3e16,
}


class Spans(NamedTuple):
    """Windows as rising, half-open ranges of the rows, once those are put in `order`."""

    starts: Array
    stops: Array
    order: Array | None = None  # None if the rows are sorted already
    of_row: Array | None = None  # each row's window, or -1; None if each has its own

    def chunks(self, most: int) -> Iterator[slice]:
        """Cut the windows into slices, over which the two ends move by at most `most` rows."""
        moved = self.starts + self.stops  # both ends only advance, so this adds up their moves
        marks = np.arange(0, moved.max(initial=0) + 1, most, dtype=moved.dtype)
        cuts = np.unique(np.searchsorted(moved, marks))
        cuts = cuts[cuts < len(moved)]
        return map(slice, cuts, [*cuts[1:], len(moved)])


@dataclass(frozen=True)
class Window:
    """The options of a rolling method, checked at the call."""

    size: WindowSize
    min_samples: int | None
    by: IntoColumn | None
    closed: Closed

    def __post_init__(self) -> None:
        check_choice("closed", self.closed, Closed)
        if self.min_samples is not None:
            check_count("min_samples", self.min_samples, 1)
        if self.by is not None:
            self._check_duration()
        elif isinstance(self.size, str | timedelta) or self.closed != "right":
            problem = f"window_size={self.size!r} with closed={self.closed!r} needs `by`"
            raise ValueError(hinted(problem, "name the column of times, or count rows"))
        elif self.size is not None:
            check_count("window_size", self.size, 1)
            if (self.min_samples or 0) > self.size:
                expected = "`min_samples` must be at most `window_size`"
                raise ValueError(f"{expected}, not {self.min_samples}")

    def least_rows(self, features: int) -> int:
        """`min_samples`, or its default."""
        if self.min_samples:
            return self.min_samples
        if self.by is None and self.size is not None:
            return int(self.size)  # type: ignore[arg-type]
        return features + 2

    def timing(self, target: Column, by: Column) -> pl.Expr:
        """A struct for each row: its `time`, and how many `rows` Polars itself puts in its window.

        Leaving the count to Polars keeps its rules for calendars and time zones.
        """
        self._check_times(by.label, by.dtype)
        time = by.expr.cast(pl.Int64) if by.dtype.is_integer() else by.expr
        if not time.meta.is_column_selection():
            # An expression may give one value for all the rows. `when` repeats that to the length
            # of its condition, so give it one that is true at every row of the target.
            at_every_row = target.expr.is_null().is_not_null()
            time = pl.when(at_every_row).then(time)
        return pl.struct(time=time.to_physical(), rows=self._count(time))

    def spans(self, groups: Groups) -> Spans:
        """The window of each row, within its group."""
        runs = groups.runs
        kind = np.int32 if runs.lengths.sum() < 2**30 else np.int64  # half the memory to write
        group_start = runs.starts.astype(kind).repeat(runs.lengths)  # for every row
        if groups.timing is None:
            return self._spans_in_rows(group_start)
        return self._spans_in_time(group_start, groups.timing)

    def _spans_in_rows(self, group_start: Array) -> Spans:
        """Each window ends at its own row, and reaches back no further than its group's start."""
        height = len(group_start)
        stops = np.arange(1, height + 1, dtype=group_start.dtype)
        size = height if self.size is None else min(int(self.size), height)  # type: ignore[arg-type]
        return Spans(np.maximum(group_start, stops - size), stops)

    def _spans_in_time(self, group_start: Array, timing: pl.Series) -> Spans:
        """One window for each distinct time of each group, unless it would be empty."""
        time = timing.struct.field("time").fill_null(0).to_numpy()
        length = timing.struct.field("rows").fill_null(0).to_numpy()
        has_time = timing.struct.field("time").is_not_null().to_numpy()
        # Unless each group's times rise already, sort by group and time; drop rows without one.
        order = None
        goes_back = (time[1:] < time[:-1]) & (group_start[1:] == group_start[:-1])
        if not has_time.all() or goes_back.any():
            order = np.lexsort((time, group_start))
            order = order[has_time[order]]
            time, length, group_start = time[order], length[order], group_start[order]

        # Rows at one time share their window.
        is_new = np.ones(len(time), bool)
        is_new[1:] = (time[1:] != time[:-1]) | (group_start[1:] != group_start[:-1])
        firsts = np.flatnonzero(is_new)  # the first row at each time
        ends = np.r_[firsts, len(time)][1:]  # just past the last row at each time
        # A window takes in the rows at its own time only if it is closed on the right.
        stops = ends if self.closed in ("right", "both") else firsts
        starts = stops - length[firsts]
        has_rows = starts < stops
        if order is None and len(firsts) == len(time) and has_rows.all():
            # Each row has a window of its own, in the rows' order.
            return Spans(starts, stops)

        # Number the windows that have rows, and give each row that of its time, or -1.
        of_time = np.where(has_rows, has_rows.cumsum() - 1, -1)
        of_row = np.full(len(has_time), -1)
        of_row[slice(None) if order is None else order] = of_time[is_new.cumsum() - 1]
        return Spans(starts[has_rows], stops[has_rows], order, of_row)

    def _count(self, by: pl.Expr) -> pl.Expr:
        """How many rows are in each row's window."""
        if self.size is None:  # all the earlier rows; if closed on the right, those at its time too
            return by.rank("max") if self.closed in ("right", "both") else by.rank("min") - 1
        assert isinstance(self.size, str | timedelta)
        ones = by.is_not_null().cast(pl.UInt32)
        return ones.rolling_sum_by(by, self.size, closed=self.closed)

    @property
    def _counts_steps(self) -> bool:
        """Whether the size is a span of integers, such as '30i'."""
        return isinstance(self.size, str) and bool(re.fullmatch(r"\d+i", self.size))

    def _check_duration(self) -> None:
        """Require a size that Polars takes as a duration, by trying it on one row."""
        problem = f"with `by`, `window_size` must be a positive duration, not {self.size!r}"
        message = hinted(problem, "pass, say, '365d', '6mo' or a timedelta; for integers, '30i'")
        if not isinstance(self.size, str | timedelta | None):
            raise TypeError(message)
        try:
            pl.select(self._count(pl.lit(0, pl.Int64 if self._counts_steps else pl.Datetime)))
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise ValueError(message) from error

    def _check_times(self, label: str, dtype: pl.DataType) -> None:
        if not (dtype.is_integer() or isinstance(dtype, pl.Date | pl.Datetime)):
            problem = f"`by` {label!r} is {dtype}, but a Date, a Datetime or an integer is needed"
            raise ColumnTypeError(hinted(problem, "convert it; for text, see `.str.to_datetime()`"))
        if self.size is not None and dtype.is_integer() != self._counts_steps:
            problem = f"window_size={self.size!r} does not suit `by` {label!r}, which is {dtype}"
            raise ArgumentError(hinted(problem, "write '30i' for integers, and '30d' for times"))
        # 64 bits reach 292 years from 1970 in nanoseconds, and 292,000 in microseconds.
        most_years = 250 if getattr(dtype, "time_unit", None) == "ns" else 100_000
        if self._years() > most_years:
            problem = f"window_size={self.size!r} is too long for {label!r}, which is {dtype}"
            raise ArgumentError(hinted(problem, "None takes all the rows so far"))

    def _years(self) -> float:
        """Its rough length, which Polars offers no way to ask. Too long a window overflows."""
        if isinstance(self.size, timedelta):
            return self.size.days / 365
        parts = re.findall(r"(\d+)([a-z]+)", str(self.size))
        microseconds = 3e13  # in a year; any unit that is not listed counts as one of those
        return sum(int(count) / _IN_A_YEAR.get(unit, microseconds) for count, unit in parts)
