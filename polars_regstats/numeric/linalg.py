"""Products and triangular factors of stacks of tall matrices.

A stack has shape (groups, columns, rows), so that each column is contiguous.

A *tile* is a range of a stack's rows. `cross` is a Gram matrix XᵀX for each group, (groups,
columns, columns), and `unit` means scaled to columns of norm 1. A group is *hard* if Cholesky's
method would lose too many digits on it, so that it needs QR. VIF is the variance inflation factor.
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
_PANEL = 64  # the columns that a blocked Cholesky factorisation takes at a time
_LEAST_FOR_SYRK = 9  # columns
_SMALL_STACK = 2**16  # values
_LEAST_FOR_CHOLESKY = 2**13  # entries of all the groups' Gram matrices


def norms(array: Array, axis: int) -> Array:
    """Euclidean norms that neither overflow nor underflow."""
    array = np.moveaxis(array, axis, -1)
    squares = np.einsum("...i,...i->...", array, array)
    out: Array = np.sqrt(squares)
    unsafe = out_of_range(squares)
    if unsafe.any():
        # ‖x‖ = m·‖x/m‖ for m = max|x|, and the squares of x/m are in range.
        peak = np.abs(array[unsafe]).max(axis=-1, initial=0)
        out[unsafe] = peak * np.linalg.norm(ratio(array[unsafe], peak[:, None]), axis=-1)
    return out


def cosines(vectors: Array, x: slice = np.s_[:], y: slice = np.s_[:]) -> Array:
    """The cosine between each `x` and each `y` vector of a stack; of centred ones, Pearson's r."""
    unit = ratio(vectors, norms(vectors, axis=2)[..., None])
    return np.asarray(unit[:, x] @ unit[:, y].mT)


def out_of_range(squares: Array) -> Array:
    """Which sums of squares may have overflowed or underflowed; that includes 0 and NaN."""
    return ~((squares > SMALLEST_SQUARES) & (squares < LARGEST_SQUARES))


def products(left: Array, right: Array) -> Array:
    """The inner product of each column of one stack with each of another."""
    results = left.shape[1] * right.shape[1]
    return _by_tiles(lambda a, b: a @ b.mT, left, right, results)


def sums_of_squares(stack: Array) -> Array:
    """The inner product of each column with itself."""
    return _by_tiles(np.vecdot, stack, stack, results=stack.shape[1])


def gram(stack: Array) -> Array:
    """The Gram matrix XᵀX of each group of a stack, (groups, columns, columns)."""
    groups, width, _ = stack.shape
    is_small = stack.size < _SMALL_STACK
    syrk_is_faster = width >= _LEAST_FOR_SYRK and (is_small or width > _most_for_gemm())
    if width < 2 or syrk_is_faster:
        return products(stack, stack)
    # For XᵀX, NumPy calls BLAS's symmetric product (syrk), which is slow for few columns. Leaving
    # a column out of one operand makes it call the general one (gemm). Symmetry gives the rest.
    out = np.empty((groups, width, width))
    out[:, 1:] = products(stack[:, 1:], stack)  # every row but the first
    out[:, 0, 1:] = out[:, 1:, 0]  # the first row mirrors the first column
    out[:, 0, :1] = sums_of_squares(stack[:, :1])  # the corner
    return out


@cache
def _most_for_gemm() -> int:
    """The most columns at which the general product still beats the symmetric one.

    With AVX-512, OpenBLAS has a kernel for small products that is twice as fast as its syrk.
    """
    from threadpoolctl import threadpool_info

    kernels = {library.get("architecture") for library in threadpool_info()}
    return 32 if kernels & {"SkylakeX", "Cooperlake", "SapphireRapids"} else 0


def cholesky(cross: Array) -> tuple[Array, Array]:
    """The upper factor R of finite inner products, RᵀR = XᵀX, found for columns of norm 1.

    Also say which groups are too ill conditioned for that; their R is not to be used.
    """
    diagonal = np.arange(cross.shape[1])
    scale = np.sqrt(cross.diagonal(axis1=1, axis2=2))  # the norm of each column
    # With D the diagonal matrix of the norms, factor C = D⁻¹XᵀXD⁻¹ as UᵀU; then R = UD.
    inverse = ratio(1, scale)
    unit = cross * inverse[:, :, None]
    unit *= inverse[:, None, :]
    hard = _ill_conditioned(unit)
    # NumPy raises if any one matrix fails, so a hard group gets the identity as a stand-in.
    unit[hard] = 0
    if hard.all():
        return unit, hard
    unit[:, diagonal, diagonal] = 1
    factor = np.linalg.cholesky(unit, upper=True)
    factor *= scale[:, None, :]
    return factor, hard


def semidefinite_cholesky(cross: Array, least_pivot: Array) -> Array:
    """A blocked Cholesky factorisation that allows a singular XᵀX, and overwrites it.

    A pivot is a column's residual sum of squares on those before it. Where that is no more than
    the group's `least_pivot`, the row of R is 0. A column that is so small to begin with is 0 too.
    """
    size = cross.shape[1]
    r = np.zeros_like(cross)
    is_live = cross.diagonal(axis1=1, axis2=2) > least_pivot[:, None]
    # Zero the row and the column of each column that is too small.
    cross *= is_live[:, None] & is_live[..., None]
    for start in range(0, size, _PANEL):
        stop = min(start + _PANEL, size)
        for j in range(start, stop):
            # Row j of XᵀX, less what this panel's earlier rows of R explain. It starts at the
            # pivot, and row j of R is row/√pivot; `ratio` gives 0 where that is not kept.
            row = cross[:, j, j:] - (r[:, None, start:j, j] @ r[:, start:j, j:])[:, 0]
            pivot = row[:, :1]
            is_kept = pivot > least_pivot[:, None]
            r[:, j, j:] = ratio(row, np.sqrt(pivot * is_kept))
        # The Schur complement: remove this panel's part from all the later columns at once.
        cross[:, stop:, stop:] -= r[:, start:stop, stop:].mT @ r[:, start:stop, stop:]
    return r


