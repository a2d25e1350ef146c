"""Fit windows from running sums of products.

Windows that share a row, the *pivot*, form a block. Each is then a sum back from the pivot plus a
sum onwards from it. Nothing is ever subtracted, so a spike leaves no trace once it has passed.

The *core* is the rows that all of a chunk's windows share, given as a matrix R with RᵀR = XᵀX. Each
variable is measured from its *anchor*, one of its own values, so that a large offset cancels. A
feature is *aliased* if the earlier ones determine it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from polars_regstats.formulas import centred
from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import Array, correlation
from polars_regstats.numeric.tolerances import (
    ACCURACY,
    ARITHMETIC_NOISE,
    CLEARLY_NEW,
    EPSILON,
    LARGEST_SQUARES,
    SMALLEST_SQUARES,
)
from polars_regstats.scan.blocks import Block, Numbers
from polars_regstats.scan.prepared import Prepared
from polars_regstats.solve.elimination import eliminate
from polars_regstats.solve.model import Spec
from polars_regstats.state.factor import Factor

Columns = dict[str, Array]
_MANY_DOUBTFUL = 64  # windows, for which a look at the whole chunk is cheaper than refits


class Chunk(NamedTuple):
    """Windows as rising ranges of some `rows`; each also has the rows of any `core`."""

    rows: Array
    starts: Array
    stops: Array
    core: Factor | None


def from_sums(
    numbers: Numbers,
    chunk: Chunk,
    spec: Spec,
    aliased: Callable[[], dict[int, float]],
    *,
    estimates: bool,
) -> Iterator[tuple[Array | slice, Columns]]:
    """Yield some of the windows, and their fits.

    `aliased` gives the residual norm, over the whole chunk, of each feature that is aliased there.
    """
    rows, starts, stops, core = chunk
    firsts = _first_of_each_block(starts, stops)
    # For each block: its number of windows, its pivot, and how many rows it reaches each way.
    counts = np.diff(firsts, append=len(starts))
    pivots = stops[firsts] - 1
    backs = pivots - starts[firsts]
    onwards = stops[firsts + counts - 1] - 1 - pivots
    # Blocks whose reach is within a factor of 2 are padded to one length, and taken together.
    classes = np.log2(np.maximum(np.maximum(backs, onwards) + 1, 4) - 1).astype(int)
    for size_class in np.unique(classes):
        blocks = classes == size_class
        windows = slice(None) if blocks.all() else np.flatnonzero(blocks.repeat(counts))
        pivot, back, onward = (field[blocks, None] for field in (pivots, backs, onwards))
        places = np.arange(max(back.max(), onward.max()) + 1)
        # The rows onwards alternate with those back, so the pivot comes twice.
        index = np.stack([pivot + places.clip(max=onward), pivot - places.clip(max=back)], axis=-1)
        # The complete row nearest the pivot is in nearly all the windows; `_solve` doubts the rest.
        prepared = Prepared.whole(Block(numbers, rows[index.reshape(len(pivot), -1)]), first=True)

        count = counts[blocks]
        # Where each window's two running sums end, with the blocks laid end to end.
        block_start = np.arange(len(pivot)) * len(places)
        onward_end = stops[windows] + (block_start - pivot[:, 0] - 1).repeat(count)
        back_end = (block_start + pivot[:, 0]).repeat(count) - starts[windows]
        sums, sound = _sums(prepared, onward_end, back_end, core)
        fit = _solve(sums, spec, len(places), estimates=estimates, aliased={})
        # Many doubtful windows may have one cause, an aliased feature, so try again without it.
        if np.count_nonzero(~fit["trusted"]) > _MANY_DOUBTFUL and aliased():
            fit = _solve(sums, spec, len(places), estimates=estimates, aliased=aliased())
        fit["trusted"] &= sound.repeat(count) | (fit["n"] < spec.formulas.min_samples)
        if estimates:
            # Move the intercept from the anchors to the origin: b0 + y₀ - Σ bᵢ·xᵢ₀.
            *x_anchors, y_anchor = anchor.value(prepared.anchor).T.repeat(count, axis=1)
            shift = sum(np.nan_to_num(fit[f"b{i}"]) * x for i, x in enumerate(x_anchors, 1))
            fit["b0"] += y_anchor - shift
        yield windows, fit


def _first_of_each_block(starts: Array, stops: Array) -> Array:
    """The window that begins each block, which is the first to start past the previous pivot.

    `jump` leads from a window to the first that starts past its last row. The chain from window 0
    is followed by pointer doubling: each round composes `jump` with itself.
    """
    count = len(starts)
    begun = np.bincount(starts + 1, minlength=stops[-1] + 1).cumsum()  # windows before each row
    # `begun[stop]` is the first window to start at `stop` or later; `count` ends the chain.
    jump = np.append(begun[stops], count)
    firsts = np.zeros(1, int)
    while jump[0] < count:
        firsts = np.concatenate([firsts, jump[firsts]])
        jump = jump.take(jump)
    return firsts[firsts < count]


def _sums(
    prepared: Prepared, onward_end: Array, back_end: Array, core: Factor | None
) -> tuple[dict[tuple[int, int], Array], Array]:
    """Each window's Σvᵢvⱼ for i ≤ j, where v₀ is the ones; and which blocks are sound.

    A block is sound if no value is infinite and no square underflows. In each block the even
    places go onwards from the pivot, and the odd places go back from it.
    """
    values = prepared.matrix.swapaxes(0, 1)  # (variables, blocks, places)
    values[..., 1] = 0  # the pivot's second copy, whose place takes the core's sums
    sound = ~prepared.infinite.any(axis=1) & _in_range(values)
    shared = np.zeros((len(values), len(values)))  # the core's Σvᵢvⱼ
    if core is not None:
        [r] = core.anchored(prepared.anchor)
        sound &= ~core.infinite.any() & _in_range(np.abs(r).max(axis=0))
        shared = r.T @ r
        shared[0, 0] = core.n[0]  # Σ1·1 is the count, which is known without rounding
    buffer = np.empty(values.shape)
    sums: dict[tuple[int, int], Array] = {}
    for i, column in enumerate(values):
        terms = np.multiply(values[i:], column, out=buffer[i:])
        terms[..., 1] = shared[i, i:, None]
        # As the two parts of a complex number, both running sums take the time of one.
        running = terms.view(complex).cumsum(axis=-1).view(float).reshape(len(terms), -1)
        found = running.take(2 * onward_end, axis=1) + running.take(2 * back_end + 1, axis=1)
        sums |= {(i, j): row for j, row in enumerate(found, i)}
    return sums, np.asarray(sound)


def _in_range(values: Array) -> bool:
    """Whether no square underflows."""
    least = SMALLEST_SQUARES**0.5
    tiny = (values < least) & (values > -least)
    return bool(np.count_nonzero(tiny) == np.count_nonzero(values == 0))


def _solve(
    sums: dict[tuple[int, int], Array],
    spec: Spec,
    width: int,
    *,
    estimates: bool,
    aliased: dict[int, float],
) -> Columns:
    """Solve each window's normal equations, and say whether the result can be `trusted`.

    Gives the fit frame or, for `estimates`, the coefficients b0, b1, ... measured from the anchors.
    Variable i is i + 1 in `sums`, and the target is the `last`. A running sum has `width` terms.
    """
    n = sums[0, 0]
    last = len(spec.features)
    means = [sums[0, i + 1] / n for i in range(last + 1)]
    about_mean = {
        (i, j): centred(sums[i + 1, j + 1], sums[0, j + 1], means[i])
        for i, j in combinations_with_replacement(range(last + 1), 2)
    }
    raw = [sums[i + 1, i + 1] for i in range(last + 1)]
    varies = [squares > 0 for squares in raw]
    # Centring cancels digits in proportion to how far the anchor is from the window's mean.
    # A constant has 0/0, so `~varies` adds 1 to its divisor, and it counts for nothing.
    cancelled = sum(np.abs(raw[i] / (about_mean[i, i] + ~varies[i])) for i in range(last + 1))
    # The relative error of the centred sums: rounding grows with the root of a sum's length.
    error = EPSILON * (4 + width**0.5) * cancelled
    pivot_error = ACCURACY if estimates else CLEARLY_NEW
    # A window's residual is at most the chunk's. Where even that is mere rounding, it is aliased.
    enters = varies[:last]
    for i, residual_norm in aliased.items():
        enters[i] = varies[i] & (residual_norm**2 > ARITHMETIC_NOISE**2 * about_mean[i, i])
    fit, slopes = eliminate(about_mean, enters, n - 1, error, pivot_error=pivot_error)

    too_few = n < spec.formulas.min_samples
    sound = (sum(raw) < LARGEST_SQUARES) & (error < ACCURACY)
    if estimates:
        intercept = means[last] - sum(slope * means[i] for i, (slope, _) in enumerate(slopes))
        found = {"n": n, "trusted": too_few | (fit["trusted"] & sound)}
        for i, (value, has_entered) in enumerate([(intercept, True), *slopes]):
            found[f"b{i}"] = np.where(has_entered & ~too_few, value, np.nan)
        return found
    # These are null whatever the sums are: too few rows, or a constant target of several features.
    has_one_feature = last == 1
    settled = too_few | ~(varies[last] | has_one_feature)
    fit["trusted"] = settled | ((fit["trusted"] | ~varies[last]) & sound)
    norm = np.sqrt(about_mean[last, last])
    fit |= {"n": n, "finite": np.ones(len(n), bool), "norm": norm}
    if has_one_feature:
        x_norm = np.sqrt(about_mean[0, 0])
        fit |= {"r": correlation(about_mean[0, 1], x_norm, norm), "x_norm": x_norm}
    return fit
