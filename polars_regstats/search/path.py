"""What the searches share: a path of models by size, and the choice of one of them.

A model's *size* counts its features beyond those that must be kept. A *mask* marks its features,
and `mask[:, model.owner]` marks their *terms*, the columns of the design. A group is *explainable*
if it has an R².
"""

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
    """The candidates of each group, the penalty for size, and the features that must be kept."""

    model: Model
    penalty: Penalty
    keep: Array  # (features,)
    tick: Callable[[], object]  # counts a step

    def fitted(self, masks: Array) -> Path:
        """Fit the subsets in `masks`, (sizes, groups, features)."""
        model = self.model
        sse, ranks = [], []
        for mask in masks:
            fit = model.design.fit(mask[:, model.owner])
            sse.append(fit.sse)
            ranks.append(fit.rank)
        rank = np.array(ranks)
        # The first size is wanted, and each later one while no smaller model has the full rank.
        full_rank = model.design.fit().rank
        can_grow = np.logical_and.accumulate(model.explainable & (rank < full_rank))
        wanted = np.r_[np.ones_like(can_grow[:1]), can_grow[:-1]]
        return Path(masks, np.array(sse), rank, wanted)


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
        """The held-out R², (groups, sizes). A path that ends early repeats its last model."""
        masks = self._paths(sizes - 1).masks
        found = []
        for size in range(sizes):
            mask = masks[min(size, len(masks) - 1)]
            # A longer path repeats earlier subsets, so each one's R² is remembered.
            key = np.packbits(mask).tobytes()
            if key not in self._known:
                self._known[key] = self._folds.r2(mask[:, self._folds.training.owner])
                tick()
            found.append(self._known[key])
        return np.column_stack(found)


def choose(
    search: Search, paths: Paths, most: int, held_out: HeldOut | None, *, stops: bool
) -> Choice:
    """Choose each group's best model, on a path that adds up to `most` features.

    If the search `stops` early, the path is extended only until it reaches twice the best size so
    far, and at least `PATIENCE` beyond it.
    """
    model, penalty = search.model, search.penalty
    # The largest size to look at, for each group.
    reach = np.full(len(model), min(most, PATIENCE) if stops else most)
    while True:
        path = paths(int(reach.max(initial=0)))
        reported = path.wanted.T & (np.arange(len(path)) <= reach[:, None])
        eligible = reported & model.explainable[:, None]
        cv_r2 = None
        if held_out:
            cv_r2 = held_out.r2(len(path), search.tick)
            eligible &= ~penalty.saturated(path.rank.T) & ~np.isnan(cv_r2)
            top = cv_r2.max(axis=1, keepdims=True, initial=-np.inf, where=eligible)
            chosen = first(eligible & (cv_r2 >= top - TIE))
        else:
            chosen = penalty.choose(path.sse.T, path.rank.T, eligible)
        best = chosen.argmax(axis=1)  # the chosen size of each group
        further = np.minimum(best + np.maximum(best, PATIENCE), most)
        if (further <= reach).all():
            return Choice(path, reported, chosen, cv_r2)
        reach = np.maximum(reach, further)
