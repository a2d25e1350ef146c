"""The `Factor` of a block of rows."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import partial, reduce

import numpy as np

from polars_regstats.numeric.anchor import LIMBS
from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.linalg import (
    cholesky,
    clear_overflow,
    condensed,
    factor_of_gram,
    householder,
)
from polars_regstats.numeric.tolerances import LARGEST_VALUE
from polars_regstats.scan.blocks import Block
from polars_regstats.scan.collinear import Residuals
from polars_regstats.scan.indicators import Coding, beside_indicators, split_by_cell
from polars_regstats.scan.prepared import Prepared
from polars_regstats.scan.products import Products
from polars_regstats.state.factor import Factor

_NUMBERS = Coding()


def factor_of(
    block: Block, coding: Coding = _NUMBERS, watch: Callable[[Block], None] = lambda _: None
) -> Factor:
    """Factor a block; `watch` is shown it once all its gaps are known."""
    block = block.checked() if coding.gappy and not block.is_checked else block
    gaps = coding.gaps(block)
    if (coding.coded or gaps) and len(pieces := block.pieces()) > 1:
        return reduce(Factor.merge, (factor_of(piece, coding, watch) for piece in pieces))
    if coding.coded or gaps:
        prepared = Prepared.whole(block, coding.gappy)
        chol = _with_levels(prepared, coding)
    elif block.shape[1] < 4 * (1 + len(block.numbers.columns)):
        prepared = Prepared.whole(block)
        chol = _of_few_rows(prepared)
    else:
        prepared = Prepared(block)
        if (found := _of_many_rows(prepared)) is None:
            return factor_of(block.checked(), watch=watch)
        chol = found
    return as_factor(prepared, chol, coding, watch)


def as_factor(
    prepared: Prepared, chol: Array, coding: Coding, watch: Callable[[Block], None]
) -> Factor:
    """A block's R, with its counts."""
    block, gaps = prepared.block, coding.gaps(prepared.block)
    watch(block)
    weights, log_weight = prepared.weights, np.zeros(len(chol))
    if weights is not None:
        log_weight = np.log(weights + (weights == 0)).sum(axis=-1)
    counts = block.count(block.valid), prepared.n, prepared.cov_divisor, log_weight
    gap_column = np.zeros(prepared.infinite.shape, np.int16)
    gap_column[:, list(gaps)] = [1 + gap_column.shape[1] + gap for gap in gaps.values()]
    return Factor(*counts, prepared.infinite, prepared.anchor, chol, gap_column)


def _of_few_rows(prepared: Prepared) -> Array:
    rows = prepared.matrix.mT
    prepared.infinite |= clear_overflow(rows)[:, 1:]
    return rows if prepared.block.will_merge else condensed(rows)


def _of_many_rows(prepared: Prepared) -> Array | None:
    """None if the block must first be checked for NaN and inf."""
    if residuals := Residuals.of(prepared):
        found = Products.of_tiles(copy(prepared), change=residuals.substitute)
        if found is not None and not found.unsafe.any():
            gram = found.gram
            residuals.steady(gram)
            chol, hard = cholesky(gram)
            return _by_householder(prepared, hard) if hard.any() else residuals.restored(chol)
    if (found := Products.of_tiles(prepared)) is None:
        return None
    return factor_of_gram(found.gram, found.unsafe, partial(_by_householder, prepared))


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


def _with_levels(prepared: Prepared, coding: Coding) -> Array:
    means, cell_codes = split_by_cell(prepared, coding.codes(prepared))
    prepared.anchor[:, coding.coded, :LIMBS] = 0
    return beside_indicators(factor_of_stack(prepared.matrix), means, cell_codes)


def factor_of_stack(stack: Array) -> Array:
    """The R of a stack that is all at hand, and finite."""
    if stack.shape[2] < 4 * stack.shape[1]:
        return householder(stack.mT)
    found = Products.of(stack)
    return factor_of_gram(found.gram, found.unsafe, lambda hard: householder(stack[hard].mT))
