"""Forward and backward search."""

from __future__ import annotations

import numpy as np

from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.numeric.tolerances import (
    ACCURACY,
    ARITHMETIC_NOISE,
    MOST_INFLATION,
    TIE,
)
from polars_regstats.solve.dependence import Dependence, by_width
from polars_regstats.solve.growth import Growth
from polars_regstats.solve.search import Path, Search, least


class Forward(Growth):
    """Add the feature that the criterion favours.

    Let Q span the model, e be its residual, and X the terms of a candidate. With S = XᵀX - XᵀQQᵀX
    and b = Xᵀe, the candidate would lower SSE by bᵀS⁻¹b. One pass over the design gives that for
    every candidate. But S cancels, so this only rules candidates out: the closest ones, and those
    whose S is nearly singular, get an exact trial.
    """

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._subtracted = 0  # the directions of Q that S allows for
        self._blocks = []
        for features, terms in by_width(self.model.owner, len(self.model.labels)):
            width = terms.shape[1]
            gram = np.ones((len(self.model), len(features), width, width))
            if width > 1:
                x = self.model.design.matrix.mT[:, terms]
                gram = x @ x.mT
            gram[..., range(width), range(width)] = 1 + ARITHMETIC_NOISE  # never singular
            self._blocks.append((features, terms, gram))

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
        penalty, (share, sure) = self.search.penalty, self._forecast()
        rank = self.rank[:, None] + np.where(sure, self.widths, 1)
        best_case, worst_case = (
            penalty.residual(self.sse[:, None] * bound, rank)
            for bound in ((share - 10 * ACCURACY).clip(0), share + 10 * ACCURACY)
        )
        sure &= ~self.spent
        to_beat = worst_case.min(axis=1, keepdims=True, initial=np.inf, where=sure)
        close = (best_case <= to_beat + TIE) & ~self.spent
        # After an exact fit all tie, and none can beat the first that is sure to add a term.
        close &= (self.sse[:, None] > TIE**2) | ((close & sure).cumsum(axis=1) - sure < 1)
        if not (close & ~sure).any() and close.sum(axis=1).max() <= 1:
            return np.asarray(close.argmax(axis=1))
        features = np.flatnonzero(close.any(axis=0))
        residual = penalty.residual(*self.trial(features))
        return np.asarray(
            features[least(np.where(self.spent[:, features], np.inf, residual)).argmax(axis=1)]
        )

    def _forecast(self) -> tuple[Array, Array]:
        """The share of SSE that each candidate would leave, and whether that has its digits."""
        new = np.moveaxis(self.basis.residuals[self._subtracted :], 2, 0)
        self._subtracted = len(self.basis.residuals)
        unit = ratio(self.residuals, np.sqrt(self.sse)[:, None, None])
        products = (np.concatenate([new, unit], axis=1) @ self.model.design.matrix).mT
        share, sure = np.ones(self.spent.shape), np.zeros(self.spent.shape, bool)
        for features, terms, gram in self._blocks:
            along, b = np.split(products[:, terms], [new.shape[1]], axis=3)
            gram -= along @ along.mT
            live = ~self.spent[:, features]
            inverse, b = np.linalg.inv(gram[live]), b[live]
            cells = np.nonzero(live)[0], features[np.nonzero(live)[1]]
            sure[cells] = np.abs(inverse.diagonal(0, 1, 2)).max(axis=1) < MOST_INFLATION
            share[cells] = 1 - (b * (inverse @ b)).sum(axis=(1, 2))
        return np.where(sure, share.clip(0, 1), 0), sure


def backward(search: Search, steps: int) -> Path:
    """From all the features, drop the one that the criterion misses least.

    With more terms than rows, any one could go at no loss, so start where a forward search ends.
    """
    model = search.model
    start = np.ones((len(model), len(model.labels)), bool)
    crowded = model.design.offered().sum(axis=1) > model.design.df_total
    if crowded.any():
        start[crowded] = Growth.path(Forward(search), len(model.labels)).masks[-1, crowded]
    return search.fitted(_shrink(search, start)[: steps + 1])


def _shrink(search: Search, start: Array) -> Array:
    """The masks from the kept features up to `start`, which a group repeats above its own size."""
    model, count, kept = search.model, len(search.keep), int(search.keep.sum())
    sizes = start.sum(axis=1) - kept
    masks = start[None].repeat(sizes.max(initial=0) + 1, axis=0)
    for size in range(len(masks) - 1, 0, -1):
        dependence = Dependence.of(model.design, masks[size][:, model.owner])
        fit, (rise, fall) = dependence.fit, dependence.losses(model.owner, count)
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
