"""Products and triangular factors of stacks of tall matrices.

A stack has shape (groups, columns, rows), so that each column is contiguous.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from polars_regstats.numeric.arrays import Array, ratio
from polars_regstats.numeric.tolerances import (
    LARGEST_SQUARES,
    LARGEST_VALUE,
    MOST_INFLATION,
    SMALLEST_SQUARES,
)

# NumPy holds the GIL through any product with under 500 results, however long its operands.
# A stack of tiles has more, and OpenBLAS also has faster kernels for small matrices.
_TILE_ROWS = 512
_TILE_RESULTS = 1024
_PANEL = 64
_LEAST_FOR_SYRK = 9
_LEAST_FOR_CHOLESKY = 2**13


def norms(array: Array, axis: int) -> Array:
    """Euclidean norms that neither overflow nor underflow."""
    array = np.moveaxis(array, axis, -1)
    squares = np.einsum("...i,...i->...", array, array)
    out: Array = np.sqrt(squares)
    unsafe = out_of_range(squares)
    if unsafe.any():
        peak = np.abs(array[unsafe]).max(axis=-1, initial=0)
        out[unsafe] = peak * np.linalg.norm(ratio(array[unsafe], peak[:, None]), axis=-1)
    return out


def cosines(vectors: Array, x: slice = np.s_[:], y: slice = np.s_[:]) -> Array:
    """The cosine between each `x` and each `y` vector of a stack; of centred ones, Pearson's r."""
    unit = ratio(vectors, norms(vectors, axis=2)[..., None])
    return np.asarray(unit[:, x] @ unit[:, y].mT)


def out_of_range(squares: Array) -> Array:
    """Which sums of squares cannot be taken at their word; a 0 may be an underflow."""
    return ~((squares > SMALLEST_SQUARES) & (squares < LARGEST_SQUARES))


def products(left: Array, right: Array) -> Array:
    """The inner product of each column of one stack with each of another."""
    return _by_tiles(lambda a, b: a @ b.mT, left, right, left.shape[1] * right.shape[1])


def sums_of_squares(stack: Array) -> Array:
    """The inner product of each column with itself."""
    return _by_tiles(np.vecdot, stack, stack, stack.shape[1])


def gram(stack: Array) -> Array:
    """The inner products of a stack's columns with each other."""
    groups, width, _ = stack.shape
    if width < 2 or (width >= _LEAST_FOR_SYRK and (stack.size < 2**16 or width > _most_for_gemm())):
        return products(stack, stack)
    # Operands of unequal shape keep NumPy from calling syrk, which is slow when narrow.
    out = np.empty((groups, width, width))
    out[:, 1:] = products(stack[:, 1:], stack)
    out[:, 0, 1:] = out[:, 1:, 0]
    out[:, 0, :1] = sums_of_squares(stack[:, :1])
    return out


@cache
def _most_for_gemm() -> int:
    """With AVX-512, OpenBLAS has a kernel for small products that is twice as fast as its syrk."""
    from threadpoolctl import threadpool_info

    kernels = {library.get("architecture") for library in threadpool_info()}
    return 32 if kernels & {"SkylakeX", "Cooperlake", "SapphireRapids"} else 0


def cholesky(cross: Array) -> tuple[Array, Array]:
    """The upper factor R of finite inner products, RᵀR = XᵀX, found for columns of norm 1.

    Also say which groups are too ill conditioned for that; their R is not to be used.
    """
    scale, diagonal = np.sqrt(cross.diagonal(0, 1, 2)), np.arange(cross.shape[1])
    inverse = ratio(1, scale)
    unit = cross * inverse[:, :, None]
    unit *= inverse[:, None, :]
    hard = _ill_conditioned(unit)
    unit[hard] = 0
    if hard.all():
        return unit, hard
    unit[:, diagonal, diagonal] = 1
    factor = np.linalg.cholesky(unit, upper=True)
    factor *= scale[:, None, :]
    return factor, hard


def semidefinite_cholesky(cross: Array, least_pivot: Array) -> Array:
    """Factor inner products of any rank, overwriting them. A column under `least_pivot` is 0.

    Where what is left of a column is that small, its row of R is 0.
    """
    size, r = cross.shape[1], np.zeros_like(cross)
    is_live = cross.diagonal(0, 1, 2) > least_pivot[:, None]
    cross *= is_live[:, None] & is_live[..., None]
    for start in range(0, size, _PANEL):
        stop = min(start + _PANEL, size)
        for j in range(start, stop):
            row = cross[:, j, j:] - (r[:, None, start:j, j] @ r[:, start:j, j:])[:, 0]
            r[:, j, j:] = ratio(row, np.sqrt(row[:, :1] * (row[:, :1] > least_pivot[:, None])))
        cross[:, stop:, stop:] -= r[:, start:stop, stop:].mT @ r[:, start:stop, stop:]
    return r


