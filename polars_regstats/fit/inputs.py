"""A fit's inputs in new rows, whose columns may stand in another order and have other types.

An expression can mean something else on another type: `dt.hour()` in another time zone, or the text
of 1.0 beside that of 1. So each column is first brought to its training type, without loss or else
with an error, and only then do the fit's expressions read it.

All of this is native expressions, which are built before the new rows' schema is known.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import polars.selectors as cs

from polars_regstats.errors import ColumnTypeError, hinted, raise_if
from polars_regstats.fit.rewriting import Leaf, find_leaves, reading_fields
from polars_regstats.request.columns import Column, Resolver, by_name, literal

_NUMBERS = cs.numeric() | cs.boolean()
_TEXT = cs.string(include_categorical=True) | cs.enum()
_NULL = cs.by_dtype(pl.Null)  # the type of a column that holds nothing but gaps

# Polars matches each selector against the whole schema, so a wide fit checks several at a time.
_MOST_CHECKS = 256


class Inputs:
    """The values of some of a fit's columns, as expressions to be used within `evaluate`."""

    def __init__(self, columns: Sequence[Column], training: pl.Schema) -> None:
        self._width = len(training)
        self._values = {c: by_name(c) for c in columns}
        self._read = {c.label: c.dtype for c in columns if not isinstance(c.source, pl.Expr)}
        self._converted: dict[str, pl.Expr] = {}  # the columns that expressions read
        self._computed: list[pl.Expr] = []  # the expressions, on those columns
        self._unconvertible: set[str] = set()
        self._checks: list[pl.Expr] = []
        outputs = defaultdict(list)  # an expression of several outputs is computed once for all
        for column in columns:
            if isinstance(column.source, pl.Expr):
                outputs[id(column.bundle[0] if column.bundle else column)].append(column)
        for some in outputs.values():
            self._add_expression(some, training)

    def __getitem__(self, column: Column) -> pl.Expr:
        """An expression's result, or a plain column as it comes."""
        return self._values[column]

    def evaluate(self, value: pl.Expr, *shared: pl.Expr) -> pl.Expr:
        """Check the types, and compute a value that may read each `shared` one as a `pl.field`."""
        some_column = literal(next(iter(self._read))) if self._read else pl.first()
        height = some_column.is_null().alias("\0")  # so that even a constant has a value a row
        row = pl.struct(height, *self._type_checks(), *self._checks)
        for fields in (
            list(self._converted.values()),
            self._computed,
            list(shared),
            [value.alias("\0value")],
        ):
            row = row.struct.with_fields(fields) if fields else row
        return row.struct.field("\0value")

    def require_alike(self, schema: pl.Schema) -> None:
        """Where the schema is at hand, refuse a missing column or another kind of type at once."""
        resolver = Resolver(schema)
        for name, dtype in self._read.items():
            found = resolver.claim_one("the fit", name).dtype
            if found != dtype and not cs.expand_selector({"c": found}, self._accepted(name)):
                raise ColumnTypeError(_mismatch([name], f"is {found}", dtype))

    def _accepted(self, name: str) -> cs.Selector:
        dtype = self._read[name]
        return cs.by_dtype(dtype) if name in self._unconvertible else _kind(dtype) | _NULL

    def _type_checks(self) -> Iterator[pl.Expr]:
        alike = defaultdict(list)
        for name, dtype in self._read.items():
            alike[dtype, name in self._unconvertible].append(name)
        step = 1 + self._width // _MOST_CHECKS
        for (dtype, _), names in alike.items():
            for some in (names[at : at + step] for at in range(0, len(names), step)):
                wrong = cs.by_name(some) - self._accepted(some[0])
                yield _refuse(wrong, _mismatch(some, "has another type", dtype))

    def _add_expression(self, outputs: list[Column], training: pl.Schema) -> None:
        """Have it read the converted columns; if it cannot, accept only the training types."""
        expr = outputs[0].bundle[0] if outputs[0].bundle else outputs[0].expr
        places = [column.bundle[1] if column.bundle else 0 for column in outputs]
        leaves = list(find_leaves(expr, places, training))
        read = {name: training[name] for leaf in leaves for name in leaf.names}
        self._read |= read
        if (rewritten := reading_fields(expr, leaves, read)) is None:
            self._unconvertible |= read.keys()
            self._checks += map(_selects_no_more, (leaf for leaf in leaves if not leaf.expands))
            return
        self._converted |= {name: restored(name, dtype).alias(name) for name, dtype in read.items()}
        name = f"\0{len(self._computed)}:"
        if outputs[0].bundle:
            self._computed.append(rewritten.name.prefix(name))
            self._values |= {column: pl.field(name + column.label) for column in outputs}
        else:
            self._computed.append(rewritten.alias(name))
            self._values[outputs[0]] = pl.field(name)


def converted(name: str, dtype: pl.DataType) -> tuple[pl.Expr, pl.Expr]:
    """A column in its training type, and whether each value is still the same."""
    column = literal(name)
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        value = column.cast(pl.String).cast(dtype, strict=False)
        return value, value.is_null() == column.is_null()
    if dtype.is_numeric() or dtype == pl.Boolean:
        column = as_numeric(column)
        if not dtype.is_float():  # NaN is how pandas marks a gap among integers
            column = pl.when(column.cast(pl.Float64).is_not_nan()).then(column)
    value = (column != 0) if dtype == pl.Boolean else column.cast(dtype, strict=False)
    back = as_numeric(value) if dtype == pl.Boolean else value
    return value, back.cast(pl.dtype_of(column), strict=False).eq_missing(column)


def restored(name: str, dtype: pl.DataType) -> pl.Expr:
    """A column in its training type; a value that this would change is an error."""
    value, is_same = converted(name, dtype)
    problem = f"column {name!r} has a value that its training type, {dtype}, cannot hold"
    message = hinted(problem, "convert it as it was for the fit, or fit on the wider type")
    return pl.when(raise_if(~is_same, pl.lit(message))).then(value)


def as_numeric(number: pl.Expr) -> pl.Expr:
    """Any number as it is, and a Boolean as 0 or 1, which Polars can cast to every other type."""
    return number * pl.lit(1, pl.UInt8)


def _kind(dtype: Any) -> cs.Selector:
    """The types that could hold the same values. A naive time and a zoned one do not."""
    if dtype.is_numeric() or dtype == pl.Boolean:
        return _NUMBERS
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        return _TEXT
    if isinstance(dtype, pl.Datetime):
        return cs.datetime(time_zone="*" if dtype.time_zone else None)
    if isinstance(dtype, pl.List):
        return cs.list(_kind(dtype.inner) | _NULL)
    return cs.duration() if isinstance(dtype, pl.Duration) else cs.by_dtype(dtype)


def _mismatch(names: list[str], found: str, dtype: pl.DataType) -> str:
    problem = f"column {' or '.join(map(repr, names))} {found} here, but was fitted as {dtype}"
    zone = "; `dt.replace_time_zone` adds or removes a zone" * isinstance(dtype, pl.Datetime)
    return hinted(problem, f"convert it as it was for the fit{zone}")


def _refuse(columns: cs.Selector, message: str) -> pl.Expr:
    """Nothing if no column is selected, and else an error before any row is read.

    A missing field is the one error of Polars that opens with a text of our choosing.
    """
    return columns.as_expr().struct.field(message)


def _selects_no_more(leaf: Leaf) -> pl.Expr:
    problem = f"{leaf.expr} selects other columns here than the {leaf.names} of the fit"
    others = leaf.expr.meta.as_selector() - cs.by_name(leaf.names)
    return _refuse(others, hinted(problem, "keep just the columns of the fit"))
