"""How the terms of a fit depend on each other: what each feature adds, and its inflation.

A *term* is one column of a design, its `owner` is its feature, and a feature's *width* is its
number of terms. A term is *aliased* if earlier ones determine it, and otherwise *kept*. A *slot* is
a column of the R of the kept terms, X = QR. The *extras* are a model's aliased terms, and their
*coordinates* are Qᵀx. *Noise* and *allowance* are bounds on rounding; see `aliasing`.
"""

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
        # Each model lists its aliased terms, padded to the longest list.
        extras = int(left_out.sum(axis=1).max(initial=0))
        aliased = np.argsort(~left_out, axis=1, kind="stable")[:, :extras]
        is_real = np.take_along_axis(left_out, aliased, axis=1)  # false for the padding
        if extras:  # decompose again, to get the coordinates of the aliased terms
            fit = design.decompose(fit.kept, others=aliased)
        r_inverse = fit.r_inverse()
        coordinates = fit.coordinates * is_real[:, None, :]
        allowed = allowance(
            own=np.take_along_axis(design.noise, aliased, axis=1),
            # R⁻¹Qᵀx is the slopes of an aliased term x on the kept terms.
            inherited=design.noise[:, :-1, None] * (r_inverse @ coordinates),
            axis=1,
        )
        return cls(fit, r_inverse, np.where(is_real, aliased, -1), coordinates, allowed)

    @property
    def inflation(self) -> Array:
        """The VIF of each kept term among the kept: the diagonal of (XᵀX)⁻¹ = R⁻¹R⁻ᵀ."""
        return np.asarray(np.vecdot(self.r_inverse, self.r_inverse))

    def null_space(self) -> Array:
        """A basis N with XN = 0, (models, terms, extras), without entries that are only noise.

        Each column holds an aliased term's slopes on the kept terms, and -1 for the term itself.
        """
        slopes = self.r_inverse @ self.coordinates
        # |β|/√VIF is the residual that the aliased term would have without that kept term.
        residual_without = ratio(np.abs(slopes), np.sqrt(self.inflation)[..., None])
        slopes *= is_new(residual_without, self.allowance[:, None, :])
        terms = np.arange(slopes.shape[1])
        is_itself = terms[:, None] == self.aliased[:, None, :]
        return np.asarray(slopes - is_itself)

    def drop_one(self, owner: Array, features: int) -> tuple[Array, Array]:
        """How far SSE rises and the rank falls when each feature is dropped, (models, features).

        The model loses the directions that the feature alone spans, less whatever of them the
        aliased terms of other features can take over.
        """
        models, extras = self.aliased.shape
        rise = np.zeros((models, features))
        fall = np.zeros((models, features), int)
        # Qᵀ times the aliased terms and then the target, (models, slots, extras + targets).
        vectors = np.concatenate([self.coordinates, self.fit.effects], axis=2)
        for some, terms in by_width(owner, features):
            # A feature's rows of R⁻¹ span what only it adds. Find an orthonormal basis of them.
            r_inverse = self.r_inverse[:, terms]
            if terms.shape[1] == 1:
                # A single row only needs scaling by its norm, which is √VIF.
                basis = ratio(r_inverse, np.sqrt(self.inflation[:, terms, None]))
            else:
                # Householder would invent a direction for a term that is not kept: give each
                # of those one of its own, in which nothing else has a part.
                spare = np.eye(terms.shape[1]) * ~self.fit.kept[:, terms, None]
                basis = np.linalg.qr(np.concatenate([r_inverse, spare], axis=3).mT).Q.mT
                basis = basis[..., : r_inverse.shape[3]]
            lost = basis @ vectors[:, None]  # (models, features, width, extras + targets)
            fall[:, some] = self.fit.kept[:, terms].sum(axis=2)
            if extras:
                # Regress the target's lost part on those of the other features' aliased terms.
                is_of_another = owner[self.aliased][:, None] != some[:, None]
                lost[..., :extras] *= is_of_another[:, :, None]
                # Each pair of a model and a feature is one small fit. It gets a degree of freedom
                # more than the extras can use, so that its SSE is never forced to 0.
                noise = padded(self.allowance, models, vectors.shape[2]).repeat(len(some), axis=0)
                df_resid = np.full(len(noise), extras + 1)
                qr = GramSchmidt.start(lost.reshape(len(noise), *lost.shape[2:]), noise, df_resid)
                taken_over, qr = qr.enter_all(extras)
                rise[:, some] = qr.sse.reshape(models, len(some))
                fall[:, some] -= taken_over.sum(axis=1).reshape(models, len(some))
            else:
                # Nothing can take over, so SSE rises by the whole of the target's lost part.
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

    With C the correlations of the terms and j the feature's block, GVIF = det(Cⱼⱼ)·det((C⁻¹)ⱼⱼ).
    """
    kept = dependence.fit.kept
    log_det = _log_volumes(model, model.design.matrix.mT, kept)
    log_det_inverse = _log_volumes(model, dependence.r_inverse, kept)
    gvif = np.exp(log_det + log_det_inverse).clip(1)
    return np.where(_determined(model, dependence), np.inf, gvif)


def _determined(model: Model, dependence: Dependence) -> Array:
    """The features that have a term in some exact dependence."""
    return np.asarray(model.per_feature(np.count_nonzero(dependence.null_space(), axis=2)) > 0)


def drop_inflated(model: Model, members: Array, order: Array, most: float) -> Array:
    """Drop the member of the highest VIF until none is over `most`; of equals, the latest.

    `members` marks features and `order` lists them from first to last; both are (groups, features).
    """
    design = model.design
    groups = np.arange(len(model))
    place = np.argsort(order, axis=1)

    def drop_worst(vif: Array) -> Array:
        """Take each group's worst feature out of `members`; return it, or -1 if none is over."""
        # VIFs that agree to within `ACCURACY` count as equal, to the limit and to each other.
        is_over = members & (vif > most * (1 + ACCURACY)) & model.usable[:, None]
        highest = vif.max(axis=1, keepdims=True, initial=1, where=is_over)
        is_highest = is_over & (vif >= highest / (1 + ACCURACY))
        worst = np.where(is_highest, place, -1).argmax(axis=1)
        drops = is_over.any(axis=1)
        members[groups[drops], worst[drops]] = False
        return np.where(drops, worst, -1)

    # A feature that earlier ones span has an infinite VIF, so all of those can go at once.
    term_order = np.argsort(place[:, model.owner], axis=1, kind="stable")
    offered = np.take_along_axis(members[:, model.owner], term_order, axis=1)
    kept_in_order = design.arranged(term_order).fit(offered).kept
    kept = np.take_along_axis(kept_in_order, np.argsort(term_order, axis=1), axis=1)
    adds_a_term = model.per_feature(kept) > 0
    members = members & (adds_a_term | ~model.usable[:, None])
    with progress_bar("feature") as bar:
        # Drop the features that are still in an exact dependence, refitting after each.
        while True:
            dependence = Dependence.of(design, members[:, model.owner])
            worst = drop_worst(np.where(_determined(model, dependence), np.inf, 1))
            if (worst < 0).all():
                break
            bar.update()

        # Dropping a feature projects its rows of R⁻¹ out of the others', so no refit is needed.
        r_inverse = dependence.r_inverse
        kept = dependence.fit.kept
        log_det = _log_volumes(model, design.matrix.mT, kept)
        while True:
            gvif = np.exp(log_det + _log_volumes(model, r_inverse, kept))
            worst = drop_worst(gvif)
            if (worst < 0).all():
                break
            while (leaving := kept & (model.owner == worst[:, None])).any():
                term = leaving.argmax(axis=1)
                # v is that term's row of R⁻¹, or 0 in a group that has nothing left to drop.
                v = r_inverse[groups, term, :, None] * leaving[groups, term, None, None]
                # Each row r becomes r - (rᵀv)·v/vᵀv.
                r_inverse -= (r_inverse @ v) * ratio(v.mT, v.mT @ v)
                kept[groups, term] &= ~leaving[groups, term]
            bar.update()
    return members


def _log_volumes(model: Model, vectors: Array, kept: Array) -> Array:
    """For each feature, log det(VVᵀ), where V is its kept terms' `vectors` (groups, terms, length).

    With Vᵀ = QR, that is 2·Σ log|Rᵢᵢ|.
    """
    out = np.zeros((len(model), model.features))
    squares = np.vecdot(vectors, vectors)
    for features, terms in by_width(model.owner, model.features):
        if terms.shape[1] == 1:
            # The R of a single vector is its norm. A term that is not kept counts as a factor of 1.
            diagonal = np.sqrt(np.where(kept[:, terms], squares[:, terms], 1))
        else:
            # A term that is not kept gets a unit vector on a new axis, and so a factor of 1.
            is_kept = kept[:, terms, None]
            spare = np.eye(terms.shape[1]) * ~is_kept
            blocks = np.concatenate([vectors[:, terms] * is_kept, spare], axis=-1)
            diagonal = qr_r(blocks.mT).diagonal(0, -2, -1)
        out[:, features] = 2 * np.log(np.abs(diagonal)).sum(axis=-1)
    return out
