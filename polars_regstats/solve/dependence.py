"""How the terms of a fit depend on each other: what each feature adds, and its inflation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from polars_regstats.numeric.arrays import Array, padded, ratio
from polars_regstats.numeric.linalg import qr_r
from polars_regstats.numeric.tolerances import ACCURACY
from polars_regstats.progress import progress_bar
from polars_regstats.solve.aliasing import GramSchmidt, allowance, is_new
from polars_regstats.solve.design import Design, LeastSquares
from polars_regstats.solve.model import Model


@dataclass(frozen=True)
class Dependence:
    """A fit, with each aliased term that varies written in the terms kept."""

    fit: LeastSquares
    r_inverse: Array  # (models, terms, slots)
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
        r_inverse, coordinates = fit.r_inverse(), fit.coordinates * real[:, None, :]
        own = np.take_along_axis(design.noise, aliased, axis=1)
        allowed = allowance(own, design.noise[:, :-1, None] * (r_inverse @ coordinates), axis=1)
        return cls(fit, r_inverse, np.where(real, aliased, -1), coordinates, allowed)

    @property
    def inflation(self) -> Array:
        """The variance inflation of each kept term, among the kept."""
        return np.asarray(np.vecdot(self.r_inverse, self.r_inverse))

    def null_space(self) -> Array:
        """The combinations of terms that vanish, (models, terms, extras), cleared of noise."""
        recipe = self.r_inverse @ self.coordinates
        alone = ratio(np.abs(recipe), np.sqrt(self.inflation)[..., None])
        recipe *= is_new(alone, self.allowance[:, None, :])
        terms = np.arange(recipe.shape[1])
        return np.asarray(recipe - (terms[:, None] == self.aliased[:, None, :]))

    def drop_one(self, owner: Array, features: int) -> tuple[Array, Array]:
        """How far SSE rises and the rank falls when each feature is dropped, (models, features).

        The model loses the directions that the feature alone spans, less whatever of them the
        aliased terms of other features can take over.
        """
        models, extras = self.aliased.shape
        rise, fall = np.zeros((models, features)), np.zeros((models, features), int)
        vectors = np.concatenate([self.coordinates, self.fit.effects], axis=2)
        for some, terms in by_width(owner, features):
            r_inverse = self.r_inverse[:, terms]
            if terms.shape[1] == 1:
                basis = ratio(r_inverse, np.sqrt(self.inflation[:, terms, None]))
            else:
                # Householder would invent a direction for a term that is not kept: give each
                # of those one of its own, in which nothing else has a part.
                spare = np.eye(terms.shape[1]) * ~self.fit.kept[:, terms, None]
                basis = np.linalg.qr(np.concatenate([r_inverse, spare], axis=3).mT).Q.mT
                basis = basis[..., : r_inverse.shape[3]]
            lost = basis @ vectors[:, None]
            fall[:, some] = self.fit.kept[:, terms].sum(axis=2)
            if extras:
                lost[..., :extras] *= (owner[self.aliased][:, None] != some[:, None])[:, :, None]
                noise = padded(self.allowance, models, vectors.shape[2]).repeat(len(some), axis=0)
                df_resid = np.full(len(noise), extras + 1)
                qr = GramSchmidt.start(lost.reshape(len(noise), *lost.shape[2:]), noise, df_resid)
                taken_over, qr = qr.enter_all(extras)
                rise[:, some] = qr.sse.reshape(models, len(some))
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


def inflation(model: Model, dependence: Dependence) -> Array:
    """Fox and Monette's GVIF of each feature, and inf where the others determine some of it.

    It is det(C) for the feature's block of the correlations, times that for their inverse's.
    """
    kept = dependence.fit.kept
    logs = sum(_log_volumes(model, v, kept) for v in (model.design.matrix.mT, dependence.r_inverse))
    return np.where(_determined(model, dependence), np.inf, np.exp(logs).clip(1))


def _determined(model: Model, dependence: Dependence) -> Array:
    """The features that have a term in some exact dependence."""
    return np.asarray(model.per_feature(np.count_nonzero(dependence.null_space(), axis=2)) > 0)


def drop_inflated(model: Model, members: Array, order: Array, most: float) -> Array:
    """Drop the member of the highest VIF until none is over `most`; of equals, the latest."""
    design, groups, place = model.design, np.arange(len(model)), np.argsort(order, axis=1)

    def drop(vif: Array) -> Array:
        over = members & (vif > most * (1 + ACCURACY)) & model.usable[:, None]
        highest = over & (
            vif >= vif.max(axis=1, keepdims=True, initial=1, where=over) / (1 + ACCURACY)
        )
        worst = np.where(highest, place, -1).argmax(axis=1)
        members[groups, worst] &= ~over.any(axis=1)
        return np.where(over.any(axis=1), worst, -1)

    # Those that earlier ones span have an infinite VIF, and would be the first to go.
    terms = np.argsort(place[:, model.owner], axis=1, kind="stable")
    kept = design.arranged(terms).fit(np.take_along_axis(members[:, model.owner], terms, 1)).kept
    adds = model.per_feature(np.take_along_axis(kept, np.argsort(terms, axis=1), axis=1)) > 0
    members = members & (adds | ~model.usable[:, None])
    with progress_bar("feature") as bar:
        while True:
            dependence = Dependence.of(design, members[:, model.owner])
            if (drop(np.where(_determined(model, dependence), np.inf, 1)) < 0).all():
                break
            bar.update()
        # Dropping a feature projects its rows of R⁻¹ out of the others', so no refit is needed.
        r_inverse, kept = dependence.r_inverse, dependence.fit.kept
        own = _log_volumes(model, design.matrix.mT, kept)
        while (worst := drop(np.exp(own + _log_volumes(model, r_inverse, kept)))).max(
            initial=-1
        ) >= 0:
            while (leaving := kept & (model.owner == worst[:, None])).any():
                term = leaving.argmax(axis=1)
                dual = r_inverse[groups, term, :, None] * leaving[groups, term, None, None]
                r_inverse -= (r_inverse @ dual) * ratio(dual.mT, dual.mT @ dual)
                kept[groups, term] &= ~leaving[groups, term]
            bar.update()
    return members


def _log_volumes(model: Model, vectors: Array, kept: Array) -> Array:
    """For each feature, the log determinant of the inner products of its kept terms' vectors."""
    out, squares = np.zeros((len(model), model.features)), np.vecdot(vectors, vectors)
    for features, terms in by_width(model.owner, model.features):
        if terms.shape[1] == 1:
            diagonal = np.sqrt(np.where(kept[:, terms], squares[:, terms], 1))
        else:
            own = kept[:, terms, None]
            blocks = np.concatenate([vectors[:, terms] * own, np.eye(terms.shape[1]) * ~own], -1)
            diagonal = qr_r(blocks.mT).diagonal(0, -2, -1)
        out[:, features] = 2 * np.log(np.abs(diagonal)).sum(axis=-1)
    return out
