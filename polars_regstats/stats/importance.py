"""Share R² out among the features.

A *term* is a column of the design, and its *owner* the feature that it belongs to; `count` is the
number of features. A design holds a *model* for each group, with its target scaled to SST = 1.
"""

from __future__ import annotations

from dataclasses import replace
from math import ceil, comb

import numpy as np
import polars as pl

from polars_regstats.formulas import adjusted_r_squared
from polars_regstats.numeric.arrays import BLOCK_VALUES, Array, chunks, padded
from polars_regstats.numeric.linalg import qr_r
from polars_regstats.progress import progress_bar
from polars_regstats.request import limits
from polars_regstats.request.job import Job
from polars_regstats.request.options import check_count
from polars_regstats.scan import fits
from polars_regstats.search.growing import add_one
from polars_regstats.solve.aliasing import GramSchmidt
from polars_regstats.solve.dependence import Dependence
from polars_regstats.solve.design import Design, sequential_gains, sum_by_owner
from polars_regstats.solve.model import Model
from polars_regstats.stats.report import FLOAT, TEXT, Statistic, sorted_descending, tidy

MOST_EXACT = 20
# Each random order is taken in every rotation, forwards and backwards. These bound their number.
_ROTATIONS, _LEAST_ORDERS = 320, 3


def importance(job: Job, seed: int) -> Statistic[Model]:
    """What each feature explains first, last, and on average over the orders of entry."""
    check_count("seed", seed, 0)
    limits.SEARCH_FEATURES.check(len(job.with_features().columns))
    floats = ("r2_alone", "r2_unique", "shapley", "shapley_std_error", "adj_shapley")

    def solve(model: Model) -> pl.DataFrame:
        features = [f for f in range(model.features) if f not in model.spec.left_out]
        design = model.design
        count = len(features)
        owner = np.searchsorted(features, model.owner)  # the feature of each term
        # The design's target has SST = 1, so R² is 1 - SSE.
        sse_alone = add_one(design.gram_schmidt(), owner, count)[0]
        alone = 1 - sse_alone
        dependence = Dependence.of(design)
        unique = dependence.drop_one(owner, count)[0]
        if count <= MOST_EXACT:
            shapley, adjusted = _exact(design, owner, count)
            error = np.zeros(count)
        else:
            (shapley, adjusted), error = _sampled(design, owner, count, seed)
        # A saturated fit has no residual degree of freedom, and so no adjusted R² to share out.
        adjusted[dependence.fit.rank == design.df_total] = np.nan
        shares = [*(np.clip(share, 0, 1) for share in (alone, unique, shapley, error)), adjusted]
        varies = sum_by_owner(design.offered(), owner, count) > 0
        columns = {
            name: np.where(model.explainable[:, None], values * varies, np.nan)
            for name, values in zip(floats, shares, strict=True)
        }
        frame = tidy(unique.shape, {"feature": [job.columns[f].label for f in features]} | columns)
        return sorted_descending(frame, pl.coalesce("adj_shapley", "shapley"))

    return Statistic(fits.model, solve, {"feature": TEXT} | dict.fromkeys(floats, FLOAT))


def _exact(design: Design, owner: Array, count: int) -> Array:
    """Shapley values of R² and of adjusted R², (2, models, features), from every subset's fit.

    Of p features, j gets Σ w(S)·(R²(S + j) - R²(S)) over the subsets S that lack it, where
    w(S) = 1/(p·C(p - 1, |S|)).
    """
    widths = np.bincount(owner, minlength=count)
    # The first feature enters once and the last in half of all subsets, so the widest go first.
    order = np.argsort(-widths, kind="stable")
    terms = np.argsort(np.argsort(order)[owner], kind="stable")
    sizes = np.bitwise_count(np.arange(2**count))
    weight_by_size = [1 / (count * comb(count - 1, size)) for size in range(count)]
    weights = np.array([*weight_by_size, 0])[sizes]  # the full set lacks no feature
    out = np.zeros((2, len(design), count))
    for chunk in chunks(len(design), 2**count):
        some = design.take(chunk)
        qr = some.arranged(np.broadcast_to(terms, (len(some), len(terms)))).gram_schmidt()
        unexplained = _every_subset(qr, widths[order].tolist())
        sse, df_resid = unexplained
        # Overwrite the degrees of freedom, to hold 1 - R² and 1 - adjusted R².
        unexplained[1] = 1 - adjusted_r_squared(1 - sse, some.df_total, df_resid)
        for bit, feature in enumerate(order):
            # Split a subset's number into its higher bits, this feature's bit, and its lower bits.
            halves = unexplained.reshape(2, 2 ** (count - bit - 1), 2, 2**bit, len(some))
            gains = halves[:, :, 0] - halves[:, :, 1]
            weights_without = weights.reshape(-1, 2, 2**bit)[:, 0]
            out[:, chunk, feature] = np.einsum("ab,kabm->km", weights_without, gains)
    return out


