"""The absorbed keys of a fit: their numbers, and their singletons.

A *unit* is one value of the first absorbed key, within one group. A *singleton* is a row that has a
value of an absorbed key to itself, and so is fitted exactly. As in fixest such rows are dropped,
again and again until none is left, since they would shrink clustered errors.

A key's values are *numbered* 0, 1, 2, ... as they are met, and a value's number is its id.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array, padded
from polars_regstats.numeric.keyed import KeySums, sums_by
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.scan.blocks import RowKey, missing_rows
from polars_regstats.scan.index import Index
from polars_regstats.state.factor import Factor


class KeyIndex(Index):
    """Numbers the values of one key, apart in each group."""

    def __init__(self, job: Job, key: Column) -> None:
        self._columns = (*job.keys, key)
        self._null_is_key = job.nulls == "level" and key is not job.panel.time
        super().__init__([column.dtype for column in self._columns])

    def row_key(self, batch: Mapping[Column, pl.Series], *, numbers: bool = True) -> RowKey:
        """Which rows lack the key, and unless that is all that is needed, their `numbers`."""
        missing = None if self._null_is_key else missing_rows(batch[self._columns[-1]])
        ids = self.ids([batch[c] for c in self._columns]).astype(np.intp) if numbers else None
        return RowKey(ids, missing)

    def groups(self, groups: pl.DataFrame) -> Array:
        """The place of each value's group among some sorted `groups`.

        `keys` has a row for each value: the columns of its group, and last the key itself.
        """
        if not groups.width:  # no `group_by`, so there is one group
            return np.zeros(len(self), int)
        index = Index(groups.dtypes)
        index.keys = groups
        return index.ids(self.keys.get_columns()[:-1]).astype(np.intp)


class Tally(NamedTuple):
    """For the values of one key in a block: their rows, then the sum of each key's numbers.

    `sums` is (values, 1 + keys). Column 0 counts the value's rows, and column 1 + k sums the ids
    that key k has in those rows.
    """

    ids: Array
    sums: Array


class Effects:
    """Numbers each absorbed key, holds the means of the units, and finds the singletons."""

    def __init__(self, job: Job) -> None:
        self.indexes = [KeyIndex(job, key) for key in job.panel.absorbed]
        self.units: Factor  # the means of each, once the rows are read
        self.counts: list[Array] = []  # for each key, the rows that each value has left
        self.dropped: list[Array] = []  # for each key, the values that are or became singletons
        self._tallies = [KeySums(1 + len(job.panel.absorbed)) for _ in job.panel.absorbed]

    def row_keys(self, batch: Mapping[Column, pl.Series]) -> list[RowKey]:
        """Each key's numbers. Once the singletons are known, their rows count as missing."""
        keys = [index.row_key(batch) for index in self.indexes]
        for place, dropped in enumerate(self.dropped):
            ids, missing = keys[place]
            if dropped.any():
                assert ids is not None
                # Whether each row's value was dropped; one that was never seen before was not.
                gone = padded(dropped, len(self.indexes[place]))[ids]
                keys[place] = RowKey(ids, gone if missing is None else gone | missing)
        return keys

    def add(self, tallies: list[Tally]) -> None:
        """Count the rows of a block."""
        for total, part in zip(self._tallies, tallies, strict=True):
            total.add(*part)

    def drop_singletons(self) -> None:
        """Mark them, and count the rows that are left.

        Where a value has one row, its sums are that row's values of all the keys. So the row can
        be taken out of every key's sums, which may leave other values with one row.
        """
        # For each key, (values, 1 + keys) as in `Tally`: column 0 counts rows, and the others sum
        # ids.
        tables = []
        for index, tally in zip(self.indexes, self._tallies, strict=True):
            ids, sums = tally.totals()
            if len(self.indexes) == 1:  # none was kept, since the units have their own counts
                ids = np.arange(len(index))
                sums = np.c_[self.units.n, self.units.n * ids]
            tables.append(np.zeros((len(index), sums.shape[1]), np.int64))
            tables[-1][ids] = sums
        had_rows = [table[:, 0] > 0 for table in tables]
        while any((table[:, 0] == 1).any() for table in tables):
            for table in tables:
                rows = table[table[:, 0] == 1]  # each is [1, its id in each key]
                for place, other in enumerate(tables, start=1):
                    np.subtract.at(other, rows[:, place], rows)
        self.dropped = [had & (t[:, 0] == 0) for had, t in zip(had_rows, tables, strict=True)]
        self.counts = [table[:, 0] for table in tables]


def tallies(ids: list[Array], used: Array | None) -> list[Tally]:
    """What `Effects.add` takes, from each key's numbers in some rows."""
    # Each row is [1, its id in each key]. An unused row gets a weight of 0 in the sums.
    rows = np.column_stack([np.ones(ids[0].size), *(key.ravel() for key in ids)])
    weights = None if used is None else used.astype(float)
    return [Tally(*sums_by(key.ravel(), rows, weights)) for key in ids]
