"""The pass of the rank methods, which need whole columns.

A *run* is the rows of one group. A column's *codes* are integers that rise with the group and then
the value. Its *limbs* are the arrays that add up to it: one, unless it holds long integers. The
results are (groups, columns *down* the matrix, columns *across* it).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement, product

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import BLOCK_VALUES, Array
from polars_regstats.numeric.keyed import Runs
from polars_regstats.request import limits
from polars_regstats.request.job import Job
from polars_regstats.scan.blocks import Block, Numbers
from polars_regstats.scan.index import Index
from polars_regstats.scan.pairs import pair_sums_of
from polars_regstats.scan.passes import Pass
from polars_regstats.scan.rank_tests import kendall_tau, spearman_exact
from polars_regstats.scan.table import summarised
from polars_regstats.scan.workers import Workers
from polars_regstats.state.pair_sums import Correlations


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
        block = Block.of_all(numbers)
        [present] = ~block.incomplete
        [limbs] = numbers.columns
        if not present.all():
            limbs = [np.where(present, limb, 0) for limb in limbs]  # NaN would slow the sort
        order = np.argsort(limbs[0]) if len(limbs) == 1 else np.lexsort(limbs)
        if groups is not None:
            by_group = Runs.of(groups[order]).order  # stable; None if they are in order already
            order = order if by_group is None else order[by_group]
            limbs.append(groups)
        # In sorted order, a new code begins wherever a limb or the group changes.
        is_new = np.zeros(len(order), bool)
        for key in limbs:
            ordered = key[order]
            is_new[1:] |= ordered[1:] != ordered[:-1]
        codes = np.empty(len(order), np.uint32)
        codes[order] = np.cumsum(is_new, dtype=np.uint32)
        return cls(codes, present, block.infinite[0][0] if block.infinite else None)


def _ranks(orders: Sequence[Order], rows: Array) -> Array:
    """Average ranks, as (pairs, rows), plus a constant for each group.

    `rows` masks the rows that are complete in each pair. `orders` has a column for each pair, or
    one for them all. A counting sort ranks the codes; offsets keep the pairs' codes apart.
    """
    offsets = rows.shape[1] * np.arange(len(rows))[:, None]
    codes = np.array([order.codes for order in orders]) + offsets
    ties = np.bincount(codes.ravel() if rows.all() else codes[rows], minlength=rows.size)
    # The t rows of a tie end at the rank cumsum(t), so their mean is cumsum(t) - t/2, plus 1/2.
    ranks = (np.cumsum(ties) - ties / 2)[codes]
    # An infinite value stays infinite, so that its pairs have no correlation.
    for place, order in enumerate(orders):
        if order.infinite is not None:
            pairs = place if len(orders) > 1 else slice(None)
            ranks[pairs, order.infinite] = np.inf
    return np.asarray(ranks)


def _strips(down: range, across: range, step: int) -> Iterator[tuple[list[int], list[int]]]:
    """Each column `down`, with up to `step` of those `across` at a time; no pair comes twice."""
    for x in down:
        for start in range(max(x, across.start), across.stop, step):
            yield [x], list(range(start, min(start + step, across.stop)))


class Ranks(Pass[Correlations]):
    """Keeps the rows, as ranks must; `method` then correlates them."""

    def __init__(self, job: Job, method: Callable[[Ranked], Correlations]) -> None:
        super().__init__(job)
        self._method = method
        self._batches: list[list[pl.Series]] = []

    def read(self, batches: Iterable[list[pl.Series]]) -> None:
        """Keep the rows."""
        self._batches.extend(batches)

    def finish(self) -> tuple[pl.DataFrame, Correlations]:
        """Rank and correlate."""
        no_rows = [pl.Series(dtype=column.dtype) for column in self.job.inputs]
        batches = self._batches or [no_rows]
        series = [pl.concat(parts) for parts in zip(*batches, strict=True)]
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
            groups = np.argsort(sorting)[groups]  # renumbered in the order of the result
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
        orders, runs = self._orders, self._runs

        def pearson(columns: list[Array], rows: Array, targets: int, runs: Runs) -> list[Array]:
            """Rho, its exact p-value and n, from columns of ranks that end in the targets."""
            summarise = partial(pair_sums_of, targets=targets, pairwise=False)
            # Marking the first column as missing is enough to leave an incomplete row out.
            numbers = Numbers([[column.ravel()] for column in columns], {0: ~rows.ravel()})
            size = (len(columns) - targets) * (targets or len(columns))
            sums = summarised(summarise, numbers, runs, size)
            rho = sums.pearson(self._job.min_samples)
            return [rho, spearman_exact(rho, sums.n, sums.x_norm * sums.y_norm), sums.n]

        def together(xs: list[int], ys: list[int]) -> list[Array]:
            """Columns with the same gaps have the same rows in a pair, so each is ranked once."""
            rows = orders[xs[0]].present & orders[ys[0]].present
            targets = [] if xs == ys else ys  # with no targets, the columns pair with each other
            ranks = [_ranks([orders[i]], rows[None]) for i in xs + targets]
            return pearson(ranks, rows, targets=len(targets), runs=runs)

        def one_by_many(xs: list[int], ys: list[int]) -> list[Array]:
            """One column against several. The pairs are laid end to end, as if more groups."""
            x = orders[xs[0]]
            others = [orders[i] for i in ys]
            rows = x.present & np.array([y.present for y in others])
            ranks = [_ranks([x], rows), _ranks(others, rows)]
            cells = pearson(ranks, rows, targets=1, runs=runs.repeated(len(ys)))
            # From (pairs·groups, 1, 1) to (groups, 1, pairs).
            return [cell.reshape(len(ys), -1).T[:, None] for cell in cells]

        down, across = self._sides()
        # A pattern is a set of columns that have their gaps in the same rows.
        down_patterns = self._by_gaps(down)
        across_patterns = self._by_gaps(across)
        step = BLOCK_VALUES // 8 // max(1, len(orders[0].codes))  # the pairs that fill a block
        # A call for each pair of patterns is cheap if the patterns are few, or the columns long.
        if step < 8 or len(down_patterns) * len(across_patterns) <= 2 * len(down):
            self._fill([r, p_value, n], together, self._pairings(down_patterns, across_patterns))
        else:
            self._fill([r, p_value, n], one_by_many, _strips(down, across, step))
        return Correlations(r, n, p_value)

    def kendall(self) -> Correlations:
        """Kendall's tau-b, with a p-value that is exact for a few rows without ties."""
        r, p_value = np.full((2, *self._shape), np.nan)
        n = np.zeros(self._shape, np.int64)
        runs = self._runs
        order = np.arange(len(self._orders[0].codes)) if runs.order is None else runs.order

        def correlate(xs: list[int], ys: list[int]) -> list[Array]:
            """Tau, its p-value and n, each (groups, 1, 1), for one column against one other."""
            x, y = self._orders[xs[0]], self._orders[ys[0]]
            keep = (x.present & y.present)[order]
            rows = order[keep]
            lengths = np.add.reduceat(keep, runs.starts, dtype=int)
            tau, p = kendall_tau(
                x.codes[rows], y.codes[rows], Runs.consecutive(lengths), is_same=x is y
            )
            undefined = lengths < self._job.min_samples
            for column in (x, y):
                if column.infinite is not None:
                    undefined |= np.logical_or.reduceat(column.infinite[order] & keep, runs.starts)
            tau, p = np.where(undefined, np.nan, [tau, p])
            return [cell[:, None, None] for cell in (tau, p, lengths)]

        down, across = self._sides()
        pairings = self._pairings([[x] for x in down], [[y] for y in across])
        self._fill([r, p_value, n], correlate, pairings)
        return Correlations(r, n, p_value)

    def _pairings(
        self, down: list[list[int]], across: list[list[int]]
    ) -> Iterable[tuple[list[int], ...]]:
        """Each set of columns against each other one; in a square matrix, just one triangle."""
        if self._job.targets:
            return product(down, across)
        return combinations_with_replacement(down, 2)

    def _sides(self) -> tuple[range, range]:
        """The positions of the columns that go down the matrix, and of those that go across."""
        down = range(len(self._job.columns))
        targets = range(len(down), len(self._orders))
        return down, targets or down

    def _by_gaps(self, columns: range) -> list[list[int]]:
        """Sort columns into sets that have their gaps in the same rows."""
        alike: dict[bytes, list[int]] = {}
        for i in columns:
            pattern = np.packbits(self._orders[i].present).tobytes()
            alike.setdefault(pattern, []).append(i)
        return list(alike.values())

    def _fill(
        self,
        arrays: list[Array],
        correlate: Callable[[list[int], list[int]], list[Array]],
        pairings: Iterable[tuple[list[int], ...]],
    ) -> None:
        """Correlate each pairing on the workers, and write its cells into the `arrays`."""
        square = not self._job.targets
        offset = 0 if square else len(self._job.columns)  # the position of the first column across

        def store(xs: list[int], ys: list[int], cells: list[Array]) -> None:
            x, y = np.array(xs)[:, None], np.array(ys) - offset
            for array, values in zip(arrays, cells, strict=True):
                array[:, x, y] = values
                if square:
                    array[:, y, x] = values

        if not self._runs.lengths.any():  # no rows, so every cell stays undefined
            return
        with Workers() as workers:
            for xs, ys in pairings:
                workers.submit(partial(correlate, xs, ys), partial(store, xs, ys))
