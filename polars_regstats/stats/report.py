"""What a statistic is, and the pieces that its tidy table is made of.

The *keys* are the columns of `group_by`. Until the last step, columns go by *inner names*, which
cannot clash; a *label* is the name that the user sees.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.native.rows import NativePlan
from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.tolerances import TIE
from polars_regstats.request import hints
from polars_regstats.request.job import Job
from polars_regstats.request.options import Frame
from polars_regstats.scan.passes import Pass, Source
from polars_regstats.scan.workers import ignoring_float_errors

FLOAT, COUNT, TEXT, NAMES = pl.Float64(), pl.Int64(), pl.String(), pl.List(pl.String)
BOOLEAN = pl.Boolean()

# What `Formulas` reads.
FIT_FRAME: dict[str, pl.DataType] = {
    "n": COUNT,
    "rank": COUNT,
    "ssr": FLOAT,
    "sse": FLOAT,
    "norm": FLOAT,
    "finite": BOOLEAN,
}


@dataclass(frozen=True)
class Statistic(Generic[Source]):
    """A question in three steps: pass over the rows, `solve` their state, apply the `formulas`."""

    new_pass: Callable[[Job], Pass[Source]]
    solve: Callable[[Source], pl.DataFrame]  # gives each row's `group` number, and `solved`
    solved: Mapping[str, pl.DataType]
    formulas: Mapping[str, pl.Expr] | None = None  # the result's columns; by default, `solved`
    labels: Sequence[str] | None = None  # what users see them called; by default, the same
    native: Callable[[Job], NativePlan] | None = None  # reads and solves by expressions alone
    is_fit: bool = False  # rather than a matrix; a native plan then repays on more columns
    at_once: bool = False  # solve all the groups together, as a second read of the rows needs

    def schema(self, job: Job) -> pl.Schema:
        """The keys and the solved columns, under their inner names."""
        return pl.Schema(
            [
                *zip(job.key_names, (key.dtype for key in job.keys), strict=True),
                *self.solved.items(),
            ]
        )

    def names(self, job: Job) -> dict[str, str]:
        """The label of each column of the result, by its inner name; no two may be equal."""
        inner = list(self.formulas or self.solved)
        labels = [*(key.label for key in job.keys), *(self.labels or inner)]
        for label, count in Counter(labels).items():
            if count > 1:
                problem = f"the result would have two columns named {label!r}"
                alias = f"{hints.reference(label)}.alias({label + '_key'!r})"
                if label in labels[: len(job.keys)]:
                    hint = f"give the key another name, as in `group_by={alias}`"
                else:
                    hint = "pass another `label` for the first column, or `.alias()` yours"
                raise pl.exceptions.DuplicateError(hinted(problem, hint))
        return dict(zip(job.key_names + inner, labels, strict=True))

    def answer(self, reading: Pass[Source]) -> pl.DataFrame:
        """The solution, from a reading that has taken all its rows."""
        return self.solution(*reading.finish()) if self.at_once else reading.solved(self.solution)

    @ignoring_float_errors
    def solution(self, keys: pl.DataFrame, source: Source) -> pl.DataFrame:
        """Solve, and give each row the keys of its group."""
        solved = self.solve(source).to_dict()
        series = [key.gather(solved["group"]) for key in keys]
        for name, dtype in self.solved.items():
            series.append(solved[name] if solved[name].dtype == dtype else solved[name].cast(dtype))
        return pl.DataFrame(series)

    def close(self, job: Job, solution: Frame) -> Frame:
        """Apply the formulas, and label the result."""
        if self.formulas:
            solution = solution.select(*job.key_names, **self.formulas)
        if isinstance(solution, pl.LazyFrame):
            return solution.rename(self.names(job))
        solution = solution.clone()  # setting `columns` would change the caller's frame
        solution.columns = list(self.names(job).values())
        return solution


def as_solved(*names: str) -> dict[str, pl.Expr]:
    """The formulas that leave some columns as they are."""
    return {name: pl.col(name) for name in names}


def tidy(shape: tuple[int, ...], columns: Mapping[str, Any]) -> pl.DataFrame:
    """A row for each cell of `shape`, whose first axis is the `group`; NaN becomes null.

    Arrays are broadcast to the shape, and a list of names labels its last axis.
    """
    series = {"group": pl.Series("group", np.arange(shape[0]).repeat(math.prod(shape[1:])))}
    for name, values in columns.items():
        if isinstance(values, list):
            places = np.broadcast_to(np.arange(len(values)), shape).ravel()
            values = pl.Series(values, dtype=TEXT).gather(places)
        if isinstance(values, pl.Series):
            series[name] = values.alias(name)
        else:
            values = values if np.shape(values) == shape else np.broadcast_to(values, shape)
            series[name] = pl.Series(name, values.ravel(), nan_to_null=True)
    return pl.DataFrame(list(series.values()))


def name_lists(names: Sequence[str], mask: Array) -> pl.Series:
    """For each row of `mask`, the list of the names that it marks."""
    return as_lists(pl.Series(names, dtype=TEXT).gather(np.nonzero(mask)[1]), mask.sum(axis=1))


def as_lists(values: pl.Series, lengths: Array) -> pl.Series:
    """Cut values into lists of these lengths."""
    import pyarrow as pa

    # From a NumPy array, pyarrow would import pandas, which takes longer than most statistics.
    offsets = pl.Series(np.r_[0, np.cumsum(lengths, dtype=np.int64)]).to_arrow()
    return pl.Series(pa.LargeListArray.from_arrays(offsets, values.to_arrow()))


def argsort_descending(group: Array, values: Array) -> Array:
    """The order by group and then by falling value; NaN goes last, and ties keep their order."""
    values = np.nan_to_num(values, nan=-np.inf)
    order = np.lexsort((-values, group))
    # Rounding the values would part two that straddle a step, so compare neighbours instead.
    apart = (np.diff(values[order]) < -TIE) | (np.diff(group[order]) != 0)
    stands_alone = np.r_[True, apart] & np.r_[apart, True]  # apart from both its neighbours
    tied = np.flatnonzero(~stands_alone)
    # Values that tie share a tier. Within each, go back to the order in which they came.
    tier = np.r_[0, np.cumsum(apart)][tied]
    order[tied] = order[tied][np.lexsort((order[tied], tier))]
    return order


def sorted_descending(frame: pl.DataFrame, value: pl.Expr) -> pl.DataFrame:
    """Sort each `group` of a frame by a falling value."""
    return frame[
        argsort_descending(frame["group"].to_numpy(), frame.select(value).to_series().to_numpy())
    ]
