"""How the terms of a fit depend on each other, and what each feature adds to the rest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from polars_regstats.numeric.arrays import Array, padded, ratio
from polars_regstats.solve.aliasing import Sweep, allowance, is_new
from polars_regstats.solve.design import Design, LeastSquares


@dataclass(frozen=True)
class Dependence:
    """A fit, with each aliased term that varies written in the terms kept."""

    fit: LeastSquares
    duals: Array  # (models, terms, slots)
    aliased: Array  # (models, extras): a term, or -1 where a model has fewer
    coordinates: Array  # (models, slots, extras)
    allowance: Array  # (models, extras): the noise in those coordinates

    @classmethod
    def of(
        cls, design: Design, mask: Array | bool = True, fit: LeastSquares | None = None
    ) -> Dependence:
        """Fit the terms in `mask`, unless their `fit` is given."""
        fit = design.fit(mask) if fit is None else fit
        left_out = design.offered(mask) & ~fit.kept
        extras = int(left_out.sum(axis=1).max(initial=0))
        aliased = np.argsort(~left_out, axis=1, kind="stable")[:, :extras]
        real = np.take_along_axis(left_out, aliased, axis=1)
        if extras:
            fit = design.decompose(fit.kept, aliased)
        duals, coordinates = fit.duals(), fit.coordinates * real[:, None, :]
        own = np.take_along_axis(design.noise, aliased, axis=1)
        allowed = allowance(own, design.noise[:, :-1, None] * (duals @ coordinates), axis=1)
        return cls(fit, duals, np.where(real, aliased, -1), coordinates, allowed)

    @property
    def inflation(self) -> Array:
        """The variance inflation of each kept term, among the kept."""
        return np.asarray(np.vecdot(self.duals, self.duals))

    def null_space(self) -> Array:
        """The combinations of terms that vanish, (models, terms, extras), cleared of noise."""
        recipe = self.duals @ self.coordinates
        alone = ratio(np.abs(recipe), np.sqrt(self.inflation)[..., None])
        recipe *= is_new(alone, self.allowance[:, None, :])
        terms = np.arange(recipe.shape[1])
        return np.asarray(recipe - (terms[:, None] == self.aliased[:, None, :]))

    def losses(self, owner: Array, features: int) -> tuple[Array, Array]:
        """How far SSE rises and the rank falls when each feature is dropped, (models, features).

        The model loses the directions that the feature alone spans, less whatever of them the
        aliased terms of other features can take over.
        """
        models, extras = self.aliased.shape
        rise, fall = np.zeros((models, features)), np.zeros((models, features), int)
        vectors = np.concatenate([self.coordinates, self.fit.effects], axis=2)
        for some, terms in by_width(owner, features):
            duals = self.duals[:, terms]
            if terms.shape[1] == 1:
                basis = ratio(duals, np.sqrt(self.inflation[:, terms, None]))
            else:
                # Householder would invent a direction for a term that is not kept: give each
                # of those one of its own, in which nothing else has a part.
                spare = np.eye(terms.shape[1]) * ~self.fit.kept[:, terms, None]
                basis = np.linalg.qr(np.concatenate([duals, spare], axis=3).mT).Q.mT
                basis = basis[..., : duals.shape[3]]
            lost = basis @ vectors[:, None]
            fall[:, some] = self.fit.kept[:, terms].sum(axis=2)
            if extras:
                lost[..., :extras] *= (owner[self.aliased][:, None] != some[:, None])[:, :, None]
                noise = padded(self.allowance, models, vectors.shape[2]).repeat(len(some), axis=0)
                df_resid = np.full(len(noise), extras + 1)
                sweep = Sweep.start(lost.reshape(len(noise), *lost.shape[2:]), noise, df_resid)
                taken_over, sweep = sweep.enter_all(extras)
                rise[:, some] = sweep.sse.reshape(models, len(some))
                fall[:, some] -= taken_over.sum(axis=1).reshape(models, len(some))
            else:
                rise[:, some] = np.square(lost).sum(axis=(2, 3))
        return rise, fall


def by_width(owner: Array, features: int) -> Iterator[tuple[Array, Array]]:
    """Yield the features that have equally many terms, and those terms, (features, width)."""
    widths = np.bincount(owner, minlength=features)
    for width in np.unique(widths[widths > 0]):
        some = np.flatnonzero(widths == width)
        yield some, np.searchsorted(owner, some)[:, None] + np.arange(width)
