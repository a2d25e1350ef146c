"""Hand the rows of all an expression's groups to NumPy in one call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, islice
from typing import Any

import numpy as np
import polars as pl

from polars_regstats.errors import ArgumentError, hinted, target_as_feature
from polars_regstats.formulas import Formulas
from polars_regstats.numeric.arrays import Array, chunks
from polars_regstats.request import limits
from polars_regstats.request.columns import (
    Column,
    kept_outputs,
    listed,
    literal,
    require_one,
    unaliased,
)
from polars_regstats.request.options import IntoColumn, IntoColumns
from polars_regstats.scan.blocks import Runs
from polars_regstats.scan.classes import TwoClasses
from polars_regstats.scan.factoring import factor_of
from polars_regstats.scan.indicators import Coding
from polars_regstats.scan.levels import Levels
from polars_regstats.scan.numbers import Numbers
from polars_regstats.scan.table import summarised
from polars_regstats.scan.workers import quietly
from polars_regstats.solve.model import Model, Spec
from polars_regstats.stats.report import as_lists


@dataclass(frozen=True)
class Groups:
    """The features and then the target, with the rows of each group together."""

    numbers: Numbers
    runs: Runs
    features: list[Column]
    target: Column
    levels: Levels
    timing: pl.Series | None

    @property
    def coding(self) -> Coding:
        """Which of the variables hold the positions of indicators."""
        variables = [*self.features, self.target]
        return Coding([place for place, column in enumerate(variables) if column.has_levels])

    def models(self, min_samples: int) -> Iterator[tuple[Model, Runs]]:
        """The models of a few groups at a time, and their rows."""
        size = (len(self.numbers.columns) + 1 + self.levels.count) ** 2
        summarise, spec = partial(factor_of, coding=self.coding), self.spec(min_samples)
        for some in chunks(len(self.runs.ids), size // 8):
            lengths = self.runs.lengths[some]
            runs = Runs(np.arange(len(lengths)), self.runs.starts[some], lengths)
            yield Model(spec, summarised(summarise, self.numbers, runs, size)), runs

    def spec(self, min_samples: int) -> Spec:
        """The fit, under a rule for its rows."""
        levels = {place: self.levels.of(c) for place, c in enumerate(self.features) if c.has_levels}
        formulas, classes = Formulas(True, min_samples), self.levels.of(self.target)
        return Spec(self.features, self.target, formulas, levels, classes=classes)


def flattened(features: Iterable[IntoColumns]) -> list[IntoColumn]:
    """The features, whether they were given one by one or in lists."""
    items = [item for feature in features for item in listed("features", feature)]
    if not items:
        raise ValueError(hinted("no feature is given", "pass at least one name or expression"))
    return items


def typed(expr: pl.Expr, dtype: pl.DataType) -> Column:
    """A single expression whose type is known."""
    return Column(expr.meta.output_name(raise_if_undetermined=False) or "", dtype, expr)


def for_each_target(
    target: pl.Expr, features: list[IntoColumn], plan: Callable[[Column], pl.Expr], *, fit: bool
) -> pl.Expr:
    """Plan for each target once its type is known; in a `fit`, it cannot be its own feature."""

    def checked(expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        y = typed(expr, dtype).as_target()
        if fit and any(expr.meta.eq(pl.col(f) if isinstance(f, str) else f) for f in features):
            raise ArgumentError(target_as_feature(y.label))
        return plan(y)

    return target.pipe_with_dtype(checked)


def floats(_: list[Column]) -> pl.DataType:
    """The type of a plain value for each row."""
    return pl.Float64()


def on_groups(
    target: Column,
    features: list[IntoColumn],
    compute: Callable[[Groups], pl.Series],
    *,
    weights: IntoColumn | None = None,
    per_row: Callable[[list[Column]], pl.DataType] | None = None,
    single: bool = False,
    levels: bool = False,
    timing: Callable[[Column], pl.Expr] | None = None,
    by: IntoColumn | None = None,
) -> pl.Expr:
    """Compute a float for each group or, of a type that depends on the features, a value `per_row`.

    There may be just a `single` feature, or some with `levels`. `timing` is computed from `by`.
    """
    roles = {
        name: listed(name, role)
        for name, role in (("weights", weights), ("by", by))
        if role is not None
    }
    given = [*features, target.expr, *chain(*roles.values())]
    origins = [unaliased(literal(part)) for part in given]

    def plan(_: pl.Expr, probed: pl.DataType) -> pl.Expr:
        fields = [fields_of(part.dtype)[:-1] for part in fields_of(probed)]
        outputs, sources = fields[: len(given)], fields[len(given) :]
        columns = [Column(field.name, field.dtype) for part in outputs for field in part]
        others = iter(zip(given[len(features) + 1 :], outputs[len(features) + 1 :], strict=True))
        extras = []
        for name, items in roles.items():
            found = [
                Column(f.name, f.dtype, literal(item))
                for item, part in islice(others, len(items))
                for f in part
            ]
            column = require_one(name, found)
            if name == "weights":
                column.require_number(name)
            extras.append(timing(column) if timing and name == "by" else column.expr)
        # As on a frame, a selector leaves out what the other roles read.
        taken = {
            name for part in given[len(features) :] for name in literal(part).meta.root_names()
        }
        taken |= {field.name for part in sources[len(features) + 1 :] for field in part}
        wanted = [
            keep
            for item, part in zip(features, sources, strict=False)
            for keep in kept_outputs(item, [field.name for field in part], taken)
        ]
        kept = list(compress(columns, wanted))
        _require_features(kept, single=single, levels=levels)
        run = partial(_run, kept, target, wanted, compute, bool(per_row), by is not None)
        parts = [*map(literal, compress(features, outputs)), target.expr, *extras]
        rows = _packed([part] for part in parts)
        # Each group's rows become one list, so an elementwise call sees many groups at once.
        out = pl.List(per_row(kept)) if per_row else pl.Float64
        values = rows.implode().map_batches(run, out, is_elementwise=True)
        return values.explode(empty_as_null=False) if per_row else values

    # Only its type is used. A struct cannot be empty, though a selection can.
    probe = _packed([literal(part), pl.lit(0).alias("\0")] for part in given + origins)
    return probe.pipe_with_dtype(plan).alias(target.label)


def _packed(parts: Iterable[list[pl.Expr]]) -> pl.Expr:
    """A struct of structs, in which names may repeat."""
    return pl.struct(pl.struct(part).alias(str(i)) for i, part in enumerate(parts))


def fields_of(struct: object) -> list[Any]:
    """The fields of a type that is known to be a struct."""
    assert isinstance(struct, pl.Struct)
    return struct.fields


def _require_features(features: list[Column], *, single: bool, levels: bool) -> None:
    for feature in features:
        feature.require_number("feature", or_levels=levels)
    limits.TERMS.check(len(features))
    if not features or (single and len(features) > 1):
        wanted = "one column" if single else "at least one column"
        raise ArgumentError(f"expected {wanted} beside the target, not {len(features)}")


@quietly
def _run(
    features: list[Column],
    target: Column,
    wanted: list[bool],
    compute: Callable[[Groups], pl.Series],
    per_row: bool,
    is_timed: bool,
    lists: pl.Series,
) -> pl.Series:
    lengths: Array = lists.list.len().fill_null(0).to_numpy().astype(np.int64)
    parts = lists.explode(empty_as_null=False, keep_nulls=False).struct.unnest()
    series = [column for part in parts for column in part.struct.unnest()]
    timing = series.pop() if is_timed else None
    y, *weights = series[len(wanted) :]
    if target.is_binary:
        classes = TwoClasses(target)
        y = classes.encode(y) + classes.offset
    levels = Levels(sum(not feature.has_levels for feature in features), [target])
    numbers = Numbers.of(
        [*map(levels.encode, features, compress(series, wanted)), levels.encode(target, y)],
        next(iter(weights), None),
    )
    runs = Runs.consecutive(lengths)
    values = compute(Groups(numbers, runs, features, target, levels, timing))
    return as_lists(values, lengths) if per_row else values
