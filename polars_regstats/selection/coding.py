"""Give each row of a column a small integer, its *code*: a bin of its ranks, or its level.

- *gap*: a missing value.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array, chunks
from polars_regstats.numeric.keyed import renumbered

# Where the bins of a number begin, as shares of its rows. They are finer in the tails.
_TAIL = np.array([0.001, 0.0025, 0.005, 0.01])
_QUANTILES = np.r_[_TAIL, np.arange(1, 48) / 48, 1 - _TAIL[::-1]]
_MOST_VALUES_UNBINNED = 64
_SHARED = 0.01  # a value in this share of the rows has a bin to itself
_FIRST_ROWS = 512
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴/φ, for Knuth's multiplicative hash


@dataclass(frozen=True, eq=False)
class Codes:
    """A code for each row, from 0 up; and the rows that each code has, which is never 0."""

    of_row: Array
    counts: Array

    def __len__(self) -> int:
        return len(self.counts)

    @classmethod
    def of(cls, ids: Array) -> Self:
        """Number some ids, which are under 2³², in their own order."""
        distinct, places = renumbered(ids)
        return cls(places.astype(np.min_scalar_type(len(distinct))), np.bincount(places.ravel()))

    @classmethod
    def of_levels(cls, values: pl.Series) -> Self:
        """A code for each value, in the order that they appear; a gap is one more."""
        names = values.cast(pl.String)
        levels = pl.Enum(names.drop_nulls().unique(maintain_order=True))
        ids = names.cast(levels).to_physical().cast(pl.Int64).fill_null(len(levels.categories))
        return cls.of(ids.to_numpy())

    @classmethod
    def of_whole_numbers(cls, x: Array, least: float, most: float) -> Self:
        """A code for each value, and one for the gaps."""
        if most - least < 2**31:
            # The offsets from the least serve as ids, with no sort. The gaps come after the most.
            return cls.of(np.nan_to_num(x - least, nan=most - least + 1).astype(np.intp))
        return cls.of(np.unique(x, return_inverse=True)[1])

    @classmethod
    def of_hashes(cls, *columns: Array) -> Self:
        """A code for each distinct row of some columns, but that a few in a hundred share one."""
        hashes = np.zeros(len(columns[0]), np.uint64)
        for column in columns:
            # Mix in the value's bits, fold the high half into the low, and multiply.
            hashes ^= column.astype(np.float64).view(np.uint64)
            hashes ^= hashes >> np.uint64(32)
            hashes *= _GOLDEN
        # Keep the top bits, which are the best mixed: enough for over 8 slots a row.
        bits = (8 * len(hashes)).bit_length()
        return cls.of((hashes >> np.uint64(64 - bits)).astype(np.intp))

    def merged(self, new_codes: Array) -> Codes:
        """Replace each code by a new one, which several may share."""
        new = Codes.of(new_codes)
        counts = np.bincount(new.of_row, self.counts).astype(int)
        return Codes(new.of_row.take(self.of_row), counts)

    def pooled(self, is_rare: Array) -> Codes:
        """Give all the rare codes one."""
        if is_rare.sum() < 2:
            return self
        return self.merged(np.where(is_rare, len(self), np.arange(len(self))))

    def components(self, other: Codes) -> int:
        """Into how many sets the rows fall that share no code of either kind with each other."""
        from scipy.sparse import coo_array, csgraph

        # A graph with a node for each code of either kind. Each row links its two codes.
        size = len(self) + len(other)
        ends = (self.of_row, other.of_row + np.intp(len(self)))
        links = coo_array((np.ones(len(self.of_row), bool), ends), shape=(size, size))
        count, _ = csgraph.connected_components(links, directed=False)
        return int(count)

    def determines(self, other: Codes) -> bool:
        """Whether the rows that share a code always share the `other` code too."""
        for rows in (np.s_[:_FIRST_ROWS], np.s_[:]):  # the first rows settle most cases
            mine, theirs = self.of_row[rows], other.of_row[rows]
            # Note one of their codes for each of mine. Every row must then agree with it.
            last_seen = np.zeros(len(self), theirs.dtype)
            last_seen[mine] = theirs
            if (last_seen[mine] != theirs).any():
                return False
        return True


def least_rows(n: int) -> int:
    """The rows that a level needs, to have a term of its own.

    That is a twentieth of the n rows, but from 2 to 5.
    """
    return min(max(n // 20, 2), 5)


def as_floats(values: pl.Series) -> Array:
    """Numbers, Booleans or times as Float64, with NaN in the gaps.

    Long integers are measured from their least, or Float64 would round their differences away.
    """
    if values.dtype == pl.Float64:
        return values.to_numpy()
    numbers = values if values.dtype.is_integer() else values.to_physical()
    if numbers.dtype.is_integer() and numbers.null_count() < len(numbers):
        least, most = int(numbers.min()), int(numbers.max())  # type: ignore[arg-type]
        # They are too large for Float64 to be sure of each, but their differences are not.
        if max(-least, most) > 2**52 > most - least:
            numbers -= pl.Series([least], dtype=numbers.dtype)
    return numbers.cast(pl.Float64).to_numpy()


class Distribution:
    """The known values of a number: the distinct ones in rising order, and the rows of each."""

    def __init__(self, x: Array) -> None:
        ordered = np.sort(x)
        self.ordered = ordered[: ordered.searchsorted(np.nan)]  # NaN sorts last
        self.gaps = len(x) - len(self.ordered)
        # True where a new value begins, and at one place past the end.
        is_first = np.ones(len(self.ordered) + 1, bool)
        np.not_equal(self.ordered[1:], self.ordered[:-1], out=is_first[1:-1])
        self._bounds = np.flatnonzero(is_first)
        self.counts = np.diff(self._bounds)
        # The places, among the distinct values, of those that many rows have.
        self.shared = np.flatnonzero(self.counts >= max(least_rows(len(x)), int(_SHARED * len(x))))

    def bin_bounds(self) -> Array:
        """The rank at which each bin begins, and then the number of known values."""
        if len(self.counts) <= _MOST_VALUES_UNBINNED:
            return self._bounds
        ranks = (_QUANTILES * len(self.ordered)).astype(int)
        # The distinct value that holds each quantile, so that no bin splits equal values.
        at_quantiles = self._bounds.searchsorted(ranks, "right") - 1
        shared = self.shared
        ends = [0, -1]
        # A bin begins at each shared value and at the next, so it has a bin to itself.
        return np.unique(self._bounds[np.concatenate([ends, at_quantiles, shared, shared + 1])])

    def binned(self, x: Array, bounds: Array) -> Codes:
        """The bin of each row; the gaps have the last. Comparing is faster than searching."""
        edges = self.ordered[bounds[1:-1], None]  # (bins - 1, 1): where each later bin begins
        of_row = np.empty(len(x), np.uint8)
        for rows in chunks(len(x), len(edges) // 4):
            # A row's bin is the number of edges that it reaches.
            np.add.reduce((x[rows] >= edges).view(np.uint8), axis=0, out=of_row[rows])
        counts = np.diff(bounds)
        if self.gaps:
            of_row[np.isnan(x)] = len(counts)
            counts = np.append(counts, self.gaps)
        return Codes(of_row, counts)
