"""A factor that is split within each group by one more key: a level, a class or a fold.

A *factor* summarises some rows as a matrix R, its `chol`, with RᵀR = XᵀWX. Its `height` and `width`
are R's. Its means are measured from *anchors*, which may differ from cell to cell.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_regstats.numeric.anchor import difference
from polars_regstats.numeric.arrays import Array, chunks, padded
from polars_regstats.numeric.linalg import r_factor
from polars_regstats.request import limits
from polars_regstats.request.columns import present
from polars_regstats.state.factor import Factor

# From so many columns, factoring a stack of cells once is cheaper than merging them in pairs.
_WIDE = 512
_MOST_STACKED = 10  # rows of the stack for each column


@dataclass(frozen=True)
class Cells:
    """A *cell* is the rows of a group that share the last key. Cells are sorted by group.

    A group may have no cells.
    """

    keys: pl.DataFrame  # of the groups
    groups: int
    group: Array  # of each cell
    names: pl.Series  # the last key of each cell
    factor: Factor

    @classmethod
    def of(cls, keys: pl.DataFrame, factor: Factor, *, keeps_missing: bool = False) -> Cells:
        """From a factor with one entry for each row of the sorted `keys`.

        The last key names the cell, and the others its group. Cells whose name is missing are
        dropped, unless `keeps_missing`.
        """
        *outer, inner = keys.columns
        has_name = keys.select(present(pl.col(inner), keys.schema[inner])).to_series().to_numpy()
        is_kept = has_name | keeps_missing
        names = keys[inner].filter(is_kept)
        if not is_kept.all():
            factor = factor.take(is_kept)
        if not outer:
            # Without other keys, all the cells are of one group.
            group = np.zeros(is_kept.sum(), int)
            return cls(keys=pl.DataFrame(), groups=1, group=group, names=names, factor=factor)
        starts_group = keys.select(pl.struct(outer).is_first_distinct()).to_series()
        # The keys are sorted, so counting the starts so far numbers the groups.
        group = (np.cumsum(starts_group.to_numpy()) - 1)[is_kept]
        group_keys = keys.select(outer).filter(starts_group)
        return cls(group_keys, groups=group_keys.height, group=group, names=names, factor=factor)

    @property
    def bounds(self) -> Array:
        """Where each group's cells start, and then where the last ones end."""
        return np.searchsorted(self.group, np.arange(self.groups + 1))

    @property
    def place(self) -> Array:
        """The rank of each cell's name among all the distinct ones, from 0; null comes last."""
        ranks = self.names.rank("dense")
        # Ranks count from 1, so the greatest rank is the first place that no name has.
        return (ranks - 1).fill_null(ranks.max() or 0).to_numpy()

    def totals(self) -> Factor:
        """The factor of each group, merged from its cells a chunk at a time."""
        total = None
        bounds = self.bounds
        for chunk in chunks(len(self.group), 4 * self.factor.width**2):
            of_cells = self.group[chunk]
            # The first chunk makes an entry for every group, and later ones add to their own.
            groups = np.arange(self.groups) if total is None else np.unique(of_cells)
            # Each group's range of cells within this chunk; empty if it has none there.
            starts = (bounds[groups] - chunk.start).clip(0, len(of_cells))
            stops = (bounds[groups + 1] - chunk.start).clip(0, len(of_cells))
            part = self.factor.take(chunk).merge_ranges(starts, stops)
            if total is None:
                total = part
            else:
                total.put(groups, total.take(groups).merge(part))
        assert total is not None
        return total

    def count(self) -> Array:
        """How many of each group's cells have rows."""
        return np.bincount(self.group[self.factor.n > 0], minlength=self.groups)

    def between_and_within(self, totals: Factor) -> tuple[Array, Array]:
        """Split the centred inner products of each group: X̃ᵀWX̃ = Σ bbᵀ + Σ WᵀW over its cells.

        For each cell, b is √Σw times its means less its group's, and W its own centred factor.
        """
        within, means = self.factor.centred()
        # A mean is anchor + measured mean. Indicators have no anchor, so their offsets are 0.
        offsets = difference(self.factor.anchor, totals.anchor[self.group])
        _, group_means = totals.centred()
        deviations = padded(offsets, *means.shape) + means - group_means[self.group]
        between = deviations * np.sqrt(self.factor.weight)[:, None]
        return between, within

    def whole(self) -> Factor:
        """As `totals`, for a few cells that may be wide."""
        bounds = self.bounds
        stacked = self._stacked(np.arange(self.groups), first=bounds[:-1], count=np.diff(bounds))
        return self.totals() if stacked is None else stacked

    def others(self) -> Factor:
        """For each cell, the factor of the rest of its group."""
        cell = np.arange(len(self.group))
        bounds = self.bounds
        starts, stops = bounds[self.group], bounds[self.group + 1]
        # Starting at the next cell and wrapping around takes every cell of the group but this one.
        stacked = self._stacked(self.group, first=cell + 1, count=stops - starts - 1)
        if stacked is not None:
            return stacked
        before = self.factor.merge_ranges(starts, cell)
        after = self.factor.merge_ranges(cell + 1, stops)
        return before.merge(after)

    def _stacked(self, group: Array, first: Array, count: Array) -> Factor | None:
        """For each i, merge `count[i]` cells of `group[i]` by stacking them and factoring once.

        They start at cell `first[i]`, and wrap around from the group's last cell to its first.
        Return None unless the cells are wide and few enough for this to pay.
        """
        factor = self.factor
        most = int(count.max(initial=0))
        if factor.width < _WIDE or not 0 < most * factor.height <= _MOST_STACKED * factor.width:
            return None
        starts = self.bounds[group]
        sizes = np.diff(self.bounds)[group].clip(min=1)  # a modulus, so never 0

        def stack(some: slice) -> Factor:
            parts = []
            for step in range(most):
                cells = starts + (first - starts + step) % sizes
                # Where fewer cells are wanted, pad with a factor of no rows: all zeros.
                is_padding = (step >= count)[some]
                part = factor.take(np.where(is_padding, 0, cells[some]))
                for field in vars(part).values():
                    field[is_padding] = 0
                parts.append(part)
            tall = Factor.stacked(parts)
            return replace(tall, chol=r_factor(tall.chol))

        values_each = factor.height * factor.width
        return Factor.concat([stack(some) for some in chunks(len(group), values_each)])


class Classes:
    """The cells of each group's classes; one may hold the rows that have none."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.names = cells.names.drop_nulls().unique().sort()
        self.known = cells.names.is_not_null().to_numpy()
        self.place = cells.place

    def table(self, by_cell: Array) -> Array:
        """Lay values out as (groups, classes, ...), with 0 where a group lacks a class."""
        shape = self.cells.groups, max(len(self.names), 1), *by_cell.shape[1:]
        limits.STATE.check(math.prod(shape))
        out = np.zeros(shape, by_cell.dtype)
        out[self.cells.group[self.known], self.place[self.known]] = by_cell[self.known]
        return out
