"""Columns as NumPy arrays, cut into rectangular blocks so that NumPy does the loop over groups.

- A *block* is some rows of one or more groups, laid out as (groups, rows). Shorter groups are
  filled out with *padding*, rows that do not count.
- A *run* is all of one group's rows in a batch; `Runs` gives its id, start and length.
- An *anchor* is one of a column's own values, which is subtracted from the column so that a large
  offset cancels. Anchors are (groups, columns, parts).
- A *limb* is one of up to `LIMBS` arrays, lowest first, that sum to a column. Only integers too
  long for Float64 need more than one. An anchor's parts are its limbs and then, at index `LIMBS`,
  what one step of a Decimal's digits is worth.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import zip_longest
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import polars as pl

from polars_regstats.errors import DataError, negative_weights
from polars_regstats.numeric import anchor
from polars_regstats.numeric.anchor import LIMBS, Anchor
from polars_regstats.numeric.arrays import BLOCK_VALUES, Array, buffer, chunks
from polars_regstats.numeric.keyed import Runs

Value = TypeVar("Value")

_LONG = 2**13  # rows of a group that repay a block of their own


class RowKey(NamedTuple):
    """A key that is no group's, such as a cluster: its number in each row, and where it is null."""

    ids: Array | None
    missing: Array | None


