"""The state of correlations and covariances: sums over the rows complete for each pair.

A column's *anchor* is one of its own values, from which its mean is measured. Its *norm* is √Sxx =
√Σw(x - x̄)². `cov_divisor` is Σw - Σw²/Σw, which is n - 1 without weights. A *tile* is a rectangle
of the matrix of pairs, and `targets` is the number of columns that are only y.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from polars_regstats.formulas import covariance_divisor, merged_cov_divisor, sums_from_r
from polars_regstats.numeric.anchor import Anchor, difference
from polars_regstats.numeric.arrays import Array, Batched, ratio
from polars_regstats.numeric.linalg import cosines, norms
from polars_regstats.numeric.tolerances import ARITHMETIC_NOISE
from polars_regstats.request import limits
from polars_regstats.state.factor import Factor


@dataclass
class PairSums(Batched):
    """Arrays that broadcast to (groups, x columns, y columns); complete data keeps them small.

    To avoid overflow, Sxx is kept as the norm √Sxx, and Sxy as r = Sxy/√(Sxx·Syy).
    A norm is NaN where an infinite value was met, and r is 0 where either norm is 0.
    """

    n: Array
    weight: Array
    cov_divisor: Array
    x_anchor: Anchor
    x_mean: Array  # from the anchor
    x_norm: Array
    y_anchor: Anchor
    y_mean: Array
    y_norm: Array
    r: Array

    @classmethod
    def of_complete(
        cls, totals: tuple[Array, ...], margins: tuple[Array, ...], targets: int, r: Array
    ) -> PairSums:
        """The sums of data without gaps, in which every pair has the same rows.

        `totals` is n, Σw and the covariance divisor, each by group. `margins` is the anchor, the
        mean and the norm, each by group and column.
        """
        n, weight, cov_divisor = totals
        anchor, mean, norm = margins
        # In (groups, x, y), an x field varies along axis 1 only, and a y field along axis 2 only.
        x, y = sides(anchor.shape[1], targets)
        return cls(
            n=n[:, None, None],
            weight=weight[:, None, None],
            cov_divisor=cov_divisor[:, None, None],
            x_anchor=anchor[:, x, None],
            x_mean=mean[:, x, None],
            x_norm=norm[:, x, None],
            y_anchor=anchor[:, None, y],
            y_mean=mean[:, None, y],
            y_norm=norm[:, None, y],
            r=r,
        )

    @classmethod
    def of_factor(cls, factor: Factor, targets: int) -> PairSums:
        """Read the sums off a factor, whose rows have the inner products of the data's."""
        centred, mean = factor.centred()  # (groups, height, columns), (groups, columns)
        norm = norms(centred, axis=1)
        x, y = sides(norm.shape[1], targets)
        totals = (factor.n, factor.weight, factor.cov_divisor)
        norm = np.where(factor.infinite, np.nan, norm)
        r = cosines(centred.mT, x, y)
        return cls.of_complete(totals, (factor.anchor, mean, norm), targets, r)

    def merge(self, other: PairSums) -> PairSums:
        """Combine the sums of two sets of rows, by Chan's update.

        With δ the difference of the means, Sxy = Sxy₁ + Sxy₂ + δx·δy·w₁w₂/(w₁ + w₂).
        """
        weight = self.weight + other.weight
        share1 = ratio(self.weight, weight)
        share2 = ratio(other.weight, weight)
        first_is_heavier = share1 >= share2
        fields = {}
        fractions = {}
        for side in "xy":
            anchor1, mean1, norm1 = self._side(side)
            anchor2, mean2, norm2 = other._side(side)
            delta = difference(anchor2, anchor1) + (mean2 - mean1)
            between = delta * np.sqrt(self.weight * share2)  # δ·√(w₁w₂/(w₁ + w₂))
            norm = np.hypot(np.hypot(norm1, norm2), between)  # Sxx = Sxx₁ + Sxx₂ + between²
            # Keep the anchor of the heavier set, and move its mean towards the other's.
            fields[f"{side}_anchor"] = np.where(first_is_heavier[..., None], anchor1, anchor2)
            fields[f"{side}_mean"] = np.where(
                first_is_heavier, mean1 + delta * share2, mean2 - delta * share1
            )
            fields[f"{side}_norm"] = norm
            fractions[side] = ratio(norm1, norm), ratio(norm2, norm), ratio(between, norm)

        # The update of Sxy, divided through by the two merged norms.
        x1, x2, x_between = fractions["x"]
        y1, y2, y_between = fractions["y"]
        r = x_between * y_between
        r += self.r * (x1 * y1)
        r += other.r * (x2 * y2)
        cov_divisor = merged_cov_divisor(
            (self.cov_divisor, other.cov_divisor), (share1, share2), self.weight
        )
        return PairSums(n=self.n + other.n, weight=weight, cov_divisor=cov_divisor, r=r, **fields)

    def put(self, groups: Array, other: PairSums) -> None:
        """Overwrite some groups, widening the arrays that missing values have made pairwise."""
        limits.PAIRS_WITH_GAPS.check(len(self) * math.prod(other.n.shape[1:]))
        for name, field in vars(other).items():
            self._widened(name, (len(self), *field.shape[1:3]))[groups] = field

    def put_pairs(self, where: tuple[Array, ...], pairs: PairSums) -> None:
        """Overwrite single pairs (group, x, y), each with one group of `pairs`."""
        for name, field in vars(pairs).items():
            # Each group of `pairs` is a 1-by-1 matrix.
            self._widened(name, self.r.shape)[where] = field[:, 0, 0]

    @property
    def finite(self) -> Array:
        """Which pairs are clear of infinite values."""
        return np.asarray(np.isfinite(self.x_norm) & np.isfinite(self.y_norm))

    def pearson(self, min_samples: int) -> Array:
        """Pearson's r, and NaN where it is undefined."""
        r = self.r.copy()
        # Snap to ±1 within rounding, or the t test would take 1 - r² for a real residual.
        r[r > 1 - ARITHMETIC_NOISE] = 1
        r[r < ARITHMETIC_NOISE - 1] = -1
        for norm in (self.x_norm, self.y_norm):
            undefined = ~(np.isfinite(norm) & (norm > 0)) | (self.n < min_samples)
            if undefined.any():
                np.copyto(r, np.nan, where=undefined)
        return np.asarray(r)

    def fit_frame(self, min_samples: int) -> dict[str, Array]:
        """The columns that `Formulas` reads, for the fit of each y on each x alone."""
        r = np.nan_to_num(self.pearson(min_samples))
        # With one feature, the rank is 1 if that varies and otherwise 0.
        fit = {"n": self.n, "rank": (self.x_norm > 0).astype(int), "finite": self.finite}
        fit |= {"r": r, "x_norm": self.x_norm, "norm": self.y_norm, **sums_from_r(r)}
        return {name: np.broadcast_to(values, r.shape) for name, values in fit.items()}

    def covariance(self, min_samples: int, ddof: int) -> Array:
        """The covariance, and NaN where it is undefined."""
        divisor = covariance_divisor(self.weight, self.cov_divisor, ddof)
        # cov = r·√Sxx·√Syy/divisor. Each norm is divided by √divisor first, to avoid overflow.
        root = np.sqrt(np.where((divisor > 0) & (self.n >= min_samples), divisor, np.nan))
        return np.asarray(self.r * ((self.x_norm / root) * (self.y_norm / root)))

    def _side(self, side: str) -> list[Array]:
        """The anchor, the mean and the norm of "x" or of "y"."""
        return [getattr(self, f"{side}_{part}") for part in ("anchor", "mean", "norm")]

    def _widened(self, name: str, shape: tuple[int, ...]) -> Array:
        """Broadcast a field to `shape`, in memory of its own, so that it can be written to."""
        field: Array = getattr(self, name)
        # The first three axes are (groups, x, y); an anchor has a fourth, its parts.
        shape = np.broadcast_shapes(field.shape[:3], shape) + field.shape[3:]
        is_view = field.base is not None
        if shape != field.shape or is_view:
            field = np.broadcast_to(field, shape).copy()
            setattr(self, name, field)
        return field


