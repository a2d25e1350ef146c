"""Least squares on standardised columns, for many models at once.

A *term* is one column of a design, and its `owner` is the feature that it belongs to. A term is
*aliased* if earlier ones determine it, and otherwise *kept*. A column's *noise* bounds its
rounding, as a share of its norm. `chol` is the R of a QR decomposition. The target has norm 1, so
SSE and SSR are shares of SST.
"""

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

    A *slot* is a column of R. All models have as many slots as the greatest rank among them; past
    a model's own rank, `chol` is the identity, and the effects and the coordinates are 0.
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
        """The solution of Rβ = Qᵀy, (targets, models, terms); 0 for a term that is not kept."""
        by_slot = np.linalg.solve(self.chol, self.effects)
        return np.moveaxis(self.by_term(by_slot), 2, 0)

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
        # Only a column of zeros has no noise. The last entry is the target's.
        return np.asarray((self.noise[:, :-1] > 0) & mask)

    def gram_schmidt(self) -> GramSchmidt:
        """The columns as a Gram-Schmidt process in which no term has entered yet."""
        # A target of several columns has just one entry of noise, so pad the others with 0.
        noise = padded(self.noise, len(self), self.matrix.shape[2])
        return GramSchmidt.start(self.matrix, noise, self.df_total)

    def arranged(self, order: Array) -> Design:
        """Give each model the terms in its row of `order`."""
        targets = np.arange(self.terms, self.matrix.shape[2])
        columns = np.c_[order, np.broadcast_to(targets, (len(self), len(targets)))]
        models = np.arange(len(self))[:, None]
        # Noise has an entry for each term, and then only one for the target.
        noise = self.noise[models, columns[:, : order.shape[1] + 1]]
        return Design(self.matrix[models, :, columns].mT, noise, self.df_total)

    def fit(self, mask: Array | bool = True) -> LeastSquares:
        """Fit the target on the terms in `mask`, leaving out those that are aliased.

        If the target too would count as aliased, the fit is exact and its SSE is 0.
        """
        fit = self._without_aliased(mask)
        nearly_exact = np.flatnonzero((fit.sse > 0) & (fit.sse < MOST_EXACT_SSE))
        if len(nearly_exact):
            # The residual may hold the target's noise, which is the last entry, and each term's
            # times the size of its slope. If it is no larger than that, it is only rounding.
            noise = self.noise[nearly_exact]
            slope_sizes = np.linalg.norm(fit.take(nearly_exact).slopes(), axis=0)
            allowed = allowance(own=noise[:, -1], inherited=noise[:, :-1] * slope_sizes, axis=1)
            is_real = is_new(np.sqrt(fit.sse[nearly_exact]), allowed)
            fit.sse[nearly_exact[~is_real]] = 0
        return fit

    def _without_aliased(self, mask: Array | bool) -> LeastSquares:
        """Decompose the terms in `mask`; if some prove to be aliased, do it again without them.

        The pivot |Rⱼⱼ| is the norm of term j's residual on the terms before it. A large one shows
        that the term is not aliased, so the full rule is applied only from the first small pivot.
        """
        kept = self.offered(mask)
        fit = self.decompose(kept)
        is_small = np.abs(np.diagonal(fit.chol, axis1=1, axis2=2)) <= CLEARLY_NEW
        doubtful = np.flatnonzero(is_small.any(axis=1) | (fit.rank > self.df_total))
        if not len(doubtful):
            return fit
        slots = fit.order.shape[1]
        # The chunks allow for about eight working arrays of R's size for each model.
        for chunk in chunks(len(doubtful), 8 * slots**2):
            models = doubtful[chunk]
            order = fit.order[models]
            offered = np.take_along_axis(kept[models], order, axis=1)
            noise = np.take_along_axis(self.noise[models], order, axis=1)
            df_total = self.df_total[models]

            # The slots from `start` to `stop` hold every small pivot, and any term beyond the df.
            small_slots = np.flatnonzero(is_small[models].any(axis=0))
            start = int(small_slots.min(initial=df_total.min()))
            has_too_many_terms = (fit.rank[models] > df_total).any()
            stop = slots if has_too_many_terms else small_slots[-1] + 1

            # Split R at `start`. R₂₂ holds the later terms' residuals on the earlier ones, and
            # R₁₁⁻¹R₁₂ their slopes, by which they inherit the earlier terms' noise.
            r = fit.chol[models, :stop, :stop] * offered[:, None, :stop]
            r11, r12, r22 = r[:, :start, :start], r[:, :start, start:], r[:, start:, start:]
            slopes = np.linalg.solve(r11, r12)
            qr = GramSchmidt.start(r22, noise[:, start:stop], df_resid=df_total - start)
            qr = replace(qr, inherited=-(slopes * noise[:, :start, None]).T)
            entered, _ = qr.enter_all(stop - start)
            kept[models[:, None], order[:, start:stop]] = entered
        return self.decompose(kept)

    def decompose(self, kept: Array, others: Array | None = None) -> LeastSquares:
        """The QR decomposition of [`kept` terms, `others`, target], for each model.

        The first `rank` rows of its R are [chol, coordinates, effects]. In the rows below those,
        the target's sum of squares is the SSE.
        """
        rank = kept.sum(axis=1)
        slots = int(rank.max(initial=0))
        # The kept terms first, in their own order. A model of lower rank leaves its last slots
        # empty.
        order = np.argsort(~kept, axis=1, kind="stable")[:, :slots]
        filled = np.arange(slots) < rank[:, None]  # (models, slots)
        matrix = self.matrix
        if slots < self.terms or not filled.all() or others is not None:
            matrix = self.arranged(order if others is None else np.c_[order, others]).matrix
            matrix[..., :slots] *= filled[:, None, :]  # zero the empty slots
        r = matrix[:, : matrix.shape[2]].copy()  # R has no more rows than columns
        # Skip the QR if R is already triangular.
        needs_qr = np.tril(matrix != 0, -1).any(axis=(1, 2))
        if needs_qr.any():
            factor = r_factor if matrix.shape[1] > matrix.shape[2] else qr_r
            r[needs_qr] = factor(matrix if needs_qr.all() else matrix[needs_qr])
        r = padded(r, len(r), max(r.shape[1], slots))

        # An empty slot explains nothing, so its row is still part of the residual.
        is_residual_row = np.arange(r.shape[1]) >= rank[:, None]
        first_target = r.shape[2] - self.targets.shape[2]
        target_squares = np.square(r[..., first_target:]).sum(axis=2)
        has_df_resid = rank < self.df_total
        # Sum over the residual rows. With no degree of freedom left the fit is exact, and SSE is 0.
        sse = np.vecdot(target_squares, is_residual_row) * has_df_resid

        top = r[:, :slots] * filled[..., None]
        top[:, range(slots), range(slots)] += ~filled  # 1 in each empty slot keeps R invertible
        chol, coordinates, effects = np.split(top, [slots, first_target], axis=2)
        return LeastSquares(kept, order, chol, effects, coordinates, sse)


