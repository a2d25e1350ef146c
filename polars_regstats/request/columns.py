"""Turn names, selectors and expressions into typed columns, from the schema alone."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import polars as pl

from polars_regstats.errors import ArgumentError, ColumnTypeError, LabelError, hinted
from polars_regstats.request import hints
from polars_regstats.request.options import IntoColumn, IntoColumns

# The unit roundoff of each float. Float64 has more: spreadsheets save it with only 15 digits.
_ROUNDING: dict[type, float] = {pl.Float16: 2.0**-11, pl.Float32: 2.0**-24, pl.Float64: 2.0**-48}
_plans = itertools.count()
_LEVELS = (pl.String, pl.Categorical, pl.Enum)


@dataclass(frozen=True, eq=False)
class Column:
    """One input of a job: its label, its type, and a position or an expression."""

    label: str
    dtype: pl.DataType
    source: int | pl.Expr | None = None
    is_binary: bool = False  # a target of two classes, to be read as the indicator of the second
    is_optional: bool = False  # levels that the user did not name, which may be an ID
    is_effect: bool = False  # an absorbed key that is fitted as levels, whatever its type
    is_within_groups: bool = False  # an expression that is kept to the rows of its own group
    bundle: tuple[pl.Expr, int] | None = None  # an expression of several outputs, and which

    @property
    def expr(self) -> pl.Expr:
        """Select by position, because `pl.col` reads some names as patterns."""
        assert self.source is not None
        return pl.nth(self.source) if isinstance(self.source, int) else self.source

    @property
    def code(self) -> str:
        """How a hint writes it. Polars cannot print an expression as code, but for a mere cast."""
        if not isinstance(self.source, pl.Expr) or self.source.meta.is_column_selection():
            return hints.reference(self.label)
        bare = self.source.meta.undo_aliases().meta
        for name in bare.root_names():
            if bare.is_column():
                return hints.reference(name)
            if bare.eq(pl.col(name).cast(pl.String)):
                return f"{hints.reference(name)}.cast(pl.String)"
        return "your_expression"

    @property
    def is_number(self) -> bool:
        """Whether it is a number or a Boolean, and so among the default columns."""
        return self.dtype.is_numeric() or isinstance(self.dtype, pl.Boolean)

    @property
    def has_levels(self) -> bool:
        """Whether it is categorical, and is used as that."""
        return self.is_effect or (isinstance(self.dtype, _LEVELS) and not self.is_binary)

    @property
    def is_feature(self) -> bool:
        """Whether its type can be a feature's: a number, a time or levels."""
        return self.is_number or self.dtype.is_temporal() or self.has_levels

    @property
    def rounding(self) -> float:
        """The relative error that storing its values may have caused; 0 for the exact types."""
        return _ROUNDING.get(type(self.dtype), 0.0)

    def require_number(
        self,
        role: str,
        *,
        or_levels: bool = False,
        peek: Callable[[Column], pl.Series | None] = lambda _: None,
    ) -> None:
        """Refuse a type that cannot serve as a number, or as levels where those are allowed."""
        if self.is_feature and (or_levels or not self.has_levels):
            return
        expected = "a number or levels" if or_levels else "a number"
        problem = f"{role} {self.label!r} is {self.dtype}, but {expected} is needed"
        hint = hints.to_number(self.code, self.dtype, peek(self) if self.has_levels else None)
        raise ColumnTypeError(hinted(problem, hint))

    def as_target(self) -> Column:
        """A number, or levels that stand for one; only the rows can tell if there are just two."""
        self.require_number("target", or_levels=True)
        return replace(self, is_binary=True) if self.has_levels else self

    def require_key(self, role: str) -> None:
        """Refuse the one type that Polars cannot sort."""
        if isinstance(self.dtype, pl.Object):
            problem = f"{role} {self.label!r} is Object, whose values cannot be compared"
            hint = f"group by its text, `{self.code}.map_elements(str, pl.String)`"
            raise ColumnTypeError(hinted(problem, hint))

    def computed(self, source: int | pl.Expr) -> Column:
        """The same column, from another position or expression."""
        return replace(self, source=source, bundle=None)

    def within(self, keys: Sequence[Column], schema: pl.Schema) -> Column:
        """Keep an expression that looks at other rows to those of its own group."""
        source = self.source
        if not keys or not isinstance(source, pl.Expr) or not _mixes_rows(source, schema):
            return self
        in_group = self.computed(source.over([key.expr for key in keys]))
        return replace(in_group, is_within_groups=True)


def _mixes_rows(expr: pl.Expr, schema: pl.Schema) -> bool:
    """Whether it looks at other rows. A Series cannot be cut into batches, but does not."""
    if expr.meta.is_row_separable(schema=schema) or expr.meta.is_literal():
        return False
    inputs = [e for e in expr.meta.pop(schema=schema) if not e.meta.is_row_separable(schema=schema)]
    return not inputs or any(_mixes_rows(e, schema) for e in inputs)


