"""Make a block safe to multiply, and sum its inner products.

What is missing is dropped, the anchors are subtracted, and the weights are applied.

- A *block* is some rows of one or more groups, laid out as (groups, rows). A *tile* is a stretch of
  those rows that fits the cache.
- An *anchor* is one of a column's own values, subtracted so that a large offset cancels. Anchors
  are (groups, columns, parts). The parts are up to `LIMBS` *limbs*, floats that sum to the value
  (only long integers need more than one), and then the worth of a step in a Decimal's digits.
- A *unit* is one value of an absorbed key (a fixed effect), within one group.
- A *gap* is a null or NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from functools import reduce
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

        `unit` (groups, rows) gives each row's unit, from whose anchor it is then measured.
        """
        self.block, self._unit = block, unit
        self.used = block.counted  # (groups, rows), or None for all
        self.blank = dict(block.infinite)  # by column: its own values that must become 0
        # A gap drops its whole row, except in a gappy column, where only that value becomes 0.
        for position, missing in block.missing.items():
            if position not in gappy:
                self.used = _both(self.used, ~missing)
            elif position in block.infinite:
                self.blank[position] = missing | block.infinite[position]
            else:
                self.blank[position] = missing

        # (groups, columns): whether a used row holds ±inf.
        self.infinite = np.zeros((block.shape[0], len(block.numbers.columns)), bool)
        for position, infinite in block.infinite.items():
            self.infinite[:, position] = _both(self.used, infinite).any(axis=-1)
        self.weights = None  # (groups, rows), 0 where unused
        if block.weights is not None and self.used is not None:
            self.weights = np.where(self.used, block.weights, 0)
            # An infinite weight spoils every column of its group; 1 keeps the sums finite.
            endless = np.isinf(self.weights)
            self.infinite |= endless.any(axis=-1, keepdims=True)
            self.weights[endless] = 1
        self.anchor = self._anchors(first) if anchor is None else anchor
        self.unit_anchor = self.anchor  # what is subtracted: by unit, or else by group
        if unit is not None and anchor is None:
            self.unit_anchor = self._by_unit(unit)

    @classmethod
    def whole(cls, block: Block, gappy: Container[int] = (), **options: Any) -> Prepared:
        """Prepare a block whose whole `matrix` is wanted, looking for NaN and inf if it has any."""
        prepared = cls(block, gappy, **options)
        if block.is_checked:
            return prepared
        # Any NaN or inf shows in the sum of its column, over all the groups laid end to end.
        columns = prepared.matrix.swapaxes(0, 1).reshape(1, prepared.matrix.shape[1], -1)
        if np.isfinite(products(columns[:, 1:], columns[:, :1])).all():  # column 0 is √w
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
        wanted_rows = max(_LEAST_TILE_ROWS, BLOCK_VALUES // 2 // columns)
        cache_lines = wanted_rows // 8 | 1  # a line holds 8 values, and `| 1` makes the count odd
        step = cache_lines * 8
        if groups > 1 or rows <= step:  # only one long group is worth cutting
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
        earlier = ratio(running[:, :-1], running[:, -1:])  # for each row j > 0, Σ_{i<j} wᵢ/Σw
        return np.asarray(2 * np.vecdot(self.weights[:, 1:], earlier))

    def _buffer(self, rows: int) -> Array:
        """Room for so many rows of each group, with the column of ones filled in."""
        groups, columns = self.infinite.shape
        buffer = np.empty((1 + columns, groups, rows))
        buffer[0] = 1
        return buffer

    def _fill(self, out: Array, rows: slice) -> Array:
        """Write some rows of the matrix into a buffer (1 + columns, groups, rows).

        `out[0]` is the column of ones. The result is a view of it as (groups, 1 + columns, rows).
        """
        self.block.measure(self.unit_anchor, rows, out[1:], self._unit)
        for position, blank in self.blank.items():
            out[1 + position, blank[:, rows]] = 0
        if self.used is not None:
            out[0] = 1  # the previous tile may have changed it
            out[:, ~self.used[:, rows]] = 0
        if self.weights is not None:
            out *= np.sqrt(self.weights[:, rows])
        return out.swapaxes(0, 1)

    def _anchors(self, first: bool) -> Anchor:
        """The median of three used values of each column, which one outlier cannot move.

        With `first`, all three are the first used row, or else the heaviest if that one is light.
        """
        block, numbers = self.block, self.block.numbers
        groups, columns = self.infinite.shape
        score = self.used if self.weights is None else self.weights  # how suitable each row is
        usual_rows, has_rows = _probes(score, block, first)
        values = np.zeros((columns, numbers.anchor_parts, groups, 3))  # in the three rows
        has_values = np.full((columns, 1, groups, 1), has_rows)
        for position, limbs in enumerate(numbers.columns):
            rows = usual_rows
            if position in self.blank:  # its own gaps must be avoided too
                is_known = ~self.blank[position]
                own_score = is_known if score is None else is_known * score  # 0 in its gaps
                rows, has_values[position] = _probes(own_score, block, first)
            for place, limb in enumerate(limbs):
                values[position, place] = limb[rows]
        # Each is (groups, columns, parts). A column with no value in a group is anchored at 0.
        a, b, c = np.where(has_values, values, 0).transpose(3, 2, 0, 1)
        anchor: Anchor = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))  # the median
        if numbers.anchor_parts > LIMBS:
            anchor[..., LIMBS] = numbers.units
        return anchor

    def _by_unit(self, unit: Array) -> Anchor:
        """A used value of each unit, so that a column which is constant within it is exactly 0.

        A column with gaps keeps its group's anchor, which is the one value that they all hold.
        `unit` is (groups, rows), and the result is (units, columns, parts).
        """
        block, count = self.block, int(unit.max()) + 1
        group_of_unit = np.zeros(count, int)
        if len(unit) > 1:  # with one group, the zeros are right
            group_of_unit[unit] = np.arange(len(unit))[:, None]
        rows = block.rows_at(np.arange(unit.shape[1])[None])  # each row's index in the columns
        used = np.s_[:] if self.used is None else self.used
        row_of_unit = np.full(count, -1)  # its last used row, if it has one
        row_of_unit[unit[used]] = rows[used]
        # Start from the group's anchor, which a unit with no used row keeps.
        anchor, present = self.anchor[group_of_unit], np.flatnonzero(row_of_unit >= 0)
        for position, limbs in enumerate(block.numbers.columns):
            if position in self.blank:
                continue
            for place, limb in enumerate(limbs):
                anchor[present, position, place] = limb[row_of_unit[present]]
        return anchor


