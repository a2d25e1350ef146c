"""Fits in rolling and expanding windows, at a cost that does not depend on their length.

The windows go in chunks of bounded size. Where they are long, the rows that a chunk's windows all
share, its *core*, come as one factor. The rest come from running sums, and windows whose sums
cannot be trusted are refitted from factors.

A *factor* is a matrix R with RᵀR = XᵀX, and two merge into that of all their rows. A feature is
*aliased* if the earlier ones determine it. `Numbers` holds the features and then the target.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache, partial

import numpy as np
import polars as pl

from polars_regstats.columnwise.groups import Groups, flattened, for_each_target, on_groups
from polars_regstats.columnwise.running import Chunk, Columns, from_sums
from polars_regstats.columnwise.spans import Spans, Window
from polars_regstats.numeric.arrays import BLOCK_VALUES, Array, chunks
from polars_regstats.numeric.keyed import Runs
from polars_regstats.numeric.linalg import qr_r
from polars_regstats.request.columns import Column, require_distinct
from polars_regstats.request.options import IntoColumns
from polars_regstats.scan.blocks import Block, Numbers
from polars_regstats.scan.fits import factor_of
from polars_regstats.scan.table import summarised
from polars_regstats.scan.workers import Workers
from polars_regstats.solve.model import Model, Spec
from polars_regstats.state.factor import Factor
from polars_regstats.stats.coefficients import INTERCEPT, estimates

# Elimination on sums makes p³/3 calls to NumPy; with more features, LAPACK on factors is faster.
_MOST_FOR_SUMS = 64

Parts = list[tuple[Array | slice, Columns]]  # some windows, and their fits


def rolling(name: str, target: pl.Expr, features: Iterable[IntoColumns], window: Window) -> pl.Expr:
    """The formula `name`, or the `coefficients`, for the fit of each window."""
    items = flattened(features)
    is_fit = name in ("r2", "coefficients")

    def compute(groups: Groups) -> pl.Series:
        spec = groups.spec(window.least_rows(len(groups.features)))
        spans = window.spans(groups)
        values = _fit_windows(groups.numbers, spans, spec, name)
        # The last value is NaN, for the rows whose window is -1.
        rows = slice(-1) if spans.of_row is None else spans.of_row
        series = []
        while values:  # one at a time, which frees each
            series.append(pl.Series(values.pop(0)[rows], nan_to_null=True))
        if name != "coefficients":
            return series[0]
        return pl.DataFrame(dict(zip(_terms(groups.features), series, strict=True))).to_struct()

    def dtype(columns: list[Column]) -> pl.DataType:
        return pl.Struct(_terms(columns)) if name == "coefficients" else pl.Float64()

    def plan(y: Column) -> pl.Expr:
        return on_groups(
            y,
            items,
            compute,
            per_row=dtype,
            timing=partial(window.timing, y),
            by=window.by,
            single=not is_fit,
        )

    return for_each_target(target, items, plan, fit=is_fit)


def _terms(features: list[Column]) -> dict[str, pl.DataType]:
    """The fields of the struct of coefficients."""
    terms = [Column(INTERCEPT, pl.Float64()), *features]
    require_distinct(terms)
    return {term.label: pl.Float64() for term in terms}


def _fit_windows(numbers: Numbers, spans: Spans, spec: Spec, name: str) -> list[Array]:
    """An array for each figure, with a value for each window and then NaN."""
    wants_estimates = name == "coefficients"
    width = len(spec.features) + 2  # with the ones and the target
    figures = len(spec.features) + 1 if wants_estimates else 1
    out = [np.full(len(spans.starts) + 1, np.nan) for _ in range(figures)]

    def fit(windows: slice, core: Factor | None) -> tuple[Parts, Array]:
        """A chunk's fits, and which of its windows are finite. Later parts overwrite earlier."""
        chunk = _chunk(spans, windows, core)
        parts: Parts = []
        doubtful = np.ones(len(chunk.starts), bool)
        is_finite = ~_hold_infinity(numbers, chunk)
        if len(spec.features) <= _MOST_FOR_SUMS and is_finite.any():
            parts, doubtful = _from_sums(numbers, chunk, spec, wants_estimates)
        to_refit = np.flatnonzero(doubtful & is_finite)
        parts += _from_factors(numbers, chunk, to_refit, spec, wants_estimates)
        return parts, is_finite

    def store(windows: slice, fitted: tuple[Parts, Array]) -> None:
        """Write a chunk's figures into `out`."""
        parts, is_finite = fitted
        for some, part in parts:
            if wants_estimates:
                found = [part[f"b{place}"] for place in range(figures)]
            else:
                found = [pl.DataFrame(part).select(formula).to_series().to_numpy()]
            for values, new in zip(out, found, strict=True):
                values[windows][some] = new
        for values in out:
            values[windows][~is_finite] = np.nan

    formula = None if wants_estimates else getattr(spec.formulas, name)
    # The rows that a chunk may move by. Each has width² sums, so a wide fit takes fewer.
    most = int(np.clip(16 * BLOCK_VALUES // width**2, 8, BLOCK_VALUES // 16))
    cuts = list(spans.chunks(most))
    with Workers() as workers:
        for windows, core in zip(cuts, _cores(numbers, spans, cuts, most), strict=True):
            workers.submit(partial(fit, windows, core), partial(store, windows))
    return out


def _hold_infinity(numbers: Numbers, chunk: Chunk) -> Array:
    """The windows that have an infinite value in a complete row, and so need no fit."""
    in_core = chunk.core is not None and chunk.core.infinite.any()
    block = Block(numbers, chunk.rows[None], is_checked=True)
    if in_core or not block.infinite:  # then all the windows have one, or none does
        return np.full(len(chunk.starts), in_core)
    is_infinite = np.any(list(block.infinite.values()), axis=0) & ~block.incomplete
    count_before = np.r_[0, is_infinite.cumsum()]
    return np.asarray(count_before[chunk.stops] > count_before[chunk.starts])


def _from_sums(numbers: Numbers, chunk: Chunk, spec: Spec, estimates: bool) -> tuple[Parts, Array]:
    """The fits from running sums, and the windows in which those cannot be trusted."""
    aliased = cache(partial(_aliased, numbers, chunk, spec))
    parts = list(from_sums(numbers, chunk, spec, aliased, estimates=estimates))
    doubtful = np.ones(len(chunk.starts), bool)
    for some, part in parts:
        doubtful[some] = ~part.pop("trusted")
    return parts, doubtful


def _aliased(numbers: Numbers, chunk: Chunk, spec: Spec) -> dict[int, float]:
    """The residual norm of each feature that is aliased in all a chunk's rows together."""
    factor = _factor_ranges(numbers, chunk.rows, np.array([0]), np.array([len(chunk.rows)]))
    if chunk.core is not None:
        factor = factor.merge(chunk.core)
    model = Model(spec, factor)  # of one group
    [kept] = model.design.fit().kept
    [matrix] = model.design.matrix
    [norm] = model.norm
    if model.design.df_total[0] < matrix.shape[1]:  # then some are left out for want of rows
        return {}
    residual_norms = {}
    for j in np.flatnonzero(model.design.offered()[0] & ~kept).tolist():
        # The last diagonal entry of R is the norm of what the earlier features leave of this one.
        r = qr_r(matrix[:, [*np.flatnonzero(kept[:j]), j]])
        residual_norms[j] = abs(r[-1, -1]) * norm[j]
    return residual_norms


def _cores(numbers: Numbers, spans: Spans, cuts: list[slice], most: int) -> Iterator[Factor | None]:
    """The factor of the rows that all of each chunk's windows share; None where those are few.

    The last shared row is left out, because the running sums need it as their pivot.
    """
    # The rows shared run from the start of a chunk's last window to the stop of its first.
    starts = spans.starts[[cut.stop - 1 for cut in cuts]]
    stops = spans.stops[[cut.start for cut in cuts]] - 1
    is_long = stops - starts > most // 2
    if not is_long.any():
        yield from [None] * len(cuts)
        return
    cores = _factor_ranges(numbers, spans.order, starts[is_long], stops[is_long])
    for place, long in zip(is_long.cumsum() - 1, is_long, strict=True):
        yield cores.take(slice(place, place + 1)) if long else None


def _chunk(spans: Spans, windows: slice, core: Factor | None) -> Chunk:
    """The rows of some windows, less those of any core, and each window's range among them."""
    starts, stops = spans.starts[windows], spans.stops[windows]
    if core is None:
        rows = np.arange(starts[0], stops[-1])
        skipped = 0
    else:
        rows = np.r_[starts[0] : starts[-1], stops[0] - 1 : stops[-1]]  # before and after the core
        [skipped] = core.rows  # each window ends after the core, so its stop moves up by so many
    rows = rows if spans.order is None else spans.order[rows]
    return Chunk(rows, starts - starts[0], stops - starts[0] - skipped, core)


def _from_factors(
    numbers: Numbers, chunk: Chunk, windows: Array, spec: Spec, wants_estimates: bool
) -> Iterator[tuple[Array, Columns]]:
    """Refit some of a chunk's windows."""
    if not len(windows):
        return
    for cut in chunks(len(windows), (len(spec.features) + 2) ** 2):
        some = windows[cut]
        factor = _factor_ranges(numbers, chunk.rows, chunk.starts[some], chunk.stops[some])
        if chunk.core is not None:
            factor = factor.merge(chunk.core.take(np.zeros(len(some), int)))
        model = Model(spec, factor)
        fit = model.design.fit()
        if wants_estimates:
            estimate, _ = estimates(model, fit)  # (windows, 1 + features); b0 is the intercept
            yield some, {f"b{place}": values for place, values in enumerate(estimate.T)}
        else:
            yield some, model.fit_frame(fit)


def _factor_ranges(numbers: Numbers, rows: Array | None, starts: Array, stops: Array) -> Factor:
    """The factor of each of some rising ranges of rows: cut at every end, and merge the pieces."""
    ends = np.unique(np.r_[starts, stops])
    # A piece lies between two ends. It is in some range if more have begun than have finished.
    begun = np.searchsorted(starts, ends[:-1], "right")
    finished = np.searchsorted(stops, ends[:-1], "right")
    covered = begun > finished
    firsts = ends[:-1][covered]
    runs = Runs(np.arange(len(firsts)), firsts, np.diff(ends)[covered], rows)
    pieces = summarised(factor_of, numbers, runs, (len(numbers.columns) + 1) ** 2)
    return pieces.merge_ranges(np.searchsorted(firsts, starts), np.searchsorted(firsts, stops))