def _every_subset(qr: GramSchmidt, widths: list[int]) -> Array:
    """The SSE and the residual degrees of freedom of each subset of the features to come.

    The shape is (2, subsets, models), and bit i of a subset's number stands for feature i.
    """
    if not widths:
        return np.stack([qr.sse, qr.df_resid])[:, None]
    terms = sum(widths)
    columns, rows = qr.residuals.shape[:2]
    # Each branch would repeat the work on spare rows, so drop those once they save enough.
    if columns * rows > 8 * min(columns, 2 * terms + 1) * (terms + 1):
        qr = _compressed(qr, terms)
    without = qr.skip(widths[0])
    _, with_first = qr.enter_all(widths[0])
    later = widths[1:]
    if qr.residuals.size > BLOCK_VALUES // 16:  # one branch at a time, which bounds the memory
        fits = np.stack([_every_subset(without, later), _every_subset(with_first, later)], axis=2)
    else:  # both at once, as twice as many models
        fits = _every_subset(without.beside(with_first), later)
    return fits.reshape(2, 2 ** len(widths), len(qr.df_resid))


def _compressed(qr: GramSchmidt, terms: int) -> GramSchmidt:
    """The same fits on `terms` + 1 rows, and with no more targets than that.

    In the R of a QR decomposition, only the first rows meet the terms. The targets' part of those
    matters only through YYᵀ, and their other rows only through one sum of squares.
    """
    r = qr_r(qr.residuals.T)  # (models, rows, columns): the terms, and then the targets
    r = padded(r, len(r), max(terms + 1, r.shape[1]))
    residual_norm = np.linalg.norm(r[:, terms:, terms:], axis=(1, 2))
    r = r[:, : terms + 1]
    r[:, terms] = 0
    if r.shape[2] > 2 * terms + 1:
        r = np.concatenate([r[..., :terms], qr_r(r[..., terms:].mT).mT], axis=2)
    # That sum of squares goes into the last row, which meets no term.
    r[:, terms, -1] = residual_norm
    return replace(qr.head(r.shape[2]), residuals=np.ascontiguousarray(r.T))


def _sampled(design: Design, owner: Array, count: int, seed: int) -> tuple[Array, Array]:
    """As `_exact`, from some orders of entry; and the standard errors of the shares of R².

    Of correlated features, the first to enter takes nearly all. So each random order is taken in
    every rotation, and reversed, which gives each feature each place equally often.
    """
    orders = max(ceil(_ROTATIONS / count), _LEAST_ORDERS)
    starts = np.random.default_rng(seed).permuted(np.tile(np.arange(count), (orders, 1)), axis=1)
    # Each feature's place in the order of entry, as (orders·2·count, features).
    places = (starts[:, None] + np.arange(count)[:, None]) % count
    places = np.concatenate([places, count - 1 - places], axis=1).reshape(-1, count)
    mean = np.zeros((2, len(design), count))  # the first axis is R², and adjusted R²
    deviation = np.zeros((len(design), count))
    with progress_bar("order", len(places) * len(design)) as bar:
        for groups in chunks(len(design), len(places) * count):
            some = design.take(groups)
            gains = np.zeros((2, len(places) * len(some), count))
            for chunk in chunks(gains.shape[1], design.matrix.shape[2] ** 2):
                order, group = np.divmod(np.arange(gains.shape[1])[chunk], len(some))
                gains[:, chunk] = sequential_gains(some.take(group), owner, places[order])
                bar.update(len(order))
            # The mean over one order's rotations and reversals is one independent sample.
            samples = gains.reshape(2, orders, 2 * count, len(some), count).mean(axis=2)
            mean[:, groups] = samples.mean(axis=1)
            deviation[groups] = samples[0].std(axis=0, ddof=1)
    return mean, deviation / np.sqrt(orders)
