"""The state of every fit: a few rows that have the same inner products as all of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polars_regstats.formulas import merged_cov_divisor
from polars_regstats.numeric.anchor import Anchor, difference, moved
from polars_regstats.numeric.arrays import Array, Batched, chunks, padded, ratio
from polars_regstats.numeric.linalg import clear_overflow, householder, norms
from polars_regstats.numeric.tolerances import TIE


@dataclass
class Factor(Batched):
    """For each group, a matrix R with RᵀR = XᵀWX and no more rows than columns.

    X is a column of ones, the variables less their anchors, then an indicator for each level.
    A variable that has levels keeps its place as a column of zeros. One whose gaps are a level
    is 0 in them, as if they held its anchor.
    """

    rows: Array  # how many were read
    n: Array  # how many were used
    cov_divisor: Array  # Σw - Σw²/Σw
    log_weight: Array
    infinite: Array  # (groups, variables)
    anchor: Anchor  # (groups, variables, parts)
    chol: Array  # R
    gap_column: Array  # (groups, variables): the indicator of a variable's gaps, or 0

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
        return replace(
            self, infinite=infinite, anchor=anchor, chol=r, gap_column=self.gap_column[:, variables]
        )

    def anchored(self, anchor: Anchor) -> Array:
        """R, with the variables measured from other anchors."""
        shift, r = difference(self.anchor, anchor), self.chol.copy()
        r[..., 1 : 1 + shift.shape[1]] += self._present() * shift[:, None, :]
        return r

    def mean_filled(self) -> Factor:
        """Anchor each variable that has gaps at its mean, which is then what they hold."""
        if not self.gap_column.any():
            return self
        present, values = self._present(), self.chol[..., 1 : 1 + self.anchor.shape[1]]
        mean = ratio(np.vecdot(present.mT, values.mT), norms(present, axis=1) ** 2)
        anchor = moved(self.anchor, np.where(self.gap_column > 0, mean, 0))
        return replace(self, anchor=anchor, chol=self.anchored(anchor))

    def _present(self) -> Array:
        """For each variable, the ones less the indicator of its gaps; (groups, rows, 1) without."""
        ones = self.chol[..., :1]
        if not self.gap_column.any():
            return ones
        has_gaps = (self.gap_column > 0) & (self.gap_column < self.width)
        gaps = np.take_along_axis(self.chol, (self.gap_column * has_gaps)[:, None, :], axis=2)
        present = ones - gaps * has_gaps[:, None, :]
        # Where every row lacks the variable, only rounding is left.
        return np.asarray(present * (norms(present, 1) > TIE * norms(ones, 1))[:, None, :])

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
        heavier = norms(self._present(), axis=1) >= norms(other._present(), axis=1)
        anchor = np.where(heavier[..., None], self.anchor, other.anchor)
        width = max(self.width, other.width)
        both = [padded(f.anchored(anchor), len(f), f.chol.shape[1], width) for f in (self, other)]
        stacked = np.concatenate(both, axis=1)
        overflowed = clear_overflow(stacked)[:, 1 : 1 + self.infinite.shape[1]]
        shares = ratio(mine, mine + theirs), ratio(theirs, mine + theirs)
        return Factor(
            rows=self.rows + other.rows,
            n=self.n + other.n,
            cov_divisor=merged_cov_divisor((self.cov_divisor, other.cov_divisor), shares, mine),
            log_weight=self.log_weight + other.log_weight,
            infinite=self.infinite | other.infinite | overflowed,
            anchor=anchor,
            chol=householder(stacked),
            gap_column=np.maximum(self.gap_column, other.gap_column),
        )

    def spans(self, starts: Array, stops: Array) -> Factor:
        """Merge the groups in each range, however long, in a few merges a range.

        A segment tree, bottom up: merge neighbours in pairs, answer the inner range one level up,
        then add the unpaired ends. Overlapping ranges share their inner ones.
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
