"""A model that grows a feature at a time, by Gram-Schmidt on just the columns that are needed.

A *term* is one column of the design, and its `owner` is its feature. The *basis* Q is orthonormal,
and spans the terms that have entered. A column's *noise* bounds its own rounding, and `inherited`
is the noise that it takes on from each term that it is regressed on; the two decide whether a
residual is real (see `solve.aliasing`). A feature is *exhausted* once it can add no term.
"""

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
        self._ridge = ridge
        groups = 1 if columns is None else len(columns)
        self._blocks = []  # the features that have equally many terms, those terms, and each S
        for some, terms in by_width(owner, features):
            width = terms.shape[1]
            # S starts as XᵀX + λI. A single term of norm 1 needs no product: it is just the
            # diagonal.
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
        added = np.zeros(live.shape)
        sure = np.zeros(live.shape, bool)
        for features, terms, s in self._blocks:
            # One entry for each live pair of a group and a feature; `place` is within `features`.
            group, place = np.nonzero(live[:, features])
            inverse = np.linalg.inv(s[group, place])
            b = products[group[:, None], terms[place]]
            inflation = np.abs(inverse.diagonal(axis1=1, axis2=2))  # the VIF of each term
            cells = group, features[place]
            explained[cells] = (b * (inverse @ b)).sum(axis=1)  # bᵀS⁻¹b, for each target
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
        no_columns, no_noise = design.matrix[..., :0], design.noise[:, :0]
        self.basis = GramSchmidt.start(no_columns, no_noise, design.df_total)
        self.members = np.zeros((len(model), model.features), bool)
        self.widths = model.per_feature(design.offered())
        self.exhausted = (self.widths == 0) | ~model.explainable[:, None]  # they can add no term
        self.residuals = design.targets.mT  # (groups, targets, rows)
        self.sse = np.ones(len(model))  # as a share of SST
        self._subtracted = 0  # the directions of the basis that the remainders allow for
        for feature in np.flatnonzero(keep):
            self.enter(np.full(len(model), feature), groups=np.ones(len(model), bool))

    @property
    def rank(self) -> Array:
        """The terms that have entered."""
        return np.asarray(self.model.design.df_total - self.basis.df_resid)

    def forecast(self) -> Forecast:
        """Score every feature that is not exhausted."""
        # One product gives both XᵀQ, for the directions added since the last call, and Xᵀe.
        # `new` is (groups, directions, rows), and `products` (groups, terms, directions + targets).
        new = np.moveaxis(self.basis.residuals[self._subtracted :], 2, 0)
        self._subtracted = len(self.basis.residuals)
        unit_residuals = ratio(self.residuals, np.sqrt(self.sse)[:, None, None])
        products = (np.concatenate([new, unit_residuals], axis=1) @ self.model.design.matrix).mT
        along, with_residuals = np.split(products, [new.shape[1]], axis=2)
        self._remainders.subtract(along)
        return self._remainders.forecast(with_residuals, ~self.exhausted)

    @cached_property
    def _remainders(self) -> Remainders:
        model = self.model
        return Remainders(model.owner, model.features, ARITHMETIC_NOISE, model.design.matrix.mT)

    def trial(self, features: Array) -> tuple[Array, Array]:
        """The SSE and the rank that each of some features would give, (groups, features)."""
        model = self.model
        terms = np.flatnonzero(np.isin(model.owner, features))
        # Every group tries the same terms. `owner` renumbers their features from 0.
        columns = self._columns(terms[:, None].repeat(len(model), axis=1), self.residuals)
        owner = np.searchsorted(features, model.owner[terms])
        sse, added = add_one(columns.project_out(self.basis), owner, len(features))
        self.exhausted[:, features] |= added == 0
        return sse, self.rank[:, None] + added

    def enter(self, features: Array, groups: Array) -> None:
        """Add a feature to the model of each of the marked `groups`."""
        # The terms of each group's feature, (most terms, groups), padded with -1.
        starts = np.searchsorted(self.model.owner, features)
        stops = np.searchsorted(self.model.owner, features + 1)
        most_terms = (stops - starts).max(initial=0, where=groups)
        terms = starts + np.arange(most_terms)[:, None]
        terms = np.where((terms < stops) & groups, terms, -1)

        # Extend the basis by the part of those terms that it does not yet span.
        no_targets = self.residuals[:, :0]
        entering = self._columns(terms, targets=no_targets)
        _, directions = entering.project_out(self.basis).orthonormal()
        self.basis = self.basis.then(directions)
        self.members[groups, features[groups]] = True
        self.exhausted[groups, features[groups]] = True
        self.exhausted[self.basis.df_resid == 0] = True

        # Take the new directions out of the residuals.
        no_terms = terms[:0]
        targets = self._columns(no_terms, targets=self.residuals)
        targets = targets.project_out(self.basis)
        self.residuals = np.moveaxis(targets.residuals, 2, 0)
        self.sse = np.where(groups, targets.sse, self.sse)

    def _columns(self, terms: Array, targets: Array) -> GramSchmidt:
        """Begin a Gram-Schmidt process on some terms of the design, followed by the targets.

        `terms` is (count, groups), in which -1 gives a column of zeros. `targets` is
        (groups, targets, rows). Either may be empty.
        """
        design = self.model.design
        groups = np.arange(len(self.model))[:, None]
        is_real = (terms.T >= 0)[..., None]
        term_columns = design.matrix[groups, :, terms.T] * is_real  # (groups, count, rows)
        columns = np.concatenate([term_columns, targets], axis=1)
        # Each column's bound on its rounding, (groups, columns). A target never enters, so needs
        # none.
        noise = np.c_[design.noise[groups, terms.T], np.zeros(targets.shape[:2])]
        # The noise taken on from entered terms, (columns, entered, groups): none has entered yet.
        inherited = np.zeros((noise.shape[1], 0, len(noise)))
        # `GramSchmidt` has the groups as its last axis.
        return GramSchmidt(np.moveaxis(columns, 0, 2), noise.T, inherited, design.df_total)


def add_one(qr: GramSchmidt, owner: Array, count: int) -> tuple[Array, Array]:
    """For each feature: the SSE after it enters, and the terms it adds.

    The columns are the terms, then the targets. The results are (models, features).
    """
    models = len(qr.df_resid)
    targets = np.arange(len(owner), len(qr.residuals))
    sse = qr.skip(len(owner)).sse[:, None].repeat(count, axis=1)  # as it is if nothing enters
    added = np.zeros((models, count), int)
    for features, terms in by_width(owner, count):
        # Each pair of a model and a feature is a small fit: the feature's terms, then the targets.
        columns = np.c_[terms, np.tile(targets, (len(terms), 1))].T
        pairs = np.arange(models * len(features))
        for chunk in chunks(len(pairs), len(columns) * qr.residuals.shape[1]):
            model, place = np.divmod(pairs[chunk], len(features))
            kept, after = qr.arranged(columns[:, place], model).enter_all(terms.shape[1])
            sse[model, features[place]] = after.sse
            added[model, features[place]] = kept.sum(axis=1)
    return sse, added
