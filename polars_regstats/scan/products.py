"""Inner products of columns, and the short cut to them for rows that need no care."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from polars_regstats.numeric.arrays import BLOCK_VALUES, Array, padded
from polars_regstats.numeric.linalg import gram, out_of_range, products, sums_of_squares
from polars_regstats.scan.numbers import Numbers

# On fewer, the threads spend their time passing the GIL between calls.
_LEAST_ROWS = 2**14


class Products(NamedTuple):
    """Sums over the rows of each group, of a stack whose first column is √w."""

    weight: Array  # (groups, 1)
    sums: Array  # (groups, columns)
    squares: Array  # (groups, columns)
    cross: Array  # (groups, x, y)

    @classmethod
    def of(cls, stack: Array, targets: int) -> Products:
        """Multiply the last `targets` columns with the others; with none, all with all."""
        if not targets:
            cross = gram(stack)
            squares = np.diagonal(cross, axis1=1, axis2=2)
            return cls(cross[:, :1, 0], cross[:, 1:, 0], squares[:, 1:], cross[:, 1:, 1:])
        sums = products(stack, stack[:, :1])[..., 0]
        cross = products(stack[:, 1:-targets], stack[:, -targets:])
        return cls(sums[:, :1], sums[:, 1:], sums_of_squares(stack[:, 1:]), cross)

    @property
    def gram(self) -> Array:
        """All with all, √w first."""
        first = np.concatenate([self.weight, self.sums], axis=1)
        rest = np.concatenate([self.sums[..., None], self.cross], axis=2)
        return np.concatenate([first[:, None], rest], axis=1)


def plain_products(numbers: Numbers, targets: int) -> tuple[Array, Products] | None:
    """The anchor and the products of one unweighted group; None if its rows need a `Stack`.

    Nothing is checked on the way: NaN, inf and overflow all show in the sums of squares.
    """
    columns, rows = numbers.columns, len(numbers.columns[0])
    if numbers.weights is not None or numbers.upper or numbers.has_nulls:
        return None
    anchor = np.sort(np.array([c[rows // 6 :: rows // 3 + 1][:3] for c in columns], float), axis=1)
    anchor = anchor[:, anchor.shape[1] // 2]
    # An odd number of cache lines for each column: aligned, and no two in one set of the cache.
    step = (min(rows, max(_LEAST_ROWS, BLOCK_VALUES // 2 // len(columns))) // 8 + 1 | 1) * 8
    buffer, parts = np.empty((1 + len(columns), step)), []
    buffer[0] = 1
    for start in range(0, rows, step):
        stack = buffer[:, : rows - start]
        for column, origin, out in zip(columns, anchor, stack[1:], strict=True):
            np.subtract(column[start : start + step], origin, out=out)
        parts.append(Products.of(stack[None], targets))
        for place in np.flatnonzero(out_of_range(parts[-1].squares[0])):
            if stack[1 + place].any():
                return None
    total = Products(*(sum(rest, first) for first, *rest in zip(*parts, strict=True)))
    return padded(anchor[None, :, None], 1, len(columns), numbers.limbs), total
