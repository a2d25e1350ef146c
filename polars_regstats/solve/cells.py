"""A factor that is split within each group by one more key: a level, or a fold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_regstats.numeric.anchor import difference
from polars_regstats.numeric.arrays import Array, padded
from polars_regstats.request.columns import present
from polars_regstats.state.factor import Factor


@dataclass(frozen=True)
class Cells:
    """The cells in the order of their groups; a group may have none."""

    keys: pl.DataFrame  # of the groups
    groups: int
    group: Array  # of each cell
    names: pl.Series  # the last key of each cell
    factor: Factor

    @classmethod
    def of(cls, keys: pl.DataFrame, factor: Factor) -> Cells:
        """Split sorted keys before the last; rows that lack that one are incomplete."""
        *outer, inner = keys.columns
        known = keys.select(present(pl.col(inner), keys.schema[inner])).to_series().to_numpy()
        cells = keys[inner].filter(known), factor.take(known)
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

    def totals(self) -> Factor:
        """The factor of each group."""
        return self.factor.spans(self.bounds[:-1], self.bounds[1:])

    def between_and_within(self, totals: Factor) -> tuple[Array, Array]:
        """Split the centred inner products of each group: X̃ᵀWX̃ = Σ bbᵀ + Σ WᵀW over its cells.

        For each cell, b is √Σw times its means less its group's, and W its own centred factor.
        """
        within, means = self.factor.centred()
        offsets = difference(self.factor.anchor, totals.anchor[self.group])
        gaps = padded(offsets, *means.shape) + means - totals.centred()[1][self.group]
        return gaps * np.sqrt(self.factor.weight)[:, None], within

    def others(self) -> Factor:
        """For each cell, the factor of the rest of its group."""
        cell = np.arange(len(self.group))
        before = self.factor.spans(self.bounds[self.group], cell)
        return before.merge(self.factor.spans(cell + 1, self.bounds[self.group + 1]))
