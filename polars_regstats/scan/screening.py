"""The reductions that judge features one by one, or in pairs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from polars_regstats.request import limits
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.scan.accumulator import Accumulator, Reduction, Results
from polars_regstats.scan.classes import require_few_classes
from polars_regstats.scan.factoring import factor_of
from polars_regstats.scan.levels import require_few, require_not_numbers
from polars_regstats.scan.readings import model, pair_reductions
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.classes import Classes
from polars_regstats.solve.model import Model
from polars_regstats.solve.pairs import Pairs
from polars_regstats.state.factor import Factor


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
    tiles, panels = pair_reductions(job, numbers or job.targets)
    keeps = job.nulls == "level"

    def check_classes(keys: pl.DataFrame, least: int = limits.CLASSES.most) -> None:
        if job.classes and keys.height > least:
            require_few_classes(target, keys.to_series(-1).unique(maintain_order=True))

    whole = Reduction(job.targets, job.cell_keys, factor_of, lambda f: f, lambda: 4)
    wholes = [replace(whole, check=check_classes)] if keeps or job.classes else []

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
        check_classes(keys, least=0)
        classes = Classes(Cells.of(keys, total, keeps_missing=True))
        return classes.cells.keys, Alone(sums, by_level, total if keeps else None, classes)

    return Accumulator(job, [*wholes, *panels, *(_by_level(job, c) for c in coded)], combine)


def redundancy(job: Job, *, joint: bool) -> Accumulator[Redundancy]:
    """The pairs of the numbers; with a target, each feature alone; if `joint`, their model."""
    features = replace(job, targets=())
    numbers = [column for column in job.columns if not column.has_levels]
    tiles, among = pair_reductions(features, numbers) if numbers else ([], [])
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
