"""Make a block safe to multiply: drop what is missing, remove the offset, apply the weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.numeric.linalg import products
from polars_regstats.scan.blocks import Block


@dataclass(frozen=True)
class Stack:
    """A block's rows, each column less its *anchor*, times √w; unused values are 0.

    The anchor is one of the values used, so an offset cancels exactly and a constant
    column is exactly 0.
    """

    matrix: Array  # (groups, 1 + columns, rows); the first column is √w
    anchor: Array  # (groups, columns, limbs)
    infinite: Array  # (groups, columns); the infinite values themselves are 0 in the matrix
    used: Array | None  # (groups, rows), or None for all
    missing: Array | None  # (columns, groups, rows), or None for none
    weights: Array | None  # (groups, rows), 0 where unused

    @classmethod
    def of(cls, block: Block, *, pairwise: bool = False, first: bool = False) -> Stack:
        """Prepare a block; `first` anchors each group at its first complete row."""
        numbers, used = block.numbers, block.valid
        matrix = np.empty((1 + len(numbers.columns), *block.shape))
        root, values = matrix[0], block.gather(numbers.columns, out=matrix[1:])
        root.fill(1)
        weights = None
        if numbers.weights is not None:
            weights = block.gather([numbers.weights])[0]
            used = _both(used, weights > 0)

        missing, infinite = None, np.zeros(values.shape[:2], bool)
        flat = matrix.reshape(1, len(matrix), -1)
        clean = not numbers.has_nulls and np.isfinite(products(flat[:, 1:], flat[:, :1])).all()
        if not clean:
            missing = np.isnan(values)
            if used is not None:
                missing &= used
            if not pairwise:
                used = _both(used, np.asarray(~missing.any(axis=0)))
            finite = np.isfinite(values)
            if np.count_nonzero(finite) + np.count_nonzero(missing) < finite.size:
                infinite |= _both(used, np.isinf(values)).any(axis=-1)
            _blank(values, finite)
        if weights is not None:
            assert used is not None
            _blank(weights, used)
            endless = np.isinf(weights)
            infinite |= endless.any(axis=-1)
            weights[endless] = 1

        live = _both(used, finite) if pairwise and not clean else used
        probes = _probes(live if weights is None else live * weights, block.shape, first=first)
        anchor = np.zeros((*values.shape[:2], numbers.limbs))
        anchor[..., 0] = _centre(values, probes)
        for position, limbs in numbers.upper.items():
            upper = np.nan_to_num(block.gather(limbs), copy=False)
            own = probes[position] if len(probes) > 1 else probes[0]
            anchor[position, :, 1 : 1 + len(limbs)] = _centre(upper, own[None]).T
            values[position] += upper[::-1].sum(axis=0)

        if live is not None:
            _blank(values, live)
        if weights is not None:
            values *= np.sqrt(weights, out=root)
        elif used is not None:
            root[...] = used
        return cls(matrix.swapaxes(0, 1), anchor.swapaxes(0, 1), infinite.T, used, missing, weights)

    @property
    def n(self) -> Array:
        """The rows used in each group."""
        groups, _, rows = self.matrix.shape
        if self.used is None:
            return np.full(groups, rows)
        return np.asarray(self.used.sum(axis=-1))

    @property
    def cov_divisor(self) -> Array:
        """Σw - Σw²/Σw, as a sum of positive terms, which one huge weight cannot cancel."""
        if self.weights is None:
            return np.maximum(self.n - 1.0, 0)
        running = np.cumsum(self.weights, axis=-1)
        earlier = ratio(running[:, :-1], running[:, -1:])
        return np.asarray(2 * np.vecdot(self.weights[:, 1:], earlier))


def _both(first: Array | None, second: Array) -> Array:
    return second if first is None else first & second


def _blank(values: Array, keep: Array) -> None:
    """Zero in place, without a branch; multiplying the bits also clears NaN and inf."""
    bits = values.view(np.int64)
    bits *= keep


def _probes(score: Array | None, shape: tuple[int, ...], *, first: bool) -> Array:
    """Three rows of each group that score well, (columns or 1, groups, 3)."""
    spread = np.array([[[shape[1] // 6, shape[1] // 2, shape[1] * 5 // 6]]])
    if score is None:
        return np.zeros_like(spread) if first else spread
    score = score.reshape(-1, *shape)
    best: Array = score.argmax(axis=-1, keepdims=True)
    if first:
        return best.repeat(3, axis=-1)
    good = score[..., spread.ravel()] > 0.1 * np.take_along_axis(score, best, axis=-1)
    return np.where(good, spread, best)


def _centre(values: Array, probes: Array) -> Array:
    """Subtract and return the median of the probed rows, which one outlier cannot move."""
    a, b, c = np.moveaxis(np.take_along_axis(values, probes, axis=-1), -1, 0)
    anchor = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    values -= anchor[..., None]
    return np.asarray(anchor)
