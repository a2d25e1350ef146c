"""The `Factor` of a block of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from polars_regstats.numeric.anchor import LIMBS
from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.linalg import cholesky, clear_overflow, householder
from polars_regstats.numeric.tolerances import LARGEST_VALUE
from polars_regstats.scan.blocks import Block
from polars_regstats.scan.indicators import beside_indicators, split_by_cell
from polars_regstats.scan.prepared import Prepared
from polars_regstats.scan.products import Products
from polars_regstats.state.factor import Factor


def factor_of(
    block: Block, coded: Sequence[int] = (), watch: Callable[[Block], None] = lambda _: None
) -> Factor:
    """Factor a block; the `coded` columns hold the position of each row's indicator.

    `watch` is shown the block once all its gaps are known.
    """
    if coded and len(pieces := block.pieces()) > 1:
        return reduce(Factor.merge, map(partial(factor_of, coded=coded, watch=watch), pieces))
    if coded:
        prepared = Prepared.whole(block)
        chol = _with_levels(prepared, coded)
    elif block.shape[1] < 4 * (1 + len(block.numbers.columns)):
        prepared = Prepared.whole(block)
        chol = _by_householder(prepared, slice(None))
    else:
        prepared = Prepared(block)
        if (found := Products.of_tiles(prepared)) is None:
            return factor_of(block.checked(), watch=watch)
        chol = _from_products(found, partial(_by_householder, prepared))
    watch(prepared.block)
    weights, log_weight = prepared.weights, np.zeros(len(chol))
    if weights is not None:
        log_weight = np.log(weights + (weights == 0)).sum(axis=-1)
    counts = block.count(block.valid), prepared.n, prepared.cov_divisor, log_weight
    return Factor(*counts, prepared.infinite, prepared.anchor, chol)


def _from_products(found: Products, by_householder: Callable[[Array], Array]) -> Array:
    """Cholesky's factor is the fast one, and Householder's the accurate one where that fails."""
    gram = found.gram
    gram[found.unsafe] = 0
    chol, ill_conditioned = cholesky(gram)
    if (hard := ill_conditioned | found.unsafe).any():
        chol[hard] = by_householder(hard)
    return chol


def _by_householder(prepared: Prepared, groups: Array | slice) -> Array:
    """QR of some groups. A column on which that overflows is zeroed, and counts as infinite."""
    factors = []
    for tile in prepared.tiles():
        rows = (tile if len(tile) == 1 else tile[groups]).mT
        factors.append(householder(rows))
        if not (np.abs(factors[-1]) < LARGEST_VALUE).all():
            prepared.infinite[groups] |= clear_overflow(rows)[:, 1:]
            factors[-1] = householder(rows)
    return householder(np.concatenate(factors, axis=1))


def _with_levels(prepared: Prepared, coded: Sequence[int]) -> Array:
    block, matrix = prepared.block, prepared.matrix
    codes = np.stack([block.take(block.numbers.columns[position][0]) for position in coded])
    if prepared.used is not None:
        codes *= prepared.used
    matrix[:, [1 + position for position in coded]] = 0
    prepared.anchor[:, coded, :LIMBS] = 0
    within, means, cell_codes = split_by_cell(matrix, codes)
    if within.shape[2] < 4 * within.shape[1]:
        return beside_indicators(householder(within.mT), means, cell_codes)
    chol = _from_products(Products.of(within), lambda hard: householder(within[hard].mT))
    return beside_indicators(chol, means, cell_codes)
