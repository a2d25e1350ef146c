"""Variance inflation, and dropping the features that have the most."""

from __future__ import annotations

import numpy as np

from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.numeric.linalg import triangle
from polars_regstats.numeric.tolerances import ACCURACY
from polars_regstats.progress import progress_bar
from polars_regstats.solve.dependence import Dependence, by_width
from polars_regstats.solve.model import Model


def inflation(model: Model, dependence: Dependence) -> Array:
    """Fox and Monette's GVIF of each feature, and inf where the others determine some of it.

    It is det(C) for the feature's block of the correlations, times that for their inverse's.
    """
    kept = dependence.fit.kept
    logs = sum(_log_volumes(model, v, kept) for v in (model.design.matrix.mT, dependence.duals))
    return np.where(_determined(model, dependence), np.inf, np.exp(logs).clip(1))


def _determined(model: Model, dependence: Dependence) -> Array:
    """The features that have a term in some exact dependence."""
    return np.asarray(model.per_feature(np.count_nonzero(dependence.null_space(), axis=2)) > 0)


def deflated(model: Model, members: Array, order: Array, most: float) -> Array:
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
        # Without a feature, the others' duals lose their parts along its own: no new fit is needed.
        duals, kept = dependence.duals, dependence.fit.kept
        own = _log_volumes(model, design.matrix.mT, kept)
        while (worst := drop(np.exp(own + _log_volumes(model, duals, kept)))).max(initial=-1) >= 0:
            while (leaving := kept & (model.owner == worst[:, None])).any():
                term = leaving.argmax(axis=1)
                dual = duals[groups, term, :, None] * leaving[groups, term, None, None]
                duals -= (duals @ dual) * ratio(dual.mT, dual.mT @ dual)
                kept[groups, term] &= ~leaving[groups, term]
            bar.update()
    return members


def _log_volumes(model: Model, vectors: Array, kept: Array) -> Array:
    """For each feature, the log determinant of the inner products of its kept terms' vectors."""
    out, squares = np.zeros((len(model), len(model.labels))), np.vecdot(vectors, vectors)
    for features, terms in by_width(model.owner, len(model.labels)):
        if terms.shape[1] == 1:
            diagonal = np.sqrt(np.where(kept[:, terms], squares[:, terms], 1))
        else:
            own = kept[:, terms, None]
            blocks = np.concatenate([vectors[:, terms] * own, np.eye(terms.shape[1]) * ~own], -1)
            diagonal = triangle(blocks.mT).diagonal(0, -2, -1)
        out[:, features] = 2 * np.log(np.abs(diagonal)).sum(axis=-1)
    return out
