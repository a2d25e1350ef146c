"""Hints that depend on the data: code that works for the column at fault, and likely causes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from difflib import get_close_matches

import polars as pl

from polars_regstats.request import text

TO_LEVELS = ".cast(pl.Categorical)"
_TITLE = "the likely cause is a title row above the header; read the file with `skip_rows=`"
_UNNAMED = re.compile(r"|_duplicated_\d+")
_SEPARATORS = {";": "separator=';'", "\t": r"separator='\t'", "|": "separator='|'"}


def is_pattern(name: str) -> bool:
    """Whether `pl.col` would read a name as a pattern."""
    return name == "*" or (name.startswith("^") and name.endswith("$"))


def reference(name: str) -> str:
    """The code that selects a column."""
    return f"pl.selectors.by_name({name!r}).as_expr()" if is_pattern(name) else f"pl.col({name!r})"


def to_number(column: str, dtype: pl.DataType, values: pl.Series | None) -> str:
    """How to get a number from the expression `column`, given its first values if known."""
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        return _from_text(column, dtype, values)
    if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric():
        namespace = "list" if isinstance(dtype, pl.List) else "arr"
        return f"pass one number for each row, such as `{column}.{namespace}.mean()`"
    if isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            if field.dtype.is_numeric():
                return f"pass one of its fields, such as `{column}.struct.field({field.name!r})`"
    if isinstance(dtype, pl.Null):
        return "it has no values, so leave it out"
    return "leave it out"


def _from_text(column: str, dtype: pl.DataType, values: pl.Series | None) -> str:
    string = column if dtype == pl.String else f"{column}.cast(pl.String)"
    as_levels = "as it is, it can be a key, or a feature of `screen` and of a fit without windows"
    if isinstance(dtype, pl.Enum):
        values = dtype.categories
    numbers, others = ([], []) if values is None else text.split(values.cast(pl.String))
    if numbers and text.mostly_numbers(pl.Series(numbers + others)):
        return as_number(string, numbers)
    if isinstance(dtype, pl.Enum):
        return f"for the order of its levels, pass `{column}.to_physical()`; {as_levels}"
    if levels := others + numbers:
        return f"for one of its levels, pass `{column} == {levels[0]!r}`; {as_levels}"
    return (
        f"if it holds plain numbers, pass `{string}{text.conversion([])}`, which makes the rest"
        f" null; for the first of its levels, `{string} == {string}.min()`; {as_levels}"
    )


def as_number(column: str, numbers: list[str]) -> str:
    """How to convert the expression `column`, which holds such numbers as text."""
    if units := text.mixed_units(numbers):
        return f"to use it as a number, first bring its units ({', '.join(units)}) to one scale"
    return f"to use it as a number, pass `{column}{text.conversion(numbers)}`"


def or_levels(conversion: str, columns: Mapping[str, pl.Series]) -> str:
    """Offer a `conversion` to numbers, and a cast to levels, which leads if a name is at stake."""
    names = {column: text.first_name(values) for column, values in columns.items()}
    for column, name in names.items():
        if name is not None:
            return f"if {name!r} is a level, use `{column}{TO_LEVELS}`; otherwise, {conversion}"
    return f"{conversion}; for levels, use `{next(iter(columns))}{TO_LEVELS}`"


def misread_numbers(columns: Mapping[str, pl.Series]) -> str:
    """How to convert some columns, by their expressions, whose numbers were read as text."""
    found = {column: text.split(values) for column, values in columns.items()}
    for column, (numbers, _) in found.items():
        if units := text.mixed_units(numbers):
            return f"first bring the units of {column} ({', '.join(units)}) to one scale"
    code = ", ".join(column + text.conversion(numbers) for column, (numbers, _) in found.items())
    markers = list(dict.fromkeys(value for _, others in found.values() for value in others))
    parsed = all(
        pl.Series(numbers).cast(pl.Float64, strict=False).is_not_null().all()
        for numbers, _ in found.values()
    )
    convert = f"convert with `frame.with_columns({code})`"
    if parsed and 0 < len(markers) <= 10:
        return f"read the file with `null_values={markers!r}`, or {convert}"
    return f"{convert} (for a CSV, also see `null_values=` and `decimal_comma=`)"


def misread_file(schema: pl.Schema, wanted: str | None = None) -> str | None:
    """Why a frame may lack the `wanted` column, or any number, if its schema suggests a cause."""
    names = schema.names()
    for name in names:
        if wanted is not None and _bare(name) == _bare(wanted):
            return f"the likely cause is the case or the spaces of the header, which has {name!r}"
    for separator, option in _SEPARATORS.items():
        if any(separator in name and (len(names) == 1 or _has(name, wanted)) for name in names):
            return f"the likely cause is the file's separator; read it with `{option}`"
    if len(names) == 1 and "," in names[0] and _has(names[0], wanted):
        return "the likely cause is the file's separator; read it with `separator=','`"
    if any("\r" in name for name in names):
        return r"the likely cause is the file's line ends; read it with `eol_char='\r'`"
    all_text = all(dtype == pl.String for dtype in schema.dtypes())
    if all_text and any(map(_UNNAMED.fullmatch, names)):
        return f"some columns have no name, and {_TITLE}"
    if all_text and names and wanted is not None and not get_close_matches(wanted, names):
        return f"every column is String, and {_TITLE}"
    return None


def not_found(schema: pl.Schema, name: str) -> str:
    """What to try when a frame lacks a column."""
    close = [f"did you mean {match!r}?" for match in get_close_matches(name, schema, n=1)]
    cause = misread_file(schema, name)
    return " ".join([*([f"{cause}."] if cause else close), overview(schema, bool(cause or close))])


def overview(schema: pl.Schema, new_sentence: bool = False, most: int = 20) -> str:
    """List the first columns of a frame."""
    shown = [f"{name[:80]!r} ({dtype})" for name, dtype in list(schema.items())[:most]]
    more = f" and {len(schema) - most} more" if len(schema) > most else ""
    return f"{'The' if new_sentence else 'the'} frame has {', '.join(shown) or 'no columns'}{more}"


def _bare(name: str) -> str:
    return name.strip().strip("\ufeff\"'").casefold()


def _has(header: str, wanted: str | None) -> bool:
    return wanted is None or _bare(wanted) in map(_bare, re.split("[;\t|,]", header))
