"""The one rule for when earlier terms determine a term, and the elimination that applies it.

Each column carries *noise*: how far rounding, of the input and of our arithmetic, may have moved
it, as a share of its norm. A term is aliased when its residual on the terms kept before it is
within its own noise plus theirs, each weighed by its coefficient, and is also small beside the
term itself. No plain threshold would do: the last real residual of NIST's Filip is 6e-8, while
that of a Float32 sum on its two parts is 3e-8.

A *term* is one column of a design; it is *aliased* if earlier terms determine it, and otherwise
*new*, and kept. To *enter* a term is to regress the later columns on it. A residual x - Σβⱼxⱼ
*inherits* the noise of each xⱼ times βⱼ, and its *allowance* is all the noise that it may hold.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_regstats.numeric.arrays import Array, padded, ratio
from polars_regstats.numeric.tolerances import ARITHMETIC_NOISE, CLEARLY_NEW

# The most columns that enter one by one.
_PANEL = 24


def noise(rounding: Array, uncentred_norm: Array, anchored_norm: Array) -> Array:
    """Bound the rounding in a column, in its own units."""
    return np.asarray(rounding * uncentred_norm + ARITHMETIC_NOISE * anchored_norm)


def allowance(own: Array, inherited: Array, axis: int) -> Array:
    """The noise in a residual: the column's own, and each term's times its coefficient.

    A sum of m columns is rounded m - 1 times, so past four terms their part grows as √m/2.
    Terms count by their size: √m = Σ|c| / √Σc².
    """
    total = np.abs(inherited).sum(axis=axis)
    root_m = ratio(total, np.linalg.norm(inherited, axis=axis))
    return np.asarray(own + total * np.maximum(1, root_m / 2))


def is_new(residual: Array, allowance: Array) -> Array:
    """Whether a residual is more than the noise that went into it."""
    return np.asarray(residual > np.minimum(allowance, CLEARLY_NEW))


@dataclass(frozen=True)
class GramSchmidt:
    """Columns, less what the terms entered so far explain: modified Gram-Schmidt on many models.

    The models are the last axis of every field, which keeps NumPy's inner loops long.
    """

    residuals: Array  # (columns, rows, models)
    noise: Array  # (columns, models)
    inherited: Array  # (columns, entered, models): each entered term's noise times its coefficient
    df_resid: Array  # (models,): so many more terms can enter

    @classmethod
    def start(cls, matrices: Array, noise: Array, df_resid: Array) -> GramSchmidt:
        """Begin with columns of norm 1, or what is left of such, as (models, rows, columns).

        `noise` is (models, columns), and `df_resid` is (models,).
        """
        models, _, columns = matrices.shape
        inherited = np.zeros((columns, 0, models))  # no term has entered yet
        return cls(np.ascontiguousarray(matrices.T), noise.T, inherited, df_resid)

    @property
    def sse(self) -> Array:
        """The columns' residual sum of squares; 0 once no degree of freedom is left."""
        squares = np.einsum("crm,crm->m", self.residuals, self.residuals)
        return np.asarray(squares * (self.df_resid > 0))

    def enter(self) -> tuple[Array, GramSchmidt]:
        """One step: regress every later column on the first, in the models where that is new.

        Return which models those are, and the later columns' residuals.
        """
        head = self.residuals[0]  # (rows, models)
        rest = self.skip()
        squares = np.einsum("rm,rm->m", head, head)
        allowed = allowance(self.noise[0], self.inherited[0], axis=0)
        kept = is_new(np.sqrt(squares), allowed) & (self.df_resid > 0)
        # β = xᵀh/hᵀh, or 0 where the head h is not kept; then x becomes x - βh.
        slopes = np.einsum("crm,rm->cm", rest.residuals, head) / np.where(kept, squares, np.inf)
        residuals = slopes[:, None] * -head
        residuals += rest.residuals
        # Subtracting βh also brings in -β times all the noise that h carries.
        inherited = slopes[:, None] * -np.concatenate([self.inherited[0], self.noise[:1]])
        # The last entry is for h itself; the others add to what earlier terms had passed on.
        inherited[:, :-1] += rest.inherited
        return kept, GramSchmidt(residuals, rest.noise, inherited, self.df_resid - kept)

    def enter_all(self, count: int) -> tuple[Array, GramSchmidt]:
        """Enter the first `count` columns in turn.

        Return which of them were kept, (models, count), and the process for the columns after
        them, which now hold their residuals on the kept ones.
        """
        if count > _PANEL:
            # For many columns, one projection on their basis is faster than a step for each.
            kept, basis = self.head(count).orthonormal()
            return kept, self.skip(count).project_out(basis)
        kept = np.zeros((len(self.df_resid), count), bool)
        qr = self
        for column in range(count):
            if not qr.df_resid.any():
                # No model has a degree of freedom left, so the other columns cannot be kept.
                return kept, qr.skip(count - column)
            kept[:, column], qr = qr.enter()
        return kept, qr

    def orthonormal(self) -> tuple[Array, GramSchmidt]:
        """Enter every column; return which were kept, and the unit direction that each added.

        Many columns go by halves, so that matrix products do most of the work.
        """
        count, entered, models = self.inherited.shape
        if count > _PANEL and self.df_resid.any():
            kept, basis = self.head(count // 2).orthonormal()
            later, more = self.skip(count // 2).project_out(basis).orthonormal()
            return np.c_[kept, later], basis.then(more)
        kept = np.zeros((models, count), bool)
        qr = self
        directions = np.zeros_like(self.residuals)
        inherited = np.zeros((count, entered + count, models))
        if self.df_resid.any():
            for column in range(count):
                # The next column's residual and the noise in it, both to be divided by its norm.
                head = qr.residuals[0]
                head_noise = np.concatenate([qr.inherited[0], qr.noise[:1]])
                kept[:, column], qr = qr.enter()
                scale = ratio(kept[:, column], np.linalg.norm(head, axis=0))  # 0 if not kept
                directions[column] = head * scale
                inherited[column, : len(head_noise)] = head_noise * scale
        return kept, GramSchmidt(directions, self.noise, inherited, qr.df_resid)

    def project_out(self, basis: GramSchmidt) -> GramSchmidt:
        """These columns less their projections on some `orthonormal` directions: X - QQᵀX."""
        # Qᵀ is (models, directions, rows) and Xᵀ (models, columns, rows); the slopes are XᵀQ.
        directions = _by_model(basis.residuals)
        residuals = _by_model(self.residuals)
        slopes = residuals @ directions.mT
        residuals = residuals - slopes @ directions
        # Reorthogonalise: the first projection leaves the rounding of what it removed.
        again = residuals @ directions.mT
        residuals -= again @ directions
        # Subtracting β times a direction also brings in -β times the noise that it carries.
        inherited = -(slopes + again) @ _by_model(basis.inherited)
        inherited[..., : self.inherited.shape[1]] += _by_model(self.inherited)
        return GramSchmidt(
            residuals=np.moveaxis(residuals, 0, 2),
            noise=self.noise,
            inherited=np.moveaxis(inherited, 0, 2),
            df_resid=basis.df_resid,
        )

    def then(self, later: GramSchmidt) -> GramSchmidt:
        """These `orthonormal` directions, and some that were entered after them."""
        # The earlier directions inherit nothing from the later terms: pad that axis with zeros.
        inherited = padded(self.inherited, len(self.inherited), later.inherited.shape[1])
        return GramSchmidt(
            np.concatenate([self.residuals, later.residuals]),
            np.concatenate([self.noise, later.noise]),
            np.concatenate([inherited, later.inherited]),
            later.df_resid,
        )

    def head(self, count: int) -> GramSchmidt:
        """Just the first columns."""
        return GramSchmidt(
            self.residuals[:count], self.noise[:count], self.inherited[:count], self.df_resid
        )

    def skip(self, count: int = 1) -> GramSchmidt:
        """Leave the first columns out."""
        return GramSchmidt(
            self.residuals[count:], self.noise[count:], self.inherited[count:], self.df_resid
        )

    def beside(self, other: GramSchmidt) -> GramSchmidt:
        """Line up these models and some others, which must have entered at least as many terms."""
        inherited = padded(self.inherited, *other.inherited.shape[:2])
        return GramSchmidt(
            np.concatenate([self.residuals, other.residuals], axis=-1),
            np.concatenate([self.noise, other.noise], axis=-1),
            np.concatenate([inherited, other.inherited], axis=-1),
            np.concatenate([self.df_resid, other.df_resid], axis=-1),
        )

    def arranged(self, columns: Array, models: Array) -> GramSchmidt:
        """Build new models: number i takes the columns `columns[:, i]` of old model `models[i]`.

        A column number of -1 gives a column of zeros.
        """

        def pick(field: Array) -> Array:
            # Indexing gives (columns, models, middle axis); put the models last again.
            picked = np.moveaxis(field[columns, :, models], 1, 2)
            # The product zeroes the columns numbered -1.
            return np.ascontiguousarray(picked * (columns >= 0)[:, None])

        noise = self.noise[columns, models]
        return GramSchmidt(pick(self.residuals), noise, pick(self.inherited), self.df_resid[models])


def _by_model(field: Array) -> Array:
    """With the models first, as matrix products need them."""
    return np.ascontiguousarray(np.moveaxis(field, 2, 0))
