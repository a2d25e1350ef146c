"""Make a block safe to multiply, and sum its inner products.

What is missing is dropped, the anchors are subtracted, and the weights are applied.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

import numpy as np

from polars_regstats.numeric.anchor import LIMBS, Anchor
from polars_regstats.numeric.arrays import BLOCK_VALUES, Array, ratio
from polars_regstats.numeric.linalg import are_unsafe, gram, products, sums_of_squares
from polars_regstats.scan.blocks import Block, cached

# On fewer, the threads spend their time passing the GIL between calls.
_LEAST_TILE_ROWS = 2**15


class Prepared:
    """The matrix √w·[1, X - anchor] of each group of a block, with 0 for what is not used.

    Its shape is (groups, 1 + columns, rows), so that each column is contiguous.
    """

    def __init__(
        self,
        block: Block,
        gappy: Container[int] = (),
        *,
        first: bool = False,
        anchor: Anchor | None = None,
        unit: Array | None = None,
    ) -> None:
        """A gap in a `gappy` column keeps its row; `first` anchors at the first complete row.

        If each row has a `unit`, it is measured from that unit's anchor.
        """
        self.block, self._unit = block, unit
        self.used = block.counted  # (groups, rows), or None for all
        self.blank = dict(block.infinite)  # by column: its own values that must become 0
        for position, missing in block.missing.items():
            if position in gappy:
                self.blank[position] = (
                    missing | block.infinite[position] if position in block.infinite else missing
                )
            else:
                self.used = _both(self.used, ~missing)

        self.infinite = np.zeros((block.shape[0], len(block.numbers.columns)), bool)
        for position, infinite in block.infinite.items():
            self.infinite[:, position] = _both(self.used, infinite).any(axis=-1)
        self.weights = None  # (groups, rows), 0 where unused
        if block.weights is not None and self.used is not None:
            self.weights = np.where(self.used, block.weights, 0)
            endless = np.isinf(self.weights)
            self.infinite |= endless.any(axis=-1, keepdims=True)
            self.weights[endless] = 1
        self.anchor = self._anchors(first) if anchor is None else anchor
        self.unit_anchor = (
            self.anchor if unit is None or anchor is not None else self._by_unit(unit)
        )

    @classmethod
    def whole(cls, block: Block, gappy: Container[int] = (), **options: Any) -> Prepared:
        """Prepare a block whose whole `matrix` is wanted, looking for NaN and inf if it has any."""
        prepared = cls(block, gappy, **options)
        if block.is_checked:
            return prepared
        flat = prepared.matrix.swapaxes(0, 1).reshape(1, prepared.matrix.shape[1], -1)
        if np.isfinite(products(flat[:, 1:], flat[:, :1])).all():
            return prepared
        return cls(block.checked(), gappy, **options)

    @cached
    def matrix(self) -> Array:
        """All the rows at once."""
        return self._fill(self._buffer(self.block.shape[1]), slice(None))

    @property
    def root(self) -> Array | None:
        """√w in each row, and 0 in those not used; None if it is 1 throughout."""
        return None if self.used is None else self.matrix[:, 0].copy()

    def tiles(self) -> Iterator[Array]:
        """The rows a few at a time, in one buffer that stays in the cache."""
        (groups, rows), columns = self.block.shape, self.infinite.shape[1]
        # An odd number of cache lines for each column: aligned, and no two in one set of the cache.
        step = (max(_LEAST_TILE_ROWS, BLOCK_VALUES // 2 // columns) // 8 | 1) * 8
        if groups > 1 or rows <= step:
            yield self.matrix
            return
        buffer = self._buffer(step)
        for start in range(0, rows, step):
            yield self._fill(buffer[..., : rows - start], slice(start, start + step))

    def sample(self, step: int) -> Array:
        """Every so many rows."""
        return self._fill(self._buffer(-(-self.block.shape[1] // step)), slice(0, None, step))

    @property
    def n(self) -> Array:
        """The rows used in each group."""
        return self.block.count(self.used)

    @property
    def cov_divisor(self) -> Array:
        """Σw - Σw²/Σw, as 2·Σ_{i<j} wᵢwⱼ/Σw: positive terms, which no huge weight can cancel."""
        if self.weights is None:
            return np.maximum(self.n - 1.0, 0)
        running = np.cumsum(self.weights, axis=-1)
        earlier = ratio(running[:, :-1], running[:, -1:])
        return np.asarray(2 * np.vecdot(self.weights[:, 1:], earlier))

    def _buffer(self, rows: int) -> Array:
        groups, columns = self.infinite.shape
        buffer = np.empty((1 + columns, groups, rows))
        buffer[0] = 1
        return buffer

    def _fill(self, out: Array, rows: slice) -> Array:
        self.block.measure(self.unit_anchor, rows, out[1:], self._unit)
        for position, blank in self.blank.items():
            out[1 + position, blank[:, rows]] = 0
        if self.used is not None:
            out[0] = 1
            out[:, ~self.used[:, rows]] = 0
        if self.weights is not None:
            out *= np.sqrt(self.weights[:, rows])
        return out.swapaxes(0, 1)

    def _anchors(self, first: bool) -> Anchor:
        """The median of three used values of each column, which one outlier cannot move."""
        block, numbers = self.block, self.block.numbers
        score = self.used if self.weights is None else self.weights
        shared = _probes(score, block, first)
        probed = np.zeros((len(numbers.columns), numbers.anchor_parts, block.shape[0], 3))
        found = np.full((len(probed), 1, block.shape[0], 1), shared[1])
        for position, limbs in enumerate(numbers.columns):
            rows = shared[0]
            if position in self.blank:
                live = ~self.blank[position]
                rows, found[position] = _probes(
                    live if score is None else live * score, block, first
                )
            for place, limb in enumerate(limbs):
                probed[position, place] = limb[rows]
        probed = np.where(found, probed, 0)
        a, b, c = probed.transpose(3, 2, 0, 1)
        anchor: Anchor = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
        if numbers.anchor_parts > LIMBS:
            anchor[..., LIMBS] = numbers.units
        return anchor

    def _by_unit(self, unit: Array) -> Anchor:
        """A used value of each unit, so that a column which is constant within it is exactly 0.

        A column with gaps keeps its group's anchor, which is the one value that they all hold.
        """
        block, count = self.block, int(unit.max()) + 1
        group, row = np.zeros(count, int), np.full(count, -1)
        if len(unit) > 1:
            group[unit] = np.arange(len(unit))[:, None]
        rows, used = (
            block.rows_at(np.arange(unit.shape[1])[None]),
            np.s_[:] if self.used is None else self.used,
        )
        row[unit[used]] = rows[used]
        anchor, found = self.anchor[group], np.flatnonzero(row >= 0)
        for position, limbs in enumerate(block.numbers.columns):
            for place, limb in enumerate(() if position in self.blank else limbs):
                anchor[found, position, place] = limb[row[found]]
        return anchor


def _both(first: Array | None, second: Array) -> Array:
    return second if first is None else first & second


def _probes(score: Array | None, block: Block, first: bool) -> tuple[Array, Array | bool]:
    """Three rows of each group with a good `score`, (groups, 3); and whether it has any."""
    width = block.shape[1]
    places = np.array([[0, 0, 0] if first else [width // 6, width // 2, width * 5 // 6]])
    if score is None:
        return block.rows_at(places), True
    best = score.argmax(axis=-1, keepdims=True)
    most = np.take_along_axis(score, best, axis=-1)
    return block.rows_at(np.where(score[:, places[0]] > 0.1 * most, places, best)), most > 0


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
