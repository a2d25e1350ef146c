"""Read a target of two classes as a number, and refuse text that is not classes."""

from __future__ import annotations

import polars as pl

from polars_regstats.errors import ColumnTypeError, hinted, never
from polars_regstats.request import hints, limits, text
from polars_regstats.request.columns import Column, by_name
from polars_regstats.request.first_rows import FIRST_ROWS
from polars_regstats.scan.numbers import unnamed

_MOST_NUMBERED_CLASSES, _LEAST_ROWS_A_CLASS = 50, 5
_MANY_CLASSES = "`r2`, `screen`, `subsets` and `importance` take any number of classes"


class TwoClasses:
    """The indicator of the second class, less an `offset`.

    A stream shows which class is the second only once both have come. So the first to come is 0,
    and the other is 1 or -1. Only an intercept depends on the offset.
    """

    def __init__(self, column: Column) -> None:
        self._column, self._seen = column, pl.Series("c", dtype=column.dtype)
        if isinstance(column.dtype, pl.Enum) and len(column.dtype.categories) == 2:
            self._seen = column.dtype.categories.cast(column.dtype).alias("c")

    @property
    def offset(self) -> int:
        """What the values lack of the indicator."""
        return int(self._seen.arg_sort().first() == 1)

    def encode(self, series: pl.Series) -> pl.Series:
        """The values of some more rows."""
        series = unnamed(series)
        is_new = ~series.is_in(self._seen.implode())
        if is_new.any():
            self._seen = pl.concat([self._seen, series.filter(is_new).unique(maintain_order=True)])
            require_classes(self._column, self._seen)
            if len(self._seen) > 2:
                raise ColumnTypeError(too_many(self._column, self._seen))
        if self._seen.is_empty():
            return pl.Series(dtype=pl.Int8).clear(len(series))
        is_other: pl.Series = series != self._seen[0]
        return is_other.cast(pl.Int8) * (1 - 2 * self.offset)

    def indicator(self) -> Column:
        """The target as an expression for any rows, which refuses a class that these lack."""
        column, names = self._column, self._seen.sort().cast(pl.String).to_list()
        value = by_name(column).cast(pl.String)
        problem = f"target {column.label!r} has a class beside the fitted ones, {names}"
        known = never(~value.is_in(names), pl.lit(hinted(problem, "filter out its rows")))
        second = pl.when(known).then(value.is_in(names[1:])).alias(column.label)
        return Column(column.label, pl.Boolean(), second)


def could_be_labels(target: pl.Series) -> bool:
    """Whether some numbers are whole, and few enough to be the labels of over two classes."""
    if not target.dtype.is_numeric():
        return False
    values = unnamed(target).unique().drop_nulls().cast(pl.Float64).drop_nans()
    most = min(_MOST_NUMBERED_CLASSES, len(target) / _LEAST_ROWS_A_CLASS)
    return 2 < len(values) <= most and bool((values % 1 == 0).all())


def as_classes(target: pl.Series) -> pl.Series:
    """Labels of any type, as levels."""
    known = unnamed(target).fill_nan(None) if target.dtype.is_float() else target
    return known.cast(pl.String).cast(pl.Categorical)


def require_classes(column: Column, names: pl.Series) -> None:
    """Refuse a String target whose distinct values are mostly numbers."""
    names = names.head(FIRST_ROWS)
    if column.dtype == pl.String and text.mostly_numbers(names):
        problem = f"target {column.label!r} is String, but most of its values are numbers"
        hint = hints.to_number(column.code, column.dtype, names)
        hint += f"; as classes, `{column.code}{hints.TO_LEVELS}`"
        raise ColumnTypeError(hinted(problem, hint))


def require_few_classes(column: Column, names: pl.Series) -> None:
    """Also refuse a target that has too many."""
    require_classes(column, names)
    limits.CLASSES.check(len(names) - names.null_count(), f"target {column.label!r}")


def too_many(column: Column, names: pl.Series) -> str:
    """Word the refusal of a third class."""
    shown = ", ".join(map(repr, names.head(3))) + ", ..." * (len(names) > 3)
    problem = f"target {column.label!r} is {column.dtype} with over two classes ({shown})"
    hint = f"for one class against the rest, pass `{column.code} == {names[0]!r}`"
    if isinstance(column.dtype, pl.Enum):
        hint = f"for their order, pass `{column.code}.to_physical()`; or compare it with one class"
    return hinted(f"{problem}, but a number or two classes are needed", f"{hint}; {_MANY_CLASSES}")