def sequential_gains(design: Design, owner: Array, places: Array) -> tuple[Array, Array]:
    """What each feature adds to R² and to adjusted R²: sequential (type I) sums of squares.

    `places` says when each feature enters. It and both results are (models, features).
    """
    term_order = np.argsort(places[:, owner], axis=1, kind="stable")
    fit = design.arranged(term_order).fit()

    def per_feature(by_entered_term: Array) -> Array:
        # The argsort of a permutation is its inverse: this restores the design's order of terms.
        by_term = np.take_along_axis(by_entered_term, np.argsort(term_order), axis=1)
        return sum_by_owner(by_term, owner, features=places.shape[1])

    r2_gain = per_feature(fit.by_term(np.square(fit.effects).sum(axis=2)))
    rank_gain = per_feature(fit.kept)

    # The nested models, as the features enter one by one.
    feature_order = np.argsort(places, axis=1)
    r2 = np.take_along_axis(r2_gain, feature_order, axis=1).cumsum(axis=1)
    rank = np.take_along_axis(rank_gain, feature_order, axis=1).cumsum(axis=1)
    df_total = design.df_total[:, None]
    adj_r2 = adjusted_r_squared(r2, df_total, df_total - rank)
    adj_r2_steps = np.diff(adj_r2, axis=1, prepend=0)
    return r2_gain, np.take_along_axis(adj_r2_steps, places, axis=1)


def sum_by_owner(by_term: Array, owner: Array, features: int) -> Array:
    """Sum the last axis over the terms of each feature. `owner`, each term's feature, is sorted."""
    bounds = np.searchsorted(owner, np.arange(features + 1))
    out = np.zeros((*by_term.shape[:-1], features), np.result_type(by_term, int))
    # Feature j has the terms bounds[j]:bounds[j + 1]. `reduceat` cannot sum an empty range.
    has_terms = np.diff(bounds) > 0
    if has_terms.any():
        starts = bounds[:-1][has_terms]
        out[..., has_terms] = np.add.reduceat(by_term, starts, axis=-1, dtype=out.dtype)
    return out
