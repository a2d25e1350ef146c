"""Factor rows that have levels, without building their dense design.

Rows with the same levels form a *cell*. Within a cell the indicators are constant, so the rows
split into their deviations from the cell's mean, which touch no indicator, and one row for that
mean. Only those few rows are as wide as the design.
"""

from __future__ import annotations

import numpy as np

from polars_regstats.numeric.arrays import BLOCK_VALUES, Array, padded, ratio
from polars_regstats.numeric.linalg import condense, householder


def condense_with_levels(stack: Array, codes: Array) -> Array:
    """Condense a stack beside the indicators that `codes` (features, groups, rows) switch on."""
    groups, numeric, _ = stack.shape
    width = numeric + int(codes.max()) + 1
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

    within = condense(stack)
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
