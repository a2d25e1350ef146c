"""Factor rows that have levels, without building their dense design.

Rows with the same levels form a *cell*. Within a cell the indicators are constant, so the rows
split into their deviations from the cell's mean, which touch no indicator, and one row for that
mean. Only those few rows are as wide as the design.
"""

from __future__ import annotations

import numpy as np

from polars_regstats.numeric.arrays import BLOCK_VALUES, Array, padded, ratio
from polars_regstats.numeric.linalg import householder


def split_by_cell(stack: Array, codes: Array) -> tuple[Array, Array, Array]:
    """Centre a stack in place, within the cells of its `codes` (features, groups, rows).

    Gives that stack, a row √Σw·[1, means] for each cell, and each cell's codes.
    """
    groups, numeric, _ = stack.shape
    cell, cell_codes = _cells(codes)
    cells = cell_codes.shape[2]
    flat = (cell + cells * np.arange(groups)[:, None]).ravel()

    root = stack[:, 0].copy()
    means = np.empty((groups, cells, numeric))
    for position in range(numeric):
        column = stack[:, position]
        sums = np.bincount(flat, (column * root).ravel(), groups * cells)
        if position == 0:
            weight = sums
        mean = ratio(sums, weight)
        column -= mean[flat].reshape(root.shape) * root
        # A second round recovers what summing in order has rounded away.
        correction = ratio(np.bincount(flat, (column * root).ravel(), groups * cells), weight)
        column -= correction[flat].reshape(root.shape) * root
        means[..., position] = ((mean + correction) * np.sqrt(weight)).reshape(groups, cells)
    return stack, means, cell_codes


def beside_indicators(within: Array, means: Array, cell_codes: Array) -> Array:
    """Add the rows of the cells' means, with their indicators, to the factor of what is within."""
    groups, cells, numeric = means.shape
    width = numeric + int(cell_codes.max()) + 1
    r = padded(within, groups, within.shape[1], width)
    step = max(4 * width, BLOCK_VALUES // (groups * width))
    for start in range(0, cells, step):
        part = means[:, start : start + step]
        rows = padded(part, groups, part.shape[1], width)
        for feature in cell_codes[:, :, start : start + step]:
            np.put_along_axis(rows, numeric + feature[..., None], part[..., :1], axis=2)
        r = householder(np.concatenate([r, rows], axis=1))
    return r


def _cells(codes: Array) -> tuple[Array, Array]:
    """Number the cells of each group; give each row's cell, and each cell's codes."""
    order = np.lexsort(codes)
    ordered = np.take_along_axis(codes, order[None], axis=-1)
    first = np.ones(order.shape, bool)
    first[:, 1:] = (ordered[..., 1:] != ordered[..., :-1]).any(axis=0)
    number = np.cumsum(first, axis=1) - 1
    cell = np.empty_like(number)
    np.put_along_axis(cell, order, number, axis=1)
    cell_codes = np.zeros((*codes.shape[:2], number.max() + 1), np.intp)
    cell_codes[:, np.nonzero(first)[0], number[first]] = ordered[:, first]
    return cell, cell_codes
