"""Hand the rows of all an expression's groups to NumPy in one call.

A *run* is the consecutive rows of one group. One argument, such as a selector, may stand for
several columns, its *outputs*. A *plan* is a function that builds the expression once their types
are known.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_regstats.errors import ArgumentError, hinted, target_as_feature
from polars_regstats.formulas import Formulas
from polars_regstats.numeric.arrays import Array, chunks
from polars_regstats.numeric.keyed import Runs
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
from polars_regstats.scan.blocks import Numbers
from polars_regstats.scan.fits import factor_of
from polars_regstats.scan.indicators import Coding
from polars_regstats.scan.levels import Levels, TwoClasses
from polars_regstats.scan.table import summarised
from polars_regstats.scan.workers import ignoring_float_errors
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
        size = (len(self.numbers.columns) + 1 + self.levels.count) ** 2  # of one group's factor
        summarise = partial(factor_of, coding=self.coding)
        spec = self.spec(min_samples)
        for some in chunks(len(self.runs.ids), size // 8):
            lengths = self.runs.lengths[some]
            runs = Runs(np.arange(len(lengths)), self.runs.starts[some], lengths)
            yield Model(spec, summarised(summarise, self.numbers, runs, size)), runs

    def spec(self, min_samples: int) -> Spec:
        """What to fit, in groups or windows of at least `min_samples` rows."""
        levels = {place: self.levels.of(c) for place, c in enumerate(self.features) if c.has_levels}
        formulas = Formulas(intercept=True, min_samples=min_samples)
        classes = self.levels.of(self.target)
        return Spec(self.features, self.target, formulas, levels, classes=classes)


def flattened(features: Iterable[IntoColumns]) -> list[IntoColumn]:
    """The features, whether they were given one by one or in lists."""
    items = listed("features", *features)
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


class Argument(NamedTuple):
    """One name or expression that the user gave, once Polars has said what it stands for."""

    given: IntoColumn
    outputs: list[Column]
    origins: list[str]  # the column that each output comes from

    @property
    def reads(self) -> set[str]:
        """The names of the columns that it reads."""
        return {*literal(self.given).meta.root_names(), *self.origins}

    def only_column(self, *, beside: Column) -> Column:
        """Its one output, once a selector has left out what the column `beside` it reads."""
        fields = pl.struct(literal(self.given)).struct
        found = [column.computed(fields[place]) for place, column in enumerate(self.outputs)]
        wanted = kept_outputs(self.given, self.origins, set(beside.expr.meta.root_names()))
        return require_one("other", list(compress(found, wanted)))


def with_types(given: list[IntoColumn], plan: Callable[[list[Argument]], pl.Expr]) -> pl.Expr:
    """Build an expression once the arguments' types are known, which is as Polars plans the query.

    The arguments go into a struct that is never computed: only its type is read.
    """

    def resolved(_: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        # The fields of each argument, and then of each without its aliases; less the placeholders.
        fields = [_fields(part.dtype)[:-1] for part in _fields(dtype)]
        aliased, plain = fields[: len(given)], fields[len(given) :]
        arguments = []
        for item, output_fields, origin_fields in zip(given, aliased, plain, strict=True):
            outputs = [Column(field.name, field.dtype, literal(item)) for field in output_fields]
            origins = [field.name for field in origin_fields]
            arguments.append(Argument(item, outputs, origins))
        return plan(arguments)

    parts = [*map(literal, given), *(unaliased(literal(item)) for item in given)]
    # A struct cannot be empty, though a selection can, so each has one more field.
    placeholder = pl.lit(0).alias("\0")
    return _packed([part, placeholder] for part in parts).pipe_with_dtype(resolved)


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
    """An expression that calls `compute` on the rows of all its groups at once.

    It gives a float for each group. With `per_row` it gives a value for each row, whose type
    `per_row` finds from the features. `single` requires exactly one feature, and `levels` allows
    features that have levels. `timing` turns the column `by` into `Groups.timing`.
    """
    weighing = [] if weights is None else listed("weights", weights)
    times = [] if by is None else listed("by", by)

    def plan(arguments: list[Argument]) -> pl.Expr:
        # The arguments are the features, then any weights, then any times.
        offered, others = arguments[: len(features)], arguments[len(features) :]
        extras = []
        if weights is not None:
            column = _only_output("weights", others[: len(weighing)])
            column.require_number("weights")
            extras.append(column.expr)
        if timing and by is not None:
            extras.append(timing(_only_output("by", others[len(weighing) :])))
        # As on a frame, a selector leaves out what the other roles read.
        taken = set(target.expr.meta.root_names()).union(*(other.reads for other in others))
        wanted = [keep for a in offered for keep in kept_outputs(a.given, a.origins, taken)]
        kept = list(compress((column for a in offered for column in a.outputs), wanted))
        _require_features(kept, single=single, levels=levels)

        parts = [*(literal(a.given) for a in offered if a.outputs), target.expr, *extras]
        run = partial(
            _run,
            features=kept,
            target=target,
            wanted=wanted,
            compute=compute,
            per_row=per_row is not None,
            is_timed=by is not None,
        )
        # Each group's rows become one list, so an elementwise call sees many groups at once.
        lists = _packed([part] for part in parts).implode()
        out = pl.List(per_row(kept)) if per_row else pl.Float64
        values = lists.map_batches(run, out, is_elementwise=True)
        return values.explode(empty_as_null=False) if per_row else values

    return with_types([*features, *weighing, *times], plan).alias(target.label)


def _only_output(role: str, arguments: list[Argument]) -> Column:
    return require_one(role, [column for argument in arguments for column in argument.outputs])


def _packed(parts: Iterable[list[pl.Expr]]) -> pl.Expr:
    """A struct of structs, in which names may repeat."""
    return pl.struct(pl.struct(part).alias(str(i)) for i, part in enumerate(parts))


def _fields(struct: object) -> list[Any]:
    assert isinstance(struct, pl.Struct)
    return struct.fields


def _require_features(features: list[Column], *, single: bool, levels: bool) -> None:
    for feature in features:
        feature.require_number("feature", or_levels=levels)
    limits.TERMS.check(len(features))
    if not features or (single and len(features) > 1):
        wanted = "one column" if single else "at least one column"
        raise ArgumentError(f"expected {wanted} beside the target, not {len(features)}")


@ignoring_float_errors
def _run(
    lists: pl.Series,
    *,
    features: list[Column],
    target: Column,
    wanted: list[bool],
    compute: Callable[[Groups], pl.Series],
    per_row: bool,
    is_timed: bool,
) -> pl.Series:
    """Unpack a list of rows for each group into `Groups`, and `compute` on those.

    A row holds the offered columns, of which the `wanted` ones are the features; then the target,
    any weight, and any timing.
    """
    lengths: Array = lists.list.len().fill_null(0).to_numpy().astype(np.int64)
    parts = lists.explode(empty_as_null=False, keep_nulls=False).struct.unnest()
    series = [column for part in parts for column in part.struct.unnest()]
    timing = series.pop() if is_timed else None
    y, *weights = series[len(wanted) :]
    if target.is_binary:
        classes = TwoClasses(target)
        y = classes.encode(y) + classes.offset
    # Every variable becomes numeric: a level is replaced by the position of its indicator.
    levels = Levels(sum(not feature.has_levels for feature in features), [target])
    variables = list(map(levels.encode, features, compress(series, wanted)))
    variables.append(levels.encode(target, y))
    numbers = Numbers.of(variables, weights[0] if weights else None)
    runs = Runs.consecutive(lengths)
    values = compute(Groups(numbers, runs, features, target, levels, timing))
    return as_lists(values, lengths) if per_row else values
