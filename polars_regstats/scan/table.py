"""Accumulate the states of blocks into one state for each group."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from polars_regstats.numeric.arrays import Array, padded
from polars_regstats.request import limits
from polars_regstats.scan.blocks import Block, Runs
from polars_regstats.scan.numbers import Numbers
from polars_regstats.scan.workers import Workers
from polars_regstats.solve.regression import Meat
from polars_regstats.state.factor import Factor
from polars_regstats.state.pair_sums import PairSums

State = TypeVar("State", Factor, PairSums, Meat)


class Table(Generic[State]):
    """A growing state, in which all zeros stands for no rows."""

    def __init__(
        self, summarise: Callable[[Block], State], columns: int, size: Callable[[], int]
    ) -> None:
        self._summarise: Callable[[Block], State] = summarise
        self._columns, self._size = columns, size
        self._state: State | None = None
        self._seen, self._pending = np.zeros(0, bool), np.zeros(0, int)

    def require_room(self, groups: int) -> None:
        """Refuse so many groups, if their states would be too large. Every route passes here."""
        limits.STATE.check(groups * self._size())

    def accumulate(
        self, blocks: Iterable[tuple[Array, Block]], groups: int, workers: Workers
    ) -> None:
        """Summarise blocks on the workers, and merge each into the groups that it names."""
        self.require_room(groups)
        for ids, block in blocks:
            self._pending = padded(self._pending, max(groups, len(self._pending)))
            # A worker can do the merge too, unless an earlier one has yet to change these groups.
            alone = ids.max() < len(self._seen) and not self._pending[ids].any()
            held = self.unsorted(groups).take(ids) if alone and self._seen[ids].any() else None
            self._pending[ids] += 1
            task = partial(self._summarised, block, held)
            workers.submit(task, partial(self._take_back, ids, groups, held is not None))

    def _summarised(self, block: Block, held: State | None) -> State:
        if held is None:
            return self._summarise(block)
        return held.merge(self._summarise(replace(block, will_merge=True)))

    def _take_back(self, ids: Array, groups: int, is_merged: bool, part: State) -> None:
        self._pending[ids] -= 1
        if is_merged:
            self._seen[ids] = False
        self.absorb(ids, part, groups)

    def absorb(self, ids: Array, part: State, groups: int) -> None:
        """Merge a part into the groups `ids`, of `groups` in all so far."""
        if self._state is None:
            self._state = part.take(slice(0))
        state = self.unsorted(groups)
        if self._seen[ids].any():
            part = state.take(ids).merge(part)
        state.put(ids, part)
        self._seen[ids] = True

    def state(self, order: Array) -> State:
        """The groups in the given order, which names each once."""
        state = self.unsorted(len(order))
        return state if (order == np.arange(len(order))).all() else state.take(order)

    def unsorted(self, groups: int) -> State:
        """The states of so many groups, by their numbers."""
        if self._state is None:  # a row of padding gives it its shape
            nothing = Numbers([[np.zeros(1)]] * self._columns)
            block = Block(nothing, np.zeros((1, 1), int), np.zeros((1, 1), bool))
            self._state = self._summarise(block).take(slice(0))
        if groups > len(self._seen):
            self.require_room(groups)
            self._state = self._state.map(lambda field: padded(field, groups))
            self._seen = padded(self._seen, groups)
        return self._state


def summarised(
    summarise: Callable[[Block], State], numbers: Numbers, runs: Runs, size: int
) -> State:
    """The state, of this `size`, of each of some runs of rows that are all at hand."""
    table, groups = Table(summarise, len(numbers.columns), lambda: size), len(runs.ids)
    with Workers() as workers:
        table.accumulate(runs.blocks(numbers, size), groups, workers)
    return table.state(np.arange(groups))
