"""The pass of correlations and covariances: each block of rows becomes `PairSums`.

- A *block* is some rows of one or more groups. Its `Prepared.matrix` is √w·[1, X - anchor], as
  (groups, 1 + columns, rows), where a column's *anchor* is one of its own values.
- A `Tile` is a rectangle of the result: a slice of x columns by a slice of y columns.
- A *gap* is a null or NaN. *Listwise* sums use the rows with no gap; *pairwise* ones use, for each
  pair, the rows that have both.
- A block is *checked* once its values are to be searched for NaN and inf.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations_with_replacement, starmap

import numpy as np
import polars as pl

from polars_regstats.formulas import centred
from polars_regstats.numeric.arrays import BLOCK_VALUES, Array, chunks, correlation, ratio
from polars_regstats.numeric.linalg import out_of_range, products, sums_of_squares
from polars_regstats.numeric.tolerances import MOST_CANCELLED
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.scan.blocks import Block, even_cuts
from polars_regstats.scan.passes import Reduction, Results, Source, StreamingPass
from polars_regstats.scan.prepared import Prepared, Products
from polars_regstats.state.pair_sums import Correlations, Pairs, PairSums, Tile, sides

# Against a target the columns do not meet, so they go in panels that stay in the cache:
# of so many columns, or more if they are short.
_PANEL = 24
# With gaps, each pair has ten sums and more temporaries, so a huge matrix goes in tiles.
_TILE = 1500

# Summing the complete rows apart from the others repays only with many rows, mostly complete.
_LEAST_TO_SPLIT, _MOST_INCOMPLETE = 2**13, 0.4
# Columns are multiplied where they lie if their means are within so many deviations of 0.
_FAR = 30


def pairs(job: Job) -> StreamingPass[Pairs]:
    """The sums of each pair."""
    return _summed(job, lambda found: found)


def pearson(job: Job) -> StreamingPass[Correlations]:
    """Pearson's r of each pair."""
    return _summed(job, lambda found: found.pearson(job.min_samples))


def _summed(job: Job, then: Callable[[Pairs], Source]) -> StreamingPass[Source]:
    job = job.with_listwise_targets() if job.targets else job
    tiles, reductions = pair_reductions(job, job.columns)

    def combine(results: Results) -> tuple[pl.DataFrame, Source]:
        keys, _ = results[0]  # every tile has the same groups
        states = [state for _, state in results]
        is_symmetric = not job.targets
        return keys, then(Pairs(tiles, states, is_symmetric))

    return StreamingPass(job, reductions, combine)


