"""A pass over the rows: regroup them into batches, and fold each batch into small states."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import starmap
from typing import Any, Generic, Self, TypeVar

import numpy as np
import polars as pl

from polars_regstats.errors import DataError, hinted, missing_values
from polars_regstats.numeric.arrays import BLOCK_VALUES, Array
from polars_regstats.numeric.keyed import Runs
from polars_regstats.request import limits
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.scan.blocks import (
    Block,
    Numbers,
    Scratch,
    block_rows,
    blocks_of,
    even_cuts,
    unnamed,
)
from polars_regstats.scan.index import Index
from polars_regstats.scan.levels import Levels, TwoClasses
from polars_regstats.scan.table import State, Table
from polars_regstats.scan.workers import Threads, Workers, ignoring_float_errors
from polars_regstats.state.factor import Factor

Source = TypeVar("Source")

_CACHE = "end the query with `.cache()`, which keeps them in memory for it"

# Factoring and merging a group costs as much as reading about a hundred of its rows.
_ROWS_A_GROUP = 400
_FEW_GROUPS = 256
_SOLVED_AT_ONCE = 2 * BLOCK_VALUES  # numbers of the state
_FIRST_KEYS = 2**15
# A first look has at least so many values, and more rows than an ID within the limit on levels.
_FIRST_LOOK, _FIRST_ROWS = 8 * BLOCK_VALUES, 2 * limits.LEVELS.most

Results = list[tuple[pl.DataFrame, Any]]  # the keys and the state of each reduction


class Pass(ABC, Generic[Source]):
    """One pass over a job's rows, in any order, which leaves what a statistic is computed from."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.binary = {target: TwoClasses(target) for target in job.targets if target.is_binary}
        self._turn, self._feeder = threading.Lock(), Threads(1, "regstats-feed")

    @abstractmethod
    def read(self, batches: Iterable[list[pl.Series]]) -> None:
        """Take rows, as a Series for each of the job's inputs, on threads of its own."""

    def fold(self, batch: pl.DataFrame) -> None:
        """Take a batch of the job's `rows`. Polars calls this from several threads.

        Polars reads hundreds of megabytes ahead while its own threads run eager operations, such
        as a join on the keys. So those threads only wait, in turn, for one of ours.
        """
        with self._turn:
            self._feeder.submit(self._feed, list(map(batch.to_series, self.job.places))).result()

    def _feed(self, series: list[pl.Series]) -> None:
        self.read([series])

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
        return self.read_frame().finish()

    def read_frame(self) -> Self:
        """Read the job's own frame."""
        if isinstance(self.job.frame, pl.DataFrame):
            self.read([self.job.evaluate(self.job.frame)])
        else:
            _stream(self.job.rows(), self.fold)
        return self

    def _labelled(self, series: Sequence[pl.Series]) -> dict[Column, pl.Series]:
        """A batch by its inputs, once it has passed `nulls="raise"`; two classes become numbers."""
        batch = dict(zip(self.job.inputs, series, strict=True))
        if self.job.nulls == "raise":
            for column in self.job.inputs[len(self.job.keys) :]:
                values = unnamed(batch[column])
                if values.has_nulls() or (values.dtype.is_float() and values.is_nan().any()):
                    raise DataError(missing_values(column.label))
        return batch | {c: classes.encode(batch[c]) for c, classes in self.binary.items()}


