"""A fit with the cells that it was pooled from: absorbed keys, clusters, and the sandwich.

With Q an orthonormal basis of the terms and e the residuals, the errors of the estimates are linear
in Qᵀe. Its covariance, the *meat*, is σ²I for classical errors; Σ eᵢ²qᵢqᵢᵀ over the rows for
White's; and Σ ssᵀ over the clusters, where a cluster's *score* s is its own part of Qᵀe.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array, Batched, chunks, padded, ratio
from polars_regstats.numeric.linalg import householder, norms
from polars_regstats.numeric.tolerances import ARITHMETIC_NOISE
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.design import LeastSquares
from polars_regstats.solve.model import Absorbed, Model, Spec
from polars_regstats.state.factor import Factor


@dataclass
class Meat(Batched):
    """For each group, Σ eᵢ²qᵢqᵢᵀ; and Σ qᵢqᵢᵀ over the rows whose e says nothing of their error."""

    matrix: Array
    blind: Array
    check: Array  # Qᵀe and then eᵀe, which are 0 and SSE on the rows that were fitted

    @classmethod
    def zeros(cls, groups: int, size: int) -> Meat:
        """That of no rows."""
        matrix, blind = np.zeros((2, groups, size, size))
        return cls(matrix, blind, np.zeros((groups, size + 1)))

    def merge(self, other: Meat) -> Meat:
        """Add those of other rows."""
        return Meat(self.matrix + other.matrix, self.blind + other.blind, self.check + other.check)


@dataclass(frozen=True)
class Regression:
    """Each group's model. A *unit* is what has an intercept: an absorbed key, or else a group."""

    model: Model
    units: Factor
    unit_keys: pl.DataFrame
    group: Array  # of each unit
    clusters: Cells | None = None  # within each unit

    @classmethod
    def of(
        cls, keys: pl.DataFrame, spec: Spec, cells: Factor, *, absorbs: bool, clusters: bool
    ) -> tuple[pl.DataFrame, Regression]:
        """Pool cells whose last keys are any absorbed one, and then any cluster."""
        split = Cells.of(keys, cells, keeps_missing=True) if clusters else None
        keys, units = (split.keys, split.totals()) if split else (keys, cells)
        if not absorbs:
            model = Model(spec, units.mean_filled())
            return keys, cls(model, model.factor, keys, np.arange(len(model)), split)
        by_key = Cells.of(keys, units, keeps_missing=True)
        total = Model(spec, by_key.totals().mean_filled())
        model = Model(spec, _within(by_key, total.factor), Absorbed(by_key.count(), total))
        return by_key.keys, cls(model, units, keys, by_key.group, split)

    def origin(self, units: Array | slice) -> Factor:
        """Some units' factors, whose anchors their rows are to be measured from."""
        some = self.units.take(units)
        return _one_filling(some, self.model.factor, self.group[units])

    def scores(self, fit: Basis, rows: Array, units: Array | slice) -> tuple[Array, Array]:
        """Q and e, for rows (units, rows, columns) laid out as R is; e in norms of the target."""
        model, group, origin = self.model, self.group[units], self.origin(units)
        shift = origin.centred()[1][:, model.position] if model.absorbed else model.shift[group]
        # Both are linear in the rows, so one product with this recipe gives them.
        scale, slots = ratio(1, model.norm[group]), fit.duals.shape[2]
        by_term = np.zeros((len(group), len(model.position), slots + 2))
        by_term[:, :-1, 1:-1], by_term[:, :-1, -1] = fit.duals[group], -fit.slopes[group]
        by_term[:, -1, -1] = 1
        by_term *= scale[..., None]
        recipe = np.zeros((len(group), rows.shape[2], slots + 2))
        recipe[:, 1 + model.position] = by_term
        recipe[:, 0] = -(shift[:, None] @ by_term)[:, 0]
        recipe[:, 0, 0] = ratio(model.formulas.intercept, np.sqrt(origin.weight))
        both = (recipe.mT @ rows.mT).mT  # long rows suit NumPy's loops
        return both[..., :-1], both[..., -1]

    def clustered(self, fit: Basis) -> tuple[Array, Array, Array]:
        """Each group's Σ ssᵀ, its number of clusters, and whether each unit lies in just one.

        A cell's factor has the inner products of its rows, so it has their score too.
        """
        cells, size = self.clusters, 1 + fit.duals.shape[2]
        assert cells
        names = pl.DataFrame({"group": self.group[cells.group], "name": cells.names})
        cluster = names.select(pl.struct("group", "name").rank("dense") - 1).to_series().to_numpy()
        count = int(cluster.max(initial=0)) + 1 if len(cluster) else 0
        scores, group = np.zeros((count, size)), np.zeros(count, int)
        group[cluster] = names["group"]
        for chunk in chunks(len(cluster), 4 * cells.factor.width**2):
            units = cells.group[chunk]
            q, e = self.scores(
                fit, cells.factor.take(chunk).anchored(self.origin(units).anchor), units
            )
            np.add.at(scores, cluster[chunk], (e[:, None, :] @ q)[:, 0])
        meat = np.zeros((len(self.model), size, size))
        for chunk in chunks(count, size**2):
            np.add.at(meat, group[chunk], scores[chunk, :, None] * scores[chunk, None, :])
        filled = np.unique(cluster[cells.factor.n > 0])
        spanning = np.bincount(self.group[cells.count() > 1], minlength=len(meat))
        return meat, np.bincount(group[filled], minlength=len(meat)), spanning == 0


@dataclass(frozen=True)
class Basis:
    """A fit's standardised slopes, and the R⁻¹ that turns its terms into Q."""

    slopes: Array
    duals: Array
    sse: Array

    @classmethod
    def of(cls, fit: LeastSquares) -> Basis:
        """Solve once, for many rows."""
        return cls(fit.slopes()[0], fit.duals(), fit.sse)


def _within(by_key: Cells, total: Factor) -> Factor:
    """The factor of the data less the means of their keys, plus the grand means."""

    def demeaned(keys: Factor, groups: Array) -> Factor:
        keys = _one_filling(keys, total, groups)
        within = keys.centred()[0]
        # What is constant within a key must be exactly 0, or it could pass for a term.
        within *= (norms(within, 1) > ARITHMETIC_NOISE * norms(keys.chol[..., 1:], 1))[:, None, :]
        chol = np.concatenate([np.zeros_like(within[..., :1]), within], axis=2)
        return replace(keys, chol=chol, gap_column=np.zeros_like(keys.gap_column))

    within = by_key.totals(demeaned).widened(total.width).chol
    means = np.c_[np.ones(len(total)), total.centred()[1]] * np.sqrt(total.weight)[:, None]
    rows = padded(householder(within[..., 1:]), len(total), total.width - 1)
    chol = np.concatenate([means[:, None], np.pad(rows, [(0, 0), (0, 0), (1, 0)])], axis=1)
    return replace(total, chol=chol)


def _one_filling(units: Factor, total: Factor, groups: Array) -> Factor:
    """A number's gaps must hold one value throughout a group, so its units take that anchor."""
    has_gaps = total.gap_column[groups] > 0
    if not has_gaps.any():
        return units
    anchor = np.where(has_gaps[..., None], total.anchor[groups], units.anchor)
    return replace(units, anchor=anchor, chol=units.anchored(anchor))
