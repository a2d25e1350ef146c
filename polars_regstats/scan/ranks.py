"""The pass of the rank methods, which need whole columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement, product

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array
from polars_regstats.request import limits
from polars_regstats.request.job import Job
from polars_regstats.scan.blocks import Block, Runs
from polars_regstats.scan.numbers import Numbers
from polars_regstats.scan.reading import Reading
from polars_regstats.scan.summing import pair_sums_of
from polars_regstats.scan.table import Index, summarised
from polars_regstats.scan.workers import Workers
from polars_regstats.solve.pairs import Correlations
from polars_regstats.solve.permutations import spearman_exact


@dataclass(frozen=True)
class Order:
    """Where each value of a column stands, by group and then by value; ties share a code."""

    codes: Array
    present: Array
    infinite: Array | None

    @classmethod
    def of(cls, series: pl.Series, groups: Array | None) -> Order:
        """Sort a column once, for all the pairs that it is in."""
        numbers = Numbers.of([series])
        block = Block(numbers, slice(0, len(series)), is_checked=True)
        present = ~block.missing[0][0] if block.missing else np.ones(len(series), bool)
        [limbs] = numbers.columns
        if not present.all():
            limbs = [np.where(present, limb, 0) for limb in limbs]  # NaN would slow the sort
        order = np.argsort(limbs[0]) if len(limbs) == 1 else np.lexsort(limbs)
        if groups is not None:
            order = order[Runs.of(groups[order]).order]
            limbs.append(groups)
        steps = np.zeros(len(order), bool)
        for key in limbs:
            ordered = key[order]
            steps[1:] |= ordered[1:] != ordered[:-1]
        codes = np.empty(len(order), np.uint32)
        codes[order] = np.cumsum(steps, dtype=np.uint32)
        return cls(codes, present, block.infinite[0][0] if block.infinite else None)

    def ranks(self, rows: Array) -> Array:
        """Average ranks among some rows, plus a constant for each group; junk elsewhere."""
        every = rows.all()
        if every and self.codes.max(initial=0) == len(rows) - 1:
            ranks = self.codes.astype(float)
        else:
            ties = np.bincount(self.codes if every else self.codes[rows], minlength=len(rows))
            ranks = (np.cumsum(ties) - ties / 2)[self.codes]
        if self.infinite is not None:
            ranks[self.infinite] = np.inf
        return np.asarray(ranks)


class Ranks(Reading[Correlations]):
    """Keeps the rows, as ranks must; `method` then correlates them."""

    def __init__(self, job: Job, method: Callable[[Ranked], Correlations]) -> None:
        super().__init__(job)
        self._method, self._batches = method, list[list[pl.Series]]()

    def read(self, batches: Iterable[list[pl.Series]]) -> None:
        """Keep the rows."""
        self._batches.extend(batches)

    def finish(self) -> tuple[pl.DataFrame, Correlations]:
        """Rank and correlate."""
        none = [pl.Series(dtype=column.dtype) for column in self.job.inputs]
        series = [pl.concat(parts) for parts in zip(*self._batches or [none], strict=True)]
        series = list(self._labelled(series).values())
        ranked = Ranked(self.job, series[: len(self.job.keys)], series[len(self.job.keys) :])
        return ranked.keys, self._method(ranked)


class Ranked:
    """The columns of a job, in memory and sorted."""

    def __init__(self, job: Job, keys: list[pl.Series], series: list[pl.Series]) -> None:
        self._job = job
        index = Index([key.dtype for key in job.keys])
        groups = index.ids(keys) if job.keys else None
        self.keys, sorting = index.sorted()
        self._shape = (len(index), len(job.columns), len(job.across))
        limits.STATE.check(int(np.prod(self._shape)))
        if groups is None:
            self._runs = Runs.consecutive(np.array([len(series[0])]))
        else:
            groups = np.argsort(sorting)[groups]
            self._runs = Runs.of(groups)
        self._orders: list[Order] = []
        with Workers() as workers:
            for column in series:
                workers.submit(partial(Order.of, column, groups), self._orders.append)
        if job.nulls == "listwise":
            complete = np.logical_and.reduce([order.present for order in self._orders])
            self._orders = [replace(order, present=complete) for order in self._orders]

    def spearman(self) -> Correlations:
        """Pearson's r of the ranks, with the exact p-value of a few rows without ties."""
        r, p_value = np.full((2, *self._shape), np.nan)
        n = np.zeros(self._shape, np.int64)

        def correlate(xs: list[int], ys: list[int]) -> list[Array]:
            rows = self._orders[xs[0]].present & self._orders[ys[0]].present
            ys = [] if xs == ys else ys
            columns = [[self._orders[i].ranks(rows)] for i in xs + ys]
            summarise = partial(pair_sums_of, targets=len(ys), pairwise=False)
            numbers, size = Numbers(columns, {0: ~rows}), len(xs) * len(ys or xs)
            sums = summarised(summarise, numbers, self._runs, size)
            rho = sums.pearson(self._job.min_samples)
            return [rho, spearman_exact(rho, sums.n, sums.x_norm * sums.y_norm), sums.n]

        # Columns with the same gaps have the same rows in a pair, so they are ranked together.
        down, across = self._sides()
        self._fill([r, p_value, n], correlate, self._by_gaps(down), self._by_gaps(across))
        return Correlations(r, n, p_value)

    def kendall(self) -> Correlations:
        """Kendall's tau-b, with SciPy's p-value: exact for a few rows without ties."""
        from scipy.stats import kendalltau

        r, p_value = np.full((2, *self._shape), np.nan)
        n = np.zeros(self._shape, np.int64)

        def correlate(xs: list[int], ys: list[int]) -> list[Array]:
            x, y = self._orders[xs[0]], self._orders[ys[0]]
            cells = np.full((3, self._shape[0], 1, 1), np.nan)
            for group, rows in enumerate(self._group_rows(x.present & y.present)):
                a, b = x.codes[rows], y.codes[rows]
                cells[2, group] = len(rows)
                endless = any(o.infinite is not None and o.infinite[rows].any() for o in (x, y))
                if len(rows) < self._job.min_samples or endless or not (np.ptp(a) and np.ptp(b)):
                    continue
                cells[:2, group, 0, 0] = (1, 0) if x is y else kendalltau(a, b)
            return list(cells)

        down, across = ([[i] for i in side] for side in self._sides())
        self._fill([r, p_value, n], correlate, down, across)
        return Correlations(r, n, p_value)

    def _sides(self) -> tuple[range, range]:
        down = range(len(self._job.columns))
        return down, range(len(down), len(self._orders)) or down

    def _by_gaps(self, columns: range) -> list[list[int]]:
        alike: dict[bytes, list[int]] = {}
        for i in columns:
            alike.setdefault(np.packbits(self._orders[i].present).tobytes(), []).append(i)
        return list(alike.values())

    def _group_rows(self, keep: Array) -> Iterator[Array]:
        runs = self._runs
        order = np.arange(len(keep)) if runs.order is None else runs.order
        return (rows[keep[rows]] for rows in np.split(order, runs.starts[1:]))

    def _fill(
        self,
        arrays: list[Array],
        correlate: Callable[[list[int], list[int]], list[Array]],
        down: list[list[int]],
        across: list[list[int]],
    ) -> None:
        square = not self._job.targets
        offset = 0 if square else len(self._job.columns)

        def store(xs: list[int], ys: list[int], cells: list[Array]) -> None:
            x, y = np.array(xs)[:, None], np.array(ys) - offset
            for array, values in zip(arrays, cells, strict=True):
                array[:, x, y] = values
                if square:
                    array[:, y, x] = values

        if not self._runs.lengths.any():
            return
        with Workers() as workers:
            for xs, ys in (
                combinations_with_replacement(down, 2) if square else product(down, across)
            ):
                workers.submit(partial(correlate, xs, ys), partial(store, xs, ys))
