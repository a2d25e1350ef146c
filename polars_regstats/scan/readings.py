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
from polars_regstats.state.factor import Factor
from polars_regstats.state.pair_sums import PairSums

# Against a target the columns do not meet, so they go in panels that stay in the cache.
_PANEL = 24
# With gaps, each pair has ten sums and more temporaries, so a huge matrix goes in tiles.
_TILE = 1500


def factor(job: Job, tally: RowLoss | None = None) -> Accumulator[Factor]:
    """The factor of each group. A caller with more parts to read keeps a `tally` of lost rows."""
    return Fitting(job, tally=tally).reading(lambda keys, _, state: (keys, state))


def model(job: Job) -> Accumulator[Model]:
    """The model of each group."""
    return Fitting(job).reading(lambda keys, spec, state: (keys, Model(spec, state.mean_filled())))


def folds(job: Job) -> Accumulator[Folds]:
    """The models with and without each fold of each group."""

    def split(keys: pl.DataFrame, spec: Spec, state: Factor) -> tuple[pl.DataFrame, Folds]:
        cells = Cells.of(keys, state)
        return cells.keys, Folds(spec, cells)

    return Fitting(job).reading(split)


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


class Fitting:
    """How the complete rows of each group become a factor; any inner keys follow the group's."""

    def __init__(
        self, job: Job, levels: Levels | None = None, tally: RowLoss | None = None
    ) -> None:
        numbers = sum(not column.has_levels for column in job.columns)
        self._job, self._tally, self._loss = job, tally, tally or RowLoss()
        self._levels = levels or Levels(numbers, job.targets, keeps_missing=job.nulls == "level")
        self.coding, self.watch = coding(job, self._levels), partial(self._loss.count, job)

    def reduction(self) -> Reduction[Factor]:
        """That of a plain fit."""
        job, summarise = self._job, partial(factor_of, coding=self.coding, watch=self.watch)
        reduction: Reduction[Factor] = Reduction(
            job.variables,
            job.cell_keys,
            summarise,
            lambda f: f,
            lambda: self._width**2,
            self._levels,
        )
        if job.random_folds or any(column.is_optional for column in job.columns):
            reduction.first_look = self._first_look
        return reduction

    def reading(
        self,
        then: Callable[[pl.DataFrame, Spec, Factor], tuple[pl.DataFrame, Source]],
        reduction: Reduction[Factor] | None = None,
    ) -> Accumulator[Source]:
        """The pass, which ends with what `then` makes of the keys, the terms and the factor."""
        job, levels = self._job, self._levels

        def combine(results: Results) -> tuple[pl.DataFrame, Source]:
            [(keys, state)] = results
            named = {position: levels.of(job.variables[position]) for position in self.coding.coded}
            target, formulas = (
                next(iter(job.targets), None),
                Formulas(job.intercept, job.min_samples),
            )
            if target and target.is_binary:
                state.anchor[:, -1, 0] += binary[target].offset
                target = binary[target].indicator()
            classes = named.pop(len(job.columns), ())
            left_out = {at for at, column in enumerate(job.columns) if column in levels.left_out}
            spec = Spec(job.columns, target, formulas, named, levels.gaps, classes, left_out)
            return then(keys, spec, state.widened(self._width))

        reading = Accumulator(job, [reduction or self.reduction()], combine, self._review)
        binary = reading.binary
        return reading

    @property
    def _width(self) -> int:
        return 1 + len(self._job.variables) + self._levels.count

    def _first_look(self, rows: dict[Column, pl.Series]) -> None:
        job = self._job
        self._levels.leave_out_ids(rows)
        if job.random_folds:
            warn_of_order(job.random_folds, rows[job.targets[0]], [rows[key] for key in job.keys])

    def _review(self, state: Factor) -> None:
        self._levels.warn_of_ids(self._job.columns)
        if self._tally is None:
            self._loss.warn(int(state.n.sum()), has_levels=not self._job.only_numbers)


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
