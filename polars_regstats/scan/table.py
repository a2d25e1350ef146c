"""Accumulate the states of blocks into one state for each group.

A *block* is some rows of one or more groups. A *state* is a summary of rows, a `Factor` or
`PairSums`, whose arrays have an entry for each group. A group's *id* is its place in those arrays.
A *run* is all of one group's rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from polars_regstats.numeric.arrays import Array, padded
from polars_regstats.numeric.keyed import Runs
from polars_regstats.request import limits
from polars_regstats.scan.blocks import Block, Numbers, blocks_of
from polars_regstats.scan.workers import Workers
from polars_regstats.state.factor import Factor
from polars_regstats.state.pair_sums import PairSums

State = TypeVar("State", Factor, PairSums)


class Table(Generic[State]):
    """A growing state, in which all zeros stands for no rows.

    `summarise` makes the state of a block of so many `columns`, and `size` gives the number of
    values in one group's state.
    """

    def __init__(
        self, summarise: Callable[[Block], State], columns: int, size: Callable[[], int]
    ) -> None:
        self._summarise: Callable[[Block], State] = summarise
        self._columns, self._size = columns, size
        self._state: State | None = None
        # For each group: whether a state has been stored, and how many tasks are under way.
        self._seen, self._pending = np.zeros(0, bool), np.zeros(0, int)

    def require_room(self, groups: int, *, at_once: bool = False) -> None:
        """Refuse so many groups, if their states would be too large. Every route passes here."""
        (limits.STATE_AT_ONCE if at_once else limits.STATE).check(groups * self._size())

    def accumulate(
        self, blocks: Iterable[tuple[Array, Block]], groups: int, workers: Workers
    ) -> None:
        """Summarise blocks on the workers, and merge each into the groups that it names."""
        for ids, block in blocks:
            self._grow(groups)
            # Let the worker merge the block too, unless an earlier task still holds these groups.
            if self._seen[ids].any() and not self._pending[ids].any():
                task, consume = self._merging(ids, block)
            else:
                task = partial(self._summarise, block)
                consume = partial(self.merge_block, ids, groups=groups)
            self._pending[ids] += 1
            workers.submit(task, partial(self._take_back, ids, consume))

    def _merging(self, ids: Array, block: Block) -> tuple[Callable[[], Any], Callable[[Any], None]]:
        """A task that merges a block into its groups, and what stores its result."""
        state = self._state
        assert state is not None
        return lambda: self._merged(state.take(ids), block), partial(self._put, ids)

    def _merged(self, held: State, block: Block) -> State:
        return held.merge(self._summarise(replace(block, will_merge=True)))

    def _put(self, ids: Array, part: State) -> None:
        assert self._state is not None
        self._state.put(ids, part)
        self._seen[ids] = True

    def _take_back(self, ids: Array, consume: Callable[[Any], None], result: Any) -> None:
        self._pending[ids] -= 1
        consume(result)

    def merge_block(self, ids: Array, part: State, groups: int) -> None:
        """Merge a part into the groups `ids`, of `groups` in all so far."""
        if self._state is None:
            self._state = part.take(slice(0))  # no groups yet, but the right shapes
        self._grow(groups)
        self._put(ids, self._state.take(ids).merge(part) if self._seen[ids].any() else part)

    def state(self, order: Array) -> State:
        """The groups in the given order, which names each once."""
        state = self.unsorted(len(order))
        return state if (order == np.arange(len(order))).all() else state.take(order)

    def unsorted(self, groups: int) -> State:
        """The states of so many groups, by their numbers."""
        if self._state is None:
            self._state = self._empty()
        self._grow(groups)
        return self._state

    def _empty(self) -> State:
        return self._summarise(no_rows(self._columns)).take(slice(0))

    def _grow(self, groups: int) -> None:
        """Make room for so many groups; the new ones are zeros."""
        if groups > len(self._seen):
            self.require_room(groups)
            self._seen, self._pending = padded(self._seen, groups), padded(self._pending, groups)
        if self._state is not None and len(self._state) < len(self._seen):
            self._state = self._state.map(lambda field: padded(field, len(self._seen)))


def no_rows(columns: int) -> Block:
    """A block of one row of padding, which gives a state its shape."""
    numbers = Numbers([[np.zeros(1)]] * columns)
    return Block(numbers, rows=np.zeros((1, 1), int), valid=np.zeros((1, 1), bool))


def summarised(
    summarise: Callable[[Block], State], numbers: Numbers, runs: Runs, size: int
) -> State:
    """The state, of this `size`, of each of some runs of rows that are all at hand."""
    table, groups = Table(summarise, len(numbers.columns), lambda: size), len(runs.ids)
    with Workers() as workers:
        table.accumulate(blocks_of(runs, numbers, size), groups, workers)
    return table.state(np.arange(groups))
