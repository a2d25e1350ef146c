"""The reductions behind each kind of statistic, and what their states are combined into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations_with_replacement, starmap

import polars as pl

from polars_regstats.formulas import Formulas
from polars_regstats.request.columns import Column
from polars_regstats.request.folds import warn_of_order
from polars_regstats.request.job import Job
from polars_regstats.scan.accumulator import Accumulator, Reduction, Results
from polars_regstats.scan.blocks import even_cuts
from polars_regstats.scan.deferred import DeferringTable
from polars_regstats.scan.factoring import factor_of
from polars_regstats.scan.indicators import Coding
from polars_regstats.scan.levels import Levels
from polars_regstats.scan.reading import Source
from polars_regstats.scan.row_loss import RowLoss
from polars_regstats.scan.summing import pair_sums_of
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.folds import Folds
from polars_regstats.solve.model import Model, Spec
from polars_regstats.solve.pairs import Correlations, Pairs, Tile
from polars_regstats.solve.regression import Regression
from polars_regstats.state.factor import Factor
from polars_regstats.state.pair_sums import PairSums

# Against a target the columns do not meet, so they go in panels that stay in the cache.
_PANEL = 24
# With gaps, each pair has ten sums and more temporaries, so a huge matrix goes in tiles.
_TILE = 1500


def factor(job: Job, tally: RowLoss | None = None) -> Accumulator[Factor]:
    """The factor of each group. A caller with more parts to read keeps a `tally` of lost rows."""
    return _factored(job, lambda keys, _, state: (keys, state), tally)


def model(job: Job) -> Accumulator[Model]:
    """The model of each group."""
    return _factored(job, lambda keys, spec, state: (keys, Model(spec, state.mean_filled())))


def folds(job: Job) -> Accumulator[Folds]:
    """The models with and without each fold of each group."""

    def split(keys: pl.DataFrame, spec: Spec, state: Factor) -> tuple[pl.DataFrame, Folds]:
        cells = Cells.of(keys, state)
        return cells.keys, Folds(spec, cells)

    return _factored(job, split)


def regression(job: Job) -> Accumulator[Regression]:
    """The model of each group, within any absorbed keys, and the factors of any clusters."""

    def split(keys: pl.DataFrame, spec: Spec, state: Factor) -> tuple[pl.DataFrame, Regression]:
        return Regression.of(
            keys, spec, state, absorbs=bool(job.absorb), clusters=bool(job.cluster)
        )

    return _factored(job, split)


def coding(job: Job, levels: Levels) -> Coding:
    """How a job's features become indicators."""
    coded = [position for position, column in enumerate(job.variables) if column.has_levels]
    gappy = set(range(len(job.columns))) - set(coded) if levels.keeps_missing else set()
    return Coding(coded, gappy, levels.gap)


def pairs(job: Job) -> Accumulator[Pairs]:
    """The sums of each pair."""
    return _summed(job, lambda found: found)


def pearson(job: Job) -> Accumulator[Correlations]:
    """Pearson's r of each pair."""
    return _summed(job, lambda found: found.pearson(job.min_samples))


def _factored(
    job: Job,
    then: Callable[[pl.DataFrame, Spec, Factor], tuple[pl.DataFrame, Source]],
    tally: RowLoss | None = None,
) -> Accumulator[Source]:
    """Factor the complete rows of each group; any inner keys come after the group's."""
    numbers = sum(not column.has_levels for column in job.columns)
    levels = Levels(numbers, job.targets, keeps_missing=job.nulls == "level")
    indicators, loss = coding(job, levels), tally or RowLoss()

    def width() -> int:
        return 1 + len(job.variables) + levels.count

    def combine(results: Results) -> tuple[pl.DataFrame, Source]:
        [(keys, state)] = results
        named = {position: levels.of(job.variables[position]) for position in indicators.coded}
        target, formulas = next(iter(job.targets), None), Formulas(job.intercept, job.min_samples)
        if target and target.is_binary:
            state.anchor[:, -1, 0] += binary[target].offset
            target = binary[target].indicator()
        classes = named.pop(len(job.columns), ())
        left_out = {place for place, column in enumerate(job.columns) if column in levels.left_out}
        spec = Spec(job.columns, target, formulas, named, levels.gaps, classes, left_out)
        return then(keys, spec, state.widened(width()))

    def first_look(rows: dict[Column, pl.Series]) -> None:
        levels.leave_out_ids(rows)
        if job.random_folds:
            warn_of_order(job.random_folds, rows[job.targets[0]], [rows[key] for key in job.keys])

    def review(state: Factor) -> None:
        levels.warn_of_ids(job.columns)
        if tally is None:
            loss.warn(int(state.n.sum()), has_levels=not job.only_numbers)

    watch = partial(loss.count, job)
    summarise = partial(factor_of, coding=indicators, watch=watch)
    reduction = Reduction(
        job.variables, job.cell_keys, summarise, lambda f: f, lambda: width() ** 2, levels
    )
    if job.random_folds or any(column.is_optional for column in job.columns):
        reduction.first_look = first_look
    if not (job.weights or indicators.coded or indicators.gappy):
        reduction.table = partial(DeferringTable, watch=watch)
    reading = Accumulator(job, [reduction], combine, review)
    binary = reading.binary
    return reading


def _summed(job: Job, then: Callable[[Pairs], Source]) -> Accumulator[Source]:
    job = job.with_listwise_targets() if job.targets else job
    tiles, reductions = pair_reductions(job, job.columns)

    def combine(results: Results) -> tuple[pl.DataFrame, Source]:
        return results[0][0], then(Pairs(tiles, [state for _, state in results], not job.targets))

    return Accumulator(job, reductions, combine)


def pair_reductions(
    job: Job, columns: Sequence[Column]
) -> tuple[list[Tile], list[Reduction[PairSums]]]:
    """The tiles of a matrix of some columns, and the reduction of each."""
    pairwise, across = job.nulls in ("pairwise", "level"), job.targets or columns
    size = len(columns) * (len(across) + 4 * bool(job.targets))  # with each column's own sums

    def cuts(most: int) -> list[slice]:
        return [slice(*cut) for cut in even_cuts(0, len(columns), most)]

    def reduction(tile: Tile) -> Reduction[PairSums]:
        others = across[tile.y] if job.targets or tile.x != tile.y else ()
        summarise = partial(pair_sums_of, targets=len(others), pairwise=pairwise)
        of_factor = partial(PairSums.of_factor, targets=len(others))
        return Reduction(
            (*columns[tile.x], *others), job.cell_keys, summarise, of_factor, lambda: size
        )

    if job.targets:
        tiles = [Tile(x, slice(len(across))) for x in cuts(max(_PANEL, len(across)))]
    else:
        sides = cuts(_TILE if pairwise else len(columns))
        tiles = list(starmap(Tile, combinations_with_replacement(sides, 2)))
    return tiles, list(map(reduction, tiles))
