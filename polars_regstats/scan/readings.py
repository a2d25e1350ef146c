"""The reductions behind each kind of statistic, and what their states are combined into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement, starmap
from typing import NamedTuple

import polars as pl

from polars_regstats.formulas import Formulas
from polars_regstats.request import limits
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.scan.accumulator import Accumulator, Reduction, Results
from polars_regstats.scan.blocks import even_cuts
from polars_regstats.scan.classes import require_few_classes
from polars_regstats.scan.deferred import DeferringTable
from polars_regstats.scan.factoring import factor_of
from polars_regstats.scan.indicators import Coding
from polars_regstats.scan.levels import Levels, require_few, require_not_numbers
from polars_regstats.scan.reading import Source
from polars_regstats.scan.row_loss import RowLoss
from polars_regstats.scan.summing import pair_sums_of
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.classes import Classes, ClassModel
from polars_regstats.solve.folds import Folds
from polars_regstats.solve.model import Model, Spec
from polars_regstats.solve.pairs import Correlations, Pairs, Tile
from polars_regstats.solve.regression import Regression
from polars_regstats.state.factor import Factor
from polars_regstats.state.pair_sums import PairSums


class Alone(NamedTuple):
    """What `screen` reads."""

    numbers: Pairs
    levels: Sequence[Cells | None]  # for each feature that has them; None with too many
    target: Factor | None  # on all its rows, where gaps are a level
    classes: Classes | None = None  # the others are then for each class, against a constant


class Redundancy(NamedTuple):
    """What `prune` reads."""

    groups: int
    numbers: Pairs
    alone: Alone | None
    model: Model | None


# Against a target the columns do not meet, so they go in panels that stay in the cache.
_PANEL = 24
# With gaps, each pair has ten sums and more temporaries, so a huge matrix goes in tiles.
_TILE = 1500


def factor(job: Job, tally: RowLoss | None = None) -> Accumulator[Factor]:
    """The factor of each group. A caller with more parts to read keeps a `tally` of lost rows."""
    return _factored(job, lambda keys, _, state: (keys, state), tally)


def model(job: Job) -> Accumulator[Model]:
    """The model of each group."""

    def solve(keys: pl.DataFrame, spec: Spec, state: Factor) -> tuple[pl.DataFrame, Model]:
        return keys, (ClassModel if len(spec.classes) > 2 else Model)(spec, state.mean_filled())

    return _factored(job, solve)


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


def alone(job: Job) -> Accumulator[Alone]:
    """Sum each number against the target, and factor the target by each feature that has levels.

    A target of classes splits each group instead, and a constant takes its place.
    """
    [target] = job.targets
    if target.has_levels:
        constant = Column(target.label, pl.Boolean(), target.expr.is_not_null())
        job = replace(job, targets=(constant,), classes=target)
    job = job.with_listwise_targets()
    numbers = [column for column in job.columns if not column.has_levels]
    coded = [column for column in job.columns if column.has_levels]
    tiles, panels = _pair_reductions(job, numbers or job.targets)
    keeps = job.nulls == "level"

    def refuses_classes(keys: pl.DataFrame, least: int = limits.CLASSES.most) -> bool:
        if job.classes and keys.height > least:
            require_few_classes(target, keys.to_series(-1).unique(maintain_order=True))
        return False

    whole = Reduction(job.targets, job.cell_keys, factor_of, lambda f: f, lambda: 4)
    wholes = [replace(whole, gives_up=refuses_classes)] if keeps or job.classes else []

    def combine(results: Results) -> tuple[pl.DataFrame, Alone]:
        keys, total = results[0][0], results.pop(0)[1] if wholes else None
        by_level: list[Cells | None] = []
        for column, (cells, state) in zip(coded, results[len(panels) :], strict=True):
            if not job.defaulted:  # the defaults were judged by their first rows
                names = cells.to_series(-1).unique(maintain_order=True)
                require_not_numbers(column, names, codes=True)
            by_level.append(None if state is None else Cells.of(cells, state, keeps_missing=keeps))
        sums = Pairs(tiles, [state for _, state in results[: len(panels)]])
        if total is None or not job.classes:
            return keys, Alone(sums, by_level, total)
        refuses_classes(keys, least=0)
        classes = Classes(Cells.of(keys, total, keeps_missing=True))
        return classes.cells.keys, Alone(sums, by_level, total if keeps else None, classes)

    return Accumulator(job, [*wholes, *panels, *(_by_level(job, c) for c in coded)], combine)


def redundancy(job: Job, *, joint: bool) -> Accumulator[Redundancy]:
    """The pairs of the numbers; with a target, each feature alone; if `joint`, their model."""
    features = replace(job, targets=())
    numbers = [column for column in job.columns if not column.has_levels]
    tiles, among = _pair_reductions(features, numbers) if numbers else ([], [])
    first = alone(job) if job.targets else None
    listwise = replace(features, nulls="listwise" if job.nulls == "pairwise" else job.nulls)
    last = model(listwise) if joint or not (first or among) else None
    before, after = (list(part.reductions) if part else [] for part in (first, last))

    def combine(results: Results) -> tuple[pl.DataFrame, Redundancy]:
        keys, screened = first.combine(results[: len(before)]) if first else (results[0][0], None)
        sums = [state for _, state in results[len(before) :][: len(among)]]
        if last:
            last.review(results[-1][1])
        fitted = last.combine(results[-1:])[1] if last else None
        groups = keys.height if keys.width else 1
        return keys, Redundancy(groups, Pairs(tiles, sums, symmetric=True), screened, fitted)

    inputs = replace(first.job, nulls=job.nulls) if first else job
    return Accumulator(inputs, [*before, *among, *after], combine)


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
        spec = Spec(job.columns, target, formulas, named, levels.gaps, classes)
        return then(keys, spec, state.widened(width()))

    def review(state: Factor) -> None:
        if tally is None:
            loss.warn(int(state.n.sum()), has_levels=not job.only_numbers)

    watch = partial(loss.count, job)
    summarise = partial(factor_of, coding=indicators, watch=watch)
    reduction = Reduction(
        job.variables, job.cell_keys, summarise, lambda f: f, lambda: width() ** 2, levels
    )
    if not (job.weights or indicators.coded or indicators.gappy):
        reduction.table = partial(DeferringTable, watch=watch)
    reading = Accumulator(job, [reduction], combine, review)
    binary = reading.binary
    return reading


def _summed(job: Job, then: Callable[[Pairs], Source]) -> Accumulator[Source]:
    job = job.with_listwise_targets() if job.targets else job
    tiles, reductions = _pair_reductions(job, job.columns)

    def combine(results: Results) -> tuple[pl.DataFrame, Source]:
        return results[0][0], then(Pairs(tiles, [state for _, state in results], not job.targets))

    return Accumulator(job, reductions, combine)


def _pair_reductions(
    job: Job, columns: Sequence[Column]
) -> tuple[list[Tile], list[Reduction[PairSums]]]:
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


def _by_level(job: Job, feature: Column) -> Reduction[Factor]:
    """A default feature with too many levels is given up; a named one is refused."""
    limit = limits.SCREEN_LEVELS

    def too_many(keys: pl.DataFrame) -> bool:
        if keys.height <= limit.most:
            return False
        names = keys.to_series(-1).drop_nulls().unique(maintain_order=True)
        if not job.defaulted:
            require_few(feature, names, limit, codes=True)
        return len(names) > limit.most

    keys = (*job.cell_keys, feature)
    return Reduction(job.targets, keys, factor_of, lambda f: f, lambda: 4, gives_up=too_many)
