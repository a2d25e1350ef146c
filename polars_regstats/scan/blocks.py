"""Cut groups of any sizes into rectangular blocks, so that NumPy does the loop over groups."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polars_regstats.numeric.arrays import BLOCK_VALUES, Array, chunks
from polars_regstats.scan.numbers import Numbers


@dataclass(frozen=True)
class Block:
    """Rows laid out as (groups, width): one slice, or indices of which some are padding."""

    numbers: Numbers
    rows: slice | Array
    valid: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The groups, and the rows in each."""
        if isinstance(self.rows, slice):
            return (1, self.rows.stop - self.rows.start)
        return self.rows.shape

    def gather(self, columns: Sequence[Array], out: Array | None = None) -> Array:
        """Copy the block's rows of some columns, as Float64 of shape (columns, groups, width)."""
        if out is None:
            out = np.empty((len(columns), *self.shape))
        if isinstance(self.rows, slice):
            np.concatenate([column[self.rows] for column in columns], out=out.reshape(-1))
        else:
            for column, target in zip(columns, out, strict=True):
                if column.dtype == out.dtype:
                    column.take(self.rows, out=target, mode="clip")  # "raise" would buffer
                else:
                    target[...] = column.take(self.rows)
        return out

    def measured_from(self, anchor: Array) -> Array:
        """Rows (groups, width, 1 + columns) of 1 and each value less its group's anchor."""
        rows = np.ones((1 + len(self.numbers.columns), *self.shape))
        values = self.gather(self.numbers.columns, out=rows[1:])
        values -= anchor[..., 0].T[..., None]
        for position, limbs in self.numbers.upper.items():
            upper = self.gather(limbs) - anchor[:, position, 1 : 1 + len(limbs)].T[..., None]
            values[position] += upper[::-1].sum(axis=0)
        return np.moveaxis(rows, 0, -1)

    def pairs(self, group: Array, first: Array, second: Array) -> Block:
        """A block of two columns, whose groups are the given pairs of this one's columns."""

        def sides(columns: Sequence[Array]) -> list[Array]:
            values = self.gather(columns)
            return [values[side, group].ravel() for side in (first, second)]

        numbers = self.numbers
        upper: dict[int, list[Array]] = {}
        for limb in range(max(map(len, numbers.upper.values()), default=0)):
            columns = [np.broadcast_to(0.0, numbers.columns[0].shape)] * len(numbers.columns)
            for position, limbs in numbers.upper.items():
                columns[position] = limbs[limb] if limb < len(limbs) else columns[position]
            for side, values in enumerate(sides(columns)):
                upper.setdefault(side, []).append(values)
        weights = numbers.weights
        if weights is not None:
            weights = self.gather([weights])[0, group].ravel()
        return Block(
            Numbers(sides(numbers.columns), upper, numbers.limbs, weights),
            np.arange(len(group) * self.shape[1]).reshape(len(group), -1),
            None if self.valid is None else self.valid[group],
        )


@dataclass(frozen=True)
class Runs:
    """Where each group's rows lie: a stretch of `order`, or of the rows themselves."""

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
        # Sorting ids and positions as one integer is stable, and far faster than `argsort`.
        bits, groups = len(ids).bit_length(), int(ids.max(initial=0)) + 1
        kind: Any = np.uint32 if groups << bits < 2**32 else np.uint64
        packed: Array = ids.astype(kind)
        packed <<= bits
        packed |= np.arange(len(ids), dtype=kind)
        packed.sort()
        starts: Array = np.searchsorted(packed, np.arange(groups, dtype=kind) << bits)
        lengths = np.diff(starts, append=len(ids))
        found = np.flatnonzero(lengths)
        packed &= 2**bits - 1
        return cls(found, starts[found], lengths[found], packed.astype(np.intp))

    def blocks(self, numbers: Numbers, state_size: int) -> Iterator[tuple[Array, Block]]:
        """Yield ids and their block. No id is twice in one block; an empty group is in none."""
        width = len(numbers.columns) + 1
        most = block_rows(width)
        long = self.lengths > most // 4 if len(self.ids) > 1 else self.lengths > 0
        for run in np.flatnonzero(long):
            for start, stop in even_cuts(self.starts[run], self.lengths[run], most):
                rows = slice(start, stop) if self.order is None else self.order[None, start:stop]
                yield self.ids[run : run + 1], Block(numbers, rows)
        if long.all():
            return
        for runs, size in size_classes(np.where(long, 0, self.lengths), width, state_size):
            lengths, places = self.lengths[runs, None], np.arange(size)
            index = self.starts[runs, None] + np.minimum(places, lengths - 1)
            index = index if self.order is None else self.order[index]
            yield self.ids[runs], Block(numbers, index, places < lengths)


def block_rows(width: int) -> int:
    """Rows in a block: what fits the cache, but enough for a wide product to outweigh a merge."""
    return max(BLOCK_VALUES // width, min(8 * width, 32 * BLOCK_VALUES // width))


def even_cuts(start: int, length: int, most: int) -> Iterator[tuple[int, int]]:
    """Cut a stretch into the fewest equal pieces of at most `most`."""
    pieces = -(-length // most)
    for piece in range(pieces):
        yield int(start + length * piece // pieces), int(start + length * (piece + 1) // pieces)


def size_classes(lengths: Array, per_row: int, per_run: int) -> Iterator[tuple[Array, int]]:
    """Yield a block's worth of non-empty runs of like length, and the longest of them."""
    classes = np.ceil(4 * np.log2(np.maximum(lengths, 0.5))).astype(int)
    for size_class in np.unique(classes[lengths > 0]):
        runs = np.flatnonzero(classes == size_class)
        size = int(lengths[runs].max())
        for chunk in chunks(len(runs), size * per_row + per_run):
            yield runs[chunk], size
