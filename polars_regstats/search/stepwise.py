"""Forward and backward search."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.tolerances import (
    ACCURACY,
    MOST_EXACT_SSE,
    TIE,
)
from polars_regstats.search.growing import GrowingModel
from polars_regstats.search.path import Path, Search, least
from polars_regstats.solve.dependence import Dependence


class NestedModels(GrowingModel, ABC):
    """A path of nested models for each group; a subclass says which feature comes next."""

    def __init__(self, search: Search) -> None:
        super().__init__(search.model, search.keep)
        self.search = search
        self._steps = [self._step(np.ones(len(self.model), bool))]

    @abstractmethod
    def next_features(self) -> Array:
        """The feature that each group takes next; one that is spent, where its path ends."""

    def path(self, steps: int) -> Path:
        """The path up to so many more features; a longer one goes on from there."""
        while len(self._steps) <= steps and not self.exhausted.all():
            best = self.next_features()
            grows = ~self.exhausted[np.arange(len(best)), best]
            self.exhausted[~grows] = True
            if grows.any():
                self.enter(best, grows)
                self._steps.append(self._step(grows))
                self.search.tick()
        return Path.concat(self._steps[: steps + 1])

    def _step(self, wanted: Array) -> Path:
        """The path's row for the current models."""
        sse = self.sse
        if ((sse > 0) & (sse < MOST_EXACT_SSE)).any():
            # Only a whole fit can tell whether so small a residual is more than rounding.
            sse = self.model.design.fit(self.members[:, self.model.owner]).sse
        return Path(self.members.copy(), sse, self.rank, wanted).map(lambda field: field[None])


class Forward(NestedModels):
    """Add the feature that the criterion favours.

    The forecast only rules candidates out. The closest ones, and those of which it is not sure,
    get an exact trial.
    """

    def path(self, steps: int) -> Path:
        """From an exact fit, also shed what it does not need."""
        path, model = super().path(steps), self.model
        exact = (path.sse == 0) & (path.rank < model.design.df_total) & model.explainable
        if exact.any():
            first = path.masks[exact.argmax(axis=0), np.arange(len(model))]
            for size, leaner in enumerate(_shrink(self.search, first)[:-1]):
                fit = model.design.fit(leaner[:, model.owner])
                still = (fit.sse == 0) & (leaner.sum(axis=1) == path.masks[size].sum(axis=1))
                path.masks[size, still], path.rank[size, still] = leaner[still], fit.rank[still]
                path.sse[size, still] = 0
        return path

    def next_features(self) -> Array:
        """The best candidate of each group; of equals, the earliest."""
        penalty, (explained, _, sure) = self.search.penalty, self.forecast()
        share = np.where(sure, (1 - explained.sum(axis=2)).clip(0, 1), 0)  # of the SSE that is left
        rank = self.rank[:, None] + np.where(sure, self.widths, 1)
        best_case, worst_case = (
            penalty.residual(self.sse[:, None] * bound, rank)
            for bound in ((share - 10 * ACCURACY).clip(0), share + 10 * ACCURACY)
        )
        sure &= ~self.exhausted
        to_beat = worst_case.min(axis=1, keepdims=True, initial=np.inf, where=sure)
        close = (best_case <= to_beat + TIE) & ~self.exhausted
        # After an exact fit all tie, and none can beat the first that is sure to add a term.
        close &= (self.sse[:, None] > TIE**2) | ((close & sure).cumsum(axis=1) - sure < 1)
        if not (close & ~sure).any() and close.sum(axis=1).max() <= 1:
            return np.asarray(close.argmax(axis=1))
        features = np.flatnonzero(close.any(axis=0))
        residual = penalty.residual(*self.trial(features))
        return np.asarray(
            features[least(np.where(self.exhausted[:, features], np.inf, residual)).argmax(axis=1)]
        )


def backward(search: Search, steps: int) -> Path:
    """From all the features, drop the one that the criterion misses least.

    With more terms than rows, any one could go at no loss, so start where a forward search ends.
    """
    model = search.model
    start = np.ones((len(model), model.features), bool)
    crowded = model.design.offered().sum(axis=1) > model.design.df_total
    if crowded.any():
        start[crowded] = NestedModels.path(Forward(search), model.features).masks[-1, crowded]
    return search.fitted(_shrink(search, start)[: steps + 1])


def _shrink(search: Search, start: Array) -> Array:
    """The masks from the kept features up to `start`, which a group repeats above its own size."""
    model, count, kept = search.model, len(search.keep), int(search.keep.sum())
    sizes = start.sum(axis=1) - kept
    masks = start[None].repeat(sizes.max(initial=0) + 1, axis=0)
    for size in range(len(masks) - 1, 0, -1):
        dependence = Dependence.of(model.design, masks[size][:, model.owner])
        fit, (rise, fall) = dependence.fit, dependence.drop_one(model.owner, count)
        # A feature that adds no term is still charged one, or it would be the last to go.
        terms = fit.rank[:, None] - np.maximum(fall, 1)
        after = search.penalty.residual(fit.sse[:, None] + rise, terms)
        candidates = least(np.where(masks[size] & ~search.keep, after, np.inf))
        # Of equals, first one that adds no term to the earlier ones, and always the latest.
        idle = candidates & (model.per_feature(fit.kept) == 0)
        worst = count - 1 - (candidates.astype(int) + idle)[:, ::-1].argmax(axis=1)
        masks[size - 1] = masks[size]
        masks[size - 1, sizes >= size, worst[sizes >= size]] = False
        search.tick()
    return masks