def with_unique_aliases(columns: Iterable[Column]) -> list[pl.Expr]:
    """The columns, each under a name that no other plan has.

    Polars computes once only the largest step that two plans have in common. Unique names make
    that step their source, and not two selections from it that happen to be alike.
    """
    plan = next(_plans)
    return [column.expr.alias(f"c{plan}_{position}") for position, column in enumerate(columns)]


def literal(column: IntoColumn) -> pl.Expr:
    """An expression, or the column with exactly this name."""
    if not isinstance(column, str):
        return column
    return pl.selectors.by_name(column).as_expr() if hints.is_pattern(column) else pl.col(column)


def by_name(column: Column) -> pl.Expr:
    """The column in any frame, wherever it stands."""
    return column.source if isinstance(column.source, pl.Expr) else literal(column.label)


def require_row_wise(columns: Iterable[Column], schema: pl.Schema, hint: str) -> None:
    """Refuse an expression whose value may depend on other rows than its own."""
    # One output of an expression speaks for all of them.
    for column in {id(c.bundle[0] if c.bundle else c): c for c in columns}.values():
        source = column.source
        if isinstance(source, pl.Expr) and not source.meta.is_row_separable(schema=schema):
            problem = (
                f"the expression for {column.label!r} may look at other rows than its own, as a"
                " mean or a shift does, or a Python function of whole columns, as in `pl.fold`"
            )
            raise ValueError(hinted(problem, hint))


def ordinal(column: Column) -> Column:
    """An Enum as the order of its levels; any other as it is."""
    if not isinstance(column.dtype, pl.Enum):
        return column
    return Column(column.label, pl.UInt32(), column.expr.to_physical().cast(pl.UInt32))


