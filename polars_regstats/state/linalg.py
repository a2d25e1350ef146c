"""Products and triangular factors of stacks of tall matrices.

A stack has shape (groups, columns, rows), so that each column is contiguous.
"""

from __future__ import annotations

import numpy as np

from polars_regstats.state.arrays import Array, ratio

# Sums of squares outside this range have overflowed, or lost digits to underflow.
SMALLEST_SQUARES, LARGEST_SQUARES = 1e-280, 1e280

# OpenBLAS multiplies small matrices without packing them, which is several times faster.
_TILE_ROWS = 512
_TILE_COLUMNS = 40

# Cross-products lose the digits of the largest variance inflation: here, four at most.
_MOST_INFLATION = 1e4

# On so few values, extended precision takes about a millisecond.
_FEW_VALUES = 2**13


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


def out_of_range(squares: Array) -> Array:
    """Which sums of squares cannot be taken at their word; a 0 may be an underflow."""
    return ~((squares > SMALLEST_SQUARES) & (squares < LARGEST_SQUARES))


def products(left: Array, right: Array) -> Array:
    """The inner product of each column of one stack with each of another."""
    rows = left.shape[-1]
    if rows < 2 * _TILE_ROWS or left.shape[1] * right.shape[1] > _TILE_COLUMNS**2:
        return np.asarray(left @ right.mT)
    (left, left_rest), (right, right_rest) = _tiles(left, _TILE_ROWS), _tiles(right, _TILE_ROWS)
    return np.asarray((left @ right.mT).sum(axis=1) + left_rest @ right_rest.mT)


def gram(stack: Array) -> Array:
    """The inner products of a stack's columns with each other."""
    groups, width, _ = stack.shape
    if width > _TILE_COLUMNS:
        return np.asarray(stack @ stack.mT)
    # Operands of unequal shape keep NumPy from calling syrk, which is slow when narrow.
    out = np.empty((groups, width, width))
    out[:, 1:] = products(stack[:, 1:], stack)
    out[:, 0, 1:] = out[:, 1:, 0]
    out[:, 0, 0] = np.vecdot(stack[:, 0], stack[:, 0])
    return out


def condense(stack: Array) -> Array:
    """Matrices (groups, rows, columns) with the same inner products and no more rows than columns.

    Cholesky's factor is the fast way, and Householder's the accurate one, so each group
    takes the first only where it is well conditioned.
    """
    _, width, rows = stack.shape
    if rows < 4 * width:
        return householder(stack.mT)
    cross = gram(stack)
    squares = np.diagonal(cross, axis1=1, axis2=2)
    unsafe = out_of_range(squares)
    unsafe[unsafe] = stack[unsafe].any(axis=-1)
    scale = np.where(unsafe, 0, np.sqrt(squares))
    unit = np.nan_to_num(ratio(ratio(cross, scale[:, :, None]), scale[:, None, :]), copy=False)
    unit[:, range(width), range(width)] = 1
    ridged = unit + 1e-8 * np.eye(width)  # never singular
    inflation = np.abs(np.diagonal(np.linalg.inv(ridged), axis1=1, axis2=2)).max(axis=1)
    hard = unsafe.any(axis=1) | ~(inflation < _MOST_INFLATION)
    if hard.all():
        return householder(stack.mT)
    unit[hard] = np.eye(width)
    out: Array = np.linalg.cholesky(unit).mT * scale[:, None, :]
    if hard.any():
        out[hard] = householder(stack[hard].mT)
    return out


def householder(matrices: Array) -> Array:
    """Condense matrices (groups, rows, columns) by QR, in tiles that fit the cache."""
    groups, rows, width = matrices.shape
    if rows <= width:
        return matrices.copy()
    tile = max(2 * _TILE_ROWS, 16 * width)
    if rows < 2 * tile:
        return triangle(matrices)
    tiles, rest = _tiles(matrices.mT, tile)
    factors = triangle(tiles.mT).reshape(groups, -1, width)
    return householder(np.concatenate([factors, rest.mT], axis=1))


def triangle(matrices: Array) -> Array:
    """The R of each matrix's QR decomposition."""
    r = np.linalg.qr(matrices, mode="r")
    if 0 < matrices.size <= _FEW_VALUES:
        pivots = np.abs(np.diagonal(r, axis1=-2, axis2=-1))
        peaks = np.abs(r).max(axis=-2)[..., : pivots.shape[-1]]
        # Nearly dependent columns magnify the rounding; exactly dependent ones are dropped.
        if ((pivots < 1e-5 * peaks) & (pivots > 1e-12 * peaks)).any():
            return _extended_triangle(matrices)
    return np.asarray(r)


def _extended_triangle(matrices: Array) -> Array:
    """Householder's QR in the platform's longest float, which LAPACK does not offer."""
    peaks = np.abs(matrices).max(axis=-2, keepdims=True)
    work = ratio(matrices.astype(np.longdouble), peaks)
    steps = min(work.shape[-2:])
    for step in range(steps):
        rest = work[..., step:, step:]
        mirror = rest[..., :1].copy()
        mirror[..., :1, :] += np.copysign(np.sqrt(mirror.mT @ mirror), mirror[..., :1, :])
        rest -= mirror * ratio(2 * mirror.mT @ rest, mirror.mT @ mirror)
    return np.triu(work[..., :steps, :] * peaks).astype(float)


def _tiles(stack: Array, size: int) -> tuple[Array, Array]:
    """View a stack as (groups, tiles, columns, size), and the rows left over."""
    groups, width, rows = stack.shape
    count = rows // size
    whole = stack[..., : count * size].reshape(groups, width, count, size)
    return whole.swapaxes(1, 2), stack[..., count * size :]
