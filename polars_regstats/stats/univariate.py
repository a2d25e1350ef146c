"""The pass that `screen` reads: the sums of each feature alone against the target.

A *number* is a numeric feature. A *reduction* summarises the rows of each *cell*, a combination of
its keys: the groups' keys, then any class of the target, then any level of a feature. Its result is
(the cells' keys, their state). Features are *default* if the user named none.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from polars_regstats.request import limits
from polars_regstats.request.columns import Column
from polars_regstats.request.job import InnerKey, Job
from polars_regstats.scan.fits import factor_of
from polars_regstats.scan.levels import require_few, require_few_classes, require_not_numbers
from polars_regstats.scan.pairs import pair_reductions
from polars_regstats.scan.passes import Batch, Reduction, Results, Source, StreamingPass
from polars_regstats.scan.table import Table
from polars_regstats.solve.cells import Cells, Classes
from polars_regstats.state.factor import Factor
from polars_regstats.state.pair_sums import Pairs


class UnivariateFits(NamedTuple):
    """What `screen` reads."""

    numbers: Pairs
    levels: Sequence[Cells | None]  # for each feature that has them; None with too many
    target: Factor | None  # on all its rows, where gaps are a level
    classes: Classes | None = None  # the others are then for each class, against a constant


class LevelsPass(StreamingPass[Source]):
    """A pass in which some reductions are by a feature's levels, or by the target's classes.

    Too many classes are refused, and so are too many levels of a named feature. A default feature
    with too many is given up.
    """

    def __init__(
        self,
        job: Job,
        reductions: Sequence[Reduction[Any]],
        combine: Callable[[Results], tuple[pl.DataFrame, Source]],
    ) -> None:
        super().__init__(job, reductions, combine)
        self._given_up: set[tuple[Column, ...]] = set()

    def _reduce(self, batch: Batch, reduction: Reduction[Any], table: Table[Any]) -> None:
        """Add a batch to a reduction's table, unless its last key has too many values."""
        keys = reduction.keys
        if keys and keys not in self._given_up:
            batch.number_groups(keys)
            cells = self._indexes[keys].keys
            is_by_level = keys != self.job.cell_keys and keys[-1] in self.job.columns
            is_by_class = keys[-1] in self.job.inner_keys  # here, that is the target's class
            if is_by_level and _has_too_many_levels(self.job, keys[-1], cells):  # or raises
                self._given_up.add(keys)
            elif is_by_class and cells.height > limits.CLASSES.most:
                require_few_classes(keys[-1], _last_key(cells))
        if keys not in self._given_up:
            super()._reduce(batch, reduction, table)


def _has_too_many_levels(job: Job, feature: Column, cells: pl.DataFrame) -> bool:
    """Whether a default feature has too many; for a named one, that is an error."""
    limit = limits.SCREEN_LEVELS
    if cells.height <= limit.most:  # there are no more levels than cells
        return False
    names = _last_key(cells).drop_nulls()
    if not job.defaulted:
        require_few(feature, names, limit, allow_codes=True)
    return len(names) > limit.most


def _last_key(cells: pl.DataFrame) -> pl.Series:
    """Its distinct values."""
    return cells.to_series(-1).unique(maintain_order=True)


def univariate_fits(job: Job) -> StreamingPass[UnivariateFits]:
    """Sum each number against the target, and factor the target by each feature that has levels.

    A target of classes splits each group instead, and a constant takes its place.
    """
    [target] = job.targets
    if target.has_levels:
        constant = Column(target.label, pl.Boolean(), target.expr.is_not_null())
        job = replace(job, targets=(constant,), inner_key=InnerKey(target))
    job = job.with_listwise_targets()
    numbers = [column for column in job.columns if not column.has_levels]
    coded = [column for column in job.columns if column.has_levels]
    keeps_gaps = job.nulls == "level"

    def of_target(keys: tuple[Column, ...]) -> Reduction[Factor]:
        # The factor of the ones and the target is 2 by 2, so its size is 4.
        return Reduction(job.targets, keys, factor_of, of_factor=lambda f: f, size=lambda: 4)

    # The target on all its rows, which a term for gaps needs, and so do the totals of the classes.
    whole = [of_target(job.cell_keys)] if keeps_gaps or target.has_levels else []
    # With no numbers the target stands in for one, so that there is always a reduction by group.
    tiles, panels = pair_reductions(job, numbers or job.targets)
    by_levels = [of_target((*job.cell_keys, feature)) for feature in coded]

    def cells_of(feature: Column, cells: pl.DataFrame, state: Factor) -> Cells | None:
        if not job.defaulted:  # the defaults were judged by their first rows
            require_not_numbers(feature, _last_key(cells), allow_codes=True)
        if _has_too_many_levels(job, feature, cells):
            return None
        return Cells.of(cells, state, keeps_missing=keeps_gaps)

    def combine(results: Results) -> tuple[pl.DataFrame, UnivariateFits]:
        # The results are in the order of the reductions: any `whole`, the numbers, the levels.
        keys, _ = results[0]
        total = results.pop(0)[1] if whole else None
        of_numbers, of_levels = results[: len(panels)], results[len(panels) :]
        sums = Pairs(tiles, [state for _, state in of_numbers])
        levels = [cells_of(c, *result) for c, result in zip(coded, of_levels, strict=True)]
        if total is None or not target.has_levels:
            return keys, UnivariateFits(sums, levels, total)
        require_few_classes(target, _last_key(keys))
        classes = Classes(Cells.of(keys, total, keeps_missing=True))
        return classes.cells.keys, UnivariateFits(
            sums, levels, total if keeps_gaps else None, classes
        )

    return LevelsPass(job, [*whole, *panels, *by_levels], combine)
