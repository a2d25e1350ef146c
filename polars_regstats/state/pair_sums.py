"""The state of correlations and covariances: sums over the rows complete for each pair."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from polars_regstats.formulas import covariance_divisor, merged_cov_divisor
from polars_regstats.numeric.arrays import Array, Batched, chunks, ratio
from polars_regstats.numeric.linalg import norms, out_of_range, products, sums_of_squares
from polars_regstats.request import limits
from polars_regstats.scan.blocks import Block
from polars_regstats.scan.numbers import Numbers, difference
from polars_regstats.scan.prepared import Stack
from polars_regstats.scan.products import Products, plain_products
from polars_regstats.solve.aliasing import ARITHMETIC_NOISE
from polars_regstats.state.factor import Factor

# Removing a mean may cancel this much of a sum of squares, and still leave 11 digits.
_MOST_CANCELLED = 1e-4


@dataclass
class PairSums(Batched):
    """Arrays that broadcast to (groups, x columns, y columns); complete data keeps them small.

    Spreads are kept as norms and the co-moment as r, so that nothing overflows.
    A norm is NaN where an infinite value was met, and r is 0 where a norm is.
    """

    n: Array
    weight: Array
    cov_divisor: Array
    x_anchor: Array  # with a last axis of limbs
    x_mean: Array  # from the anchor
    x_norm: Array
    y_anchor: Array
    y_mean: Array
    y_norm: Array
    r: Array

    @classmethod
    def of(cls, block: Block, targets: int, *, pairwise: bool) -> PairSums:
        """Sum a block, whose last `targets` columns are y; with none, all are both x and y."""
        stack = Stack.of(block, pairwise=pairwise)
        if not pairwise or stack.missing is None:
            return cls._of_complete(stack, targets)
        x, y = _sides(len(block.numbers.columns), targets)
        sums, doubtful = cls._of_masked(stack, x, y)
        group, first, second = np.nonzero(doubtful)
        for chunk in chunks(len(group), 3 * block.shape[1]) if len(group) else ():
            where = group[chunk], first[chunk], second[chunk]
            alone = block.pairs(where[0], where[1], where[2] + y.start)
            for name, field in vars(cls.of(alone, 1, pairwise=False)).items():
                sums._widened(name, doubtful.shape)[where] = field[:, 0, 0]
        return sums

    @classmethod
    def of_plain(cls, numbers: Numbers, targets: int) -> PairSums | None:
        """The short cut for one group, where its rows allow it."""
        plain = plain_products(numbers, targets)
        if plain is None or _cancels(plain[1]).any():
            return None
        anchor, found = plain
        n, (mean, norm, r) = found.weight[:, 0], _centred(found, targets)
        return cls._outer((n.astype(np.int64), n, n - 1), (anchor, mean, norm), targets, r)

    @classmethod
    def of_factor(cls, factor: Factor, targets: int) -> PairSums:
        """Read the sums off a factor, whose rows have the inner products of the data's."""
        centred, mean = factor.centred()
        norm = norms(centred, axis=1)
        unit = ratio(centred, norm[:, None, :])
        x, y = _sides(norm.shape[1], targets)
        totals = (factor.n, factor.weight, factor.cov_divisor)
        norm = np.where(factor.infinite, np.nan, norm)
        r = unit[..., x].mT @ unit[..., y]
        return cls._outer(totals, (factor.anchor, mean, norm), targets, r)

    def merge(self, other: PairSums) -> PairSums:
        """Combine the sums of two sets of rows, by Chan's update."""
        weight = self.weight + other.weight
        mine, theirs = ratio(self.weight, weight), ratio(other.weight, weight)
        fields, shares = [], []
        for side in "xy":
            (anchor, mean, norm), (anchor2, mean2, norm2) = self._side(side), other._side(side)
            gap = difference(anchor2, anchor) + (mean2 - mean)
            between = gap * np.sqrt(self.weight * theirs)
            total = np.hypot(np.hypot(norm, norm2), between)
            keep = mine >= theirs
            mean = np.where(keep, mean + gap * theirs, mean2 - gap * mine)
            fields += [np.where(keep[..., None], anchor, anchor2), mean, total]
            shares.append([ratio(part, total) for part in (norm, norm2, between)])
        (x1, x2, x_gap), (y1, y2, y_gap) = shares
        r = x_gap * y_gap
        r += self.r * (x1 * y1)
        r += other.r * (x2 * y2)
        cov_divisor = merged_cov_divisor(
            (self.cov_divisor, other.cov_divisor), (mine, theirs), self.weight
        )
        return PairSums(self.n + other.n, weight, cov_divisor, *fields, r)  # type: ignore[call-arg]

    def put(self, groups: Array, other: PairSums) -> None:
        """Overwrite some groups, widening the arrays that missing values have made pairwise."""
        limits.PAIRS_WITH_GAPS.check(len(self) * math.prod(other.n.shape[1:]))
        for name, field in vars(other).items():
            self._widened(name, (len(self), *field.shape[1:3]))[groups] = field

    @property
    def finite(self) -> Array:
        """Which pairs are clear of infinite values."""
        return np.asarray(np.isfinite(self.x_norm) & np.isfinite(self.y_norm))

    def pearson(self, min_samples: int) -> Array:
        """Pearson's r, and NaN where it is undefined."""
        r = self.r.copy()
        # What rounding leaves of a perfect correlation must not pass for a residual in its test.
        r[r > 1 - ARITHMETIC_NOISE], r[r < ARITHMETIC_NOISE - 1] = 1, -1
        for norm in (self.x_norm, self.y_norm):
            undefined = ~(np.isfinite(norm) & (norm > 0)) | (self.n < min_samples)
            if undefined.any():
                np.copyto(r, np.nan, where=undefined)
        return np.asarray(r)

    def covariance(self, min_samples: int, ddof: int) -> Array:
        """The covariance of the physical values, and NaN where it is undefined."""
        divisor = covariance_divisor(self.weight, self.cov_divisor, ddof)
        root = np.sqrt(np.where((divisor > 0) & (self.n >= min_samples), divisor, np.nan))
        return np.asarray(self.r * ((self.x_norm / root) * (self.y_norm / root)))

    def _side(self, side: str) -> list[Array]:
        return [getattr(self, f"{side}_{part}") for part in ("anchor", "mean", "norm")]

    def _widened(self, name: str, shape: tuple[int, ...]) -> Array:
        field: Array = getattr(self, name)
        shape = np.broadcast_shapes(field.shape[:3], shape) + field.shape[3:]
        if shape != field.shape or field.base is not None:
            field = np.broadcast_to(field, shape).copy()
            setattr(self, name, field)
        return field

    @classmethod
    def _outer(
        cls, totals: tuple[Array, ...], margins: tuple[Array, ...], targets: int, r: Array
    ) -> PairSums:
        x, y = _sides(margins[0].shape[1], targets)
        return cls(  # type: ignore[call-arg]
            *(total[:, None, None] for total in totals),
            *(margin[:, x, None] for margin in margins),
            *(margin[:, None, y] for margin in margins),
            r,
        )

    @classmethod
    def _of_complete(cls, stack: Stack, targets: int) -> PairSums:
        root, values = stack.matrix[:, :1], stack.matrix[:, 1:]
        found = Products.of(stack.matrix, targets)
        shift, scale = np.zeros_like(found.sums), np.ones_like(found.sums)
        hard = out_of_range(found.squares) | _cancels(found)
        if hard.any() and values[hard].any():
            scale = _rescale(values)
            shift = ratio(products(values, root)[..., 0], found.weight)
            values -= shift[..., None] * root
            found = Products.of(stack.matrix, targets)
        mean, norm, r = _centred(found, targets)
        norm = np.where(stack.infinite, np.nan, norm * scale)
        totals = (stack.n, found.weight[:, 0], stack.cov_divisor)
        return cls._outer(totals, (stack.anchor, (shift + mean) * scale, norm), targets, r)

    @classmethod
    def _of_masked(cls, stack: Stack, x: slice, y: slice) -> tuple[PairSums, Array]:
        """Sum by masked products; also say which pairs that leaves too few digits."""
        assert stack.missing is not None
        values, seen = stack.matrix[:, 1:], ~stack.missing
        mask = (seen if stack.used is None else seen & stack.used).swapaxes(0, 1).astype(float)
        scale = np.ones(values.shape[:2])
        hard = out_of_range(sums_of_squares(values))
        if hard.any() and values[hard].any():
            scale = _rescale(values)
        squared = values * values
        # Beside a huge value that the pair lacks, the others' squares may have underflowed.
        vanished = np.count_nonzero(squared == 0) > np.count_nonzero(values == 0)
        faint = stack.infinite | vanished

        n = products(mask[:, x], mask[:, y])
        weight, cov_divisor, rooted = n, np.maximum(n - 1, 0), mask
        doubtful = faint[:, x, None] | faint[:, None, y]
        if stack.weights is not None:
            rooted = mask * stack.matrix[:, :1]
            weight = products(rooted[:, x], rooted[:, y])
            peak = stack.weights.max(axis=-1)[:, None, None]
            shares = mask * ratio(stack.weights[:, None], peak)
            heft = products(shares[:, x], shares[:, y])
            cov_divisor = np.where(n > 1, weight - heft * peak * ratio(peak, weight), 0)
            doubtful |= (n > 1) & (out_of_range(heft) | (cov_divisor < _MOST_CANCELLED * weight))

        x_sums, x_squares = (
            products(values[:, x], rooted[:, y]),
            products(squared[:, x], mask[:, y]),
        )
        if x == y:
            y_sums, y_squares = x_sums.mT, x_squares.mT
        else:
            y_sums = products(rooted[:, x], values[:, y])
            y_squares = products(mask[:, x], squared[:, y])
        margins, spreads = [], []
        for sums, squares, side in (
            (x_sums, x_squares, np.s_[:, x, None]),
            (y_sums, y_squares, np.s_[:, None, y]),
        ):
            mean = ratio(sums, weight)
            centred = squares - sums * mean
            doubtful |= (n > 1) & (squares > 0) & (out_of_range(squares))
            doubtful |= (n > 0) & (centred < _MOST_CANCELLED * squares)
            spreads.append(np.sqrt(np.maximum(centred, 0)))
            margins += [stack.anchor[side], mean * scale[side], spreads[-1] * scale[side]]
        cross = products(values[:, x], values[:, y]) - ratio(x_sums, weight) * y_sums
        r = ratio(cross, spreads[0] * spreads[1])
        return cls(n.astype(np.int64), weight, cov_divisor, *margins, r), doubtful  # type: ignore[call-arg]


def _sides(width: int, targets: int) -> tuple[slice, slice]:
    x = slice(0, width - targets)
    return x, slice(x.stop, width) if targets else x


def _cancels(found: Products) -> Array:
    centred = found.squares - found.sums * ratio(found.sums, found.weight)
    return np.asarray(centred < _MOST_CANCELLED * found.squares)


def _centred(found: Products, targets: int) -> tuple[Array, Array, Array]:
    """Each column's mean and norm, and each pair's r."""
    x, y = _sides(found.sums.shape[1], targets)
    part = ratio(found.sums, np.sqrt(found.weight))
    norm = np.sqrt(found.squares - part * part)
    inverse = ratio(1, norm)
    r = -part[:, x, None] * part[:, None, y]
    r += found.cross
    r *= inverse[:, x, None]
    r *= inverse[:, None, y]
    return ratio(found.sums, found.weight), norm, r


def _rescale(values: Array) -> Array:
    """Bring each column's largest value near 1, in place and exactly; return the old scale."""
    _, exponent = np.frexp(np.abs(values).max(axis=-1))
    np.ldexp(values, 1 - exponent[..., None], out=values)
    return np.asarray(np.ldexp(0.5, exponent))