def present(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Whether a value is neither null nor NaN."""
    return value.is_not_nan().fill_null(False) if dtype.is_float() else value.is_not_null()


def require_distinct(columns: Sequence[Column]) -> None:
    """Refuse two columns with one label."""
    for label, count in Counter(column.label for column in columns).items():
        if count > 1:
            problem = f"{count} columns are labelled {label!r}"
            hint = "name each column once, and give each expression its own `.alias()`"
            raise LabelError(hinted(problem, hint))


def kept_outputs(item: IntoColumn, origins: Sequence[str], taken: Set[str]) -> list[bool]:
    """A pattern leaves out the outputs whose columns have another role; a name never does."""
    left_out = taken if _is_pattern(item) else set()
    return [origin not in left_out for origin in origins]


def unaliased(expr: pl.Expr) -> pl.Expr:
    """A pattern, with each output named for the column that it reads; any other as it is."""
    return expr.meta.undo_aliases() if _is_pattern(expr) else expr


def _is_pattern(column: IntoColumn) -> bool:
    """Whether it selects whatever columns fit, as `cs.float().log()` does, or names its own."""
    if isinstance(column, str) or not column.meta.has_multiple_outputs():
        return False
    try:
        return (
            column.meta.is_column_selection() or not pl.LazyFrame().select(column).collect_schema()
        )
    except pl.exceptions.PolarsError:
        return False


def require_one(argument: str, columns: Sequence[Column]) -> Column:
    """The only column of an argument."""
    if len(columns) != 1:
        problem = f"`{argument}` must be one column, but {len(columns)} were given"
        raise ArgumentError(hinted(problem, "pass one name or one expression"))
    return columns[0]


class Resolver:
    """Looks columns up in one schema, and remembers those that have a role already."""

    def __init__(self, schema: pl.Schema) -> None:
        self.schema = schema
        self._positions = {name: position for position, name in enumerate(schema)}
        self._taken: set[str] = set()

    def claim(self, argument: str, wanted: IntoColumns | None) -> tuple[Column, ...]:
        """Resolve an argument, and keep what it reads out of defaults and selectors."""
        if wanted is None:
            return ()
        items = listed(argument, wanted)
        columns = self._resolve(argument, items, leave_out=frozenset())
        for item in items:
            self._taken |= self._reads(item)
        return columns

    def claim_one(self, argument: str, wanted: IntoColumn) -> Column:
        """Claim an argument that must be exactly one column."""
        return require_one(argument, self.claim(argument, wanted))

    def claim_keys(self, argument: str, wanted: IntoColumns | None) -> tuple[Column, ...]:
        """Claim any keys of the rows, in which NaN is null."""
        keys = self.claim(argument, wanted)
        if wanted is not None and not keys:
            raise ValueError(hinted(f"`{argument}` selects no column", "name one, or leave it out"))
        for key in keys:
            key.require_key(argument)
        return tuple(k.computed(k.expr.fill_nan(None)) if k.dtype.is_float() else k for k in keys)

    def unclaimed(self) -> list[Column]:
        """The columns that have no role."""
        return [
            Column(name, dtype, position)
            for position, (name, dtype) in enumerate(self.schema.items())
            if name not in self._taken
        ]

    def read_by(self, columns: Iterable[Column]) -> list[Column]:
        """The frame's own columns that some columns are, or that their expressions name."""
        found: dict[str, Column] = {}
        for column in columns:
            if isinstance(column.source, pl.Expr):
                names = (name for name in column.source.meta.root_names() if name in self.schema)
                found |= {name: self._named("columns", name) for name in names}
            else:
                found[column.label] = column
        return list(found.values())

    def rest(self, argument: str, wanted: IntoColumns) -> tuple[Column, ...]:
        """Resolve the columns or features, whose selectors leave out those with another role."""
        return self._resolve(argument, listed(argument, wanted), self._taken)

    def is_named(self, column: Column, items: Sequence[IntoColumn]) -> bool:
        """Whether some items name a column in full, so that they could not do without it."""
        if column.label in (item for item in items if isinstance(item, str)):
            return True
        others = pl.LazyFrame(schema={n: t for n, t in self.schema.items() if n != column.label})
        try:
            for item in items:
                if isinstance(item, pl.Expr):
                    others.select(item).collect_schema()
        except pl.exceptions.PolarsError:
            return True
        return not isinstance(column.source, int)

    def _resolve(
        self, argument: str, items: list[IntoColumn], leave_out: Set[str]
    ) -> tuple[Column, ...]:
        columns: list[Column] = []
        for item in items:
            if isinstance(item, str):
                columns.append(self._named(argument, item))
            else:
                columns += self._computed(argument, item, leave_out)
        require_distinct(columns)
        return tuple(columns)

    def _named(self, argument: str, name: str) -> Column:
        if name not in self._positions:
            problem = f"column {name!r} in `{argument}` is not found"
            raise pl.exceptions.ColumnNotFoundError(
                hinted(problem, hints.not_found(self.schema, name))
            )
        return Column(name, self.schema[name], self._positions[name])

    def _computed(self, argument: str, expr: pl.Expr, leave_out: Set[str]) -> list[Column]:
        if expr.meta.is_column():
            return [self._named(argument, expr.meta.output_name())]
        self._require_castable(expr)
        outputs = self._outputs(expr)
        if expr.meta.is_column_selection():
            columns = [self._named(argument, name) for name in outputs]
        elif expr.meta.has_multiple_outputs():
            # By name where `field` allows it, since other rows may have other columns.
            fields = pl.struct(expr).struct
            columns = [
                Column(name, dtype, fields[i if hints.is_pattern(name) else name], bundle=(expr, i))
                for i, (name, dtype) in enumerate(outputs.items())
            ]
        else:
            return [Column(label, dtype, expr) for label, dtype in outputs.items()]
        origins = self._outputs(unaliased(expr)).names()
        return list(compress(columns, kept_outputs(expr, origins, leave_out)))

    def _require_castable(self, expr: pl.Expr) -> None:
        """Polars' own advice on casting an integer to Categorical does not make it levels."""
        for name in expr.meta.root_names():
            as_levels = expr.meta.undo_aliases().meta.eq(pl.col(name).cast(pl.Categorical))
            if as_levels and self.schema.get(name, pl.String()).is_numeric():
                code = f"{hints.reference(name)}.cast(pl.String){hints.TO_LEVELS}"
                problem = f"column {name!r} is {self.schema[name]}, which cannot be cast to levels"
                raise ColumnTypeError(hinted(problem, f"go by way of its text: `{code}`"))

    def _outputs(self, expr: pl.Expr) -> pl.Schema:
        return pl.LazyFrame(schema=self.schema).select(expr).collect_schema()

    def _reads(self, item: IntoColumn) -> set[str]:
        if isinstance(item, str):
            return {item}
        if item.meta.is_column_selection():
            return set(self._outputs(item))
        if not item.meta.has_multiple_outputs():
            return set(item.meta.root_names())
        return set().union(*map(self._reads, item.meta.pop(schema=self.schema)))


def together(first: IntoColumns | None, more: Sequence[IntoColumns]) -> IntoColumns | None:
    """Columns that follow one another as arguments, as one argument."""
    return listed("columns", first, *more) if more else first


def listed(argument: str, *wanted: object) -> list[IntoColumn]:
    """Names and expressions, given one by one or in lists, as one list."""
    items: list[Any] = []
    for given in wanted:
        if isinstance(given, Iterable) and not isinstance(given, str | pl.Expr):
            items.extend(given)
        else:
            items.append(given)
    for item in items:
        if not isinstance(item, str | pl.Expr):
            problem = f"`{argument}` takes names, selectors or expressions, not {item!r}"
            raise TypeError(hinted(problem, "add the values to the frame and pass their name"))
    return items