def _both(first: Array | None, second: Array) -> Array:
    """The rows that two masks share; None marks all."""
    return second if first is None else first & second


def _probes(score: Array | None, block: Block, first: bool) -> tuple[Array, Array | bool]:
    """Three rows of each group with a good `score`, (groups, 3); and whether it has any.

    They are spread evenly. One that is unused, or has little weight, gives way to the best row.
    """
    width = block.shape[1]
    # The middle of each third of the rows.
    spread = np.array([[0, 0, 0] if first else [width // 6, width // 2, width * 5 // 6]])
    if score is None:
        return block.rows_at(spread), True
    best = score.argmax(axis=-1, keepdims=True)
    best_score = np.take_along_axis(score, best, axis=-1)
    is_good = score[:, spread[0]] > 0.1 * best_score  # over a tenth of the best
    return block.rows_at(np.where(is_good, spread, best)), best_score > 0


class Products(NamedTuple):
    """Weighted sums over the rows of each group, of values measured from their anchors."""

    weight: Array  # Σw, (groups, 1)
    sums: Array  # Σwx, (groups, columns)
    squares: Array  # Σwx², (groups, columns)
    cross: Array  # Σwxy, (groups, x, y)
    unsafe: Array  # (groups,): some squares overflowed, underflowed or were NaN

    @classmethod
    def of(cls, matrix: Array, targets: int = 0) -> Products:
        """Multiply the last `targets` columns with the others; with none, all with all.

        `matrix` is (groups, 1 + columns, rows). Its column 0 is √w, so the products with that are
        Σw and then each Σwx.
        """
        if targets:
            sums, squares = products(matrix, matrix[:, :1])[..., 0], sums_of_squares(matrix)
            cross = products(matrix[:, 1:-targets], matrix[:, -targets:])
        else:
            whole = gram(matrix)
            sums, cross = whole[..., 0], whole[:, 1:, 1:]
            squares = whole.diagonal(axis1=1, axis2=2)
        return cls(
            weight=sums[:, :1],
            sums=sums[:, 1:],
            squares=squares[:, 1:],
            cross=cross,
            unsafe=are_unsafe(squares, matrix),
        )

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
        by_field = zip(*parts, strict=True)
        return cls(*(reduce(np.add, values) for values in by_field))  # for `unsafe`, adding is "or"

    @property
    def gram(self) -> Array:
        """XᵀWX, where X has a column of ones first."""
        first = np.concatenate([self.weight, self.sums], axis=1)
        rest = np.concatenate([self.sums[..., None], self.cross], axis=2)
        return np.concatenate([first[:, None], rest], axis=1)
