"""Let nearly dependent columns through Cholesky's method, which is several times as fast as QR.

Replace each such column by its residual on the earlier ones, z = x - Xβ. The columns are then well
conditioned, and adding Rβ back to z's column of their factor R gives that of the original ones.
Any β gives the right factor, as accurately as QR does, so it can come from a sample of the rows.

A *block* here is some rows of one group, as a matrix (1, width, rows) whose column 0 is the ones. A
*tile* is a stretch of its rows.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.numeric.linalg import norms, qr_r
from polars_regstats.numeric.tolerances import ACCURACY, EPSILON, MOST_INFLATION
from polars_regstats.scan.prepared import Prepared

# The sample has so many rows for each column, and is at most this share of the block.
_ROWS_A_COLUMN, _MOST_SHARE = 12, 1 / 24
# Many such columns, or large coefficients Σ|β|‖x‖/‖x‖ as in a polynomial, are left to QR.
_MOST_COLUMNS, _MOST_GROWTH = 32, 1e3


@dataclass(frozen=True)
class CollinearColumns:
    """Some `columns` of a block of one group, and the `recipe` that gives their residuals."""

    columns: Array
    recipe: Array  # (columns, all): 1 for the column itself, and -β

    @classmethod
    def of(cls, prepared: Prepared) -> CollinearColumns | None:
        """Find them in a sample; None if there are none, or the block is too small to repay it."""
        (groups, rows), width = prepared.block.shape, 1 + len(prepared.block.numbers.columns)
        step = rows // (_ROWS_A_COLUMN * width)
        if groups > 1 or step * _MOST_SHARE < 1:
            return None
        # (width, rows); an odd step avoids cycles of even length
        [sample] = prepared.sample(step | 1)
        scale = norms(sample, axis=1)
        if not np.isfinite(scale).all():
            return None
        r = qr_r(ratio(sample.T, scale))
        # For columns of norm 1, a squared pivot is 1 - R² on the earlier ones, the inverse of the
        # variance inflation. The 10 is a margin, since this is only a sample.
        is_dependent = (r.diagonal() ** 2 < 10 / MOST_INFLATION) & (scale > 0)
        if not is_dependent.any():
            return None
        columns, recipe = np.flatnonzero(is_dependent), np.eye(width)[is_dependent]
        if len(columns) > _MOST_COLUMNS:
            return None
        # Regress each on the columns before it; R stands in for the sample.
        for row, column in zip(recipe, columns, strict=True):
            row[:column] = -np.linalg.lstsq(r[:, :column], r[:, column], rcond=ACCURACY)[0]
        if np.abs(recipe).sum(axis=1).max() > _MOST_GROWTH:
            return None
        # Turn the coefficients for columns of norm 1 into those for the columns as they are.
        return cls(columns, ratio(recipe * scale[columns, None], scale))

    def substitute(self, tile: Array) -> None:
        """Put the residuals in place of their columns."""
        tile[:, self.columns] = self.recipe @ tile

    def steady(self, gram: Array) -> None:
        """Keep the inner products positive definite, where a residual is nothing but rounding."""
        # Rounding leaves about ε·Σ|β|‖x‖ in a residual; add its square to the diagonal. `gram` is
        # (1, width, width).
        sizes = np.abs(self.recipe) @ np.sqrt(gram[0].diagonal())
        gram[0, self.columns, self.columns] += (EPSILON * sizes) ** 2

    def restored(self, chol: Array) -> Array:
        """The factor of the original columns, x = z + Xβ."""
        for column, row in zip(self.columns, self.recipe, strict=True):
            chol[..., column] -= chol[..., :column] @ row[:column]  # the recipe holds -β
        return chol
