"""Spare many groups a factoring at every batch, by adding up their inner products for a while.

Inner products lose the digits of the largest variance inflation. Rows that are added to a well
conditioned group cannot lower its least eigenvalue, so the inflation grows no faster than the sums
of squares do. Until those have grown several times over, it is safe just to add.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polars_regstats.numeric.arrays import Array, Batched, chunks, padded
from polars_regstats.numeric.linalg import are_unsafe, gram, unchecked_cholesky, well_conditioned
from polars_regstats.numeric.tolerances import MOST_GROWTH
from polars_regstats.scan.blocks import Block
from polars_regstats.scan.prepared import Prepared
from polars_regstats.scan.table import Table
from polars_regstats.state.factor import Factor

_LEAST_GROUPS = 32


@dataclass
class _Sums(Batched):
    """What each group's factor still lacks, from its anchors."""

    rows: Array
    n: Array
    gram: Array
    room: Array  # the sums of squares that `gram` may reach; all 0 unless well conditioned

    def added_to(self, factor: Factor) -> Factor:
        some = np.flatnonzero(self.n)
        factor = replace(factor.widened(factor.width, factor.width), n=factor.n + self.n)
        if len(some):
            factor.chol[some] = unchecked_cholesky(gram(factor.chol[some].mT) + self.gram[some])
        return replace(factor, rows=factor.rows + self.rows, cov_divisor=(factor.n - 1.0).clip(0))


class DeferringTable(Table[Factor]):
    """A table of the factors of unweighted numbers; `watch` is as for `factor_of`."""

    def __init__(
        self,
        summarise: Callable[[Block], Factor],
        columns: int,
        size: Callable[[], int],
        watch: Callable[[Block], None],
    ) -> None:
        super().__init__(summarise, columns, size)
        self._watch, width = watch, columns + 1
        rows, n = np.zeros((2, 0), int)
        self._sums = _Sums(rows, n, np.zeros((0, width, width)), np.zeros((0, width)))

    def absorb(self, ids: Array, part: Factor, groups: int) -> None:
        """A merge may move the anchors, so first settle the sums."""
        self._settle(ids[ids < len(self._sums)])
        super().absorb(ids, part, groups)

    def unsorted(self, groups: int) -> Factor:
        """With all the sums settled."""
        for some in chunks(len(self._sums), 4 * self._size()):
            self._settle(np.arange(len(self._sums))[some])
        self._sums = self._sums.take(np.zeros(0, int))
        return super().unsorted(groups)

    def _merging(self, ids: Array, block: Block) -> tuple[Callable[[], Any], Callable[[Any], None]]:
        # The sums double the memory, which only a group with many more rows to come repays.
        state, width = self._state, self._columns + 1
        assert state is not None
        if len(ids) < _LEAST_GROUPS or state.n[ids].mean() < width / 2:
            self._settle(ids[ids < len(self._sums)])
            return super()._merging(ids, block)
        sums = self._sums = self._sums.map(lambda field: padded(field, len(state)))

        def task() -> tuple[_Sums, Array, Factor | None]:
            own = sums.take(ids)
            is_added = self._add(own, block, state.anchor[ids])
            if is_added.all():
                return own, ids[:0], None
            rest = np.flatnonzero(~is_added)
            merged = self._merged(
                own.take(rest).added_to(state.take(ids[rest])), block.of_groups(rest)
            )
            for field in vars(own).values():
                field[rest] = 0
            is_sound = well_conditioned(merged.chol) & ~merged.infinite.any(axis=1)
            squares = np.vecdot(merged.chol.mT, merged.chol.mT)
            own.room[rest] = np.where(is_sound[:, None], MOST_GROWTH * squares, 0)
            return own, ids[rest], merged

        def store(result: tuple[_Sums, Array, Factor | None]) -> None:
            own, merged_ids, merged = result
            self._sums.put(ids, own)
            if merged is not None:
                self._put(merged_ids, merged)

        return task, store

    def _add(self, sums: _Sums, block: Block, anchor: Array) -> Array:
        """Add the block to the sums of the groups that have room for it, and mark those."""
        if not sums.room.any():
            return np.zeros(len(sums), bool)
        prepared = Prepared.whole(block, anchor=anchor)
        more = gram(prepared.matrix)
        squares = more.diagonal(0, 1, 2)
        fits = (sums.gram.diagonal(0, 1, 2) + squares <= sums.room).all(axis=1) & (
            sums.room[:, 0] > 0
        )
        fits &= ~are_unsafe(squares, prepared.matrix) & ~prepared.infinite.any(axis=1)
        more[~fits] = 0
        sums.gram += more
        sums.n += prepared.n * fits
        sums.rows += block.count(block.valid) * fits
        self._watch(
            prepared.block if fits.all() else prepared.block.of_groups(np.flatnonzero(fits))
        )
        return np.asarray(fits)

    def _settle(self, ids: Array) -> None:
        if len(some := ids[self._sums.rows[ids] > 0]):
            assert self._state is not None
            self._put(some, self._sums.take(some).added_to(self._state.take(some)))
            self._sums.gram[some] = self._sums.rows[some] = self._sums.n[some] = 0
        self._sums.room[ids] = 0
