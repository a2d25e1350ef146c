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


class Remainders:
    """What a model leaves of each candidate, which is all that scoring a forward step needs.

    Let Q span the model, e be its residual, and X the terms of a candidate. With S = XᵀX - XᵀQQᵀX
    and b = Xᵀe, the candidate would lower SSE by bᵀS⁻¹b. This holds each S, plus a `ridge` λ on
    its diagonal, so that it is never singular.
    """

    def __init__(
        self, owner: Array, features: int, ridge: float, columns: Array | None = None
    ) -> None:
        """The `columns` (groups, terms, rows) have norm 1. With none, each XᵀX is the identity."""
        self._ridge, groups = ridge, 1 if columns is None else len(columns)
        self._blocks = []  # the features that have equally many terms, those terms, and each S
        for some, terms in by_width(owner, features):
            width = terms.shape[1]
            s = np.zeros((groups, len(some), width, width))
            if width > 1 and columns is not None:
                x = columns[:, terms]
                s = x @ x.mT
            s[..., range(width), range(width)] = 1 + ridge
            self._blocks.append((some, terms, s))

    def subtract(self, along: Array) -> None:
        """Allow for some new directions of Q, given XᵀQ as (groups, terms, directions)."""
        for _, terms, s in self._blocks:
            block = along[:, terms]
            s -= block @ block.mT

    def forecast(self, products: Array, live: Array) -> Forecast:
        """Score the `live` features, given b as (groups, terms, targets), for e of norm 1.

        A feature would add tr(I - λS⁻¹) terms.
        """
        explained = np.zeros((*live.shape, products.shape[2]))
        added, sure = np.zeros(live.shape), np.zeros(live.shape, bool)
        for features, terms, s in self._blocks:
            group, place = np.nonzero(live[:, features])
            inverse, b = np.linalg.inv(s[group, place]), products[group[:, None], terms[place]]
            inflation = np.abs(inverse.diagonal(0, 1, 2))
            cells = group, features[place]
            explained[cells] = (b * (inverse @ b)).sum(axis=1)
            added[cells] = np.rint(terms.shape[1] - self._ridge * inflation.sum(axis=1))
            sure[cells] = inflation.max(axis=1) < MOST_INFLATION
        return Forecast(explained, added, sure)


class GrowingModel:
    """A model for each group, which starts with the features to `keep`.

    `forecast` scores all the candidates from one pass over the design. It loses digits for one that
    is close to the model; `trial` does not.
    """

    def __init__(self, model: Candidates, keep: Array) -> None:
        design = model.design
        self.model = model
        self.basis = GramSchmidt.start(design.matrix[..., :0], design.noise[:, :0], design.df_total)
        self.members = np.zeros((len(model), model.features), bool)
        self.widths = model.per_feature(design.offered())
        self.exhausted = (self.widths == 0) | ~model.explainable[:, None]  # they can add no term
        self.residuals = design.targets.mT  # (groups, targets, rows)
        self.sse = np.ones(len(model))
        self._subtracted = 0  # the directions of the basis that the remainders allow for
        for feature in np.flatnonzero(keep):
            self.enter(np.full(len(model), feature), np.ones(len(model), bool))

    @property
    def rank(self) -> Array:
        """The terms that have entered."""
        return np.asarray(self.model.design.df_total - self.basis.df_resid)

    def forecast(self) -> Forecast:
        """Score every feature that is not exhausted."""
        new = np.moveaxis(self.basis.residuals[self._subtracted :], 2, 0)
        self._subtracted = len(self.basis.residuals)
        unit = ratio(self.residuals, np.sqrt(self.sse)[:, None, None])
        products = (np.concatenate([new, unit], axis=1) @ self.model.design.matrix).mT
        along, with_residuals = np.split(products, [new.shape[1]], axis=2)
        self._remainders.subtract(along)
        return self._remainders.forecast(with_residuals, ~self.exhausted)

    @cached_property
    def _remainders(self) -> Remainders:
        model = self.model
        return Remainders(model.owner, model.features, ARITHMETIC_NOISE, model.design.matrix.mT)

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