def _ill_conditioned(unit: Array) -> Array:
    """From cosines, whose diagonal this overwrites."""
    diagonal = np.arange(unit.shape[1])
    try:
        # If this has a factor, no eigenvalue is that small, and so no variance is that inflated.
        unit[:, diagonal, diagonal] = 1 - 1 / MOST_INFLATION
        return np.asarray(~np.isfinite(np.linalg.cholesky(unit, upper=True)[:, -1, -1]))
    except np.linalg.LinAlgError:
        if len(unit) == 1 and len(diagonal) > _TILE_ROWS:  # an inverse would cost as much as QR
            return np.ones(1, bool)
        unit[:, diagonal, diagonal] = 1 + 1e-8  # never singular
        inflation = np.abs(np.linalg.inv(unit)[:, diagonal, diagonal]).max(axis=1)
        return np.asarray(~(inflation < MOST_INFLATION))


def r_factor(matrices: Array) -> Array:
    """As `householder`, but where there is much to do, by Cholesky for those that allow it."""
    groups, rows, width = matrices.shape
    if rows <= width or groups * width**2 < _LEAST_FOR_CHOLESKY:
        return householder(matrices)
    cross = gram(matrices.mT)
    unsafe = are_unsafe(cross.diagonal(0, 1, 2), matrices.mT)
    return factor_of_gram(cross, unsafe, lambda hard: householder(matrices[hard]))


def factor_of_gram(cross: Array, unsafe: Array, by_qr: Callable[[Array], Array]) -> Array:
    """Cholesky's factor, which is fast; but for `unsafe` and ill conditioned groups, QR's."""
    cross[unsafe] = 0
    factor, ill_conditioned = cholesky(cross)
    if (hard := ill_conditioned | unsafe).any():
        factor[hard] = by_qr(hard)
    return factor


def are_unsafe(squares: Array, stack: Array) -> Array:
    """The groups of a stack in which some sum of `squares` overflowed, underflowed or was NaN."""
    unsafe = out_of_range(squares)
    if unsafe.any():
        unsafe[unsafe] = stack[unsafe].any(axis=-1)
    return np.asarray(unsafe.any(axis=1))


def householder(matrices: Array) -> Array:
    """Condense matrices (groups, rows, columns) by QR, in tiles that fit the cache."""
    groups, rows, width = matrices.shape
    if rows <= width:
        return matrices.copy()
    tile = max(2 * _TILE_ROWS, 16 * width)
    if rows < 2 * tile:
        return qr_r(matrices)
    tiles, rest = _tiles(matrices.mT, tile)
    factors = qr_r(tiles.mT).reshape(groups, -1, width)
    return householder(np.concatenate([factors, rest.mT], axis=1))


def qr_r(matrices: Array) -> Array:
    """The R of each matrix's QR decomposition."""
    return np.asarray(np.linalg.qr(matrices, mode="r"))


def clear_overflow(matrices: Array) -> Array:
    """Zero the columns that QR would overflow on, spreading NaN to the others; say which."""
    if matrices.min(initial=0) > -LARGEST_VALUE and matrices.max(initial=0) < LARGEST_VALUE:
        return np.zeros((len(matrices), matrices.shape[2]), bool)
    overflowed = np.asarray(~(np.abs(matrices) < LARGEST_VALUE).all(axis=1))
    matrices.mT[overflowed] = 0
    return overflowed


def _by_tiles(
    multiply: Callable[[Array, Array], Array], left: Array, right: Array, results: int
) -> Array:
    if left.shape[-1] < 4 * _TILE_ROWS or len(left) * results > _TILE_RESULTS:
        return multiply(left, right)
    (left, left_rest), (right, right_rest) = _tiles(left, _TILE_ROWS), _tiles(right, _TILE_ROWS)
    return np.asarray(multiply(left, right).sum(axis=1) + multiply(left_rest, right_rest))


def _tiles(stack: Array, size: int) -> tuple[Array, Array]:
    """View a stack as (groups, tiles, columns, size), and the rows left over."""
    groups, width, rows = stack.shape
    count = rows // size
    whole = stack[..., : count * size].reshape(groups, width, count, size)
    return whole.swapaxes(1, 2), stack[..., count * size :]