def _ill_conditioned(unit: Array) -> Array:
    """Which groups have a variance inflation factor of `MOST_INFLATION` or more.

    `unit` is C, the Gram matrix of columns of norm 1; its diagonal is overwritten. The VIFs are
    the diagonal of C⁻¹.
    """
    diagonal = np.arange(unit.shape[1])
    try:
        # If C - εI has a Cholesky factor, every eigenvalue of C is over ε, so no VIF reaches 1/ε.
        unit[:, diagonal, diagonal] = 1 - 1 / MOST_INFLATION
        last_pivot = np.linalg.cholesky(unit, upper=True)[:, -1, -1]
        return np.asarray(~np.isfinite(last_pivot))
    except np.linalg.LinAlgError:
        # Some group failed that test, and NumPy does not say which: compute the VIFs themselves.
        if len(unit) == 1 and len(diagonal) > _TILE_ROWS:  # an inverse would cost as much as QR
            return np.ones(1, bool)
        unit[:, diagonal, diagonal] = 1 + 1e-8  # never singular
        inflation = np.abs(np.linalg.inv(unit)[:, diagonal, diagonal]).max(axis=1)
        return np.asarray(~(inflation < MOST_INFLATION))


def r_factor(matrices: Array) -> Array:
    """An R with RᵀR = XᵀX for each matrix: by Cholesky for large jobs where it is safe, else QR."""
    groups, rows, width = matrices.shape
    if rows <= width or groups * width**2 < _LEAST_FOR_CHOLESKY:
        return householder(matrices)
    cross = gram(matrices.mT)
    unsafe = are_unsafe(cross.diagonal(axis1=1, axis2=2), matrices.mT)
    return factor_of_gram(cross, unsafe, lambda hard: householder(matrices[hard]))


def factor_of_gram(cross: Array, unsafe: Array, by_qr: Callable[[Array], Array]) -> Array:
    """Cholesky's factor, which is fast; but for `unsafe` and ill conditioned groups, QR's."""
    cross[unsafe] = 0  # keeps inf and NaN out of `cholesky`; QR redoes these groups
    factor, ill_conditioned = cholesky(cross)
    hard = ill_conditioned | unsafe
    if hard.any():
        factor[hard] = by_qr(hard)
    return factor


def are_unsafe(squares: Array, stack: Array) -> Array:
    """The groups of a stack in which some sum of `squares` overflowed, underflowed or was NaN."""
    unsafe = out_of_range(squares)
    if unsafe.any():
        unsafe[unsafe] = stack[unsafe].any(axis=-1)  # a column of zeros has not underflowed
    return np.asarray(unsafe.any(axis=1))


def householder(matrices: Array) -> Array:
    """Reduce matrices (groups, rows, columns) to at most `columns` rows with the same XᵀX.

    This is tall-skinny QR (TSQR): factor tiles that fit the cache, stack their Rs, and repeat.
    """
    groups, rows, width = matrices.shape
    if rows <= width:
        return matrices.copy()  # already short enough
    tile = max(2 * _TILE_ROWS, 16 * width)
    if rows < 2 * tile:
        return qr_r(matrices)
    tiles, rest = _tiles(matrices.mT, tile)
    factors = qr_r(tiles.mT).reshape(groups, -1, width)  # the tiles' Rs, one above the other
    return householder(np.concatenate([factors, rest.mT], axis=1))


def qr_r(matrices: Array) -> Array:
    """The R of each matrix's QR decomposition."""
    return np.asarray(np.linalg.qr(matrices, mode="r"))


def clear_overflow(matrices: Array) -> Array:
    """Zero the columns that would overflow in QR and spread NaN; mark them, (groups, columns)."""
    # The matrices are (groups, rows, columns). Usually every value is in range; a NaN is not.
    if matrices.min(initial=0) > -LARGEST_VALUE and matrices.max(initial=0) < LARGEST_VALUE:
        return np.zeros((len(matrices), matrices.shape[2]), bool)
    overflowed = np.asarray(~(np.abs(matrices) < LARGEST_VALUE).all(axis=1))
    matrices.mT[overflowed] = 0
    return overflowed


def _by_tiles(
    multiply: Callable[[Array, Array], Array], left: Array, right: Array, results: int
) -> Array:
    """Compute `multiply`, which sums over rows, tile by tile if it has few `results` a group."""
    # Tiles gain nothing on few rows, or where the results are already enough to free the GIL.
    if left.shape[-1] < 4 * _TILE_ROWS or len(left) * results > _TILE_RESULTS:
        return multiply(left, right)
    left_tiles, left_rest = _tiles(left, _TILE_ROWS)
    right_tiles, right_rest = _tiles(right, _TILE_ROWS)
    over_tiles = multiply(left_tiles, right_tiles).sum(axis=1)
    return np.asarray(over_tiles + multiply(left_rest, right_rest))


def _tiles(stack: Array, size: int) -> tuple[Array, Array]:
    """View a stack as (groups, tiles, columns, size), and the rows left over."""
    groups, width, rows = stack.shape
    count = rows // size
    whole = stack[..., : count * size].reshape(groups, width, count, size)
    return whole.swapaxes(1, 2), stack[..., count * size :]
