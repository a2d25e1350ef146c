"""Rows by an integer key: number the keys, find their rows, and sum or demean those.

An *id* is a key as a non-negative integer, and its *place* is its position among the distinct ids.
A *run* is the rows of one group, which are consecutive once the rows are sorted by group.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polars_regstats.numeric.arrays import BLOCK_VALUES, Array, ratio
from polars_regstats.numeric.linalg import products

_FEW_KEYS = 12  # up to so many, dense indicators are the faster way to demean
_MOST_TABLE_PER_ID = 16  # a lookup table with more entries for each id counts as sparse


def renumbered(ids: Array) -> tuple[Array, Array]:
    """The distinct ids in rising order, and the place of each id among them."""
    top = int(ids.max(initial=-1)) + 1
    if top <= 2**32:
        return _renumbered(ids, top)
    # So large an id comes from `paired`. Pack its two halves tightly, into a far smaller range.
    first, second = unpaired(ids)
    width = int(second.max()) + 1
    packed_top = (int(first.max()) + 1) * width
    distinct, places = _renumbered(first * width + second, packed_top)
    return paired(*np.divmod(distinct, width)), places


def paired(first: Array, second: Array) -> Array:
    """One id for two, each under 2³¹."""
    return np.asarray(first.astype(np.int64) << 32 | second)


def unpaired(ids: Array) -> tuple[Array, Array]:
    """Undo `paired`: the high and the low 32 bits."""
    return ids >> 32, ids & (2**32 - 1)


def _renumbered(ids: Array, top: int) -> tuple[Array, Array]:
    """`renumbered`, for ids under `top`: by sorting if they are sparse, else by a lookup table."""
    if top > _MOST_TABLE_PER_ID * ids.size:
        return np.unique(ids, return_inverse=True)
    seen = np.zeros(top, bool)
    seen[ids] = True
    # An id's place is the number of smaller ids seen; if none is skipped, that is the id itself.
    places = ids if seen.all() else (seen.cumsum() - 1).take(ids)
    return np.flatnonzero(seen), places


def indicator_matrix(ids: Array, count: int, weights: Array | None = None) -> Any:
    """A sparse matrix (count, rows) that holds each row's weight, or 1, at its id.

    Its product with some rows is their sum by id. Each row may have several ids, (rows, several).
    """
    from scipy.sparse import csc_array

    several = ids.shape[1] if ids.ndim > 1 else 1
    values = np.ones(ids.size) if weights is None else weights.ravel()
    # Column j of the matrix stands for row j, and holds the entries starts[j]:starts[j + 1].
    starts = np.arange(0, ids.size + 1, several, dtype=ids.dtype)
    return csc_array((values, ids.ravel(), starts), shape=(count, len(ids)))


def sums_by(ids: Array, rows: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """The distinct ids, and the weighted sum of the rows (ids, columns) of each."""
    distinct, places = renumbered(ids)
    return distinct, indicator_matrix(places, len(distinct), weights) @ rows


@dataclass(frozen=True)
class Runs:
    """Where each group's rows lie: `order[start : start + length]`.

    If `order` is None, the rows are already sorted by group.
    """

    ids: Array
    starts: Array
    lengths: Array
    order: Array | None = None

    @classmethod
    def consecutive(cls, lengths: Array) -> Runs:
        """Groups that follow one another."""
        return cls(np.arange(len(lengths)), np.cumsum(lengths) - lengths, lengths)

    @classmethod
    def of(cls, ids: Array) -> Runs:
        """Groups given by an id for each row."""
        lengths = np.bincount(ids)
        found = np.flatnonzero(lengths)
        runs = replace(cls.consecutive(lengths[found]), ids=found)
        is_sorted = (ids[1:] >= ids[:-1]).all()
        if is_sorted:
            return runs
        # NumPy sorts by radix only up to 16 bits, so give it one byte at a time.
        shifts = range(0, (len(lengths) - 1).bit_length(), 8)
        return replace(runs, order=np.lexsort([(ids >> bits).astype(np.uint8) for bits in shifts]))

    def repeated(self, count: int) -> Runs:
        """These groups, in so many copies of all the rows laid end to end."""
        copies = Runs.consecutive(np.tile(self.lengths, count))
        if self.order is None:
            return copies
        offsets = np.arange(count) * self.lengths.sum()
        return replace(copies, order=(offsets[:, None] + self.order).ravel())


def by_group(rows: Array, group: Array, groups: int) -> Array:
    """Lay rows out as (groups, rows, columns), with rows of zeros where a group has fewer."""
    if groups == 1:
        return rows[None]
    runs = Runs.of(group)
    out = np.zeros((groups, runs.lengths.max(initial=0), rows.shape[1]), rows.dtype)
    # With the rows sorted by group, each one's position within its own group.
    place = np.arange(len(rows)) - runs.starts.repeat(runs.lengths)
    out[runs.ids.repeat(runs.lengths), place] = rows if runs.order is None else rows[runs.order]
    return out


class Within:
    """The within transformation: subtract from each row the weighted mean of its key.

    Rows are laid out as (groups, rows), and come multiplied by `root`, √w; None stands for 1.
    """

    def __init__(self, of_row: Array, count: int, root: Array | None) -> None:
        self.of_row = of_row  # the key of each row, from 0
        self.count = count  # of the keys
        self.root = root
        self.weight = self.sum(None if root is None else root * root)
        self.group = np.zeros(count, int)  # of each key
        # A key belongs to one group. With a single group, the zeros are already right.
        if len(of_row) > 1:
            self.group[of_row] = np.arange(len(of_row))[:, None]

    def sum(self, values: Array | None) -> Array:
        """The sum of some values for each key; of None, the number of its rows."""
        weights = None if values is None else values.ravel()
        return np.bincount(self.of_row.ravel(), weights, self.count)

    def demean(self, column: Array) -> Array:
        """Transform a column in place, and give the means."""
        weighted = column if self.root is None else column * self.root  # w·x
        means = ratio(self.sum(weighted), self.weight)
        # Every key is in range; "clip" only spares NumPy its slower check of the bounds.
        row_means = means.take(self.of_row, mode="clip")
        column -= row_means if self.root is None else row_means * self.root
        return means

    def demean_twice(self, column: Array) -> Array:
        """The same, where the means may be large: a second round removes the first's rounding."""
        return np.asarray(self.demean(column) + self.demean(column))

    def demean_stack(self, stack: Array) -> Array:
        """`demean_twice` each column of a stack (groups, columns, rows); give (keys, columns)."""
        if len(stack) > 1 or self.count > _FEW_KEYS:
            columns = stack.swapaxes(0, 1)  # (columns, groups, rows)
            zeros = np.zeros(self.count)  # the means of a column of zeros, which needs no work
            return np.column_stack([self.demean_twice(c) if c.any() else zeros for c in columns])
        # For a few keys, products with their indicators are several times as fast.
        # Here there is one group, stack[0]. The indicators are (keys, rows).
        indicators = (self.of_row == np.arange(self.count)[:, None]).astype(float)
        if self.root is not None:
            indicators *= self.root
        means = np.zeros((stack.shape[1], self.count))  # (columns, keys)
        for _ in range(2):  # the second round removes the rounding of the first
            step = ratio(products(stack, indicators[None])[0], self.weight)
            stack[0] -= step @ indicators
            means += step
        return means.T


class KeySums:
    """Running sums of rows by id.

    Added rows are buffered, and summed only once they take more memory than the sums do, by some
    `blocks`.
    """

    def __init__(self, width: int, blocks: int = 2) -> None:
        self._totals = np.zeros(0, np.int64), np.zeros((0, width))
        self._waiting: list[tuple[Array, Array]] = []
        self._blocks = blocks

    @property
    def size(self) -> int:
        """How many numbers the sums take, at least."""
        return int(self._totals[1].size)

    def add(self, ids: Array, rows: Array) -> None:
        """Add some rows."""
        self._waiting.append((ids, rows))
        if sum(rows.size for _, rows in self._waiting) > self.size + self._blocks * BLOCK_VALUES:
            self.totals()

    def totals(self) -> tuple[Array, Array]:
        """The distinct ids in rising order, and the sums of each."""
        if self._waiting:
            # The totals so far are one more pair (ids, rows), to be summed with the waiting ones.
            ids, rows = map(np.concatenate, zip(self._totals, *self._waiting, strict=True))
            self._waiting = []
            self._totals = sums_by(ids, rows)
        return self._totals
