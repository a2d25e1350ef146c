"""A fit's inputs in other rows: by name, and of the kind of type that they were fitted with."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl
import polars.selectors as cs

from polars_regstats.errors import ColumnTypeError, hinted, never
from polars_regstats.request.columns import Column, Resolver, literal
from polars_regstats.request.job import Job

_NUMBERS = cs.numeric() | cs.boolean()
_LEVELS = cs.string(include_categorical=True) | cs.enum()
_TIMES = {pl.Datetime: cs.datetime(), pl.Duration: cs.duration()}


def by_name(column: Column) -> pl.Expr:
    """The column, wherever it stands."""
    return column.source if isinstance(column.source, pl.Expr) else literal(column.label)


def require_row_wise(job: Job) -> None:
    """Refuse an expression that would mean something else on other rows."""
    for column in (*job.keys, *job.variables):
        if not column.is_row_wise(job.frame.collect_schema()):
            problem = f"the expression for {column.label!r} looks at other rows than its own"
            hint = (
                "it would mean something else on new rows, so compute it first, in `with_columns`"
            )
            raise ValueError(hinted(problem, hint))


def require_alike(columns: Sequence[Column], schema: pl.Schema) -> None:
    """Refuse a frame that lacks one of the columns, or has it in another kind of type."""
    for column in columns:
        wanted = column.source if isinstance(column.source, pl.Expr) else column.label
        dtype = Resolver(schema).claim_one("the fit", wanted).dtype
        if not cs.expand_selector(pl.Schema({"c": dtype}), _kind(column)):
            raise ColumnTypeError(_mismatch(column, f"is {dtype}"))


def are_alike(columns: Sequence[Column]) -> pl.Expr:
    """True, or else an error: the same check, for an expression that knows no schema."""
    checks = (
        never(~pl.dtype_of(by_name(c)).matches(_kind(c)), pl.lit(_mismatch(c, "has another type")))
        for c in columns
    )
    return pl.all_horizontal(True, *checks)


def _kind(column: Column) -> cs.Selector:
    if column.is_number or column.has_levels:
        return _NUMBERS if column.is_number else _LEVELS
    return _TIMES.get(type(column.dtype), cs.by_dtype(column.dtype))


def _mismatch(column: Column, found: str) -> str:
    problem = f"column {column.label!r} {found} here, but was fitted as {column.dtype}"
    return hinted(problem, "convert it as it was for the fit")
