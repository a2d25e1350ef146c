"""Least squares on standardised columns, for many models at once."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from polars_regstats.formulas import adjusted_r_squared
from polars_regstats.numeric.arrays import Array, Batched, chunks, padded
from polars_regstats.numeric.linalg import qr_r, r_factor
from polars_regstats.numeric.tolerances import CLEARLY_NEW, MOST_EXACT_SSE
from polars_regstats.solve.aliasing import GramSchmidt, allowance, is_new


@dataclass
class LeastSquares(Batched):
    """The QR decomposition of each model's kept terms, which `order` moves to the front.

    Past the rank, `chol` is the identity, and the effects and the coordinates are 0.
    """

    kept: Array  # (models, terms)
    order: Array  # (models, slots): the term in each slot
    chol: Array  # (models, slots, slots)
    effects: Array  # (models, slots, targets): Qᵀy
    coordinates: Array  # (models, slots, others): Qᵀ times some other terms
    sse: Array

    @property
    def rank(self) -> Array:
        """The number of terms kept."""
        return np.asarray(self.kept.sum(axis=1))

    @property
    def ssr(self) -> Array:
        """The explained sum of squares."""
        return np.asarray(np.square(self.effects).sum(axis=(1, 2)))

    def slopes(self) -> Array:
        """The coefficient of each term, (targets, models, terms); 0 if it is not kept."""
        return np.moveaxis(self.by_term(np.linalg.solve(self.chol, self.effects)), 2, 0)

    def r_inverse(self) -> Array:
        """The rows of R⁻¹: for each term, the direction that it alone spans; 0 if not kept."""
        return self.by_term(np.linalg.inv(self.chol))

    def by_term(self, by_slot: Array) -> Array:
        """Move axis 1 from slots to terms, with 0 for those not kept."""
        out = np.zeros(self.kept.shape + by_slot.shape[2:])
        out[np.arange(len(out))[:, None], self.order] = by_slot
        out[~self.kept] = 0
        return out


@dataclass
class Design(Batched):
    """For each model, its terms and then its target, each with norm 1 or all 0.

    The target may be several columns, whose sums of squares add up to 1.
    """

    matrix: Array  # (models, rows, terms + targets)
    noise: Array  # (models, terms + 1): see `aliasing`; 0 exactly for a column of zeros
    df_total: Array  # n, less 1 for an intercept

    @property
    def terms(self) -> int:
        """The number of columns before the target."""
        return int(self.noise.shape[1]) - 1

    @property
    def targets(self) -> Array:
        """The target's columns, (models, rows, targets)."""
        return self.matrix[..., self.terms :]

    def offered(self, mask: Array | bool = True) -> Array:
        """The terms in `mask` that vary."""
        return np.asarray((self.noise[:, :-1] > 0) & mask)

    def gram_schmidt(self) -> GramSchmidt:
        """Start an elimination."""
        noise = padded(self.noise, len(self), self.matrix.shape[2])
        return GramSchmidt.start(self.matrix, noise, self.df_total)

    def arranged(self, order: Array) -> Design:
        """Give each model the terms in its row of `order`."""
        targets = np.arange(self.terms, self.matrix.shape[2])
        columns = np.c_[order, np.broadcast_to(targets, (len(self), len(targets)))]
        models = np.arange(len(self))[:, None]
        noise = self.noise[models, columns[:, : order.shape[1] + 1]]
        return Design(self.matrix[models, :, columns].mT, noise, self.df_total)

    def fit(self, mask: Array | bool = True) -> LeastSquares:
        """Fit the target on the terms in `mask`, leaving out those that are aliased.

        If the target too would count as aliased, the fit is exact and its SSE is 0.
        """
        fit = self._without_aliased(mask)
        close = np.flatnonzero((fit.sse > 0) & (fit.sse < MOST_EXACT_SSE))
        if len(close):
            noise, slopes = self.noise[close], np.linalg.norm(fit.take(close).slopes(), axis=0)
            allowed = allowance(noise[:, -1], noise[:, :-1] * slopes, axis=1)
            fit.sse[close] *= is_new(np.sqrt(fit.sse[close]), allowed)
        return fit

    def _without_aliased(self, mask: Array | bool) -> LeastSquares:
        kept = self.offered(mask)
        fit = self.decompose(kept)
        small = np.abs(np.diagonal(fit.chol, axis1=1, axis2=2)) <= CLEARLY_NEW
        doubtful = np.flatnonzero(small.any(axis=1) | (fit.rank > self.df_total))
        if not len(doubtful):
            return fit
        slots = fit.order.shape[1]
        for chunk in chunks(len(doubtful), 8 * slots**2):
            some = doubtful[chunk]
            order = fit.order[some]
            offered = np.take_along_axis(kept[some], order, axis=1)
            noise = np.take_along_axis(self.noise[some], order, axis=1)
            # A column whose pivot is large is kept, so only the others need Gram-Schmidt.
            df_total, places = self.df_total[some], np.flatnonzero(small[some].any(axis=0))
            start = int(places.min(initial=df_total.min()))
            stop = slots if (fit.rank[some] > df_total).any() else places[-1] + 1
            r = fit.chol[some, :stop, :stop] * offered[:, None, :stop]
            slopes = np.linalg.solve(r[:, :start, :start], r[:, :start, start:])
            qr = GramSchmidt.start(r[:, start:, start:], noise[:, start:stop], df_total - start)
            qr = replace(qr, inherited=-(slopes * noise[:, :start, None]).T)
            kept[some[:, None], order[:, start:stop]] = qr.enter_all(stop - start)[0]
        return self.decompose(kept)

    def decompose(self, kept: Array, others: Array | None = None) -> LeastSquares:
        """Decompose the `kept` terms, and express the `others` and the target in them."""
        rank = kept.sum(axis=1)
        slots = int(rank.max(initial=0))
        order = np.argsort(~kept, axis=1, kind="stable")[:, :slots]
        filled = np.arange(slots) < rank[:, None]
        matrix = self.matrix
        if slots < self.terms or not filled.all() or others is not None:
            matrix = self.arranged(order if others is None else np.c_[order, others]).matrix
            matrix[..., :slots] *= filled[:, None, :]
        r = matrix[:, : matrix.shape[2]].copy()
        # Skip the QR if R is already triangular.
        needs_qr = np.tril(matrix != 0, -1).any(axis=(1, 2))
        if needs_qr.any():
            factor = r_factor if matrix.shape[1] > matrix.shape[2] else qr_r
            r[needs_qr] = factor(matrix if needs_qr.all() else matrix[needs_qr])
        r = padded(r, len(r), max(r.shape[1], slots))
        # An empty slot reflects nothing, so its row is still part of the residual.
        beyond = np.arange(r.shape[1]) >= rank[:, None]
        first_target = r.shape[2] - self.targets.shape[2]
        sse = np.vecdot(np.square(r[..., first_target:]).sum(axis=2), beyond) * (
            rank < self.df_total
        )
        top = r[:, :slots] * filled[..., None]
        top[:, range(slots), range(slots)] += ~filled
        chol, coordinates, effects = np.split(top, [slots, first_target], axis=2)
        return LeastSquares(kept, order, chol, effects, coordinates, sse)


