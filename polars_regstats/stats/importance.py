"""Share R² out among the features."""

from __future__ import annotations

from dataclasses import replace
from math import comb

import numpy as np
import polars as pl

from polars_regstats import limits
from polars_regstats.job import Job
from polars_regstats.options import check_count
from polars_regstats.state.aliasing import Sweep
from polars_regstats.state.arrays import BLOCK_VALUES, Array, chunks
from polars_regstats.state.dependence import Dependence
from polars_regstats.state.design import Design
from polars_regstats.state.linalg import triangle
from polars_regstats.state.model import Model
from polars_regstats.stats.ranking import by_falling
from polars_regstats.stats.report import FLOAT, TEXT, Statistic, tidy
from polars_regstats.stats.search import additions

MOST_EXACT = 20
_ORDERS = 256  # each is also run backwards


def importance(job: Job, seed: int) -> Statistic[Model]:
    """What each feature explains first, last, and on average over the orders of entry."""
    check_count("seed", seed, 0)
    limits.SEARCH_FEATURES.check(len(job.columns))
    count = len(job.columns)
    floats = ("r2_alone", "r2_unique", "shapley", "shapley_std_error")

    def compute(model: Model) -> pl.DataFrame:
        design, owner = model.design, model.owner
        alone = 1 - additions(design.sweep(), owner, count)[0]
        unique = Dependence.of(design).losses(owner, count)
        if count <= MOST_EXACT:
            shapley, error = _exact(design, owner, count), np.zeros(count)
        else:
            shapley, error = _sampled(model, np.random.default_rng(seed))
        varies = model.per_feature(design.offered()) > 0
        columns = {
            name: np.where(model.explainable[:, None], np.clip(values, 0, 1) * varies, np.nan)
            for name, values in zip(floats, (alone, unique, shapley, error), strict=True)
        }
        frame = tidy(unique.shape, {"feature": model.labels} | columns)
        return by_falling(frame, pl.col("shapley"))

    return Statistic([("feature", TEXT), *((name, FLOAT) for name in floats)], compute)


def _exact(design: Design, owner: Array, count: int) -> Array:
    """Shapley values from the fit of every subset."""
    widths = np.bincount(owner, minlength=count)
    order = np.argsort(-widths, kind="stable")  # the wide ones while the subsets are few
    terms = np.argsort(np.argsort(order)[owner], kind="stable")
    sizes = np.bitwise_count(np.arange(2**count))
    weights = np.array([1 / (count * comb(count - 1, size)) for size in range(count)] + [0])[sizes]
    out = np.zeros((len(design), count))
    for chunk in chunks(len(design), 2**count):
        some = design.take(chunk)
        sweep = some.arranged(np.broadcast_to(terms, (len(some), len(terms)))).sweep()
        sse = _every_subset(sweep, widths[order].tolist())
        for bit, feature in enumerate(order):
            halves = sse.reshape(2 ** (count - bit - 1), 2, 2**bit, len(some))
            without = weights.reshape(-1, 2, 2**bit)[:, 0]
            out[chunk, feature] = np.einsum("ab,abm->m", without, halves[:, 0] - halves[:, 1])
    return out


def _every_subset(sweep: Sweep, widths: list[int]) -> Array:
    """The SSE of each subset of the features to come, (subsets, models); bit i is feature i."""
    if not widths:
        return sweep.sse[None]
    if len(sweep.residuals) * 8 < sweep.residuals.shape[1]:
        rows = triangle(sweep.residuals.T)
        sweep = replace(sweep, residuals=np.ascontiguousarray(rows.T))
    branches = sweep.skip(widths[0]), sweep.enter_all(widths[0])[1]
    if sweep.residuals.size > BLOCK_VALUES // 16:
        sse = np.stack([_every_subset(branch, widths[1:]) for branch in branches], axis=1)
    else:
        sse = _every_subset(branches[0].beside(branches[1]), widths[1:])
    return sse.reshape(2 ** len(widths), len(sweep.room))


def _sampled(model: Model, random: np.random.Generator) -> tuple[Array, Array]:
    """Shapley values from random orders and their reverses, with their standard errors."""
    design, count = model.design, len(model.labels)
    places = random.permuted(np.tile(np.arange(count), (_ORDERS, 1)), axis=1)
    orders = np.argsort(np.r_[places, -places][:, model.owner], axis=1, kind="stable")
    mean, error = np.zeros((2, len(design), count))
    for groups in chunks(len(design), len(orders) * count):
        some = design.take(groups)
        gains = np.zeros((len(orders) * len(some), count))
        for chunk in chunks(len(gains), design.terms**2):
            order, group = np.divmod(np.arange(len(gains))[chunk], len(some))
            fit = some.take(group).arranged(orders[order]).fit()
            by_term = fit.by_term(fit.coordinates[..., -1] ** 2)
            by_term = np.take_along_axis(by_term, np.argsort(orders[order], axis=1), axis=1)
            gains[chunk] = model.per_feature(by_term)
        samples = gains.reshape(2, _ORDERS, len(some), count).mean(axis=0)
        mean[groups], error[groups] = samples.mean(axis=0), samples.std(axis=0, ddof=1)
    return mean, error / np.sqrt(_ORDERS)
