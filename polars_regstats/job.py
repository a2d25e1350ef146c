"""What one call asks for, resolved and checked before any row is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import polars as pl

from polars_regstats import limits
from polars_regstats.columns import Column, Resolver, present, require_distinct
from polars_regstats.errors import hinted, target_as_feature
from polars_regstats.options import (
    FitNulls,
    IntoColumn,
    IntoColumns,
    Nulls,
    check_choice,
    check_count,
    check_type,
)


@dataclass(frozen=True)
class Job:
    """The frame, the role of each column, and the rules for the rows."""

    frame: pl.DataFrame | pl.LazyFrame
    columns: tuple[Column, ...]
    targets: tuple[Column, ...] = ()
    keys: tuple[Column, ...] = ()
    weights: Column | None = None
    folds: Column | None = None
    nulls: Nulls = "listwise"
    min_samples: int = 2
    intercept: bool = True
    warns_of_row_loss: bool = False

    @property
    def variables(self) -> tuple[Column, ...]:
        """The columns, then the targets."""
        return self.columns + self.targets

    @property
    def inputs(self) -> tuple[Column, ...]:
        """The keys, the variables, then any weights."""
        return (*self.keys, *self.variables, *filter(None, [self.weights]))

    @property
    def across(self) -> tuple[Column, ...]:
        """What heads the columns of a matrix."""
        return self.targets or self.columns

    @property
    def key_names(self) -> list[str]:
        """The positional names that the keys go by until the result is labelled."""
        return [f"k{position}" for position in range(len(self.keys))]

    def reading(self, rows: pl.LazyFrame) -> Job:
        """The same job on other rows, whose columns are its `inputs`, computed already."""
        moved = (Column(c.label, c.dtype, position) for position, c in enumerate(self.inputs))
        keys, columns, targets = (
            tuple(next(moved) for _ in role) for role in (self.keys, self.columns, self.targets)
        )
        weights = next(moved, None)
        return replace(
            self, frame=rows, keys=keys, columns=columns, targets=targets, weights=weights
        )

    def with_listwise_targets(self) -> Job:
        """Restate listwise deletion as pairwise, by blanking the targets of incomplete rows."""
        if self.nulls != "listwise":
            return self
        complete = pl.all_horizontal(present(c.expr, c.dtype) for c in self.variables)
        targets = (replace(t, source=pl.when(complete).then(t.expr)) for t in self.targets)
        return replace(self, targets=tuple(targets), nulls="pairwise")


@dataclass(frozen=True)
class Request:
    """The options that every method shares, as the user gave them."""

    frame: pl.DataFrame | pl.LazyFrame
    group_by: IntoColumns | None = None
    weights: IntoColumn | None = None
    nulls: Nulls = "listwise"
    min_samples: int = 2

    def matrix(self, columns: IntoColumns | None, target: IntoColumns | None = None) -> Job:
        """Resolve a job on pairs of numbers."""
        resolver = Resolver(self.frame.collect_schema())
        targets = resolver.claim("target", target)
        if target is not None and not targets:
            raise ValueError(hinted("`target` selects no column", "name one, or leave it out"))
        job = self._job(resolver, "columns", columns, targets)
        for column in job.columns:
            column.require_number("column")
        limits.MATRIX_COLUMNS.check(len(job.across))
        limits.STATE.check(len(job.columns) * len(job.across))
        return job

    def joint(self, columns: IntoColumns | None, target: IntoColumns | None = None) -> Job:
        """Resolve a job on numbers that needs the rows complete in all of them."""
        return self._listwise(self.matrix(columns, target))

    def screen(self, target: IntoColumn, features: IntoColumns | None) -> Job:
        """Resolve a job that takes each feature alone."""
        resolver = Resolver(self.frame.collect_schema())
        return self._with_features(resolver, features, (resolver.claim_one("target", target),))

    def fit(
        self, target: IntoColumn, features: IntoColumns | None, *, intercept: bool = True
    ) -> Job:
        """Resolve a least-squares fit."""
        check_type("intercept", intercept, bool)
        job = self._fit(Resolver(self.frame.collect_schema()), features, target)
        return replace(job, intercept=intercept)

    def folded_fit(
        self, target: IntoColumn, features: IntoColumns | None, folds: int | IntoColumn
    ) -> Job:
        """Resolve a fit that is cross-validated."""
        resolver = Resolver(self.frame.collect_schema())
        fold = _folds(resolver, folds)
        return replace(self._fit(resolver, features, target), folds=fold)

    def features(self, features: IntoColumns | None) -> Job:
        """Resolve fits of the features on each other."""
        return self._fit(Resolver(self.frame.collect_schema()), features)

    def _fit(self, resolver: Resolver, features: IntoColumns | None, *target: IntoColumn) -> Job:
        targets = tuple(resolver.claim_one("target", wanted) for wanted in target)
        job = self._listwise(self._with_features(resolver, features, targets))
        return replace(job, warns_of_row_loss=features is None and not job.keys)

    def _with_features(
        self, resolver: Resolver, features: IntoColumns | None, targets: tuple[Column, ...]
    ) -> Job:
        job = self._job(resolver, "features", features, targets)
        for feature in job.columns:
            feature.require_number("feature", or_levels=True)
        _require_target_apart(job.columns, targets)
        return job

    def _job(
        self,
        resolver: Resolver,
        argument: str,
        wanted: IntoColumns | None,
        targets: tuple[Column, ...],
    ) -> Job:
        check_choice("nulls", self.nulls, Nulls)
        check_count("min_samples", self.min_samples, 1)
        for target in targets:
            target.require_number("target")
        keys = resolver.claim("group_by", self.group_by)
        weights = None if self.weights is None else resolver.claim_one("weights", self.weights)
        if weights:
            weights.require_number("weights")
        columns = resolver.rest(argument, wanted)
        return Job(self.frame, columns, targets, keys, weights, None, self.nulls, self.min_samples)

    def _listwise(self, job: Job) -> Job:
        check_choice("nulls", self.nulls, FitNulls)
        limits.TERMS.check(len(job.columns))
        return job


def _folds(resolver: Resolver, folds: int | IntoColumn) -> Column:
    if isinstance(folds, Integral | float):
        check_count("folds", folds, 2)
        return Column("folds", pl.Int64(), pl.row_index().cast(pl.Int64) % folds)
    return resolver.claim_one("folds", folds)  # type: ignore[arg-type]


def _require_target_apart(features: Sequence[Column], targets: Sequence[Column]) -> None:
    for target in targets:
        for feature in features:
            if feature.label == target.label and feature.expr.meta.eq(target.expr):
                raise ValueError(target_as_feature(target.label))
    require_distinct([*features, *targets])
