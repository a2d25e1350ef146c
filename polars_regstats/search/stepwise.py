"""Forward and backward search.

A *term* is one column of the design, and its `owner` is its feature. A feature is *exhausted* once
it can add no term. A *forecast* is a fast estimate of what a feature would explain, and is *sure*
if it has all its digits; a *trial* is an exact fit. `penalty.residual` is the score to minimise,
√SSE·exp(penalty/2n), where SSE is a share of SST.
"""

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
        self._steps = [self._step(wanted=np.ones(len(self.model), bool))]

    @abstractmethod
    def next_features(self) -> Array:
        """The feature that each group takes next; an exhausted one if its path ends here."""

    def path(self, steps: int) -> Path:
        """The path up to so many more features; a longer one goes on from there."""
        while len(self._steps) <= steps and not self.exhausted.all():
            best = self.next_features()
            grows = ~self.exhausted[np.arange(len(best)), best]
            self.exhausted[~grows] = True  # these groups' paths end here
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
        step = Path(masks=self.members.copy(), sse=sse, rank=self.rank, wanted=wanted)
        return step.map(lambda field: field[None])  # add the axis of sizes


class Forward(NestedModels):
    """Add the feature that the criterion favours.

    The forecast only rules candidates out. The closest ones, and those of which it is not sure,
    get an exact trial.
    """

    def path(self, steps: int) -> Path:
        """The forward path; if it reaches an exact fit, also try that fit's subsets.

        A greedy search may take in features that the exact fit does not need. Backward elimination
        from there finds any smaller models that are still exact, and they replace the path's.
        """
        model = self.model
        path = super().path(steps)
        # (sizes, groups). A fit that uses every degree of freedom is exact for any target: skip it.
        exact = (path.sse == 0) & (path.rank < model.design.df_total) & model.explainable
        if exact.any():
            first_exact = path.masks[exact.argmax(axis=0), np.arange(len(model))]
            # The last subset is `first_exact` itself, which the path already has.
            for size, subset in enumerate(_shrink(self.search, first_exact)[:-1]):
                fit = model.design.fit(subset[:, model.owner])
                is_same_size = subset.sum(axis=1) == path.masks[size].sum(axis=1)
                replaces = (fit.sse == 0) & is_same_size
                path.masks[size, replaces] = subset[replaces]
                path.rank[size, replaces] = fit.rank[replaces]
                path.sse[size, replaces] = 0
        return path

    def next_features(self) -> Array:
        """The best candidate of each group; of equals, the earliest."""
        penalty = self.search.penalty
        explained, _, sure = self.forecast()
        # Bracket each candidate's score, (groups, features). One whose forecast is not sure might
        # remove all the SSE with a single term.
        sse = self.sse[:, None]
        share_left = np.where(sure, (1 - explained.sum(axis=2)).clip(0, 1), 0)
        rank = self.rank[:, None] + np.where(sure, self.widths, 1)
        margin = 10 * ACCURACY  # for the rounding of a sure forecast
        best_case = penalty.residual(sse * (share_left - margin).clip(0), rank)
        worst_case = penalty.residual(sse * (share_left + margin), rank)

        sure &= ~self.exhausted
        to_beat = worst_case.min(axis=1, keepdims=True, initial=np.inf, where=sure)
        might_win = (best_case <= to_beat + TIE) & ~self.exhausted
        # After an exact fit all tie, and none can beat the first that is sure to add a term.
        sure_before = (might_win & sure).cumsum(axis=1) - sure
        is_inexact = sse > TIE**2
        might_win &= is_inexact | (sure_before < 1)
        # No trial is needed if each group has at most one contender, and its forecast is sure.
        if not (might_win & ~sure).any() and might_win.sum(axis=1).max() <= 1:
            return np.asarray(might_win.argmax(axis=1))

        features = np.flatnonzero(might_win.any(axis=0))
        trial_sse, trial_rank = self.trial(features)
        score = penalty.residual(trial_sse, trial_rank)
        is_best = least(np.where(self.exhausted[:, features], np.inf, score))
        return np.asarray(features[is_best.argmax(axis=1)])


def backward(search: Search, steps: int) -> Path:
    """From all the features, drop the one that the criterion misses least.

    With more terms than rows, any one could go at no loss, so start where a forward search ends.
    """
    model = search.model
    start = np.ones((len(model), model.features), bool)
    crowded = model.design.offered().sum(axis=1) > model.design.df_total
    if crowded.any():
        # The plain forward path, without `Forward.path`'s search among exact fits.
        forward = NestedModels.path(Forward(search), model.features)
        start[crowded] = forward.masks[-1, crowded]
    return search.fitted(_shrink(search, start)[: steps + 1])


def _shrink(search: Search, start: Array) -> Array:
    """Backward elimination from `start`: the subsets (sizes, groups, features), smallest first.

    A size counts the features beyond those that must be kept. A group whose `start` is smaller
    than another's repeats it at the larger sizes.
    """
    model = search.model
    count = len(search.keep)
    sizes = start.sum(axis=1) - int(search.keep.sum())
    masks = start[None].repeat(sizes.max(initial=0) + 1, axis=0)
    for size in range(len(masks) - 1, 0, -1):
        dependence = Dependence.of(model.design, masks[size][:, model.owner])
        fit = dependence.fit
        rise, fall = dependence.drop_one(model.owner, count)  # of SSE, and of the rank
        # A feature that adds no term is still charged one, or it would be the last to go.
        terms = fit.rank[:, None] - np.maximum(fall, 1)
        after = search.penalty.residual(fit.sse[:, None] + rise, terms)
        candidates = least(np.where(masks[size] & ~search.keep, after, np.inf))
        # Of equals, first one that adds no term to the earlier ones, and always the latest.
        idle = candidates & (model.per_feature(fit.kept) == 0)
        priority = candidates.astype(int) + idle
        worst = count - 1 - priority[:, ::-1].argmax(axis=1)  # the last of the highest
        # A group that started smaller than this waits, and drops nothing yet.
        shrinks = sizes >= size
        masks[size - 1] = masks[size]
        masks[size - 1, shrinks, worst[shrinks]] = False
        search.tick()
    return masks
