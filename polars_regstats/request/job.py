"""What one call asks for, resolved and checked before any row is read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import polars as pl

from polars_regstats.errors import hinted, target_as_feature
from polars_regstats.request import first_rows, hints, limits
from polars_regstats.request.columns import (
    Column,
    Resolver,
    apart,
    listed,
    ordinal,
    present,
    require_distinct,
)
from polars_regstats.request.folds import random_folds, row_number
from polars_regstats.request.options import (
    Criterion,
    FitNulls,
    IntoColumn,
    IntoColumns,
    Kernel,
    Method,
    Nulls,
    RowNulls,
    ScreenNulls,
    check_choice,
    check_count,
    check_type,
)

_SINGLE_ROLES = ("weights", "folds", "absorb", "cluster", "classes")


@dataclass(frozen=True)
class Job:
    """The frame, the role of each column, and the rules for the rows."""

    frame: pl.DataFrame | pl.LazyFrame
    columns: tuple[Column, ...]
    targets: tuple[Column, ...] = ()
    keys: tuple[Column, ...] = ()
    weights: Column | None = None
    folds: Column | None = None
    absorb: Column | None = None
    cluster: Column | None = None
    classes: Column | None = None
    nulls: ScreenNulls = "listwise"
    min_samples: int = 2
    intercept: bool = True
    warns_of_row_loss: bool = False
    kernel: Kernel = "auto"
    given: pl.DataFrame | pl.LazyFrame | None = None  # the frame, before any check was added
    only_numbers: bool = False  # it is no fit, and so has no levels
    defaulted: bool = False  # the columns are the default ones

    @property
    def variables(self) -> tuple[Column, ...]:
        """The columns, then the targets."""
        return self.columns + self.targets

    @cached_property
    def inputs(self) -> tuple[Column, ...]:
        """The keys, the variables, any weights, then the inner keys."""
        return (*self.keys, *self.variables, *filter(None, [self.weights]), *self.inner_keys)

    @property
    def inner_keys(self) -> tuple[Column, ...]:
        """What splits each group into cells."""
        return tuple(filter(None, [self.folds, self.absorb, self.cluster, self.classes]))

    @cached_property
    def query(self) -> str:
        """The user's plan, in Polars' words; nothing for a DataFrame."""
        frame = self.frame if self.given is None else self.given
        return frame.explain(optimized=False) if isinstance(frame, pl.LazyFrame) else ""

    @property
    def is_in_memory(self) -> bool:
        """Whether there is no file to decode, and no other source to stream."""
        return "SCAN" not in self.query

    @property
    def cell_keys(self) -> tuple[Column, ...]:
        """The keys, then the inner keys."""
        return self.keys + self.inner_keys

    @property
    def across(self) -> tuple[Column, ...]:
        """What heads the columns of a matrix."""
        return self.targets or self.columns

    @property
    def key_names(self) -> list[str]:
        """The positional names that the keys go by until the result is labelled."""
        return [f"k{position}" for position in range(len(self.keys))]

    @cached_property
    def places(self) -> list[int]:
        """Where each input stands in `rows`: in the order of the frame's own columns.

        A Parquet scan whose columns are selected in another order takes twice the memory.
        """
        known = {name: at for at, name in enumerate(self.frame.collect_schema())}

        def position(source: int | pl.Expr | None) -> int:
            if not isinstance(source, pl.Expr):
                return source or 0
            return min((known.get(name, 0) for name in source.meta.root_names()), default=0)

        positions = [position(column.source) for column in self.inputs]
        order = sorted(range(len(positions)), key=positions.__getitem__)
        return sorted(range(len(order)), key=order.__getitem__)

    def rows(self) -> pl.LazyFrame:
        """The user's plan, continued with the inputs under positional names."""
        return self.frame.lazy().select(self.in_place(self._selection()))

    def in_place(self, exprs: Iterable[pl.Expr]) -> list[pl.Expr]:
        """An expression for each input, in the order of `places`."""
        return [expr for _, expr in sorted(zip(self.places, exprs, strict=True))]

    def evaluate(self, frame: pl.DataFrame) -> list[pl.Series]:
        """The inputs, from a frame with the job's schema."""
        positions = [column.source for column in self.inputs if isinstance(column.source, int)]
        if len(positions) < len(self.inputs):
            return frame.select(self._selection()).get_columns()
        return list(map(frame.to_series, positions))

    def _selection(self) -> list[pl.Expr]:
        keys = [key.expr.alias(name) for key, name in zip(self.keys, self.key_names, strict=True)]
        return keys + apart(self.inputs[len(keys) :])

    def reading(self, rows: pl.LazyFrame) -> Job:
        """The same job on some of its `rows`, whose inputs are computed already."""
        moved = (replace(c, source=at) for at, c in zip(self.places, self.inputs, strict=True))
        keys, columns, targets = (
            tuple(next(moved) for _ in role) for role in (self.keys, self.columns, self.targets)
        )
        others: dict[str, Any] = {
            name: getattr(self, name) and next(moved) for name in _SINGLE_ROLES
        }
        return replace(self, frame=rows, keys=keys, columns=columns, targets=targets, **others)

    def with_features(self) -> Job:
        """The same job, for a statistic that has nothing to say without a feature."""
        if not self.columns:
            raise _nothing_usable("features", [], self.frame.collect_schema())
        return self

    def with_any_classes(self) -> Job:
        """The same job, for a statistic that takes a target of any number of classes."""
        return replace(self, targets=tuple(replace(t, is_binary=False) for t in self.targets))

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
    nulls: ScreenNulls | None = None
    min_samples: int = 2
    kernel: Kernel = "auto"

    def matrix(
        self, columns: IntoColumns | None, target: IntoColumns | None = None, *, ranks: bool = False
    ) -> Job:
        """Resolve a job on pairs of numbers; `ranks` also take an Enum, in its order."""
        check_choice("nulls", self.nulls, Nulls)
        resolver = Resolver(self.frame.collect_schema())
        targets = resolver.claim("target", target)
        if target is not None and not targets:
            raise ValueError(hinted("`target` selects no column", "name one, or leave it out"))
        job = self._job(resolver, "columns", columns, targets)
        if ranks:
            down, across = (tuple(map(ordinal, side)) for side in (job.columns, job.targets))
            job = replace(job, columns=down, targets=across)
        job = replace(job, targets=tuple(target.as_target() for target in job.targets))
        self._require_numbers("column", job.columns)
        limits.MATRIX_COLUMNS.check(len(job.across))
        limits.STATE.check(len(job.columns) * len(job.across))
        return job

    def joint(self, columns: IntoColumns | None, target: IntoColumns | None = None) -> Job:
        """Resolve a job on numbers that needs the rows complete in all of them."""
        return self._listwise(lambda request: request.matrix(columns, target), RowNulls)

    def screen(self, target: IntoColumn, features: IntoColumns | None, *, levels: bool) -> Job:
        """Resolve a job that takes each feature alone; `levels` are among its defaults, or not."""
        check_choice("nulls", self.nulls, ScreenNulls if levels else Nulls)
        resolver = Resolver(self.frame.collect_schema())
        return (
            self._with_features(resolver, features, [target], levels=levels)
            .with_features()
            .with_any_classes()
        )

    def pruning(
        self, features: IntoColumns | None, target: IntoColumn | None, *, joint: bool
    ) -> Job:
        """Resolve a job on pairs of features which, if `joint`, also fits them on each other."""
        nulls = self.nulls or "pairwise"
        check_choice("nulls", nulls, ScreenNulls)
        if joint and self.nulls == "pairwise":
            problem = "`max_vif` needs a fit, which cannot be pairwise"
            raise ValueError(hinted(problem, "leave `nulls` out, or pass nulls='level'"))
        resolver, wanted = Resolver(self.frame.collect_schema()), [] if target is None else [target]
        job = replace(self, nulls=nulls)._with_features(resolver, features, wanted)
        (limits.TERMS if joint else limits.MATRIX_COLUMNS).check(len(job.columns))
        return replace(job.with_features().with_any_classes(), warns_of_row_loss=self.nulls is None)

    def fit(
        self,
        target: IntoColumn,
        features: IntoColumns | None,
        *,
        intercept: bool = True,
        absorb: IntoColumns | None = None,
        cluster: IntoColumns | None = None,
    ) -> Job:
        """Resolve a least-squares fit; an empty list of `features` leaves the intercept alone."""
        check_type("intercept", intercept, bool)
        if absorb is not None and not intercept:
            problem = "`absorb` gives each key an intercept, but intercept=False"
            raise ValueError(hinted(problem, "leave `intercept` out"))
        resolver = Resolver(self.frame.collect_schema())
        absorbed, clusters = (
            resolver.claim_key("absorb", absorb),
            resolver.claim_key("cluster", cluster),
        )
        job = self._fit(resolver, features, target)
        return replace(job, intercept=intercept, absorb=absorbed, cluster=clusters)

    def models(
        self, target: IntoColumn, models: Mapping[str, IntoColumns | None]
    ) -> tuple[Job, dict[str, list[str]]]:
        """Resolve one fit on the features of several models; also give the labels of each one's."""
        if not (isinstance(models, Mapping) and models and all(isinstance(m, str) for m in models)):
            problem = f"`models` must map each model's name to its features, not {models!r}"
            raise TypeError(hinted(problem, "pass, say, {'small': ['a'], 'large': ['a', 'b']}"))
        jobs = {name: self.fit(target, features) for name, features in models.items()}
        job = _union(list(jobs.values()))
        return job, {name: [column.label for column in one.columns] for name, one in jobs.items()}

    def folded_fit(
        self, target: IntoColumn, features: IntoColumns | None, folds: int | IntoColumn, seed: int
    ) -> Job:
        """Resolve a fit that is cross-validated."""
        check_count("seed", seed, 0)
        resolver = Resolver(self.frame.collect_schema())
        if isinstance(folds, Integral | float):
            check_count("folds", folds, 2)
            job = self._fit(resolver, features, target)
            dealt = random_folds(int(folds), int(seed), row_number(job.targets[0].expr))
            return replace(job, folds=Column("folds", pl.UInt64(), dealt))
        fold = resolver.claim_one("folds", folds)  # type: ignore[arg-type]
        fold.require_key("folds")
        job = self._fit(resolver, features, target)
        return replace(job, folds=fold.within(job.keys, resolver.schema))

    def search(
        self,
        target: IntoColumn,
        features: IntoColumns | None,
        keep: IntoColumns | None,
        method: Method,
        criterion: Criterion,
        folds: int | IntoColumn = 5,
        seed: int = 0,
    ) -> tuple[Job, set[str]]:
        """Resolve a search among `features` and those to `keep`; also give the latter's labels."""
        resolve: Callable[[IntoColumns | None], Job] = partial(self.fit, target)
        if criterion == "cv":
            resolve = partial(self.folded_fit, target, folds=folds, seed=seed)
        elif not isinstance(folds, int) or folds != 5:
            problem = f"`folds` is given, but criterion={criterion!r} uses none"
            raise ValueError(hinted(problem, "pass criterion='cv'"))
        job, wanted = resolve(features), [] if keep is None else listed("keep", keep)
        labels = {column.label for column in job.columns}
        kept = {item for item in wanted if isinstance(item, str) and item in labels}
        others = [item for item in wanted if not (isinstance(item, str) and item in kept)]
        if others and Resolver(self.frame.collect_schema()).claim("keep", others):
            more = resolve(others)
            job, kept = _union([job, more]), kept | {column.label for column in more.columns}
        if method == "forward" and criterion != "cv":
            job = job.with_any_classes()
        return job, kept

    def features(self, features: IntoColumns | None) -> Job:
        """Resolve fits of the features on each other."""
        return self._fit(Resolver(self.frame.collect_schema()), features).with_features()

    def _fit(self, resolver: Resolver, features: IntoColumns | None, *target: IntoColumn) -> Job:
        return self._listwise(lambda request: request._with_features(resolver, features, target))

    def _listwise(self, resolve: Callable[[Request], Job], choices: object = FitNulls) -> Job:
        """Resolve a job on complete rows, which warns of their loss unless `nulls` was given."""
        nulls = "listwise" if self.nulls is None else self.nulls
        check_choice("nulls", nulls, choices)
        job = resolve(replace(self, nulls=nulls))
        limits.TERMS.check(len(job.columns))
        return replace(job, warns_of_row_loss=self.nulls is None, only_numbers=choices is RowNulls)

    def _with_features(
        self,
        resolver: Resolver,
        features: IntoColumns | None,
        wanted: Sequence[IntoColumn],
        *,
        levels: bool = False,
    ) -> Job:
        targets = tuple(resolver.claim_one("target", target).as_target() for target in wanted)
        job = self._job(resolver, "features", features, targets, levels=levels)
        for feature in job.columns:
            feature.require_number("feature", or_levels=True)
            for target in job.targets:
                if feature.label == target.label:
                    _require_lag(feature, target)
        return job

    def _job(
        self,
        resolver: Resolver,
        argument: str,
        wanted: IntoColumns | None,
        targets: tuple[Column, ...],
        *,
        levels: bool = False,
    ) -> Job:
        check_choice("kernel", self.kernel, Kernel)
        check_count("min_samples", self.min_samples, 1)
        keys = resolver.claim("group_by", self.group_by)
        for key in keys:
            key.require_key("key")
        weights: tuple[Column, ...] = ()
        if self.weights is not None:
            weights = (resolver.claim_one("weights", self.weights),)
        self._require_numbers("weights", weights)
        if wanted is None:
            # Text without a name is what a trailing separator or row labels leave in a CSV.
            free = resolver.unclaimed()
            columns = tuple(c for c in free if c.is_number or (levels and c.has_levels and c.label))
        else:
            wanted = listed(argument, wanted)
            columns = resolver.rest(argument, wanted)
        frame = self._checked(resolver, [*columns, *targets], defaults=wanted is None)
        if not columns and (wanted != [] or argument != "features"):
            if frame is not self.frame and first_rows.has_cheap_head(self.frame.lazy()):
                frame.lazy().head(1).collect()  # numbers read as text are the likelier cause
            raise _nothing_usable(argument, wanted, resolver.schema)
        columns, targets, weights = (
            tuple(column.within(keys, resolver.schema) for column in role)
            for role in (columns, targets, weights)
        )
        assert self.nulls
        job = Job(
            frame,
            columns,
            targets,
            keys,
            next(iter(weights), None),
            kernel=self.kernel,
            given=self.frame,
        )
        return replace(
            job, nulls=self.nulls, min_samples=self.min_samples, defaulted=wanted is None
        )

    def _checked(
        self, resolver: Resolver, variables: Sequence[Column], *, defaults: bool
    ) -> pl.DataFrame | pl.LazyFrame:
        texts = resolver.unclaimed(pl.String)
        numbers = [c for c in variables if c.dtype.is_numeric() and isinstance(c.source, int)]
        native = self.kernel == "expr"
        return first_rows.checked(self.frame, texts, numbers, defaults=defaults, native=native)

    def _require_numbers(self, role: str, columns: Sequence[Column]) -> None:
        for column in columns:
            column.require_number(role, peek=partial(first_rows.peek, self.frame))


def _union(jobs: Sequence[Job]) -> Job:
    """One job with the features of several, which are otherwise alike."""
    every = [column for job in jobs for column in job.columns]
    first = {column.label: column for column in reversed(every)}
    columns = tuple(
        c for c in every if c is first[c.label] or not c.expr.meta.eq(first[c.label].expr)
    )
    require_distinct(columns)
    limits.TERMS.check(len(columns))
    return replace(max(jobs, key=lambda job: job.defaulted), columns=columns)


def _require_lag(feature: Column, target: Column) -> None:
    """A feature with the target's label is likely the target itself, unless one is shifted."""
    if feature.expr.meta.eq(target.expr):
        raise ValueError(target_as_feature(target.label))
    if str(feature.expr).count(".shift") == str(target.expr).count(".shift"):
        require_distinct([feature, target])


def _nothing_usable(argument: str, wanted: IntoColumns | None, schema: pl.Schema) -> ValueError:
    cause = "none is numeric or Boolean" if wanted is None else "it selects none"
    problem = f"no usable column for `{argument}`: {cause}, beside those with another role"
    hint = hints.misread_file(schema) or f"name some in `{argument}`"
    return ValueError(hinted(problem, f"{hint}; {hints.overview(schema)}"))
