"""Stepwise search: forward by Gram-Schmidt on just the columns that are needed, and backward."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from polars_regstats.numeric.arrays import Array, chunks, ratio
from polars_regstats.numeric.tolerances import (
    ACCURACY,
    ARITHMETIC_NOISE,
    MOST_EXACT_SSE,
    MOST_INFLATION,
    TIE,
)
from polars_regstats.search.path import Path, Search, least
from polars_regstats.solve.aliasing import GramSchmidt
from polars_regstats.solve.dependence import Dependence, by_width


class NestedModels(ABC):
    """A nested path for each group; a subclass says which feature comes next."""

    def __init__(self, search: Search) -> None:
        model, design = search.model, search.model.design
        self.search, self.model = search, model
        self.basis = GramSchmidt.start(design.matrix[..., :0], design.noise[:, :0], design.df_total)
        self.members = np.zeros((len(model), len(model.labels)), bool)
        self.widths = model.per_feature(design.offered())
        self.exhausted = (self.widths == 0) | ~model.explainable[:, None]  # they can add no term
        self.residuals = design.targets.mT  # (groups, targets, rows)
        self.sse = np.ones(len(model))
        for feature in np.flatnonzero(search.keep):
            self._enter(np.full(len(model), feature), np.ones(len(model), bool))
        self._steps = [self._step(np.ones(len(model), bool))]

    @abstractmethod
    def next_features(self) -> Array:
        """The feature that each group takes next; one that is spent, where its path ends."""

    @property
    def rank(self) -> Array:
        """The terms that have entered."""
        return np.asarray(self.model.design.df_total - self.basis.df_resid)

    def path(self, steps: int) -> Path:
        """The path up to so many more features; a longer one goes on from there."""
        while len(self._steps) <= steps and not self.exhausted.all():
            best = self.next_features()
            grows = ~self.exhausted[np.arange(len(best)), best]
            self.exhausted[~grows] = True
            if grows.any():
                self._enter(best, grows)
                self._steps.append(self._step(grows))
                self.search.tick()
        return Path.concat(self._steps[: steps + 1])

    def trial(self, features: Array) -> tuple[Array, Array]:
        """The SSE and the rank that each of some features would give, (groups, features)."""
        model, terms = self.model, np.flatnonzero(np.isin(self.model.owner, features))
        columns = self._columns(terms[:, None].repeat(len(model), axis=1), self.residuals)
        owner = np.searchsorted(features, model.owner[terms])
        sse, added = add_one(columns.project_out(self.basis), owner, len(features))
        self.exhausted[:, features] |= added == 0
        return sse, self.rank[:, None] + added

    def _enter(self, features: Array, groups: Array) -> None:
        starts, stops = (np.searchsorted(self.model.owner, features + end) for end in (0, 1))
        terms = starts + np.arange((stops - starts).max(initial=0, where=groups))[:, None]
        entering = self._columns(
            np.where((terms < stops) & groups, terms, -1), self.residuals[:, :0]
        )
        self.basis = self.basis.then(entering.project_out(self.basis).orthonormal()[1])
        self.members[groups, features[groups]] = self.exhausted[groups, features[groups]] = True
        self.exhausted[self.basis.df_resid == 0] = True

        left = self._columns(terms[:0], self.residuals).project_out(self.basis)
        self.residuals = np.moveaxis(left.residuals, 2, 0)
        self.sse = np.where(groups, left.sse, self.sse)

    def _columns(self, terms: Array, targets: Array) -> GramSchmidt:
        """Some `terms` (count, groups) of the design, of which -1 is blank; then the `targets`."""
        design, groups, real = self.model.design, np.arange(len(self.model))[:, None], terms.T >= 0
        columns = np.concatenate([design.matrix[groups, :, terms.T] * real[..., None], targets], 1)
        noise = np.c_[design.noise[groups, terms.T], np.zeros(targets.shape[:2])]
        inherited = np.zeros((noise.shape[1], 0, len(noise)))
        return GramSchmidt(np.moveaxis(columns, 0, 2), noise.T, inherited, design.df_total)

    def _step(self, wanted: Array) -> Path:
        """The path's row for the current models."""
        sse = self.sse
        if ((sse > 0) & (sse < MOST_EXACT_SSE)).any():
            # Only a whole fit can tell whether so small a residual is more than rounding.
            sse = self.model.design.fit(self.members[:, self.model.owner]).sse
        return Path(self.members.copy(), sse, self.rank, wanted).map(lambda field: field[None])


def add_one(qr: GramSchmidt, owner: Array, count: int) -> tuple[Array, Array]:
    """For each feature: the SSE after it enters, and the terms it adds.

    The columns are the terms, then the targets. The results are (models, features).
    """
    models, targets = len(qr.df_resid), np.arange(len(owner), len(qr.residuals))
    left = qr.skip(len(owner)).sse[:, None].repeat(count, axis=1)
    added = np.zeros((models, count), int)
    for features, terms in by_width(owner, count):
        columns = np.c_[terms, np.tile(targets, (len(terms), 1))].T
        for chunk in chunks(models * len(features), len(columns) * qr.residuals.shape[1]):
            model, place = np.divmod(np.arange(models * len(features))[chunk], len(features))
            kept, after = qr.arranged(columns[:, place], model).enter_all(terms.shape[1])
            cells = model, features[place]
            left[cells], added[cells] = after.sse, kept.sum(axis=1)
    return left, added


class Forward(NestedModels):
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

    def _forecast(self) -> tuple[Array, Array]:
        """The share of SSE that each candidate would leave, and whether that has its digits."""
        new = np.moveaxis(self.basis.residuals[self._subtracted :], 2, 0)
        self._subtracted = len(self.basis.residuals)
        unit = ratio(self.residuals, np.sqrt(self.sse)[:, None, None])
        products = (np.concatenate([new, unit], axis=1) @ self.model.design.matrix).mT
        share, sure = np.ones(self.exhausted.shape), np.zeros(self.exhausted.shape, bool)
        for features, terms, gram in self._blocks:
            along, b = np.split(products[:, terms], [new.shape[1]], axis=3)
            gram -= along @ along.mT
            live = ~self.exhausted[:, features]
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
        start[crowded] = NestedModels.path(Forward(search), len(model.labels)).masks[-1, crowded]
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
