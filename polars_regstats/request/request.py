"""Resolve the arguments of a call against the schema, into a `Job`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral

import polars as pl

from polars_regstats.errors import ArgumentError, hinted, target_as_feature
from polars_regstats.request import first_rows, limits
from polars_regstats.request.columns import (
    Column,
    Resolver,
    listed,
    ordinal,
    require_distinct,
    require_one,
)
from polars_regstats.request.folds import random_folds
from polars_regstats.request.job import ROW_NUMBER, InnerKey, Job, PanelKeys, nothing_usable
from polars_regstats.request.options import (
    Criterion,
    FitNulls,
    IntoColumn,
    IntoColumns,
    Kernel,
    Nulls,
    RowNulls,
    ScreenNulls,
    check_choice,
    check_count,
    check_type,
)
from polars_regstats.request.plan import Plan, count_shifts


@dataclass(frozen=True)
class Request:
    """The options that every method shares, as the user gave them."""

    frame: pl.DataFrame | pl.LazyFrame
    group_by: IntoColumns | None = None
    weights: IntoColumn | None = None
    nulls: ScreenNulls | None = None
    min_samples: int = 2
    kernel: Kernel = "auto"
    takes_levels: bool = False  # among the default features
    takes_any_type: bool = False  # as a feature, and by default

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

    def correlations(
        self, columns: IntoColumns | None, target: IntoColumns | None = None, *, ranks: bool = False
    ) -> Job:
        """Resolve a `matrix` whose diagonal says nothing."""
        return _with_partner(self.matrix(columns, target, ranks=ranks), columns)

    def partial_correlations(self, columns: IntoColumns | None, target: IntoColumns | None) -> Job:
        """Resolve a `joint` job whose diagonal says nothing."""
        return _with_partner(self.joint(columns, target), columns)

    def joint(self, columns: IntoColumns | None, target: IntoColumns | None = None) -> Job:
        """Resolve a job on numbers that needs the rows complete in all of them."""
        return self._listwise(lambda request: request.matrix(columns, target), RowNulls)

    def screen(self, target: IntoColumn, features: IntoColumns | None, *, levels: bool) -> Job:
        """Resolve a job that takes each feature alone; `levels` are among its defaults, or not."""
        check_choice("nulls", self.nulls, ScreenNulls if levels else Nulls)
        resolver = Resolver(self.frame.collect_schema())
        return (
            replace(self, takes_levels=levels)
            ._with_features(resolver, features, [target])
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
        job = job.with_features().with_any_classes()
        return replace(job, on_row_loss="accept" if self.nulls else "suggest levels")

    def fit(
        self,
        target: IntoColumn,
        features: IntoColumns | None,
        *,
        intercept: bool = True,
        absorb: IntoColumns | None = None,
        cluster: IntoColumns | None = None,
        time: IntoColumn | None = None,
    ) -> Job:
        """Resolve a least-squares fit; an empty list of `features` leaves the intercept alone."""
        check_type("intercept", intercept, bool)
        if absorb is not None and not intercept:
            problem = "`absorb` gives each key an intercept, but intercept=False"
            raise ValueError(hinted(problem, "leave `intercept` out"))
        resolver = Resolver(self.frame.collect_schema())
        absorbed = resolver.claim_keys("absorb", absorb)
        clusters = resolver.claim_keys("cluster", cluster)
        if len(clusters) > 2:
            problem = f"`cluster` takes one key or two, not {len(clusters)}"
            raise ValueError(
                hinted(problem, "for one key of their combinations, pass `pl.struct(...)`")
            )
        times = resolver.claim_keys("time", time)
        job = self._fit(resolver, features, target)
        effects = tuple(replace(key, is_effect=True) for key in absorbed[1:])
        panel = PanelKeys(absorbed, clusters + times, require_one("time", times) if times else None)
        return replace(job, columns=effects + job.columns, intercept=intercept, panel=panel)

    def r2(self, target: IntoColumn, features: IntoColumns | None, *, intercept: bool) -> Job:
        """Resolve a fit whose R² alone is wanted.

        Its target may have many classes, except without an intercept or under kernel="expr".
        """
        job = self.fit(target, features, intercept=intercept)
        return job.with_any_classes() if intercept and self.kernel != "expr" else job

    def importance(self, target: IntoColumn, features: IntoColumns | None) -> Job:
        """Resolve a fit whose R² is to be shared out among the features."""
        return replace(self, takes_levels=True).r2(target, features, intercept=True)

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
            job = self._fit(resolver, features, target).with_any_classes().with_row_numbers()
            dealt = random_folds(int(folds), int(seed), ROW_NUMBER)
            return replace(job, inner_key=InnerKey(Column("folds", pl.UInt64(), dealt), int(folds)))
        fold = resolver.claim_one("folds", folds)  # type: ignore[arg-type]
        fold.require_key("folds")
        job = self._fit(resolver, features, target).with_any_classes()
        return replace(job, inner_key=InnerKey(fold.within(job.keys, resolver.schema)))

    def search(
        self,
        target: IntoColumn,
        features: IntoColumns | None,
        keep: IntoColumns | None,
        criterion: Criterion,
        folds: int | IntoColumn = 5,
        seed: int = 0,
    ) -> tuple[Job, set[str]]:
        """Resolve a search among `features` and those to `keep`; also give the latter's labels."""
        request = replace(self, takes_levels=True)
        resolve: Callable[[IntoColumns | None], Job] = partial(request.r2, target, intercept=True)
        if criterion == "cv":
            resolve = partial(request.folded_fit, target, folds=folds, seed=seed)
        elif not isinstance(folds, int) or folds != 5:
            problem = f"`folds` is given, but criterion={criterion!r} uses none"
            raise ValueError(hinted(problem, "pass criterion='cv'"))
        return self._with_kept(resolve, features, keep)

    def selection(
        self,
        target: IntoColumn,
        features: IntoColumns | None,
        keep: IntoColumns | None,
        cluster: IntoColumn | None,
    ) -> tuple[Job, set[str]]:
        """Resolve `select_features`, which judges columns of any type; otherwise as `search`."""
        request = replace(self, nulls="level", takes_any_type=True)

        def resolve(wanted: IntoColumns | None) -> Job:
            resolver = Resolver(self.frame.collect_schema())
            clusters = resolver.claim_keys("cluster", cluster)
            if len(clusters) > 1:
                problem = f"`cluster` takes one key here, not {len(clusters)}"
                raise ValueError(hinted(problem, "pass the key of the groups that will be new"))
            job = request._with_features(resolver, wanted, [target]).with_any_classes()
            return replace(job, panel=PanelKeys(clusters=clusters))

        return self._with_kept(resolve, features, keep)

    def _with_kept(
        self,
        resolve: Callable[[IntoColumns | None], Job],
        features: IntoColumns | None,
        keep: IntoColumns | None,
    ) -> tuple[Job, set[str]]:
        """The job with the features to `keep` among its columns, and their labels."""
        job = resolve(features)
        labels = {column.label for column in job.columns}
        kept, others = set(), []
        for item in [] if keep is None else listed("keep", keep):
            if isinstance(item, str) and item in labels:
                kept.add(item)
            else:
                others.append(item)
        selects_some = others and Resolver(self.frame.collect_schema()).claim("keep", others)
        if selects_some:
            more = resolve(others)
            job = _union([job, more])
            kept |= {column.label for column in more.columns}
        columns = (replace(c, is_optional=False) if c.label in kept else c for c in job.columns)
        return replace(job, columns=tuple(columns)), kept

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
        if self.nulls is not None:
            return job
        return replace(job, on_row_loss="warn" if choices is RowNulls else "suggest levels")

    def _with_features(
        self,
        resolver: Resolver,
        features: IntoColumns | None,
        wanted: Sequence[IntoColumn],
    ) -> Job:
        targets = tuple(resolver.claim_one("target", target).as_target() for target in wanted)
        job = self._job(resolver, "features", features, targets)
        for feature in job.columns:
            if not self.takes_any_type:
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
    ) -> Job:
        check_choice("kernel", self.kernel, Kernel)
        check_count("min_samples", self.min_samples, 1)
        keys = resolver.claim("group_by", self.group_by)
        for key in keys:
            key.require_key("key")
        weights = None if self.weights is None else resolver.claim_one("weights", self.weights)
        self._require_numbers("weights", [weights] if weights else [])
        if wanted is None:
            columns = self._default_columns(resolver)
        else:
            wanted = listed(argument, wanted)
            columns = self._named_columns(resolver, argument, wanted)
        plan = Plan(self.frame)
        frame = self._checked(plan, resolver, [*columns, *targets], defaults=wanted is None)
        is_intercept_alone = argument == "features" and wanted == []
        if not columns and not is_intercept_alone:
            if frame is not self.frame and plan.has_cheap_head:
                frame.lazy().head(1).collect()  # numbers read as text are the likelier cause
            raise nothing_usable(argument, wanted, resolver.schema)

        def in_its_group(column: Column) -> Column:
            return column.within(keys, resolver.schema)

        assert self.nulls
        return Job(
            frame,
            columns=tuple(map(in_its_group, columns)),
            targets=tuple(map(in_its_group, targets)),
            keys=keys,
            weights=in_its_group(weights) if weights else None,
            nulls=self.nulls,
            min_samples=self.min_samples,
            kernel=self.kernel,
            plan=plan,
            defaulted=wanted is None,
        )

    def _default_columns(self, resolver: Resolver) -> tuple[Column, ...]:
        """The columns without a role, of the types that this method takes."""
        columns = []
        for column in resolver.unclaimed():
            # Text without a name is what a trailing separator or row labels leave in a CSV.
            is_levels = self.takes_levels and column.has_levels and bool(column.label)
            if column.is_number or is_levels or self.takes_any_type:
                columns.append(replace(column, is_optional=True) if column.has_levels else column)
        return tuple(columns)

    def _named_columns(
        self, resolver: Resolver, argument: str, wanted: list[IntoColumn]
    ) -> tuple[Column, ...]:
        """Levels that only a selector picks up are optional, as the default ones are."""
        columns = resolver.rest(argument, wanted)
        if not self.takes_levels:
            return columns
        return tuple(
            replace(column, is_optional=column.has_levels and not resolver.is_named(column, wanted))
            for column in columns
        )

    def _checked(
        self, plan: Plan, resolver: Resolver, variables: Sequence[Column], *, defaults: bool
    ) -> pl.DataFrame | pl.LazyFrame:
        labels = [column for column in resolver.unclaimed() if column.has_levels]
        numbers = [c for c in resolver.read_by(variables) if c.dtype.is_numeric()]
        native = self.kernel == "expr"
        return first_rows.checked(
            self.frame,
            plan,
            labels,
            numbers,
            defaults=defaults,
            native=native,
            reads_digits=self.takes_any_type,
        )

    def _require_numbers(self, role: str, columns: Sequence[Column]) -> None:
        for column in columns:
            column.require_number(role, peek=partial(first_rows.peek, self.frame))


def _with_partner(job: Job, columns: IntoColumns | None) -> Job:
    """Refuse one named column, which was likely meant as the target. A list may have any length."""
    is_one_expr = isinstance(columns, pl.Expr) and not columns.meta.has_multiple_outputs()
    if (isinstance(columns, str) or is_one_expr) and not job.targets:
        label = job.columns[0].label
        problem = f"{label!r} is the only column, so it has nothing to be correlated with"
        hint = f"name a second; or for all the others, pass it as in `pearson(target={label!r})`"
        raise ArgumentError(hinted(problem, hint))
    return job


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
    if count_shifts(feature.expr) == count_shifts(target.expr):
        require_distinct([feature, target])
