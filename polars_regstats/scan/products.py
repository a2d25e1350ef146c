"""The inner products of a block's columns, summed a tile at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.linalg import are_unsafe, gram, products, sums_of_squares
from polars_regstats.scan.prepared import Prepared


class Products(NamedTuple):
    """Weighted sums over the rows of each group, of values measured from their anchors."""

    weight: Array  # Σw, (groups, 1)
    sums: Array  # Σwx, (groups, columns)
    squares: Array  # Σwx², (groups, columns)
    cross: Array  # Σwxy, (groups, x, y)
    unsafe: Array  # (groups,): some squares overflowed, underflowed or were NaN

    @classmethod
    def of(cls, matrix: Array, targets: int = 0) -> Products:
        """Multiply the last `targets` columns with the others; with none, all with all."""
        if targets:
            sums, squares = products(matrix, matrix[:, :1])[..., 0], sums_of_squares(matrix)
            cross = products(matrix[:, 1:-targets], matrix[:, -targets:])
        else:
            whole = gram(matrix)
            sums, squares, cross = whole[..., 0], whole.diagonal(0, 1, 2), whole[:, 1:, 1:]
        return cls(sums[:, :1], sums[:, 1:], squares[:, 1:], cross, are_unsafe(squares, matrix))

    @classmethod
    def of_tiles(
        cls, prepared: Prepared, targets: int = 0, change: Callable[[Array], None] = lambda _: None
    ) -> Products | None:
        """The sum over all the tiles; None if the block must first be checked for NaN and inf.

        Those show in the sums of squares, so clean data is never searched for them. Each tile
        may first get a `change` in place.
        """
        parts = []
        for tile in prepared.tiles():
            change(tile)
            parts.append(cls.of(tile, targets))
            if parts[-1].unsafe.any() and not prepared.block.is_checked:
                return None
        return cls(*(sum(rest, first) for first, *rest in zip(*parts, strict=True)))

    @property
    def gram(self) -> Array:
        """XᵀWX, where X has a column of ones first."""
        first = np.concatenate([self.weight, self.sums], axis=1)
        rest = np.concatenate([self.sums[..., None], self.cross], axis=2)
        return np.concatenate([first[:, None], rest], axis=1)
