"""A target of classes in a chart that needs numbers: each class against the rest."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from polars_regstats.request import limits
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.scan.classes import require_classes


def with_indicators(job: Job) -> Job:
    """Give each class of a target its own indicator; of two classes, just the second."""
    targets: list[Column] = []
    for target in job.targets:
        targets += _indicators(job, target) if target.is_binary else [target]
    return replace(job, targets=tuple(targets))


def _indicators(job: Job, target: Column) -> list[Column]:
    names = job.frame.lazy().select(c=target.expr).drop_nulls().unique().collect().to_series()
    require_classes(target, names)
    limits.CHART_LEVELS.check(len(names), f"target {target.label!r}")
    return [
        Column(f"{target.label}[{name}]", pl.Boolean(), target.expr == pl.lit(name))
        for name in names.sort()[int(len(names) == 2) :]
    ] or [target]
