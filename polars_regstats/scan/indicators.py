"""Factor rows that have levels, without building their dense design.

Rows with the same levels form a *cell*. Within a cell the indicators are constant, so the rows
split into their deviations from the cell's mean, which touch no indicator, and one row for that
mean. Only those few rows are as wide as the design.

A row's *code*, for a feature, is the position of its level's indicator among all the indicators, or
-1 for none. A *number* is a numeric feature. `Prepared.matrix` is (groups, 1 + variables, rows):
the column of ones and then the variables, all times √w. A *factor* is an R with RᵀR = XᵀWX.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, field

import numpy as np

from polars_regstats.numeric.arrays import BLOCK_VALUES, Array, padded
from polars_regstats.numeric.keyed import Within, by_group, paired, renumbered
from polars_regstats.numeric.linalg import householder
from polars_regstats.scan.blocks import Block
from polars_regstats.scan.prepared import Prepared


@dataclass(frozen=True)
class Coding:
    """Which of a fit's columns hold the positions of indicators, and what becomes of its gaps."""

    coded: list[int] = field(default_factory=list)
    gappy: Container[int] = ()  # the numbers whose gaps are a level
    gap: Callable[[int], int] = int  # the indicator of such a number's gaps

    def gaps(self, block: Block) -> dict[int, int]:
        """The indicator of each number that has gaps here, as a level."""
        return {column: self.gap(column) for column in block.missing if column in self.gappy}

    def codes(self, prepared: Prepared) -> Array:
        """Move the codes out of the matrix, as (features, groups, rows); -1 is no indicator."""
        block = prepared.block
        codes = [block.take(block.numbers.columns[column][0]) for column in self.coded]
        codes += [np.where(block.missing[c], gap, -1) for c, gap in self.gaps(block).items()]
        # A code is no quantity, so clear its column; the 1 steps past the ones.
        prepared.matrix[:, [1 + column for column in self.coded]] = 0
        found = np.array(codes, np.int16).reshape(-1, *block.shape)
        return found if prepared.used is None else np.where(prepared.used, found, np.int16(-1))


def with_indicators(rows: Array, codes: Array, width: int) -> Array:
    """Widen rows (groups, rows, columns) by the indicators that their `codes` switch on."""
    spare = 1 if len(codes) else 0  # a last column for the code -1, which is then cut off
    dense = padded(rows, *rows.shape[:2], width + spare)
    for feature in codes:
        column = np.where(feature < 0, width, rows.shape[2] + feature.astype(np.intp))
        # An indicator that is on equals the column of ones, which carries the row's weight.
        np.put_along_axis(dense, column[..., None], rows[..., :1], axis=2)
    return dense[..., :width]


def split_by_cell(prepared: Prepared, codes: Array) -> tuple[Array, Array]:
    """Centre the matrix in place, within the cells of its `codes` (features, groups, rows).

    Gives a row √Σw·[1, means] for each of each group's cells, and the codes of those cells.
    """
    stack = prepared.matrix
    groups, rows = prepared.block.shape
    # Start with a cell for each group, and split the cells by each feature in turn.
    cell = np.arange(groups).repeat(rows)
    count = groups
    for feature in codes:
        if count < len(cell):  # otherwise every row has a cell to itself
            distinct, cell = renumbered(paired(cell, feature.ravel() + 1))  # codes start at -1
            count = len(distinct)
    cells = Within(cell.reshape(groups, rows), count, prepared.root)
    means = np.c_[np.ones(count), cells.demean_stack(stack[:, 1:])]
    stack[:, 0] = 0  # the ones, less their mean
    # All the rows of a cell have the same codes, so any one of them gives the cell's.
    some_row = np.zeros(count, int)
    some_row[cell] = np.arange(len(cell))
    cell_codes = codes.reshape(len(codes), -1).T[some_row]  # (cells, features)
    cell_codes = by_group(cell_codes + 1, cells.group, groups) - 1  # so that padding is -1
    weighted = means * np.sqrt(cells.weight)[:, None]
    return by_group(weighted, cells.group, groups), np.moveaxis(cell_codes, 2, 0)


def beside_indicators(within: Array, means: Array, cell_codes: Array) -> Array:
    """Add the rows of the cells' means, with their indicators, to the factor of what is within.

    `means` is (groups, cells, numeric columns), and `cell_codes` (features, groups, cells).
    """
    groups, cells, numeric = means.shape
    width = numeric + int(cell_codes.max()) + 1
    r = padded(within, groups, within.shape[1], width)
    # Stack some cells under R and factor again: enough to repay the QR, but not all, for memory.
    step = max(4 * width, BLOCK_VALUES // (groups * width))
    for start in range(0, cells, step):
        some = slice(start, start + step)
        rows = with_indicators(means[:, some], cell_codes[:, :, some], width)
        r = householder(np.concatenate([r, rows], axis=1))
    return r