def read_groups(
    reading: Pass[Source],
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


@dataclass
class Reduction(Generic[State]):
    """How to summarise some columns, for each group of some keys."""

    columns: Sequence[Column]
    keys: tuple[Column, ...]
    summarise: Callable[[Block], Any]  # a block, most often as a state like the group's
    of_factor: Callable[[Factor], State]  # the same, where a stored factor stands in for the rows
    size: Callable[[], int]  # the numbers in one group's state
    levels: Levels = field(default_factory=Levels)
    # Called once with the first rows of each input, before any are summarised.
    first_look: Callable[[dict[Column, pl.Series]], None] | None = None


class Batch:
    """Some rows of each input. Several reductions may have the same keys, and so the same runs."""

    def __init__(
        self, columns: dict[Column, pl.Series], indexes: Mapping[tuple[Column, ...], Index]
    ) -> None:
        self.columns, self._indexes = columns, indexes
        self._ids: dict[tuple[Column, ...], Array] = {}
        self._runs: dict[tuple[Column, ...], Runs] = {
            (): Runs.consecutive(np.array([len(next(iter(columns.values())))]))
        }

    def number_groups(self, keys: tuple[Column, ...]) -> None:
        """Find each row's group, and give the new groups their numbers; on one thread, in order."""
        if keys and keys not in self._ids:
            self._ids[keys] = self._indexes[keys].ids([self.columns[key] for key in keys])

    def runs(self, keys: tuple[Column, ...]) -> Runs:
        """Where the rows of each numbered group lie. This sorts them, so a worker may ask."""
        if keys not in self._runs:
            self._runs[keys] = Runs.of(self._ids[keys])
        return self._runs[keys]


class StreamingPass(Pass[Source]):
    """Feeds any number of reductions; `combine` makes their results into a statistic's source.

    Before that, `review` is shown the first one's state for all the groups.
    """

    def __init__(
        self,
        job: Job,
        reductions: Sequence[Reduction[Any]],
        combine: Callable[[Results], tuple[pl.DataFrame, Source]],
        review: Callable[[Any], None] = lambda _: None,
    ) -> None:
        super().__init__(job)
        self.reductions, self.combine, self.review = reductions, combine, review
        self._tables = [self._new_table(reduction) for reduction in reductions]
        self._indexes = {r.keys: Index([key.dtype for key in r.keys]) for r in reductions}
        self._waiting: list[pl.Series] = []  # too few rows for a batch
        self._workers, self._scratch = Workers(), Scratch()
        self._first_looks = [r.first_look for r in reductions if r.first_look]
        self._has_counted_groups = False

    def read(self, batches: Iterable[list[pl.Series]]) -> None:
        """Take rows, and wait for the workers."""
        with self._workers:
            for series in batches:
                self._feed(series)
            if self._waiting and self._first_looks:
                self._feed([], is_last=True)
            if self._waiting:
                self._submit(self._waiting)
                self._waiting = []

    @ignoring_float_errors
    def finish(self) -> tuple[pl.DataFrame, Source]:
        """Take the rows that are still waiting, and combine the states."""
        [found] = self._combined(None)
        return found

    @ignoring_float_errors
    def solved(self, solve: Callable[[pl.DataFrame, Source], pl.DataFrame]) -> pl.DataFrame:
        """Many groups go a few at a time, since solving takes several copies of their states."""
        is_plain = len(self.reductions) == 1 and self.reductions[0].keys == self.job.keys
        sources = self._combined(_SOLVED_AT_ONCE if is_plain else None)
        parts = list(starmap(solve, sources))
        return pl.concat(parts, rechunk=False) if len(parts) > 1 else parts[0]

    def _new_table(self, reduction: Reduction[Any]) -> Table[Any]:
        """Where a reduction's states are merged."""
        return Table(reduction.summarise, len(reduction.columns), reduction.size)

    def _combined(self, most: int | None) -> Iterator[tuple[pl.DataFrame, Source]]:
        """The source of all the groups, or of as many at a time as have `most` numbers."""
        self._feeder.shutdown()
        self.read([])
        ordered = {keys: index.sorted() for keys, index in self._indexes.items()}
        keys, order = ordered[self.reductions[0].keys]
        groups = len(order)
        self.review(self._tables[0].unsorted(groups))
        step = max(1, most // self.reductions[0].size()) if most else groups
        if groups > step:
            state = self._tables.pop().unsorted(groups)
            for start in range(0, groups, step):
                some = np.s_[start : start + step]
                yield self.combine([(keys[some], state.take(order[some]))])
            return
        self._tables[0].require_room(groups, at_once=most is None and groups > 1)
        results = []
        for reduction in self.reductions:
            keys, order = ordered[reduction.keys]
            results.append((keys, self._tables.pop(0).state(order)))  # which frees the unsorted one
        yield self.combine(results)

    def _feed(self, series: list[pl.Series], *, is_last: bool = False) -> None:
        """Submit batches of a good size, and keep the rest waiting."""
        if self._waiting and series:
            both = zip(self._waiting, series, strict=True)
            series = [old.clone().append(new) for old, new in both]
        series = series or self._waiting
        enough_for_a_look = max(_FIRST_ROWS, _FIRST_LOOK // len(series))
        if self._first_looks and not is_last and len(series[0]) <= enough_for_a_look:
            self._waiting = series
            return
        while self._first_looks:
            self._first_looks.pop()(dict(zip(self.job.inputs, series, strict=True)))
        if not self._has_counted_groups and len(series[0]) > _FIRST_KEYS:
            self._count_first_groups(series)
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

    def _count_first_groups(self, series: list[pl.Series]) -> None:
        """Number the groups of the first rows, so that the first batch's size can suit them."""
        self._has_counted_groups = True
        if keys := self.reductions[0].keys:
            columns = dict(zip(self.job.inputs, series, strict=True))
            self._indexes[keys].ids([columns[key][:_FIRST_KEYS] for key in keys])

    def _batch_rows(self) -> tuple[int, int]:
        """The least and the most rows in a batch. The reductions in the middle are all alike."""
        ranges = map(self._rows_for, (*self.reductions[:2], self.reductions[-1]))
        least, most = zip(*ranges, strict=True)
        return max(least), max(most)

    def _rows_for(self, reduction: Reduction[Any]) -> tuple[int, int]:
        """The least and the most rows that suit one reduction: enough to repay a merge."""
        width = len(reduction.columns) + 1
        in_cache = block_rows(width)
        if not reduction.keys:
            most = max(4 * BLOCK_VALUES // width, in_cache)
            return max(in_cache // 2, min(most // 2, reduction.size())), most
        groups = len(self._indexes[reduction.keys])
        # A batch is held in memory, so it stays in proportion to the states.
        most_values = max(5 * BLOCK_VALUES, groups * reduction.size())
        if _are_few(groups, reduction):
            wanted = groups * in_cache  # so that each group fills a block
        else:
            wanted = groups * _ROWS_A_GROUP
            most_values *= 4 if self.job.plan.is_in_memory else 1
        rows = max(in_cache * 4 // 3, min(wanted, most_values // width))
        return rows * 3 // 4, rows * 3 // 2

    def _submit(self, series: list[pl.Series]) -> None:
        """Hand a batch to each reduction."""
        batch = Batch(self._labelled(series), self._indexes)
        for reduction, table in zip(self.reductions, self._tables, strict=True):
            self._reduce(batch, reduction, table)

    def _reduce(self, batch: Batch, reduction: Reduction[Any], table: Table[Any]) -> None:
        """Have the workers summarise a batch, and merge that into the table.

        With no groups or few, one worker takes the whole batch. The states of many groups are too
        large for that, so the workers share its blocks, and merge those too.
        """
        batch.number_groups(reduction.keys)
        groups, convert = len(self._indexes[reduction.keys]), self._converter(batch, reduction)
        table.require_room(groups, at_once=bool(self.job.inner_keys))

        def merge(parts: list[tuple[Array, Any]]) -> None:
            for ids, part in parts:
                table.merge_block(ids, part, groups)

        if _are_few(groups, reduction):
            task = partial(_summaries, reduction, convert, batch, self._scratch)
            self._workers.submit(task, merge)
        else:
            blocks = blocks_of(batch.runs(reduction.keys), convert(), reduction.size())
            table.accumulate(blocks, groups, self._workers)

    def _converter(self, batch: Batch, reduction: Reduction[Any]) -> Callable[..., Numbers]:
        """What makes a reduction's columns into arrays, on any thread. Levels are numbered now."""
        columns = [reduction.levels.encode(c, batch.columns[c]) for c in reduction.columns]
        weights = self.job.weights
        values = batch.columns[weights].alias(weights.label) if weights else None
        return partial(Numbers.of, columns, values)


def _are_few(groups: int, reduction: Reduction[Any]) -> bool:
    """Whether the states of all the groups are small beside a batch."""
    return groups == 1 or (groups <= _FEW_GROUPS and groups * reduction.size() <= BLOCK_VALUES)


def _summaries(
    reduction: Reduction[Any], convert: Callable[[], Numbers], batch: Batch, scratch: Scratch
) -> list[tuple[Array, Any]]:
    """The state of each block of a batch, with the ids of its groups.

    Each group's rows are first brought together. A long group is then a slice, just as all the
    rows of a job without groups are.
    """
    numbers, runs = convert(), batch.runs(reduction.keys)
    if len(runs.ids) == 1:
        whole = Block(numbers, slice(0, int(runs.lengths[0])), groups=runs.ids)
        return [(runs.ids, reduction.summarise(whole))]
    if runs.order is not None:
        numbers, runs = numbers.reordered(runs.order, scratch), replace(runs, order=None)
    blocks = blocks_of(runs, numbers, reduction.size())
    return [(ids, reduction.summarise(block)) for ids, block in blocks]
