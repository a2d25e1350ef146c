"""Fits in rolling and expanding windows.

The rows are cut into *blocks* as long as the window. A window is then the start of one block and
the end of the block before, so its sums are two running sums added: nothing is ever subtracted,
and a spike leaves no trace once it has passed. Windows whose sums cannot be trusted are refitted
from factors.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import polars as pl

from polars_regstats.columnwise.groups import Groups, flattened, for_each_target, on_groups
from polars_regstats.formulas import centred, pearson_r
from polars_regstats.numeric.arrays import BLOCK_VALUES, Array, chunks, nonzero
from polars_regstats.numeric.tolerances import ACCURACY, EPSILON, LARGEST_SQUARES, SMALLEST_SQUARES
from polars_regstats.request.columns import Column
from polars_regstats.request.options import IntoColumns, check_count
from polars_regstats.scan.blocks import Block, size_classes
from polars_regstats.scan.factoring import factor_of
from polars_regstats.scan.numbers import Numbers
from polars_regstats.scan.prepared import Prepared
from polars_regstats.scan.workers import Workers
from polars_regstats.solve.elimination import eliminate
from polars_regstats.solve.model import Model, Spec

Columns = dict[str, Array]


def rolling(
    name: str,
    target: pl.Expr,
    features: Iterable[IntoColumns],
    window_size: int | None,
    min_samples: int | None,
) -> pl.Expr:
    """The formula `name`, for the fit of each window."""
    if window_size is not None:
        check_count("window_size", window_size, 1)
    if min_samples is not None:
        check_count("min_samples", min_samples, 1)
        if window_size is not None and min_samples > window_size:
            raise ValueError(f"`min_samples` must be at most `window_size`, not {min_samples}")
    items = flattened(features)

    def compute(groups: Groups) -> pl.Series:
        spec = groups.spec(min_samples or window_size or len(groups.features) + 2)
        longest = int(groups.runs.lengths.max(initial=1))
        fits = _fit_windows(groups, spec, min(window_size or longest, longest))
        return pl.DataFrame(fits).select(getattr(spec.formulas, name)).to_series()

    def plan(y: Column) -> pl.Expr:
        return on_groups(y, items, None, compute, per_row=True, single=name != "r2")

    return for_each_target(target, items, plan, fit=name == "r2")


def _fit_windows(groups: Groups, spec: Spec, window: int) -> Columns:
    """The fit frame of the window that ends at each row."""
    kinds = {"n": np.int32, "rank": np.int16, "finite": bool, "trusted": bool}
    names = [*kinds, "ssr", "sse", "norm", *(["r", "x_norm"] if len(spec.features) == 1 else [])]
    fits = {name: np.empty(groups.runs.lengths.sum(), kinds.get(name, float)) for name in names}

    def store(parts: Iterable[tuple[Array | slice, Columns]]) -> None:
        for rows, part in parts:
            for name in part.keys() & fits.keys():
                fits[name][rows] = part[name]

    with Workers() as workers:
        for starts, lengths, width, continues in _blocks(groups, window):
            parts = _from_sums(groups.numbers, spec, starts, lengths, width, continues)
            workers.submit(partial(store, parts))
    ends = np.flatnonzero(~fits.pop("trusted"))
    own = groups.runs.starts[np.searchsorted(groups.runs.starts, ends, side="right") - 1]
    starts = np.maximum(own, ends + 1 - window)
    step = max(window, BLOCK_VALUES // (len(spec.features) + 2) ** 2)
    with Workers() as workers:
        for at in range(0, len(ends), step):
            parts = _from_factors(
                groups.numbers, spec, starts[at : at + step], ends[at : at + step]
            )
            workers.submit(partial(store, parts))
    return fits


def _blocks(groups: Groups, window: int) -> Iterator[tuple[Array, Array, int, bool]]:
    """Yield the starts and lengths of some blocks, their width, and whether blocks precede them."""
    runs = groups.runs
    counts = -(-runs.lengths // window)
    place = np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts)
    starts = runs.starts.repeat(counts) + place * window
    lengths = np.minimum(window, runs.lengths.repeat(counts) - place * window)
    sums = max(16, (len(groups.numbers.columns) + 1) ** 2 // 4)
    for blocks, width in size_classes(np.where(place == 0, lengths, 0), sums, 0):
        yield starts[blocks], lengths[blocks], width, False
    for blocks, width in size_classes(np.where(place > 0, window, 0), sums, 0):
        yield starts[blocks], lengths[blocks], width, True


def _from_sums(
    numbers: Numbers, spec: Spec, starts: Array, lengths: Array, width: int, continues: bool
) -> Iterator[tuple[Array | slice, Columns]]:
    """Fit the windows that end in some blocks."""
    places = np.arange(width)
    inside = places < lengths[:, None]
    rows = starts[:, None] + np.minimum(places, lengths[:, None] - 1)
    # The block before goes backwards, its rows alternating with this one's.
    index = np.stack([rows, starts[:, None] - places], axis=-1) if continues else rows
    # The block's first complete row is in nearly all its windows; `_solve` doubts any far from it.
    prepared = Prepared.whole(Block(numbers, index.reshape(len(starts), -1)), first=True)
    values = prepared.matrix.swapaxes(0, 1)
    if continues:
        values[..., 1] = 0
    cells = list(combinations_with_replacement(range(len(values)), 2))
    windows, faint = np.empty((len(cells), rows.size)), 0
    for (i, j), out in zip(cells, windows.reshape(-1, *rows.shape), strict=True):
        terms = values[i] * values[j] if i else values[j]
        if 0 < i == j:
            faint += int(
                np.count_nonzero(terms < SMALLEST_SQUARES) - np.count_nonzero(values[i] == 0)
            )
        if continues:
            # As the two parts of a complex number, both running sums take the time of one.
            running = terms.view(complex).cumsum(axis=1)
            np.add(running.real, running.imag[:, ::-1], out=out)
        else:
            terms.cumsum(axis=1, out=out)
    sound = ~(prepared.infinite.any(axis=1) | (faint > 0))
    rows, inside, sound = rows.ravel(), inside.ravel(), sound.repeat(width)
    for chunk in chunks(len(rows), max(16, len(cells) // 2)):
        fit = _solve(dict(zip(cells, windows[:, chunk], strict=True)), spec, width)
        fit["trusted"] &= sound[chunk] | (fit["n"] < spec.formulas.min_samples)
        ends, real = rows[chunk], inside[chunk]
        if not real.all():
            yield ends[real], {name: column[real] for name, column in fit.items()}
        else:
            yield (slice(ends[0], ends[-1] + 1) if ends[-1] - ends[0] < len(ends) else ends), fit


def _solve(sums: dict[tuple[int, int], Array], spec: Spec, width: int) -> Columns:
    """Fit windows from their sums of products, in which variable 0 is the ones."""
    n, last = sums[0, 0], len(spec.features)
    means = [sums[0, i + 1] / n for i in range(last + 1)]
    about_mean = {
        (i, j): centred(sums[i + 1, j + 1], sums[0, j + 1], means[i])
        for i, j in combinations_with_replacement(range(last + 1), 2)
    }
    raw = [sums[i + 1, i + 1] for i in range(last + 1)]
    varies = [squares > 0 for squares in raw]
    # Centring cancels digits in proportion to how far the anchor is from the window's mean.
    cancelled = sum(np.abs(raw[i] / (about_mean[i, i] + ~varies[i])) for i in range(last + 1))
    error = EPSILON * (4 + width**0.5) * cancelled
    fit = eliminate(about_mean, varies[:last], n - 1, error)
    settled = (n < spec.formulas.min_samples) | ~(varies[last] | (last == 1))
    sound = (sum(raw) < LARGEST_SQUARES) & (error < ACCURACY)
    fit["trusted"] = settled | ((fit["trusted"] | ~varies[last]) & sound)
    norm = np.sqrt(about_mean[last, last])
    fit |= {"n": n, "finite": np.ones(len(n), bool), "norm": norm}
    if last == 1:
        x_norm = np.sqrt(about_mean[0, 0])
        fit |= {"r": pearson_r(about_mean[0, 1], nonzero(x_norm), nonzero(norm)), "x_norm": x_norm}
    return fit


def _from_factors(
    numbers: Numbers, spec: Spec, starts: Array, ends: Array
) -> Iterator[tuple[Array, Columns]]:
    """Refit windows, in rising order, by merging a factor for each row that they cover."""
    fresh = np.maximum(starts, np.r_[0, ends[:-1] + 1])
    counts = ends + 1 - fresh
    stops = np.cumsum(counts)
    rows = np.arange(stops[-1]) + (ends + 1 - stops).repeat(counts)
    factor = factor_of(Block(numbers, rows[:, None])).spans(stops - (ends + 1 - starts), stops)
    model = Model(spec, factor)
    yield ends, model.fit_frame(model.design.fit())
