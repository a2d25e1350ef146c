"""A factor that is split within each group by one more key: a level, a class or a fold."""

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
_WIDE, _MOST_STACKED = 512, 10


@dataclass(frozen=True)
class Cells:
    """The cells in the order of their groups; a group may have none."""

    keys: pl.DataFrame  # of the groups
    groups: int
    group: Array  # of each cell
    names: pl.Series  # the last key of each cell
    factor: Factor

    @classmethod
    def of(cls, keys: pl.DataFrame, factor: Factor, *, keeps_missing: bool = False) -> Cells:
        """Split sorted keys before the last; drop the cells that lack it, or keep them."""
        *outer, inner = keys.columns
        known = keys.select(present(pl.col(inner), keys.schema[inner])).to_series().to_numpy()
        known = known | keeps_missing
        cells = keys[inner].filter(known), factor if known.all() else factor.take(known)
        if not outer:
            return cls(pl.DataFrame(), 1, np.zeros(known.sum(), int), *cells)
        first = keys.select(pl.struct(outer).is_first_distinct()).to_series()
        group = np.cumsum(first.to_numpy()) - 1
        groups = keys.select(outer).filter(first)
        return cls(groups, groups.height, group[known], *cells)

    @property
    def bounds(self) -> Array:
        """Where each group's cells start, and then where the last ones end."""
        return np.searchsorted(self.group, np.arange(self.groups + 1))

    @property
    def place(self) -> Array:
        """The rank of each cell's name among all the distinct ones, from 0; null comes last."""
        ranks = self.names.rank("dense")
        return (ranks - 1).fill_null(ranks.max() or 0).to_numpy()

    def totals(self) -> Factor:
        """The factor of each group."""
        total, bounds = None, self.bounds
        for chunk in chunks(len(self.group), 4 * self.factor.width**2):
            some = self.group[chunk]
            groups = np.arange(self.groups) if total is None else np.unique(some)
            starts, stops = (
                (bounds[groups + end] - chunk.start).clip(0, len(some)) for end in (0, 1)
            )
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
        offsets = difference(self.factor.anchor, totals.anchor[self.group])
        gaps = padded(offsets, *means.shape) + means - totals.centred()[1][self.group]
        return gaps * np.sqrt(self.factor.weight)[:, None], within

    def whole(self) -> Factor:
        """As `totals`, for a few cells that may be wide."""
        stacked = self._stacked(np.arange(self.groups), self.bounds[:-1], np.diff(self.bounds))
        return self.totals() if stacked is None else stacked

    def others(self) -> Factor:
        """For each cell, the factor of the rest of its group."""
        cell, bounds = np.arange(len(self.group)), self.bounds
        starts, stops = bounds[self.group], bounds[self.group + 1]
        stacked = self._stacked(self.group, cell + 1, stops - starts - 1)
        if stacked is not None:
            return stacked
        return self.factor.merge_ranges(starts, cell).merge(
            self.factor.merge_ranges(cell + 1, stops)
        )

    def _stacked(self, group: Array, first: Array, count: Array) -> Factor | None:
        """Merge `count` cells of each `group` from `first`, going round; None unless wide."""
        most, factor = int(count.max(initial=0)), self.factor
        if factor.width < _WIDE or not 0 < most * factor.height <= _MOST_STACKED * factor.width:
            return None
        starts, sizes = self.bounds[group], np.diff(self.bounds)[group].clip(1)

        def stack(some: slice) -> Factor:
            parts = []
            for step in range(most):
                cells, is_real = starts + (first - starts + step) % sizes, step < count
                parts.append(factor.take((cells * is_real)[some]))
                for field in vars(parts[-1]).values():
                    field[~is_real[some]] = 0
            tall = Factor.stacked(parts)
            return replace(tall, chol=r_factor(tall.chol))

        return Factor.concat(list(map(stack, chunks(len(group), factor.height * factor.width))))


class Classes:
    """The cells of each group's classes; one may hold the rows that have none."""

    def __init__(self, cells: Cells) -> None:
        self.cells, self.names = cells, cells.names.drop_nulls().unique().sort()
        self.known = cells.names.is_not_null().to_numpy()
        self.place = cells.place

    def table(self, by_cell: Array) -> Array:
        """Lay values out as (groups, classes, ...), with 0 where a group lacks a class."""
        shape = self.cells.groups, max(len(self.names), 1), *by_cell.shape[1:]
        limits.STATE.check(math.prod(shape))
        out = np.zeros(shape, by_cell.dtype)
        out[self.cells.group[self.known], self.place[self.known]] = by_cell[self.known]
        return out