def pair_reductions(
    job: Job, columns: Sequence[Column]
) -> tuple[list[Tile], list[Reduction[PairSums]]]:
    """The tiles of a matrix of some columns, and the reduction of each."""
    pairwise, across = job.nulls in ("pairwise", "level"), job.targets or columns
    own_sums = 4 if job.targets else 0  # beside a few targets, each column's own sums count too
    size = len(columns) * (len(across) + own_sums)  # of one group's state

    def cuts(most: int) -> list[slice]:
        return [slice(*cut) for cut in even_cuts(0, len(columns), most)]

    def reduction(tile: Tile) -> Reduction[PairSums]:
        # A tile on the diagonal pairs its x columns with themselves, so it needs no others.
        others = across[tile.y] if job.targets or tile.x != tile.y else ()
        summarise = partial(pair_sums_of, targets=len(others), pairwise=pairwise)
        of_factor = partial(PairSums.of_factor, targets=len(others))
        return Reduction(
            (*columns[tile.x], *others), job.cell_keys, summarise, of_factor, lambda: size
        )

    if job.targets:
        # A lazy query's length is unknown, so take it to be long.
        rows = len(job.frame) if isinstance(job.frame, pl.DataFrame) else BLOCK_VALUES
        panel = max(_PANEL, min(BLOCK_VALUES // max(rows, 1), 8 * _PANEL), len(across))
        tiles = [Tile(x, slice(len(across))) for x in cuts(panel)]
    else:
        # The matrix is symmetric, so only the tiles on and above its diagonal are summed.
        sides = cuts(_TILE if pairwise else len(columns))
        tiles = list(starmap(Tile, combinations_with_replacement(sides, 2)))
    return tiles, list(map(reduction, tiles))


def pair_sums_of(block: Block, targets: int, *, pairwise: bool) -> PairSums:
    """Sum a block, whose last `targets` columns are y; with none, all are both x and y."""
    found = _pairwise(block, targets) if pairwise and block.missing else _listwise(block, targets)
    if found is None:  # the sums show NaN or inf, so find those and begin again
        return pair_sums_of(block.checked(), targets, pairwise=pairwise)
    return found


def _listwise(block: Block, targets: int) -> PairSums | None:
    """The sums of the complete rows; None if the block must first be checked for NaN and inf."""
    prepared = Prepared(block)
    found = _without_a_copy(prepared) if targets == 1 else None
    if found is None and (found := Products.of_tiles(prepared, targets)) is None:
        return None
    # (groups, columns). The sums are of (x - anchor)/scale - shift.
    shift, scale = np.zeros_like(found.sums), np.ones_like(found.sums)
    # Σw(x - mean)²
    about_mean = centred(found.squares, found.sums, ratio(found.sums, found.weight))
    if found.unsafe.any() or (about_mean < MOST_CANCELLED * found.squares).any():
        # The two-pass method: bring the values near 1, centre them, and multiply again.
        root, values = prepared.matrix[:, :1], prepared.matrix[:, 1:]
        # `root` is √w. The shift is each column's weighted mean, Σwx/Σw.
        scale = _rescale(values)
        shift = ratio(products(values, root)[..., 0], found.weight)
        values -= shift[..., None] * root
        found = Products.of(prepared.matrix, targets)

    x, y = sides(found.sums.shape[1], targets)
    mean = ratio(found.sums, found.weight)
    norm = np.sqrt(centred(found.squares, found.sums, mean))
    s_xy = centred(found.cross, found.sums[:, x, None], mean[:, None, y])  # (groups, x, y)
    r = correlation(s_xy, norm[:, x, None], norm[:, None, y])
    norm = np.where(prepared.infinite, np.nan, norm * scale)
    totals = prepared.n, found.weight[:, 0], prepared.cov_divisor
    margins = prepared.anchor, (shift + mean) * scale, norm  # the mean is from the anchor
    return PairSums.of_complete(totals, margins, targets, r)


def _without_a_copy(prepared: Prepared) -> Products | None:
    """The products of a few Float64 columns with the last, from dot products where they lie.

    Those are sums from 0, which are then moved to the anchors: Σ(x - a)(y - b) = Σxy - aΣy -
    bΣ(x - a). None where a mean is so far from 0 that this would lose digits.
    """
    block, n = prepared.block, prepared.block.shape[1]
    columns = block.numbers.columns
    # The rows must be consecutive, with no weights, gaps or infinite values.
    if not isinstance(block.rows, slice) or prepared.used is not None or prepared.blank:
        return None
    # too few to repay it, or long integers
    if n < _LEAST_TO_SPLIT or block.numbers.anchor_parts > 1:
        return None
    if any(values.dtype != np.float64 for [values] in columns):
        return None
    sums, squares, cross = np.empty((3, len(columns)))
    y = columns[-1][0][block.rows]  # a Float64 column is a list of one array
    for position in reversed(range(len(columns))):  # the target first, in case it is unsuitable
        x = columns[position][0][block.rows]
        total, square = np.einsum("i->", x), x.dot(x)
        is_near_zero = centred(square, total, total / n) > square / _FAR**2
        if out_of_range(square) or not is_near_zero:
            return None
        sums[position], squares[position] = total, square
        cross[position] = square if position == len(columns) - 1 else x.dot(y)
    anchor = prepared.anchor[0, :, 0]  # of the one group; each has a single part
    moved_sums = sums - n * anchor
    moved_squares = squares - anchor * (sums + moved_sums)  # Σ(x - a)²
    moved_cross = cross - anchor * sums[-1] - anchor[-1] * moved_sums
    return Products(
        weight=np.full((1, 1), float(n)),
        sums=moved_sums[None],
        squares=moved_squares[None],
        cross=moved_cross[None, :-1, None],
        unsafe=np.zeros(1, bool),
    )


def _pairwise(block: Block, targets: int) -> PairSums | None:
    """Where gaps are few, the complete rows take plain products, and the others masked ones."""
    incomplete = block.incomplete
    are_many = np.count_nonzero(incomplete) > _MOST_INCOMPLETE * incomplete.size
    # Splitting the rows repays only in one long group that is mostly complete.
    if are_many or block.shape[0] > 1 or block.shape[1] < _LEAST_TO_SPLIT:
        return reduce(PairSums.merge, (_with_gaps(piece, targets) for piece in block.pieces()))
    complete, last = _listwise(block, targets), len(block.numbers.columns) - 1
    if targets == 1 and last in block.missing:  # without the target, a row is in no pair
        incomplete = incomplete & ~block.missing[last]
    if block.valid is not None:  # padding is no row at all
        incomplete = incomplete & block.valid
    if complete is None or not incomplete.any():  # None asks for a checked block
        return complete
    rest = replace(block, rows=block.rows_at(np.flatnonzero(incomplete)[None]), valid=None)
    return complete.merge(_with_gaps(rest, targets))


def _with_gaps(block: Block, targets: int) -> PairSums:
    """Sum by masked products, and then again, alone, each pair that those leave too few digits."""
    prepared = Prepared.whole(block, gappy=range(len(block.numbers.columns)))
    x, y = sides(len(block.numbers.columns), targets)
    masked = _Masked(prepared, x, y)
    sums = masked.pair_sums()
    groups, xs, ys = np.nonzero(masked.lost_digits())
    if not len(groups):
        return sums
    # Each such pair becomes a group of its own, with three columns: the ones, x and y.
    for some in chunks(len(groups), 3 * block.shape[1]):
        alone = prepared.block.pairs(groups[some], xs[some], ys[some] + y.start)
        again = pair_sums_of(alone, targets=1, pairwise=False)
        sums.put_pairs((groups[some], xs[some], ys[some]), again)
    return sums


class _Masked:
    """The sums over each pair's own rows, as matrix products; arrays are (groups, x, y).

    With a mask M of the values present, n = MᵀM, Σx = XᵀM, Σx² = (X²)ᵀM and Σxy = XᵀX.
    `squares`, `means` and `about_mean` each hold two arrays: that of x, and that of y.
    `_sides` are the two indices that spread an array (groups, columns) along x and along y.
    """

    def __init__(self, prepared: Prepared, x: slice, y: slice) -> None:
        self._prepared, self._sides = prepared, (np.s_[:, x, None], np.s_[:, None, y])
        root, values = prepared.matrix[:, :1], prepared.matrix[:, 1:]
        mask = np.ones_like(values)  # (groups, columns, rows)
        for position, missing in prepared.block.missing.items():
            mask[:, position] = ~missing
        if prepared.used is not None:
            mask *= prepared.used[:, None]
        # Rescale if squares would overflow or underflow. A column of zeros needs no help.
        hard = out_of_range(sums_of_squares(values))
        self._scale = _rescale(values) if values[hard].any() else np.ones(values.shape[:2])
        squared = values * values  # w·x², since the values carry √w
        rooted = mask if prepared.weights is None else mask * root  # √w where present
        self._underflowed = np.count_nonzero(squared == 0) > np.count_nonzero(values == 0)

        def both_sides(left: Array, right: Array) -> tuple[Array, Array]:
            """Σ left·right with `left` from the x column, and then with it from the y column."""
            of_x = products(left[:, x], right[:, y])
            return of_x, of_x.mT if x == y else products(right[:, x], left[:, y])

        self.n = self.weight = products(mask[:, x], mask[:, y])
        self.cov_divisor = np.maximum(self.n - 1, 0)
        if prepared.weights is not None:
            self.weight = products(rooted[:, x], rooted[:, y])
            # The divisor is Σw - Σw²/Σw. Weights are divided by their peak so that w² stays in
            # range.
            peak = prepared.weights.max(axis=-1)[:, None, None]
            shares = mask * ratio(prepared.weights[:, None], peak)
            self._w_squared = products(shares[:, x], shares[:, y])  # in units of the peak's
            lost = self._w_squared * peak * ratio(peak, self.weight)  # Σw²/Σw
            self.cov_divisor = np.where(self.n > 1, self.weight - lost, 0)
        sums, self.squares = both_sides(values, rooted), both_sides(squared, mask)
        self.means = [ratio(total, self.weight) for total in sums]
        self.about_mean = list(map(centred, self.squares, sums, self.means))
        self.s_xy = centred(products(values[:, x], values[:, y]), sums[0], self.means[1])

    def pair_sums(self) -> PairSums:
        """The state, in the columns' own units."""
        # The margins are the anchor, mean and norm of x, and then those of y.
        norms, margins = [np.sqrt(np.maximum(s, 0)) for s in self.about_mean], []
        for side, mean, norm in zip(self._sides, self.means, norms, strict=True):
            scale = self._scale[side]
            margins += [self._prepared.anchor[side], mean * scale, norm * scale]
        totals = self.n.astype(np.int64), self.weight, self.cov_divisor
        return PairSums(*totals, *margins, correlation(self.s_xy, *norms))  # type: ignore[call-arg]

    def lost_digits(self) -> Array:
        """The pairs whose sums met an infinite value, left the range of Float64, or cancelled."""
        # Beside a huge value that the pair lacks, the others' squares may have underflowed.
        spoilt, n = self._prepared.infinite | self._underflowed, self.n
        lost: Array = spoilt[self._sides[0]] | spoilt[self._sides[1]]
        for squares, about_mean in zip(self.squares, self.about_mean, strict=True):
            lost |= (n > 1) & (squares > 0) & out_of_range(squares)  # overflow or underflow
            lost |= (n > 0) & (about_mean < MOST_CANCELLED * squares)  # centring cancelled them
        if self._prepared.weights is not None:  # the same two tests, for Σw - Σw²/Σw
            is_cancelled = self.cov_divisor < MOST_CANCELLED * self.weight
            lost |= (n > 1) & (out_of_range(self._w_squared) | is_cancelled)
        return lost


def _rescale(values: Array) -> Array:
    """Bring each column's largest value near 1, in place and exactly; return the old scale."""
    _, exponent = np.frexp(np.abs(values).max(axis=-1))  # the largest is m·2^exponent, ½ ≤ m < 1
    np.ldexp(values, 1 - exponent[..., None], out=values)
    return np.asarray(np.ldexp(0.5, exponent))  # 2^(exponent - 1), (groups, columns)
