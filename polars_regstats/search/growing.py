"""A model that grows a feature at a time, by Gram-Schmidt on just the columns that are needed."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_regstats.numeric.arrays import Array, chunks, ratio
from polars_regstats.numeric.tolerances import (
    ARITHMETIC_NOISE,
    MOST_INFLATION,
)
from polars_regstats.solve.aliasing import GramSchmidt
from polars_regstats.solve.dependence import by_width
from polars_regstats.solve.model import Candidates


class Forecast(NamedTuple):
    """What each feature would do if it entered next; arrays are (groups, features)."""

    explained: Array  # (groups, features, targets): the share of the SSE that it would remove
    terms: Array  # how many it would add
    sure: Array  # whether it is far enough from the model for these to have all their digits
    new_share: Array  # what the model leaves of its first term: 1 - R²


class GrowingModel:
    """A model for each group, which starts with the features to `keep`.

    Let Q span the model, e be its residual, and X the terms of a candidate. With S = XᵀX - XᵀQQᵀX
    and b = Xᵀe, the candidate would lower SSE by bᵀS⁻¹b. `forecast` gives that for all of them
    from one pass over the design. S loses digits where X is close to Q; `trial` does not.
    """

    def __init__(self, model: Candidates, keep: Array, ridge: float = ARITHMETIC_NOISE) -> None:
        """The `ridge`, λ, is added to S's diagonal, so that S is never singular."""
        design = model.design
        self.model, self._ridge = model, ridge
        self.basis = GramSchmidt.start(design.matrix[..., :0], design.noise[:, :0], design.df_total)
        self.members = np.zeros((len(model), model.features), bool)
        self.widths = model.per_feature(design.offered())
        self.exhausted = (self.widths == 0) | ~model.explainable[:, None]  # they can add no term
        self.residuals = design.targets.mT  # (groups, targets, rows)
        self.sse = np.ones(len(model))
        self._subtracted = 0  # the directions of Q that S allows for
        for feature in np.flatnonzero(keep):
            self.enter(np.full(len(model), feature), np.ones(len(model), bool))

    @property
    def rank(self) -> Array:
        """The terms that have entered."""
        return np.asarray(self.model.design.df_total - self.basis.df_resid)

    def forecast(self) -> Forecast:
        """Score every feature that is not exhausted. It would add tr(I - λS⁻¹) terms."""
        new = np.moveaxis(self.basis.residuals[self._subtracted :], 2, 0)
        self._subtracted = len(self.basis.residuals)
        unit = ratio(self.residuals, np.sqrt(self.sse)[:, None, None])
        products = (np.concatenate([new, unit], axis=1) @ self.model.design.matrix).mT
        shape = self.exhausted.shape
        found = Forecast(
            np.zeros((*shape, unit.shape[1])),
            np.zeros(shape),
            np.zeros(shape, bool),
            np.zeros(shape),
        )
        for features, terms, s in self._blocks:
            along, b = np.split(products[:, terms], [new.shape[1]], axis=3)
            s -= along @ along.mT
            live = ~self.exhausted[:, features]
            inverse, b = np.linalg.inv(s[live]), b[live]
            cells = np.nonzero(live)[0], features[np.nonzero(live)[1]]
            inflation = np.abs(inverse.diagonal(0, 1, 2))
            found.explained[cells] = (b * (inverse @ b)).sum(axis=1)
            found.terms[cells] = np.rint(terms.shape[1] - self._ridge * inflation.sum(axis=1))
            found.new_share[cells] = s[..., 0, 0][live]
            found.sure[cells] = inflation.max(axis=1) < MOST_INFLATION
        return found

    @cached_property
    def _blocks(self) -> list[tuple[Array, Array, Array]]:
        """The features that have equally many terms, those terms, and the S of each."""
        blocks = []
        for features, terms in by_width(self.model.owner, self.model.features):
            width = terms.shape[1]
            s = np.ones((len(self.model), len(features), width, width))
            if width > 1:
                x = self.model.design.matrix.mT[:, terms]
                s = x @ x.mT
            s[..., range(width), range(width)] = 1 + self._ridge
            blocks.append((features, terms, s))
        return blocks

    def trial(self, features: Array) -> tuple[Array, Array]:
        """The SSE and the rank that each of some features would give, (groups, features)."""
        model, terms = self.model, np.flatnonzero(np.isin(self.model.owner, features))
        columns = self._columns(terms[:, None].repeat(len(model), axis=1), self.residuals)
        owner = np.searchsorted(features, model.owner[terms])
        sse, added = add_one(columns.project_out(self.basis), owner, len(features))
        self.exhausted[:, features] |= added == 0
        return sse, self.rank[:, None] + added

    def enter(self, features: Array, groups: Array) -> None:
        """Add a feature to the model of each of the marked `groups`."""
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
