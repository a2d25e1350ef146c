"""Stepwise searches for good subsets. Each gives masks (sizes, groups, features), from size 0."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from polars_regstats.state.aliasing import Sweep
from polars_regstats.state.arrays import Array, chunks
from polars_regstats.state.dependence import Dependence, by_width
from polars_regstats.state.design import Fit
from polars_regstats.state.model import Model
from polars_regstats.stats.ranking import TIE


def fits_by_size(model: Model, masks: Array) -> Iterator[tuple[Fit, Array]]:
    """Yield each size's fit, and the groups in which no smaller one spans all the features."""
    full_rank, wanted = model.design.fit().rank, np.ones(len(model), bool)
    for mask in masks:
        fit = model.design.fit(mask[:, model.owner])
        yield fit, wanted
        wanted = wanted & model.explainable & (fit.rank < full_rank)


def additions(sweep: Sweep, owner: Array, count: int) -> tuple[Array, Array]:
    """The SSE after adding each feature, and whether it adds a term; (models, features)."""
    models = len(sweep.room)
    sse, adds = sweep.sse[:, None].repeat(count, axis=1), np.zeros((models, count), bool)
    for features, terms in by_width(owner, count):
        columns = np.c_[terms, np.full(len(terms), len(owner))].T
        for chunk in chunks(models * len(features), len(columns) * sweep.residuals.shape[1]):
            model, place = np.divmod(np.arange(models * len(features))[chunk], len(features))
            kept, after = sweep.arranged(columns[:, place], model).enter_all(terms.shape[1])
            sse[model, features[place]], adds[model, features[place]] = after.sse, kept.any(axis=1)
    return sse, adds


def forward(model: Model, most: int) -> Array:
    """Add the feature that lowers SSE the most, until none adds a term."""
    owner, count, groups = model.owner, len(model.labels), np.arange(len(model))
    masks = np.zeros((most + 1, len(model), count), bool)
    sweep, everything = model.design.sweep(), np.arange(len(owner) + 1)
    starts, widths = np.searchsorted(owner, np.arange(count)), np.bincount(owner, minlength=count)
    for size in range(1, most + 1):
        sse, adds = additions(sweep, owner, count)
        adds &= ~masks[size - 1]
        best = _least(np.where(adds, sse, np.inf)).argmax(axis=1)
        masks[size] = masks[size - 1]
        masks[size, groups, best] |= adds[groups, best]
        places = np.arange(widths[best].max(initial=0))[:, None]
        entering = np.where(places < widths[best], starts[best] + places, -1)
        columns = np.r_[entering, everything[:, None].repeat(len(groups), axis=1)]
        sweep = sweep.arranged(columns, groups).enter_all(len(entering))[1]
    return masks


def backward(model: Model, most: int) -> Array:
    """From all the features, drop the one whose loss is least."""
    count, groups = len(model.labels), np.arange(len(model))
    masks = np.zeros((count + 1, len(model), count), bool)
    masks[count] = True
    for size in range(count, 0, -1):
        dependence = Dependence.of(model.design, masks[size][:, model.owner])
        sse = dependence.fit.sse[:, None] + dependence.losses(model.owner, count)
        candidates = _least(np.where(masks[size], sse, np.inf))
        # Of equals, first one that adds no term to the earlier ones, and always the latest.
        idle = candidates & (model.per_feature(dependence.fit.kept) == 0)
        worst = count - 1 - (candidates.astype(int) + idle)[:, ::-1].argmax(axis=1)
        masks[size - 1] = masks[size]
        masks[size - 1, groups, worst] = False
    return masks[: most + 1]


def _least(sse: Array) -> Array:
    """Mark the least of each row, and its ties."""
    return np.asarray(np.sqrt(sse) <= np.sqrt(sse.min(axis=1, keepdims=True)) + TIE)
