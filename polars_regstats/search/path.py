"""What the searches share: a path of models by size, and the choice of one of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_regstats.numeric.arrays import Array, Batched
from polars_regstats.numeric.tolerances import TIE
from polars_regstats.search.criterion import Penalty, first
from polars_regstats.solve.folds import Folds
from polars_regstats.solve.model import Model

# A search that stops by itself goes on to twice the best size, and at least so far beyond it.
PATIENCE = 20


@dataclass
class Path(Batched):
    """A model of each size, from that of the kept features up; arrays are (sizes, groups)."""

    masks: Array  # (sizes, groups, features)
    sse: Array  # as a share of SST
    rank: Array
    wanted: Array  # whether to report it: false once a smaller model has the full rank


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


Paths = Callable[[int], Path]  # by the most features to add


class Choice(NamedTuple):
    """A path and, as (groups, sizes), the models to report, the best one, and any held-out R²."""

    path: Path
    reported: Array
    chosen: Array
    cv_r2: Array | None


class HeldOut:
    """The R² of each size, when each fold is predicted by a search on the other folds."""

    def __init__(self, folds: Folds, paths: Paths) -> None:
        self._folds, self._paths = folds, paths
        self._known: dict[bytes, Array] = {}

    def r2(self, sizes: int, tick: Callable[[], object]) -> Array:
        """As (groups, sizes). Past the end of a fold's path, its last model stands."""
        masks, found = self._paths(sizes - 1).masks, []
        for mask in masks[np.arange(sizes).clip(max=len(masks) - 1)]:
            if (key := np.packbits(mask).tobytes()) not in self._known:
                self._known[key] = self._folds.r2(mask[:, self._folds.training.owner])
                tick()
            found.append(self._known[key])
        return np.column_stack(found)


def choose(
    search: Search, paths: Paths, most: int, held_out: HeldOut | None, *, stops: bool
) -> Choice:
    """Add up to `most` features; if it `stops`, only while the best model is not far behind."""
    model, penalty = search.model, search.penalty
    reach = np.full(len(model), min(most, PATIENCE) if stops else most)
    while True:
        path = paths(int(reach.max(initial=0)))
        reported = path.wanted.T & (np.arange(len(path)) <= reach[:, None])
        eligible, cv_r2 = reported & model.explainable[:, None], None
        if held_out:
            cv_r2 = held_out.r2(len(path), search.tick)
            eligible &= ~penalty.saturated(path.rank.T) & ~np.isnan(cv_r2)
            top = cv_r2.max(axis=1, keepdims=True, initial=-np.inf, where=eligible)
            chosen = first(eligible & (cv_r2 >= top - TIE))
        else:
            chosen = penalty.choose(path.sse.T, path.rank.T, eligible)
        best = chosen.argmax(axis=1)
        further = np.minimum(best + np.maximum(best, PATIENCE), most)
        if (further <= reach).all():
            return Choice(path, reported, chosen, cv_r2)
        reach = np.maximum(reach, further)
