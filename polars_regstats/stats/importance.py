"""Share R² out among the features."""

from __future__ import annotations

from dataclasses import replace
from math import comb

import numpy as np
import polars as pl

from polars_regstats.formulas import adjusted_r_squared
from polars_regstats.numeric.arrays import BLOCK_VALUES, Array, chunks
from polars_regstats.numeric.linalg import triangle
from polars_regstats.request import limits
from polars_regstats.request.job import Job
from polars_regstats.request.options import check_count
from polars_regstats.scan import readings
from polars_regstats.solve.aliasing import Sweep
from polars_regstats.solve.dependence import Dependence
from polars_regstats.solve.design import Design
from polars_regstats.solve.growth import additions
from polars_regstats.solve.model import Model
from polars_regstats.solve.ranking import by_falling
from polars_regstats.stats.report import FLOAT, TEXT, Statistic, tidy

MOST_EXACT = 20
_ORDERS = 256  # each is also run backwards


def importance(job: Job, seed: int) -> Statistic[Model]:
    """What each feature explains first, last, and on average over the orders of entry."""
    check_count("seed", seed, 0)
    limits.SEARCH_FEATURES.check(len(job.with_features().columns))
    count = len(job.columns)
    floats = ("r2_alone", "r2_unique", "shapley", "shapley_std_error", "adj_shapley")

    def solve(model: Model) -> pl.DataFrame:
        design, owner = model.design, model.owner
        alone = 1 - additions(design.sweep(), owner, count)[0][..., 0]
        dependence = Dependence.of(design)
        unique = dependence.losses(owner, count)[0]
        if count <= MOST_EXACT:
            (shapley, adjusted), error = _exact(design, owner, count), np.zeros(count)
        else:
            (shapley, adjusted), error = _sampled(model, np.random.default_rng(seed))
        adjusted[dependence.fit.rank == design.df_total] = np.nan
        shares = [*(np.clip(share, 0, 1) for share in (alone, unique, shapley, error)), adjusted]
        varies = model.per_feature(design.offered()) > 0
        columns = {
            name: np.where(model.explainable[:, None], values * varies, np.nan)
            for name, values in zip(floats, shares, strict=True)
        }
        frame = tidy(unique.shape, {"feature": model.labels} | columns)
        return by_falling(frame, pl.coalesce("adj_shapley", "shapley"))

    return Statistic(readings.model, solve, {"feature": TEXT} | dict.fromkeys(floats, FLOAT))


def _exact(design: Design, owner: Array, count: int) -> Array:
    """Shapley values of R² and of adjusted R², (2, models, features), from every subset's fit."""
    widths = np.bincount(owner, minlength=count)
    order = np.argsort(-widths, kind="stable")  # the wide ones while the subsets are few
    terms = np.argsort(np.argsort(order)[owner], kind="stable")
    sizes = np.bitwise_count(np.arange(2**count))
    weights = np.array([1 / (count * comb(count - 1, size)) for size in range(count)] + [0])[sizes]
    out = np.zeros((2, len(design), count))
    for chunk in chunks(len(design), 2**count):
        some = design.take(chunk)
        sweep = some.arranged(np.broadcast_to(terms, (len(some), len(terms)))).sweep()
        left = _every_subset(sweep, widths[order].tolist())
        left[1] = 1 - adjusted_r_squared(1 - left[0], some.df_total, left[1])
        for bit, feature in enumerate(order):
            halves = left.reshape(2, 2 ** (count - bit - 1), 2, 2**bit, len(some))
            without, gains = weights.reshape(-1, 2, 2**bit)[:, 0], halves[:, :, 0] - halves[:, :, 1]
            out[:, chunk, feature] = np.einsum("ab,kabm->km", without, gains)
    return out


def _every_subset(sweep: Sweep, widths: list[int]) -> Array:
    """The SSE and the residual degrees of freedom of each subset of the features to come.

    The shape is (2, subsets, models), and bit i of a subset's number stands for feature i.
    """
    if not widths:
        return np.stack([sweep.sse, sweep.df_resid])[:, None]
    if len(sweep.residuals) * 8 < sweep.residuals.shape[1]:
        rows = triangle(sweep.residuals.T)
        sweep = replace(sweep, residuals=np.ascontiguousarray(rows.T))
    branches = sweep.skip(widths[0]), sweep.enter_all(widths[0])[1]
    if sweep.residuals.size > BLOCK_VALUES // 16:
        fits = np.stack([_every_subset(branch, widths[1:]) for branch in branches], axis=2)
    else:
        fits = _every_subset(branches[0].beside(branches[1]), widths[1:])
    return fits.reshape(2, 2 ** len(widths), len(sweep.df_resid))


def _sampled(model: Model, random: np.random.Generator) -> tuple[Array, Array]:
    """As `_exact`, from random orders and their reverses; and the standard errors of R²'s."""
    design, count = model.design, len(model.labels)
    places = random.permuted(np.tile(np.arange(count), (_ORDERS, 1)), axis=1)
    places = np.r_[places, count - 1 - places]
    mean, error = np.zeros((2, len(design), count)), np.zeros((len(design), count))
    for groups in chunks(len(design), len(places) * count):
        some = design.take(groups)
        gains = np.zeros((2, len(places) * len(some), count))
        for chunk in chunks(gains.shape[1], design.terms**2):
            order, group = np.divmod(np.arange(gains.shape[1])[chunk], len(some))
            gains[:, chunk] = _gains(model, some.take(group), places[order])
        samples = gains.reshape(2, 2, _ORDERS, len(some), count).mean(axis=1)
        mean[:, groups], error[groups] = samples.mean(axis=1), samples[0].std(axis=0, ddof=1)
    return mean, error / np.sqrt(_ORDERS)


def _gains(model: Model, design: Design, places: Array) -> tuple[Array, Array]:
    """What each feature adds to R² and to adjusted R², when it enters at its place."""
    order = np.argsort(places[:, model.owner], axis=1, kind="stable")
    fit = design.arranged(order).fit()
    gain, terms = (
        model.per_feature(np.take_along_axis(by_term, np.argsort(order, axis=1), axis=1))
        for by_term in (fit.by_term(fit.coordinates[..., -1] ** 2), fit.kept)
    )
    r2, rank = (
        np.take_along_axis(added, np.argsort(places, axis=1), axis=1).cumsum(axis=1)
        for added in (gain, terms)
    )
    df_total = design.df_total[:, None]
    adj_r2 = adjusted_r_squared(r2, df_total, df_total - rank)
    return gain, np.take_along_axis(np.diff(adj_r2, axis=1, prepend=0), places, axis=1)
