"""Stepwise searches for good subsets. Each gives masks (sizes, groups, features), from size 0."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from polars_regstats.numeric.arrays import Array, chunks
from polars_regstats.numeric.tolerances import MOST_EXACT_SSE, TIE
from polars_regstats.solve.aliasing import Sweep
from polars_regstats.solve.criterion import Penalty
from polars_regstats.solve.dependence import Dependence, by_width
from polars_regstats.solve.design import LeastSquares
from polars_regstats.solve.model import Model


def fits_by_size(model: Model, masks: Array) -> Iterator[tuple[LeastSquares, Array]]:
    """Yield each size's fit, and the groups in which no smaller one spans all the features."""
    full_rank, wanted = model.design.fit().rank, np.ones(len(model), bool)
    for mask in masks:
        fit = model.design.fit(mask[:, model.owner])
        yield fit, wanted
        wanted = wanted & model.explainable & (fit.rank < full_rank)
        if not wanted.any():
            return


def additions(sweep: Sweep, owner: Array, count: int) -> tuple[Array, Array]:
    """The SSE after adding each feature, and how many terms it adds; (models, features)."""
    models = len(sweep.df_resid)
    sse, added = sweep.sse[:, None].repeat(count, axis=1), np.zeros((models, count), int)
    for features, terms in by_width(owner, count):
        columns = np.c_[terms, np.full(len(terms), len(owner))].T
        for chunk in chunks(models * len(features), len(columns) * sweep.residuals.shape[1]):
            model, place = np.divmod(np.arange(models * len(features))[chunk], len(features))
            kept, after = sweep.arranged(columns[:, place], model).enter_all(terms.shape[1])
            sse[model, features[place]], added[model, features[place]] = after.sse, kept.sum(axis=1)
    return sse, added


def forward(model: Model, penalty: Penalty, most: int) -> Array:
    """Add the feature that the criterion favours; from an exact fit, shed what it does not need."""
    masks, sse = _grow(model, penalty, most)
    exact = (sse < MOST_EXACT_SSE) & model.explainable
    if exact.any():
        first = masks[exact.argmax(axis=0), np.arange(len(model))]
        for mask, leaner in zip(masks, _shrink(model, penalty, first)[:-1], strict=False):
            still = model.design.fit(leaner[:, model.owner]).sse == 0
            still &= leaner.sum(axis=1) == mask.sum(axis=1)
            mask[still] = leaner[still]
    return masks


def backward(model: Model, penalty: Penalty, most: int) -> Array:
    """From all the features, drop the one that the criterion misses least.

    With more terms than rows, any one could go at no loss, so start where a forward search ends.
    """
    start = np.ones((len(model), len(model.labels)), bool)
    crowded = model.design.offered().sum(axis=1) > model.design.df_total
    if crowded.any():
        start[crowded] = _grow(model, penalty, len(model.labels))[0][-1, crowded]
    return _shrink(model, penalty, start)[: most + 1]


def _grow(model: Model, penalty: Penalty, most: int) -> tuple[Array, Array]:
    """The masks until no feature adds a term, and their SSE; inf for a saturated model."""
    owner, count, groups = model.owner, len(model.labels), np.arange(len(model))
    masks, path_sse = [np.zeros((len(model), count), bool)], [np.ones(len(model))]
    sweep, everything = model.design.sweep(), np.arange(len(owner) + 1)
    starts, widths = np.searchsorted(owner, np.arange(count)), np.bincount(owner, minlength=count)
    for _ in range(most):
        sse, added = additions(sweep, owner, count)
        adds = (added > 0) & ~masks[-1]
        if not adds.any():
            break
        rank = (model.design.df_total - sweep.df_resid)[:, None] + added
        best = _least(np.where(adds, penalty.residual(sse, rank), np.inf)).argmax(axis=1)
        masks.append(masks[-1].copy())
        masks[-1][groups, best] |= adds[groups, best]
        places = np.arange(widths[best].max(initial=0))[:, None]
        entering = np.where(places < widths[best], starts[best] + places, -1)
        columns = np.r_[entering, everything[:, None].repeat(len(groups), axis=1)]
        sweep = sweep.arranged(columns, groups).enter_all(len(entering))[1]
        path_sse.append(np.where(sweep.df_resid > 0, sweep.sse, np.inf))
    return np.array(masks), np.array(path_sse)


def _shrink(model: Model, penalty: Penalty, start: Array) -> Array:
    """The masks down from `start`, which a group repeats at the sizes above its own."""
    count, sizes = len(model.labels), start.sum(axis=1)
    masks = start[None].repeat(sizes.max(initial=0) + 1, axis=0)
    for size in range(len(masks) - 1, 0, -1):
        dependence = Dependence.of(model.design, masks[size][:, model.owner])
        fit, (rise, fall) = dependence.fit, dependence.losses(model.owner, count)
        # A feature that adds no term is still charged one, or it would be the last to go.
        after = penalty.residual(fit.sse[:, None] + rise, fit.rank[:, None] - np.maximum(fall, 1))
        candidates = _least(np.where(masks[size], after, np.inf))
        # Of equals, first one that adds no term to the earlier ones, and always the latest.
        idle = candidates & (model.per_feature(fit.kept) == 0)
        worst = count - 1 - (candidates.astype(int) + idle)[:, ::-1].argmax(axis=1)
        masks[size - 1] = masks[size]
        masks[size - 1, sizes >= size, worst[sizes >= size]] = False
    return masks


def _least(residual: Array) -> Array:
    """Mark the least of each row, and its ties."""
    return np.asarray(~(residual > residual.min(axis=1, keepdims=True) + TIE))
