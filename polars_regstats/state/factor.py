"""The state of every fit: a few rows that have the same inner products as all of them.

The field `chol` is the matrix R, whether Cholesky's method or QR made it. Its axes are (groups,
height, width), and along the last of them column 0 is the ones, column 1 + j is variable j, and the
indicators follow. A variable's *anchor* is one of its own values, which was subtracted from it. A
*gap* is a missing value, and a *level* is one value of a categorical variable.
"""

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
    A variable that has levels keeps its place as a column of zeros. If a variable's gaps count as
    a level, it is 0 in those rows, as if they held its anchor.

    R is (groups, height, width). Any linear combination of its columns has the same norm as that
    of the columns of √W·X, so centring and fitting can work on R in place of the data.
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
        """Σw, the squared norm of R's column of ones."""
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
        chol = padded(self.chol, len(self), max(height, self.height), max(width, self.width))
        return replace(self, chol=chol)

    def put(self, groups: Array, other: Factor) -> None:
        """Overwrite some groups, making room for any new level or row."""
        height = self.height
        if other.height > height:
            # Double the height, so that the groups are seldom copied.
            height = max(other.height, min(2 * height, other.width))
        self.chol = self.widened(other.width, height).chol
        super().put(groups, other.widened(self.width, self.height))

    def select(self, variables: Sequence[int]) -> Factor:
        """Keep some variables, of a factor without levels."""
        columns = [0, *(1 + position for position in variables)]  # column 0 is the ones
        return replace(
            self,
            infinite=self.infinite[:, variables],
            anchor=self.anchor[:, variables],
            chol=householder(self.chol[:, :, columns]),
            gap_column=self.gap_column[:, variables],
        )

    def anchored(self, anchor: Anchor, out: Array | None = None) -> Array:
        """R, with the variables measured from other anchors; it may be written into `out`.

        x - new = (x - old) + (old - new)·1, so each column gains a multiple of the ones.
        """
        shift = difference(self.anchor, anchor)  # old - new, (groups, variables)
        r = np.empty(self.chol.shape) if out is None else out
        r[:] = self.chol
        present = self.present()  # a gap stays 0, so only the rows that have a value move
        # In a triangular R the ones are just its first row, unless there are gaps.
        rows = slice(None) if present[:, 1:].any() else slice(1)
        # The variables are the columns after the ones.
        r[:, rows, 1 : 1 + shift.shape[1]] += present[:, rows] * shift[:, None, :]
        return r

    def mean_filled(self) -> Factor:
        """Impute the mean in each variable's gaps: they hold its anchor, so move that there."""
        if not self.gap_column.any():
            return self
        present = self.present()
        variables = self.anchor.shape[1]
        values = self.chol[..., 1 : 1 + variables]  # the columns after the ones
        # Σwx/Σw over the rows that have the variable, from its anchor; (groups, variables).
        weighted_sum = np.vecdot(present.mT, values.mT)
        weight = norms(present, axis=1) ** 2
        mean = ratio(weighted_sum, weight)
        anchor = moved(self.anchor, np.where(self.gap_column > 0, mean, 0))
        return replace(self, anchor=anchor, chol=self.anchored(anchor))

    def present(self) -> Array:
        """The column that R would have for "this variable is not missing": ones less gaps.

        The result is (groups, height, variables), or (groups, height, 1) if nothing has gaps.
        """
        ones = self.chol[..., :1]
        if not self.gap_column.any():
            return ones
        # (groups, variables). An indicator beyond R's width is one that none of these rows has.
        has_gaps = (self.gap_column > 0) & (self.gap_column < self.width)
        # A variable without gaps reads column 0 as a placeholder, which the next line cancels.
        gaps = np.take_along_axis(self.chol, (self.gap_column * has_gaps)[:, None, :], axis=2)
        present = ones - gaps * has_gaps[:, None, :]
        # Where every row lacks the variable, only rounding is left.
        ever_present = norms(present, axis=1) > TIE * norms(ones, axis=1)
        return np.asarray(present * ever_present[:, None, :])

    def centred(self, columns: Array | None = None) -> tuple[Array, Array]:
        """Centre R's columns after the ones, or some of them; also give their means.

        With u the column of ones scaled to norm 1, x becomes x - u(uᵀx), and its mean, measured
        from its anchor, is uᵀx/√Σw. The results are (groups, height, columns), (groups, columns).
        """
        root_weight = norms(self.chol[..., :1], axis=1)
        u = ratio(self.chol[..., :1], root_weight[:, None, :])
        out = self.chol[..., 1:].copy() if columns is None else self.chol.take(1 + columns, axis=2)
        along_u = u.mT @ out  # uᵀx, (groups, 1, columns)
        # If R is triangular its first row becomes 0; with that row last, it is triangular again.
        # So each row moves up by one as it is centred.
        first_row = out[:, :1] - u[:, :1] * along_u
        for rows in chunks(self.height - 1, out[:, 0].size):
            out[:, :-1][:, rows] = out[:, 1:][:, rows] - u[:, 1:][:, rows] * along_u
        out[:, -1:] = first_row
        return out, ratio(along_u[:, 0], root_weight)

    def merge(self, other: Factor) -> Factor:
        """Combine the factors of two sets of rows, by factoring one above the other."""
        both = Factor.stacked([self, other])
        return replace(both, chol=r_factor(both.chol))

    @classmethod
    def stacked(cls, parts: Sequence[Factor]) -> Factor:
        """The factors of several sets of rows, one above the other and from common anchors.

        Each variable takes its anchor from the part in which it has the most weight.
        """
        # First merge the counts and choose the anchors; `total.chol` is a placeholder until the
        # end.
        total = parts[0]
        weight = total.weight
        heaviest = norms(total.present(), axis=1)  # √Σw over the rows that have the variable
        for part in parts[1:]:
            present = norms(part.present(), axis=1)
            part_weight = part.weight
            merged_weight = weight + part_weight
            shares = ratio(weight, merged_weight), ratio(part_weight, merged_weight)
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
            weight = merged_weight
            heaviest = np.maximum(heaviest, present)

        # Then write each part's R, measured from those anchors, below that of the part before it.
        stops = np.cumsum([part.height for part in parts])
        r = np.zeros((len(total), stops[-1], max(part.width for part in parts)))
        for part, stop in zip(parts, stops, strict=True):
            part.anchored(total.anchor, out=r[:, stop - part.height : stop, : part.width])
        # A variable that overflowed counts as infinite. The variables are the columns after the
        # ones.
        overflowed = clear_overflow(r)[:, 1 : 1 + total.infinite.shape[1]]
        return replace(total, chol=r, infinite=total.infinite | overflowed)

    def merge_ranges(self, starts: Array, stops: Array) -> Factor:
        """For each i, merge the groups from `starts[i]` up to `stops[i]`, in O(log n) merges.

        A segment tree, bottom up: merge neighbours in pairs, answer the inner range one level up,
        then add the unpaired ends. Overlapping ranges share their inner ones.
        """
        if not (starts < stops).any():
            return self.map(lambda field: padded(field[:0], len(starts)))  # factors of no rows
        evens = self.take(slice(0, len(self) - 1, 2))
        odds = self.take(slice(1, None, 2))
        # Pair k is groups 2k and 2k + 1. These are the pairs that lie wholly within each range.
        inner_starts = (starts + 1) // 2
        inner_stops = np.maximum(stops // 2, inner_starts)
        distinct, inverse = renumbered(paired(inner_starts, inner_stops))
        out = evens.merge(odds).merge_ranges(*unpaired(distinct)).take(inverse)

        # An odd start leaves out the range's first group, and an odd stop its last.
        for bounds, end_groups in ((starts, starts), (stops, stops - 1)):
            ranges = np.flatnonzero((bounds % 2 == 1) & (starts < stops))
            for chunk in chunks(len(ranges), self.width**2):
                some = ranges[chunk]
                out.put(some, out.take(some).merge(self.take(end_groups[some])))
        return out
