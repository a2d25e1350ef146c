"""Models that grow a feature at a time, by Gram-Schmidt on just the columns that are needed."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from polars_regstats.numeric.arrays import Array, chunks
from polars_regstats.numeric.tolerances import MOST_EXACT_SSE
from polars_regstats.solve.aliasing import Sweep
from polars_regstats.solve.dependence import by_width
from polars_regstats.solve.search import Path, Search


class Growth(ABC):
    """A nested path for each group; a subclass says which feature comes next."""

    def __init__(self, search: Search) -> None:
        model, design = search.model, search.model.design
        self.search, self.model = search, model
        self.basis = Sweep.start(design.matrix[..., :0], design.noise[:, :0], design.df_total)
        self.members = np.zeros((len(model), len(model.labels)), bool)
        self.widths = model.per_feature(design.offered())
        self.spent = (self.widths == 0) | ~model.explainable[:, None]  # they can add no term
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
        while len(self._steps) <= steps and not self.spent.all():
            best = self.next_features()
            grows = ~self.spent[np.arange(len(best)), best]
            self.spent[~grows] = True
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
        sse, added = additions(columns.beyond(self.basis), owner, len(features))
        self.spent[:, features] |= added == 0
        return sse, self.rank[:, None] + added

    def _enter(self, features: Array, groups: Array) -> None:
        starts, stops = (np.searchsorted(self.model.owner, features + end) for end in (0, 1))
        terms = starts + np.arange((stops - starts).max(initial=0, where=groups))[:, None]
        entering = self._columns(
            np.where((terms < stops) & groups, terms, -1), self.residuals[:, :0]
        )
        self.basis = self.basis.then(entering.beyond(self.basis).orthonormal()[1])
        self.members[groups, features[groups]] = self.spent[groups, features[groups]] = True
        self.spent[self.basis.df_resid == 0] = True

        left = self._columns(terms[:0], self.residuals).beyond(self.basis)
        self.residuals = np.moveaxis(left.residuals, 2, 0)
        self.sse = np.where(groups, left.sse, self.sse)

    def _columns(self, terms: Array, targets: Array) -> Sweep:
        """Some `terms` (count, groups) of the design, of which -1 is blank; then the `targets`."""
        design, groups, real = self.model.design, np.arange(len(self.model))[:, None], terms.T >= 0
        columns = np.concatenate([design.matrix[groups, :, terms.T] * real[..., None], targets], 1)
        noise = np.c_[design.noise[groups, terms.T], np.zeros(targets.shape[:2])]
        inherited = np.zeros((noise.shape[1], 0, len(noise)))
        return Sweep(np.moveaxis(columns, 0, 2), noise.T, inherited, design.df_total)

    def _step(self, wanted: Array) -> Path:
        """The path's row for the current models."""
        sse = self.sse
        if ((sse > 0) & (sse < MOST_EXACT_SSE)).any():
            # Only a whole fit can tell whether so small a residual is more than rounding.
            sse = self.model.design.fit(self.members[:, self.model.owner]).sse
        return Path(self.members.copy(), sse, self.rank, wanted).map(lambda field: field[None])


def additions(sweep: Sweep, owner: Array, count: int) -> tuple[Array, Array]:
    """For each feature: the SSE after it enters, and the terms it adds.

    The sweep's columns are the terms, then the targets. The results are (models, features).
    """
    models, targets = len(sweep.df_resid), np.arange(len(owner), len(sweep.residuals))
    left = sweep.skip(len(owner)).sse[:, None].repeat(count, axis=1)
    added = np.zeros((models, count), int)
    for features, terms in by_width(owner, count):
        columns = np.c_[terms, np.tile(targets, (len(terms), 1))].T
        for chunk in chunks(models * len(features), len(columns) * sweep.residuals.shape[1]):
            model, place = np.divmod(np.arange(models * len(features))[chunk], len(features))
            kept, after = sweep.arranged(columns[:, place], model).enter_all(terms.shape[1])
            cells = model, features[place]
            left[cells], added[cells] = after.sse, kept.sum(axis=1)
    return left, added
