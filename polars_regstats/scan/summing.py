"""The `PairSums` of a block of rows."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

import numpy as np

from polars_regstats.formulas import centred, pearson_r
from polars_regstats.numeric.arrays import Array, chunks, nonzero, ratio
from polars_regstats.numeric.linalg import out_of_range, products, sums_of_squares
from polars_regstats.numeric.tolerances import MOST_CANCELLED
from polars_regstats.scan.blocks import Block
from polars_regstats.scan.prepared import Prepared
from polars_regstats.scan.products import Products
from polars_regstats.state.pair_sums import PairSums, sides

# With fewer rows, or a larger share that are incomplete, it does not repay to take those apart.
_LEAST_TO_SPLIT, _MOST_INCOMPLETE = 2**13, 0.4


def pair_sums_of(block: Block, targets: int, *, pairwise: bool) -> PairSums:
    """Sum a block, whose last `targets` columns are y; with none, all are both x and y."""
    found = _pairwise(block, targets) if pairwise and block.missing else _listwise(block, targets)
    return pair_sums_of(block.checked(), targets, pairwise=pairwise) if found is None else found


def _listwise(block: Block, targets: int) -> PairSums | None:
    """The sums of the complete rows; None if the block must first be checked for NaN and inf."""
    prepared = Prepared(block)
    if (found := Products.of_tiles(prepared, targets)) is None:
        return None
    shift, scale = np.zeros_like(found.sums), np.ones_like(found.sums)
    about_mean = centred(found.squares, found.sums, ratio(found.sums, found.weight))
    if found.unsafe.any() or (about_mean < MOST_CANCELLED * found.squares).any():
        # The two-pass method: bring the values near 1, centre them, and multiply again.
        root, values = prepared.matrix[:, :1], prepared.matrix[:, 1:]
        scale = _rescale(values)
        shift = ratio(products(values, root)[..., 0], found.weight)
        values -= shift[..., None] * root
        found = Products.of(prepared.matrix, targets)

    x, y = sides(found.sums.shape[1], targets)
    mean = ratio(found.sums, found.weight)
    norm = np.sqrt(centred(found.squares, found.sums, mean))
    s_xy = centred(found.cross, found.sums[:, x, None], mean[:, None, y])
    r = pearson_r(s_xy, nonzero(norm[:, x, None]), nonzero(norm[:, None, y]))
    norm = np.where(prepared.infinite, np.nan, norm * scale)
    totals = prepared.n, found.weight[:, 0], prepared.cov_divisor
    return PairSums.of_complete(totals, (prepared.anchor, (shift + mean) * scale, norm), targets, r)


def _pairwise(block: Block, targets: int) -> PairSums | None:
    """Where gaps are few, the complete rows take plain products, and the others masked ones."""
    incomplete = reduce(np.logical_or, block.missing.values())
    are_many = np.count_nonzero(incomplete) > _MOST_INCOMPLETE * incomplete.size
    if are_many or block.shape[0] > 1 or block.shape[1] < _LEAST_TO_SPLIT:
        return reduce(PairSums.merge, (_with_gaps(piece, targets) for piece in block.pieces()))
    complete, last = _listwise(block, targets), len(block.numbers.columns) - 1
    if targets == 1 and last in block.missing:  # without the target, a row is in no pair
        incomplete = incomplete & ~block.missing[last]
    if block.valid is not None:
        incomplete = incomplete & block.valid
    if complete is None or not incomplete.any():
        return complete
    rest = replace(block, rows=block.rows_at(np.flatnonzero(incomplete)[None]), valid=None)
    return complete.merge(_with_gaps(rest, targets))


def _with_gaps(block: Block, targets: int) -> PairSums:
    """Sum by masked products, and then again, alone, each pair that those leave too few digits."""
    prepared = Prepared.whole(block, gappy=range(len(block.numbers.columns)))
    x, y = sides(len(block.numbers.columns), targets)
    sums, doubtful = _masked(prepared, x, y)
    group, first, second = np.nonzero(doubtful)
    for chunk in chunks(len(group), 3 * block.shape[1]) if len(group) else ():
        where = group[chunk], first[chunk], second[chunk]
        alone = prepared.block.pairs(where[0], where[1], where[2] + y.start)
        sums.put_pairs(where, pair_sums_of(alone, 1, pairwise=False))
    return sums


def _masked(prepared: Prepared, x: slice, y: slice) -> tuple[PairSums, Array]:
    """With a mask M of the values present, n = MᵀM, Σx = XᵀM, Σx² = (X²)ᵀM and Σxy = XᵀX."""
    root, values = prepared.matrix[:, :1], prepared.matrix[:, 1:]
    present = np.ones_like(values, bool)
    for position, missing in prepared.block.missing.items():
        np.logical_not(missing, out=present[:, position])
    mask = (present if prepared.used is None else present & prepared.used[:, None]).astype(float)
    scale = np.ones(values.shape[:2])
    hard = out_of_range(sums_of_squares(values))
    if hard.any() and values[hard].any():
        scale = _rescale(values)
    squared = values * values
    # Beside a huge value that the pair lacks, the others' squares may have underflowed.
    faint = prepared.infinite | (np.count_nonzero(squared == 0) > np.count_nonzero(values == 0))
    doubtful = faint[:, x, None] | faint[:, None, y]

    n = products(mask[:, x], mask[:, y])
    weight, cov_divisor, rooted = n, np.maximum(n - 1, 0), mask
    if prepared.weights is not None:
        rooted = mask * root
        weight = products(rooted[:, x], rooted[:, y])
        peak = prepared.weights.max(axis=-1)[:, None, None]
        shares = mask * ratio(prepared.weights[:, None], peak)
        w_squared = products(shares[:, x], shares[:, y])
        cov_divisor = np.where(n > 1, weight - w_squared * peak * ratio(peak, weight), 0)
        doubtful |= (n > 1) & (out_of_range(w_squared) | (cov_divisor < MOST_CANCELLED * weight))

    x_sums, x_squares = products(values[:, x], rooted[:, y]), products(squared[:, x], mask[:, y])
    y_sums = x_sums.mT if x == y else products(rooted[:, x], values[:, y])
    y_squares = x_squares.mT if x == y else products(mask[:, x], squared[:, y])
    margins, norms = [], []
    for sums, squares, side in (
        (x_sums, x_squares, np.s_[:, x, None]),
        (y_sums, y_squares, np.s_[:, None, y]),
    ):
        mean = ratio(sums, weight)
        about_mean = centred(squares, sums, mean)
        doubtful |= (n > 1) & (squares > 0) & out_of_range(squares)
        doubtful |= (n > 0) & (about_mean < MOST_CANCELLED * squares)
        norms.append(np.sqrt(np.maximum(about_mean, 0)))
        margins += [prepared.anchor[side], mean * scale[side], norms[-1] * scale[side]]
    s_xy = centred(products(values[:, x], values[:, y]), x_sums, mean)
    r = pearson_r(s_xy, *map(nonzero, norms))
    return PairSums(n.astype(np.int64), weight, cov_divisor, *margins, r), doubtful  # type: ignore[call-arg]


def _rescale(values: Array) -> Array:
    """Bring each column's largest value near 1, in place and exactly; return the old scale."""
    _, exponent = np.frexp(np.abs(values).max(axis=-1))
    np.ldexp(values, 1 - exponent[..., None], out=values)
    return np.asarray(np.ldexp(0.5, exponent))
