"""The state of every fit: a few rows that have the same inner products as all of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polars_regstats.formulas import merged_cov_divisor
from polars_regstats.numeric.arrays import Array, Batched, chunks, padded, ratio
from polars_regstats.numeric.linalg import affordable_float, cholesky, condense, householder, norms
from polars_regstats.scan.blocks import Block
from polars_regstats.scan.indicators import condense_with_levels
from polars_regstats.scan.numbers import Numbers, difference
from polars_regstats.scan.prepared import Stack
from polars_regstats.scan.products import plain_products

# Leaves Float64 the headroom for the norm of a column, and for a reflection of it.
_LARGEST = 1e304


@dataclass
class Factor(Batched):
    """For each group, a matrix R with RᵀR = XᵀWX and no more rows than columns.

    X is a column of ones, the variables less their anchors, then an indicator for each level.
    A variable that has levels keeps its place as a column of zeros.
    """

    rows: Array  # how many were read
    n: Array  # how many were used
    cov_divisor: Array  # Σw - Σw²/Σw
    log_weight: Array
    infinite: Array  # (groups, variables)
    anchor: Array  # (groups, variables, limbs)
    chol: Array

    @classmethod
    def of(cls, block: Block, coded: Sequence[int] = (), stack: Stack | None = None) -> Factor:
        """Factor a block; the `coded` columns hold the position of each row's indicator."""
        stack = stack or Stack.of(block)
        groups, width = block.shape
        if coded:
            codes = block.gather([block.numbers.columns[position] for position in coded])
            stack.matrix[:, [1 + position for position in coded]] = 0
            stack.anchor[:, coded] = 0
            r = condense_with_levels(stack.matrix, np.nan_to_num(codes).astype(np.int16))
        else:
            r = condense(stack.matrix)
            if not (np.abs(r) < _LARGEST).all():
                stack.infinite[...] |= _clear_overflow(stack.matrix.mT)[:, 1:]
                r = condense(stack.matrix)
        log_weight = np.zeros(groups)
        if stack.weights is not None:
            log_weight = np.log(stack.weights + (stack.weights == 0)).sum(axis=-1)
        rows = np.full(groups, width) if block.valid is None else block.valid.sum(axis=-1)
        return cls(rows, stack.n, stack.cov_divisor, log_weight, stack.infinite, stack.anchor, r)

    @classmethod
    def of_plain(cls, numbers: Numbers) -> Factor | None:
        """The short cut for one group without levels, where its rows allow it."""
        rows, columns = len(numbers.columns[0]), len(numbers.columns)
        plain = plain_products(numbers, 0) if rows >= 4 * columns else None
        if plain is None:
            return None
        (r, hard), n = cholesky(plain[1].gram), np.array([rows])
        infinite = np.zeros((1, columns), bool)
        return None if hard else cls(n, n, n - 1.0, np.zeros(1), infinite, plain[0], r)

    @property
    def weight(self) -> Array:
        """Σw."""
        return np.asarray(np.vecdot(self.chol[..., 0], self.chol[..., 0]))

    @property
    def width(self) -> int:
        """The columns of R."""
        return int(self.chol.shape[2])

    def widened(self, width: int) -> Factor:
        """Make R square and at least this wide, for levels that these rows lack."""
        width = max(width, self.width)
        return replace(self, chol=padded(self.chol, len(self), width, width))

    def put(self, groups: Array, other: Factor) -> None:
        """Overwrite some groups, making room for any new level."""
        self.chol = self.widened(other.width).chol
        super().put(groups, other.widened(self.width))

    def select(self, variables: Sequence[int]) -> Factor:
        """Keep some variables, of a factor without levels."""
        r = householder(self.chol[:, :, [0, *(1 + position for position in variables)]])
        infinite, anchor = self.infinite[:, variables], self.anchor[:, variables]
        return replace(self, infinite=infinite, anchor=anchor, chol=r)

    def anchored(self, anchor: Array) -> Array:
        """R, with the variables measured from other anchors."""
        kind = affordable_float(self.chol)
        shift = padded(difference(self.anchor.astype(kind), anchor), len(self), self.width - 1)
        r = self.chol.astype(kind)
        r[..., 1:] += r[..., :1] * shift[:, None, :]
        return r

    def centred(self) -> tuple[Array, Array]:
        """R's columns after the first, less their means; and those means, from the anchors."""
        root = norms(self.chol[..., :1], axis=1)
        ones = ratio(self.chol[..., :1], root[:, None, :])
        along = ones.mT @ self.chol[..., 1:]
        # If R is triangular its first row is now 0; with that row last, it is triangular again.
        return np.roll(self.chol[..., 1:] - ones * along, -1, axis=1), ratio(along[:, 0], root)

    def merge(self, other: Factor) -> Factor:
        """Combine the factors of two sets of rows, by QR of one above the other."""
        mine, theirs = self.weight, other.weight
        anchor = np.where((mine >= theirs)[:, None, None], self.anchor, other.anchor)
        width = max(self.width, other.width)
        both = [padded(f.anchored(anchor), len(f), f.chol.shape[1], width) for f in (self, other)]
        stacked = np.concatenate(both, axis=1)
        overflowed = _clear_overflow(stacked)[:, 1 : 1 + self.infinite.shape[1]]
        shares = ratio(mine, mine + theirs), ratio(theirs, mine + theirs)
        return Factor(
            rows=self.rows + other.rows,
            n=self.n + other.n,
            cov_divisor=merged_cov_divisor((self.cov_divisor, other.cov_divisor), shares, mine),
            log_weight=self.log_weight + other.log_weight,
            infinite=self.infinite | other.infinite | overflowed,
            anchor=anchor,
            chol=householder(stacked),
        )

    def spans(self, starts: Array, stops: Array) -> Factor:
        """Merge the groups in each range, however long, in a few merges a range.

        A range is its odd ends and a range of the neighbouring pairs. Overlapping ranges
        come to share those, so each level of pairs has half as many to answer.
        """
        if not (starts < stops).any():
            return self.map(lambda field: padded(field[:0], len(starts))).widened(self.width)
        inner_starts = (starts + 1) // 2
        inner = inner_starts << 32 | np.maximum(stops // 2, inner_starts)
        distinct, inverse = np.unique(inner, return_inverse=True)
        evens, odds = self.take(slice(0, len(self) - 1, 2)), self.take(slice(1, None, 2))
        out = evens.merge(odds).spans(distinct >> 32, distinct & 2**32 - 1).take(inverse)
        for odd, ends in ((starts % 2 == 1, starts), (stops % 2 == 1, stops - 1)):
            ranges = np.flatnonzero(odd & (starts < stops))
            for chunk in chunks(len(ranges), self.width**2):
                some = ranges[chunk]
                out.put(some, out.take(some).merge(self.take(ends[some])))
        return out


def _clear_overflow(matrices: Array) -> Array:
    """Zero the columns that QR would overflow on, spreading NaN to the others; say which."""
    if np.abs(matrices).max(initial=0) < _LARGEST:
        return np.zeros((len(matrices), matrices.shape[2]), bool)
    overflowed = np.asarray(~(np.abs(matrices) < _LARGEST).all(axis=1))
    matrices.mT[overflowed] = 0
    return overflowed