def sequential_gains(design: Design, owner: Array, places: Array) -> tuple[Array, Array]:
    """What each feature adds to R² and to adjusted R², when it enters at its place."""
    order = np.argsort(places[:, owner], axis=1, kind="stable")
    fit = design.arranged(order).fit()
    gain, terms = (
        sum_by_owner(np.take_along_axis(by_term, np.argsort(order), axis=1), owner, places.shape[1])
        for by_term in (fit.by_term(np.square(fit.effects).sum(axis=2)), fit.kept)
    )
    r2, rank = (
        np.take_along_axis(added, np.argsort(places, axis=1), axis=1).cumsum(axis=1)
        for added in (gain, terms)
    )
    df_total = design.df_total[:, None]
    adj_r2 = adjusted_r_squared(r2, df_total, df_total - rank)
    return gain, np.take_along_axis(np.diff(adj_r2, axis=1, prepend=0), places, axis=1)


def sum_by_owner(by_term: Array, owner: Array, features: int) -> Array:
    """Sum the last axis over the terms of each feature; `owner` is each term's, and rises."""
    ends = np.searchsorted(owner, np.arange(features + 1))
    out = np.zeros((*by_term.shape[:-1], features), np.result_type(by_term, int))
    filled = np.diff(ends) > 0
    if filled.any():
        out[..., filled] = np.add.reduceat(by_term, ends[:-1][filled], -1, dtype=out.dtype)
    return out