def sides(width: int, targets: int) -> tuple[slice, slice]:
    """The x and the y columns: the last `targets` are y; with none, all are both."""
    x = slice(0, width - targets)
    y = slice(x.stop, width) if targets else x
    return x, y


@dataclass(frozen=True)
class Correlations:
    """Arrays (groups, x, y); Student's t gives each `p_value` that is absent or NaN."""

    r: Array
    n: Array
    p_value: Array | None = None


class Tile(NamedTuple):
    """Some rows and some columns of a matrix."""

    x: slice
    y: slice


@dataclass(frozen=True)
class Pairs:
    """The sums of each tile; of a `symmetric` matrix, just those of its upper half."""

    tiles: Sequence[Tile]
    sums: Sequence[PairSums]
    symmetric: bool = False

    def read(self, quantity: Callable[[PairSums], Array]) -> Array:
        """One quantity for all the columns, (groups, x, y)."""
        first = quantity(self.sums[0])
        # The last tile is the bottom right one, so it ends where the matrix does.
        shape = (len(first), self.tiles[-1].x.stop, self.tiles[-1].y.stop)
        if len(self.tiles) == 1:
            return first if first.shape == shape else np.broadcast_to(first, shape)
        out = np.empty(shape, first.dtype)
        parts = chain([first], map(quantity, self.sums[1:]))  # computed one tile at a time
        for (x, y), part in zip(self.tiles, parts, strict=True):
            out[:, x, y] = part
            if self.symmetric and x != y:
                out[:, y, x] = part.mT
        return out

    def pearson(self, min_samples: int) -> Correlations:
        """Pearson's r, and the rows behind it."""
        r = self.read(lambda sums: sums.pearson(min_samples))
        largest_n = max(sums.n.max(initial=0) for sums in self.sums)
        count_type = np.int32 if largest_n < 2**31 else np.int64
        return Correlations(r, n=self.read(lambda sums: sums.n.astype(count_type)))