class Scratch(threading.local):
    """Memory that each thread uses again. Fresh pages would cost more than filling them does."""

    _values = np.empty(0)

    def array(self, rows: int, columns: int) -> Array:
        """Room for so many Float64."""
        if len(self._values) < rows * columns:
            self._values = np.empty(rows * columns * 5 // 4)  # the next batch may be longer
        return self._values[: rows * columns].reshape(rows, columns)


@dataclass(frozen=True)
class Numbers:
    """Columns of equal length, each as the limbs of `numeric.anchor`; most have just one."""

    columns: list[list[Array]]
    nulls: dict[int, Array] = field(default_factory=dict)  # by column; the values there are junk
    weights: Array | None = None  # NaN where missing
    anchor_parts: int = 1
    units: Array | float = 1.0  # a Decimal's step, such as 0.01; broadcasts to (groups, columns)
    keys: Sequence[Array | None] = ()  # their nulls come after those of the columns

    @classmethod
    def of(
        cls,
        series: Sequence[pl.Series],
        weights: pl.Series | None = None,
        keys: Sequence[RowKey] = (),
    ) -> Numbers:
        """Convert some columns, their weights, and any keys of their rows."""
        limbs, dtypes = [anchor.limbs(c, c.dtype) for c in series], [c.dtype for c in series]
        # Where each column, and then each key, is null. All of a column's limbs have the same
        # nulls.
        gaps = [_nulls(low) if low.has_nulls() else None for low, *_ in limbs]
        gaps += [key.missing for key in keys]
        return cls(
            columns=[list(map(buffer, column)) for column in limbs],
            nulls={position: rows for position, rows in enumerate(gaps) if rows is not None},
            weights=None if weights is None else as_weights(weights),
            anchor_parts=anchor.parts(dtypes),
            units=np.array(list(map(anchor.unit, dtypes))),
            keys=[key.ids for key in keys],
        )

    def reordered(self, order: Array, scratch: Scratch) -> Numbers:
        """The same rows in another order, gathered a column at a time to stay in the cache.

        The values are good until this thread uses the `scratch` again.
        """
        spare = iter(scratch.array(sum(map(len, self.columns)), len(order)))  # a row for each limb

        def take(values: Array, out: Array | None = None) -> Array:
            return values.take(order, out=out, mode="clip")  # "raise" would buffer

        def take_limb(limb: Array) -> Array:
            # The scratch row is Float64, so for a narrower type it has more places than needed.
            return take(limb, next(spare).view(limb.dtype)[: len(order)])

        return replace(
            self,
            columns=[list(map(take_limb, limbs)) for limbs in self.columns],
            nulls={position: take(rows) for position, rows in self.nulls.items()},
            weights=None if self.weights is None else take(self.weights),
            keys=[None if ids is None else take(ids) for ids in self.keys],
        )


def unnamed(series: pl.Series) -> pl.Series:
    """Drop the user's name for it, which the methods of a Series may read as a pattern."""
    return series.alias("c")


def missing_rows(key: pl.Series) -> Array | None:
    """Where a column is null; None if nowhere."""
    return unnamed(key).is_null().to_numpy() if key.has_nulls() else None


def _nulls(series: pl.Series) -> Array:
    """Where it is null, from Arrow's bitmap of the valid values. Polars is slower at this."""
    array = series.to_arrow()
    # The bitmap has a bit for each row, and a sliced array may start in the middle of a byte.
    first_byte, skipped_bits = divmod(array.offset, 8)
    byte_count = (skipped_bits + len(array) + 7) // 8
    valid = np.frombuffer(array.buffers()[0], np.uint8)[first_byte : first_byte + byte_count]
    bits = np.unpackbits(~valid, bitorder="little")
    return bits[skipped_bits : skipped_bits + len(array)].view(bool)


def as_weights(series: pl.Series) -> Array:
    """Weights as Float64, none negative."""
    values = unnamed(series)
    physical = values.to_physical() if values.dtype.is_temporal() else values
    weights = physical.cast(pl.Float64).to_numpy()
    if (weights < 0).any():
        raise DataError(negative_weights(series.name))
    return weights


class cached(Generic[Value]):
    """A cached property. Python 3.11's has one lock for all instances, at which workers queue."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, _: object = None) -> Value:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


@dataclass(frozen=True)
class Block:
    """Rows laid out as (groups, width): one slice, or indices of which some are padding."""

    numbers: Numbers
    rows: slice | Array
    valid: Array | None = None  # (groups, rows): False in padding; None if there is none
    groups: Array | slice = field(default_factory=lambda: slice(1))  # their numbers in the pass
    is_checked: bool = False  # whether `missing` and `infinite` look at the values themselves
    will_merge: bool = False  # with earlier rows at once, so that a few rows need no factoring

    @classmethod
    def of_all(cls, numbers: Numbers) -> Block:
        """All the rows as one group, searched for NaN and inf."""
        return cls(numbers, slice(0, len(numbers.columns[0][0])), is_checked=True)

    @property
    def shape(self) -> tuple[int, ...]:
        """The groups, and the rows in each."""
        if isinstance(self.rows, slice):
            return (1, self.rows.stop - self.rows.start)
        return self.rows.shape

    @cached
    def weights(self) -> Array | None:
        """The weight of each row."""
        return None if self.numbers.weights is None else self.take(self.numbers.weights)

    @cached
    def counted(self) -> Array | None:
        """The rows that are no padding, and have a weight; None for all."""
        if self.weights is None:
            return self.valid
        has_weight = self.weights > 0  # false for NaN, a missing weight
        return has_weight if self.valid is None else has_weight & self.valid

    @cached
    def missing(self) -> dict[int, Array]:
        """Where each column that has gaps is null or NaN."""
        found = {position: self.take(nulls) for position, nulls in self.numbers.nulls.items()}
        for position, values in self._not_finite.items():
            nan = np.isnan(values)
            found[position] = nan | found[position] if position in found else nan
        return {position: gaps for position, gaps in found.items() if gaps.any()}

    @cached
    def incomplete(self) -> Array:
        """The rows in which some column is missing."""
        return reduce(np.logical_or, self.missing.values(), np.zeros(self.shape, bool))

    @cached
    def infinite(self) -> dict[int, Array]:
        """Where each column that has infinite values has them."""
        found = {position: np.isinf(values) for position, values in self._not_finite.items()}
        for position in found.keys() & self.missing.keys():
            found[position] &= ~self.missing[position]  # the value under a null is junk
        return {position: endless for position, endless in found.items() if endless.any()}

    @cached
    def _not_finite(self) -> dict[int, Array]:
        """The values of each column that has NaN or inf; none unless the block `is_checked`."""
        if not self.is_checked:
            return {}
        found = {}
        for position, (low, *_) in enumerate(self.numbers.columns):
            # Only floats can hold them, and a float has a single limb.
            if low.dtype.kind == "f" and not np.isfinite(values := self.take(low)).all():
                found[position] = values
        return found

    def checked(self) -> Block:
        """The same rows, to be searched for NaN and inf."""
        return replace(self, is_checked=True)

    def pieces(self) -> list[Block]:
        """Cut a long slice into blocks that fit the cache."""
        if not isinstance(self.rows, slice):
            return [self]
        cuts = even_cuts(self.rows.start, self.shape[1], block_rows(len(self.numbers.columns) + 1))
        return [replace(self, rows=slice(*cut)) for cut in cuts]

    def take(self, column: Array) -> Array:
        """The block's rows of a column."""
        return column[None, self.rows] if isinstance(self.rows, slice) else column.take(self.rows)

    def key(self, place: int) -> Array:
        """The numbers of one of the keys in the block's rows."""
        ids = self.numbers.keys[place]
        assert ids is not None
        return self.take(ids)

    def rows_at(self, places: Array) -> Array:
        """The rows at some places in each group."""
        if isinstance(self.rows, slice):
            return np.asarray(places + self.rows.start)
        return np.take_along_axis(self.rows, places, axis=1)

    def count(self, rows: Array | None) -> Array:
        """How many of each group's rows are marked; None marks all."""
        if rows is None or len(rows) == 1:  # one group is counted faster without an axis
            return np.full(self.shape[0], self.shape[1] if rows is None else np.count_nonzero(rows))
        return np.asarray(rows.sum(axis=-1))

    def measure(self, anchor: Anchor, places: slice, out: Array, unit: Array | None = None) -> None:
        """Write the values at some places less their anchors, as (columns, groups, rows).

        `places` selects rows within each group. There is an anchor for each group or, if `unit` is
        given, for each value of an absorbed key; `unit` (groups, rows) says which each row has.
        """

        def spread(origin: Array) -> Array:
            """Give each row its origin: from (..., anchors) to (..., groups, rows or 1)."""
            if unit is None:
                return origin[..., None]
            return origin.take(unit[:, places], axis=-1, mode="clip")

        rows = self._copy_lowest_limbs(places, out)
        origins = np.ascontiguousarray(anchor.transpose(1, 2, 0))  # (columns, parts, groups)
        out -= spread(origins[:, 0])  # part 0 is the lowest limb
        # Long integers have upper limbs. Their rows may be short here, though their anchor is not.
        columns = self.numbers.columns
        has_long_rows = np.array([len(limbs) > 1 for limbs in columns])
        has_long_anchor = origins[:, 1:LIMBS].any(axis=(1, 2))
        for at in np.flatnonzero(has_long_rows | has_long_anchor):
            upper = (limb[rows] for limb in columns[at][1:])
            limbs = list(zip_longest(upper, origins[at, 1:LIMBS], fillvalue=0))
            # Highest limb first, so that the large offset cancels before anything is rounded.
            out[at] += sum(limb - spread(origin) for limb, origin in reversed(limbs))
        if origins.shape[1] > LIMBS:  # turn a Decimal's digits into its values
            out *= spread(origins[:, LIMBS])

    def _copy_lowest_limbs(self, places: slice, out: Array) -> Any:
        """Copy the values at some places of each group; give the index that selects their rows."""
        lowest = [limbs[0] for limbs in self.numbers.columns]
        if isinstance(self.rows, slice):
            span = range(self.rows.start, self.rows.stop)[places]
            index = np.s_[None, span.start : span.stop : span.step]
            # One call for all the columns, because threads queue for the GIL between calls.
            np.concatenate([column[index][None] for column in lowest], out=out)
            return index
        rows = self.rows[:, places]
        for column, values in zip(lowest, out, strict=True):
            if column.dtype == values.dtype:
                column.take(rows, out=values, mode="clip")  # "raise" would buffer
            else:
                values[:] = column[rows]
        return rows

    def pairs(self, group: Array, first: Array, second: Array) -> Block:
        """A block of two columns, whose groups are the given pairs of this one's columns.

        New group i has the rows of `group[i]`, in the columns `first[i]` and `second[i]`.
        """
        numbers = self.numbers
        # (limbs, columns, groups, rows), with NaN in the lowest limb for what is missing.
        values = np.zeros((max(map(len, numbers.columns)), len(numbers.columns), *self.shape))
        for position, limbs in enumerate(numbers.columns):
            values[: len(limbs), position] = list(map(self.take, limbs))
        for position, missing in self.missing.items():
            values[0, position, missing] = np.nan
        columns = [[limb[side, group].ravel() for limb in values] for side in (first, second)]
        weights = None if self.weights is None else self.weights[group].ravel()
        units = np.broadcast_to(numbers.units, len(numbers.columns))[np.c_[first, second]]
        return Block(
            Numbers(columns, weights=weights, anchor_parts=numbers.anchor_parts, units=units),
            rows=np.arange(len(group) * self.shape[1]).reshape(len(group), -1),
            valid=None if self.valid is None else self.valid[group],
            is_checked=True,
        )


def blocks_of(runs: Runs, numbers: Numbers, state_size: int) -> Iterator[tuple[Array, Block]]:
    """Yield some groups' ids, and a block of their rows; an empty group is in none.

    A long group is cut into blocks of its own. Short ones of like length share a block, in which
    each is padded to the longest. `state_size` is the number of values in one group's summary.
    """
    width = len(numbers.columns) + 1  # with the column of ones
    most = block_rows(width)
    # A group of over `least` rows is long. A lone group has no other to share with, so it always
    # is.
    least = min(most // 2, _LONG) if len(runs.ids) > 1 else 0
    long = runs.lengths > least
    for run in np.flatnonzero(long):
        for start, stop in even_cuts(runs.starts[run], runs.lengths[run], most):
            rows = slice(start, stop) if runs.order is None else runs.order[None, start:stop]
            ids = runs.ids[run : run + 1]
            yield ids, Block(numbers, rows, groups=ids)
    if long.all():
        return
    short_lengths = np.where(long, 0, runs.lengths)
    merge_size = 8 * state_size  # a merge holds several copies of each group's state
    for some, size in size_classes(short_lengths, per_row=width, per_run=merge_size):
        lengths, places = runs.lengths[some, None], np.arange(size)
        index = np.minimum(places, lengths - 1)  # (groups, size); padding repeats the last row
        index += runs.starts[some, None]
        index = index if runs.order is None else runs.order[index]
        yield runs.ids[some], Block(numbers, index, valid=places < lengths, groups=runs.ids[some])


def block_rows(width: int) -> int:
    """Rows in a block: what fits the cache, but enough for a wide product to outweigh a merge."""
    return max(BLOCK_VALUES // width, min(8 * width, 32 * BLOCK_VALUES // width))


def even_cuts(start: int, length: int, most: int) -> Iterator[tuple[int, int]]:
    """Cut a stretch into the fewest equal pieces of at most `most`."""
    pieces = -(-length // most)  # rounded up
    for piece in range(pieces):
        yield int(start + length * piece // pieces), int(start + length * (piece + 1) // pieces)


def size_classes(lengths: Array, per_row: int, per_run: int) -> Iterator[tuple[Array, int]]:
    """Yield the positions of some non-empty runs of like length, and the length to pad them to.

    A run takes `per_row` values of memory for each row, and `per_run` more whatever its length.
    The rows yielded at one time take up to about twice `BLOCK_VALUES`.
    """
    # Four classes for each doubling of the length, so padding adds under 2^(1/4) - 1 = 19%.
    # An empty run is taken as 0.5, which has a logarithm, and a class that is never visited.
    classes = np.ceil(4 * np.log2(np.maximum(lengths, 0.5))).astype(int)
    for size_class in np.unique(classes[lengths > 0]):
        runs = np.flatnonzero(classes == size_class)
        size = int(lengths[runs].max())
        values_each = size * per_row // 2 + per_run  # halved, to fit twice as many rows
        for chunk in chunks(len(runs), values_each):
            yield runs[chunk], size
