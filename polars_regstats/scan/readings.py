"""The BLAS kernel: the reductions that turn a job into each kind of state."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import combinations_with_replacement, starmap

import polars as pl

from polars_regstats.formulas import Formulas
from polars_regstats.request import limits
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.scan.accumulator import Reduction, scan
from polars_regstats.scan.blocks import Block, even_cuts
from polars_regstats.scan.levels import Levels, require_few, require_not_numbers
from polars_regstats.scan.prepared import Stack
from polars_regstats.scan.row_loss import RowLoss
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.model import Level, Spec
from polars_regstats.solve.pairs import Pairs, Tile
from polars_regstats.state.factor import Factor
from polars_regstats.state.pair_sums import PairSums

# Against a target the columns do not meet, so they go in panels that stay in the cache.
_PANEL = 24
# With gaps, each pair has ten sums and more temporaries, so a huge matrix goes in tiles.
_TILE = 1500


def spec_of(job: Job, levels: dict[int, list[Level]] | None = None) -> Spec:
    """The fit that a job asks for."""
    target = job.targets[0] if job.targets else None
    return Spec(job.columns, target, Formulas(job.intercept, job.min_samples), levels or {})


def factor(
    job: Job, frames: Iterable[pl.DataFrame] | None = None, tally: RowLoss | None = None
) -> tuple[pl.DataFrame, Factor, Spec]:
    """Factor the complete rows of each group; the folds, if any, are a last key.

    A caller that has more parts to read passes a `tally` of the lost rows, and warns at the end.
    """
    coded = [position for position, column in enumerate(job.columns) if column.has_levels]
    levels, loss = Levels(len(job.columns) - len(coded)), tally or RowLoss()

    def summarise(block: Block) -> Factor:
        stack = Stack.of(block)
        if job.warns_of_row_loss:
            loss.count(job, stack)
        return Factor.of(block, coded, stack)

    def size() -> int:
        return (1 + len(job.variables) + levels.count) ** 2

    keys = (*job.keys, job.folds) if job.folds else job.keys
    reduction = Reduction(job.variables, keys, summarise, size, levels=levels)
    if not coded:
        reduction.shortcut = Factor.of_plain
    [(found, state)] = scan(job, [reduction], frames)
    spec = spec_of(job, {position: levels.of(job.columns[position]) for position in coded})
    if tally is None:
        loss.warn(int(state.n.sum()))
    return found, state.widened(1 + len(job.variables) + levels.count), spec


def pairs(job: Job) -> tuple[pl.DataFrame, Pairs]:
    """Sum the pairs of each group."""
    job = job.with_listwise_targets() if job.targets else job
    tiles, reductions = _pair_reductions(job, job.columns)
    results = scan(job, reductions)
    return results[0][0], Pairs(tiles, [state for _, state in results], symmetric=not job.targets)


def alone(job: Job) -> tuple[pl.DataFrame, tuple[Pairs, Sequence[Cells | None]]]:
    """Sum each number against the target, and factor the target by each feature that has levels."""
    job = job.with_listwise_targets()
    numbers = [column for column in job.columns if not column.has_levels]
    coded = [column for column in job.columns if column.has_levels]
    tiles, panels = _pair_reductions(job, numbers or job.targets)
    results = scan(job, [*panels, *(_by_level(job, column) for column in coded)])
    cells: list[Cells | None] = []
    for column, (keys, state) in zip(coded, results[len(panels) :], strict=True):
        if not job.defaulted:  # the defaults were judged by their first rows
            require_not_numbers(column, keys.to_series(-1).unique(maintain_order=True), codes=True)
        cells.append(None if state is None else Cells.of(keys, state))
    sums = Pairs(tiles, [state for _, state in results[: len(panels)]])
    return results[0][0], (sums, cells)


def _pair_reductions(
    job: Job, columns: Sequence[Column]
) -> tuple[list[Tile], list[Reduction[PairSums]]]:
    pairwise, across = job.nulls == "pairwise", job.targets or columns
    size = len(columns) * len(across)

    def cuts(most: int) -> list[slice]:
        return [slice(*cut) for cut in even_cuts(0, len(columns), most)]

    def reduction(tile: Tile) -> Reduction[PairSums]:
        others = across[tile.y] if job.targets or tile.x != tile.y else ()
        summarise = partial(PairSums.of, targets=len(others), pairwise=pairwise)
        shortcut = partial(PairSums.of_plain, targets=len(others))
        return Reduction((*columns[tile.x], *others), job.keys, summarise, lambda: size, shortcut)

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

    return Reduction(job.targets, (*job.keys, feature), Factor.of, lambda: 4, gives_up=too_many)
