"""The state of every fit: a few rows that have the same inner products as all of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polars_regstats.formulas import merged_cov_divisor
from polars_regstats.numeric.anchor import Anchor, difference, moved
from polars_regstats.numeric.arrays import Array, Batched, chunks, padded, ratio
from polars_regstats.numeric.keyed import paired, renumbered, unpaired
from polars_regstats.numeric.linalg import clear_overflow, householder, norms, r_factor
from polars_regstats.numeric.tolerances import TIE


@dataclass
class Factor(Batched):
    """For each group, a matrix R with RᵀR = XᵀWX; once merged, it has no more rows than columns.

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
    chol: Array  # R, which need not be triangular
    gap_column: Array  # (groups, variables): the indicator of a variable's gaps, or 0

    @property
    def weight(self) -> Array:
        """Σw."""
        return np.asarray(np.vecdot(self.chol[..., 0], self.chol[..., 0]))

    @property
    def width(self) -> int:
        """The columns of R."""
        return int(self.chol.shape[2])

    @property
    def height(self) -> int:
        """The rows of R."""
        return int(self.chol.shape[1])

    def widened(self, width: int, height: int = 0) -> Factor:
        """Make R at least this wide, for levels that these rows lack, and at least this high."""
        shape = max(height, self.height), max(width, self.width)
        return replace(self, chol=padded(self.chol, len(self), *shape))

    def put(self, groups: Array, other: Factor) -> None:
        """Overwrite some groups, making room for any new level or row."""
        # Doubling, so that the groups are seldom copied.
        height = max(other.height, min(2 * self.height, other.width))
        self.chol = self.widened(other.width, height * (other.height > self.height)).chol
        super().put(groups, other.widened(self.width, self.height))

    def select(self, variables: Sequence[int]) -> Factor:
        """Keep some variables, of a factor without levels."""
        r = householder(self.chol[:, :, [0, *(1 + position for position in variables)]])
        infinite, anchor = self.infinite[:, variables], self.anchor[:, variables]
        return replace(
            self, infinite=infinite, anchor=anchor, chol=r, gap_column=self.gap_column[:, variables]
        )

    def anchored(self, anchor: Anchor, out: Array | None = None) -> Array:
        """R, with the variables measured from other anchors; it may be written into `out`."""
        shift = difference(self.anchor, anchor)
        r = np.empty(self.chol.shape) if out is None else out
        r[:] = self.chol
        present = self.present()
        # In a triangular R the ones are just its first row, unless there are gaps.
        rows = slice(None if present[:, 1:].any() else 1)
        r[:, rows, 1 : 1 + shift.shape[1]] += present[:, rows] * shift[:, None, :]
        return r

    def mean_filled(self) -> Factor:
        """Anchor each variable that has gaps at its mean, which is then what they hold."""
        if not self.gap_column.any():
            return self
        present, values = self.present(), self.chol[..., 1 : 1 + self.anchor.shape[1]]
        mean = ratio(np.vecdot(present.mT, values.mT), norms(present, axis=1) ** 2)
        anchor = moved(self.anchor, np.where(self.gap_column > 0, mean, 0))
        return replace(self, anchor=anchor, chol=self.anchored(anchor))

    def present(self) -> Array:
        """For each variable, the ones less the indicator of its gaps; (groups, rows, 1) without."""
        ones = self.chol[..., :1]
        if not self.gap_column.any():
            return ones
        has_gaps = (self.gap_column > 0) & (self.gap_column < self.width)
        gaps = np.take_along_axis(self.chol, (self.gap_column * has_gaps)[:, None, :], axis=2)
        present = ones - gaps * has_gaps[:, None, :]
        # Where every row lacks the variable, only rounding is left.
        return np.asarray(present * (norms(present, 1) > TIE * norms(ones, 1))[:, None, :])

    def centred(self, columns: Array | None = None) -> tuple[Array, Array]:
        """R's columns after the first, or some, less their means; and those, from the anchors."""
        root = norms(self.chol[..., :1], axis=1)
        ones = ratio(self.chol[..., :1], root[:, None, :])
        out = self.chol[..., 1:].copy() if columns is None else self.chol.take(1 + columns, axis=2)
        along = ones.mT @ out
        # If R is triangular its first row becomes 0; with that row last, it is triangular again.
        first = out[:, :1] - ones[:, :1] * along
        for rows in chunks(self.height - 1, out[:, 0].size):
            out[:, :-1][:, rows] = out[:, 1:][:, rows] - ones[:, 1:][:, rows] * along
        out[:, -1:] = first
        return out, ratio(along[:, 0], root)

    def merge(self, other: Factor) -> Factor:
        """Combine the factors of two sets of rows, by factoring one above the other."""
        both = Factor.stacked([self, other])
        return replace(both, chol=r_factor(both.chol))

    @classmethod
    def stacked(cls, parts: Sequence[Factor]) -> Factor:
        """The factors of several sets of rows, one above the other and from common anchors."""
        total, weight = parts[0], parts[0].weight
        heaviest = norms(total.present(), axis=1)
        for part in parts[1:]:
            its_weight, present = part.weight, norms(part.present(), axis=1)
            shares = ratio(weight, weight + its_weight), ratio(its_weight, weight + its_weight)
            divisors = total.cov_divisor, part.cov_divisor
            total = Factor(
                rows=total.rows + part.rows,
                n=total.n + part.n,
                cov_divisor=merged_cov_divisor(divisors, shares, weight),
                log_weight=total.log_weight + part.log_weight,
                infinite=total.infinite | part.infinite,
                anchor=np.where((heaviest >= present)[..., None], total.anchor, part.anchor),
                chol=total.chol,
                gap_column=np.maximum(total.gap_column, part.gap_column),
            )
            weight, heaviest = weight + its_weight, np.maximum(heaviest, present)
        stops = np.cumsum([part.height for part in parts])
        r = np.zeros((len(total), stops[-1], max(part.width for part in parts)))
        for part, stop in zip(parts, stops, strict=True):
            part.anchored(total.anchor, r[:, stop - part.height : stop, : part.width])
        overflowed = clear_overflow(r)[:, 1 : 1 + total.infinite.shape[1]]
        return replace(total, chol=r, infinite=total.infinite | overflowed)

    def merge_ranges(self, starts: Array, stops: Array) -> Factor:
        """Merge the groups in each range, however long, in a few merges a range.

        A segment tree, bottom up: merge neighbours in pairs, answer the inner range one level up,
        then add the unpaired ends. Overlapping ranges share their inner ones.
        """
        if not (starts < stops).any():
            return self.map(lambda field: padded(field[:0], len(starts)))
        inner_starts = (starts + 1) // 2
        distinct, inverse = renumbered(paired(inner_starts, np.maximum(stops // 2, inner_starts)))
        evens, odds = self.take(slice(0, len(self) - 1, 2)), self.take(slice(1, None, 2))
        out = evens.merge(odds).merge_ranges(*unpaired(distinct)).take(inverse)
        for odd, ends in ((starts % 2 == 1, starts), (stops % 2 == 1, stops - 1)):
            ranges = np.flatnonzero(odd & (starts < stops))
            for chunk in chunks(len(ranges), self.width**2):
                some = ranges[chunk]
                out.put(some, out.take(some).merge(self.take(ends[some])))
        return out
