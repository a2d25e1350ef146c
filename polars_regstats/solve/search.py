"""What the searches for good subsets share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polars_regstats.numeric.arrays import Array, Batched
from polars_regstats.numeric.tolerances import TIE
from polars_regstats.solve.criterion import Penalty
from polars_regstats.solve.model import Model


@dataclass
class Path(Batched):
    """A model of each size, from that of the kept features up; arrays are (sizes, groups)."""

    masks: Array  # (sizes, groups, features)
    sse: Array  # as a share of SST
    rank: Array
    wanted: Array  # no smaller model spans all the features


@dataclass(frozen=True)
class Search:
    """The candidates of each group, the price of a model, and the features that every one has."""

    model: Model
    penalty: Penalty
    keep: Array  # (features,)
    tick: Callable[[], object]  # counts a step

    def fitted(self, masks: Array) -> Path:
        """Fit the model of each size."""
        model, design = self.model, self.model.design
        fits = (design.fit(mask[:, model.owner]) for mask in masks)
        sse, rank = map(np.array, zip(*((fit.sse, fit.rank) for fit in fits), strict=True))
        goes_on = np.logical_and.accumulate(model.explainable & (rank < design.fit().rank))
        return Path(masks, sse, rank, np.r_[np.ones_like(goes_on[:1]), goes_on[:-1]])


def least(residual: Array) -> Array:
    """Mark the least of each row, and its ties."""
    return np.asarray(~(residual > residual.min(axis=1, keepdims=True) + TIE))
