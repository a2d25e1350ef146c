"""One streaming pass that feeds any number of reductions."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, Generic, TypeAlias

import numpy as np
import polars as pl

from polars_regstats.errors import DataError, missing_values
from polars_regstats.numeric.arrays import BLOCK_VALUES
from polars_regstats.request import limits
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.scan.blocks import Block, Runs, block_rows, even_cuts
from polars_regstats.scan.levels import Levels
from polars_regstats.scan.numbers import Numbers, unnamed
from polars_regstats.scan.table import Index, State, Table
from polars_regstats.scan.workers import Threads, Workers, quietly

Batch: TypeAlias = dict[Column, pl.Series]

# Factoring and merging a group costs as much as reading about a hundred of its rows.
_ROWS_A_GROUP = 400


@dataclass
class Reduction(Generic[State]):
    """How to summarise some columns, for each group of some keys."""

    columns: Sequence[Column]
    keys: tuple[Column, ...]
    summarise: Callable[[Block], State]
    size: Callable[[], int]  # of one group's state
    shortcut: Callable[[Numbers], State | None] = lambda _: None  # for a batch without keys
    levels: Levels = field(default_factory=Levels)
    gives_up: Callable[[pl.DataFrame], bool] = lambda _: False  # at these keys; its state is None


def scan(
    job: Job, reductions: Sequence[Reduction[Any]], frames: Iterable[pl.DataFrame] | None = None
) -> list[tuple[pl.DataFrame, Any]]:
    """Read the job's frame, or `frames` in its place; give each reduction's keys and state."""
    with Workers() as workers:
        run = _Pass(job, reductions, workers)
        if frames is not None:
            for frame in frames:
                run.feed(run.evaluate(frame))
        elif isinstance(job.frame, pl.DataFrame):
            run.feed(run.evaluate(job.frame))
        else:
            _stream(job.frame.select(run.exprs()), run.feed)
        run.flush()
    return run.results()


def _stream(query: pl.LazyFrame, feed: Callable[[list[pl.Series]], None]) -> None:
    """Feed batches one at a time, in any order, with little read ahead.

    Polars queues hundreds of megabytes before a sink, and also while one of its own threads runs
    an eager join. So those threads only wait, within the query, for a thread of ours.
    """

    def fold(batch: pl.DataFrame) -> pl.DataFrame:
        with turn:
            feeder.submit(feed, batch.get_columns()).result()
        return pl.DataFrame()

    turn = threading.Lock()
    with Threads(1, "regstats-feed") as feeder:
        query.map_batches(fold, schema={}, streamable=True).collect(engine="streaming")


class _Pass:
    """Regroups the rows into batches of a good size, and hands those to the workers."""

    def __init__(self, job: Job, reductions: Sequence[Reduction[Any]], workers: Workers) -> None:
        self._job, self._workers = job, workers
        self._tables: list[tuple[Reduction[Any], Table[Any]]] = [(r, Table()) for r in reductions]
        self._indexes = {r.keys: Index([key.dtype for key in r.keys]) for r in reductions}
        wanted = [column for r in reductions for column in (*r.columns, *r.keys)]
        self._inputs = list(dict.fromkeys([*wanted, *filter(None, [job.weights])]))
        self._given_up: set[tuple[Column, ...]] = set()
        self._waiting: list[pl.Series] = []
        self._roominess = 4 if isinstance(job.frame, pl.DataFrame) else 1

    def exprs(self) -> list[pl.Expr]:
        return [column.expr.alias(f"c{i}") for i, column in enumerate(self._inputs)]

    def evaluate(self, frame: pl.DataFrame) -> list[pl.Series]:
        positions = [c.source for c in self._inputs if isinstance(c.source, int)]
        if len(positions) < len(self._inputs):
            return frame.select(self.exprs()).get_columns()
        return [frame.to_series(position) for position in positions]

    def feed(self, series: list[pl.Series]) -> None:
        if self._waiting:
            series = [
                old.clone().append(new) for old, new in zip(self._waiting, series, strict=True)
            ]
        start = stop = 0
        least, most = self._batch_rows()
        # Batches end where chunks do, because NumPy can read a chunk without a copy.
        for length in series[0].chunk_lengths():
            stop += length
            while stop - start >= least:
                _, end = next(even_cuts(start, stop - start, most))
                self._submit([column.slice(start, end - start) for column in series])
                start = end
                least, most = self._batch_rows()
        self._waiting = [column.slice(start) for column in series] if start < stop else []

    def flush(self) -> None:
        if self._waiting:
            self._submit(self._waiting)
            self._waiting = []

    @quietly
    def results(self) -> list[tuple[pl.DataFrame, Any]]:
        ordered = {keys: index.sorted() for keys, index in self._indexes.items()}
        out = []
        for reduction, table in self._tables:
            keys, order = ordered[reduction.keys]
            table.cover(reduction.summarise, len(reduction.columns))
            out.append((keys, None if reduction.keys in self._given_up else table.state(order)))
        return out

    def _batch_rows(self) -> tuple[int, int]:
        """The least and most rows in a batch; many groups need many rows to repay a merge."""
        least = most = 0
        for reduction, _ in self._tables[:1] + self._tables[-1:]:
            width = len(reduction.columns) + 1
            rows = max(4 * BLOCK_VALUES // width, block_rows(width))
            if reduction.keys:
                groups = len(self._indexes[reduction.keys])
                # A stream's batch is held in memory, so it stays in proportion to the state.
                room = self._roominess * max(5 * BLOCK_VALUES, groups * reduction.size())
                rows = max(rows, min(_ROWS_A_GROUP * groups, room // width))
            most = max(most, rows)
            least = max(least, rows * 3 // 4 if reduction.keys else block_rows(width) // 2)
        return least, most

    def _submit(self, series: list[pl.Series]) -> None:
        batch = dict(zip(self._inputs, series, strict=True))
        if self._job.nulls == "raise":
            require_complete(batch, [*self._job.variables, self._job.weights, self._job.folds])
        weighing = self._job.weights
        weights = batch[weighing].alias(weighing.label) if weighing else None
        runs = {
            keys: Runs.of(index.ids([batch[key] for key in keys]))
            for keys, index in self._indexes.items()
            if keys and keys not in self._given_up
        }
        for reduction, table in self._tables:
            index = self._indexes[reduction.keys]
            if reduction.keys in self._given_up or reduction.gives_up(index.keys):
                self._given_up.add(reduction.keys)
                continue
            columns = [reduction.levels.encode(c, batch[c]) for c in reduction.columns]
            limits.STATE.check(len(index) * reduction.size())
            if reduction.keys:
                blocks = runs[reduction.keys].blocks(Numbers.of(columns, weights), reduction.size())
                for ids, block in blocks:
                    absorb = partial(table.absorb, ids, groups=len(index))
                    self._workers.submit(partial(reduction.summarise, block), absorb)
            else:
                absorb = partial(table.absorb, np.arange(1), groups=1)
                self._workers.submit(partial(_as_one_group, reduction, columns, weights), absorb)


def _as_one_group(
    reduction: Reduction[State], columns: list[pl.Series], weights: pl.Series | None
) -> State:
    numbers = Numbers.of(columns, weights)
    if state := reduction.shortcut(numbers):
        return state
    cuts = even_cuts(0, len(columns[0]), block_rows(len(columns) + 1))
    parts = (reduction.summarise(Block(numbers, slice(*cut))) for cut in cuts)
    return reduce(lambda total, part: total.merge(part), parts)


def require_complete(batch: Batch, columns: Iterable[Column | None]) -> None:
    """Refuse a null or NaN in any of the columns."""
    for column in filter(None, columns):
        series = unnamed(batch[column])
        if series.has_nulls() or (series.dtype.is_float() and series.is_nan().any()):
            raise DataError(missing_values(column.label))
