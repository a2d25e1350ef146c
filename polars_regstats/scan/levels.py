"""Number the levels of features and the classes of targets, and refuse text that is neither.

- A *level* is a distinct value of a categorical feature, and a *class* is one of a target. `names`
  is a Series of such distinct values, which may include a null.
- An *indicator* is a level's 0/1 column. It is known by its position among all the indicators, in
  the order in which they were met.
- A *gap* is a null or NaN in a numeric feature.
- An *optional* feature is left out, not refused, if it looks like an ID. An *effect* is an absorbed
  key that is fitted by indicators.
"""

from __future__ import annotations

import threading
from collections.abc import Container, Mapping, Sequence

import numpy as np
import polars as pl

from polars_regstats.errors import ColumnTypeError, DataError, hinted, raise_if, warn
from polars_regstats.numeric.arrays import Array
from polars_regstats.request import hints, limits, text
from polars_regstats.request.columns import Column, by_name
from polars_regstats.request.first_rows import FIRST_ROWS
from polars_regstats.scan.blocks import unnamed
from polars_regstats.scan.index import Index
from polars_regstats.solve.model import Level

_FEW_LEVELS = 20

MOST_NUMBERED_CLASSES, _LEAST_ROWS_A_CLASS = 50, 5
_MANY_CLASSES = "`r2`, `screen`, `subsets` and `importance` take any number of classes"


class Levels:
    """Gives each level of each feature the position of its indicator.

    If it `keeps_missing`, null is a level, and a numeric feature gets an indicator for its gaps.
    `numbers` counts the numeric features, which share the limit on terms with the indicators.
    """

    def __init__(
        self, numbers: int = 0, targets: Container[Column] = (), *, keeps_missing: bool = False
    ) -> None:
        self._numbers, self._targets, self.keeps_missing = numbers, targets, keeps_missing
        self._indexes: dict[Column, Index] = {}
        # For each feature, the indicator of each level by its id; None for a null that is no level.
        self._indicators: dict[Column, list[int | None]] = {}
        self._lock = threading.Lock()
        self.gaps: dict[int, int] = {}  # by feature
        self.left_out: set[Column] = set()
        self.count = 0

    def gap(self, feature: int) -> int:
        """The indicator of a numeric feature's gaps. The workers ask, since they find the NaN."""
        with self._lock:
            if feature not in self.gaps:
                self.gaps[feature] = self._next()
            return self.gaps[feature]

    def _next(self) -> int:
        self.count += 1
        limits.TERMS.check(self._numbers + self.count)
        return self.count - 1

    def leave_out_ids(self, rows: Mapping[Column, pl.Series]) -> None:
        """Judge the optional features by the first rows, before their levels cost anything."""
        for column in (column for column in rows if column.is_optional):
            names = unnamed(rows[column]).unique(maintain_order=True)
            count = len(names) - names.null_count()
            if count > limits.LEVELS.most or is_id(count, len(rows[column])):
                self._leave_out(column, names)

    def _leave_out(self, column: Column, names: pl.Series) -> None:
        require_not_numbers(column, names, allow_codes=True)
        self.left_out.add(column)
        self._indexes.pop(column, None)

    def warn_of_ids(self, columns: Sequence[Column]) -> None:
        """Name those of the features that were left out."""
        if labels := ", ".join(repr(c.label) for c in columns if c in self.left_out):
            most = f"{limits.LEVELS.most:,}"
            problem = f"left out, with over {most} levels or nearly one for each row: {labels}"
            hint = "if it is an ID, drop it; otherwise merge its rare levels, or name it in full"
            warn(hinted(problem, hint), UserWarning)

    def encode(self, column: Column, series: pl.Series) -> pl.Series:
        """Replace levels by their indicators' positions; nulls and numeric columns pass through."""
        if not column.has_levels:
            return series
        if column in self.left_out:
            return pl.repeat(-1, len(series), dtype=pl.Int16, eager=True)  # no indicator
        index = self._indexes.setdefault(column, Index([column.dtype]))
        indicators = self._indicators.setdefault(column, [])
        ids = index.ids([series])  # each row's level, numbered in order of arrival
        names = index.keys.to_series()  # all the levels so far
        if column.is_optional and len(names) - names.null_count() > limits.LEVELS.most:
            self._leave_out(column, names)
            return self.encode(column, series)  # now as a column that is left out
        if len(names) > len(indicators):  # some levels are new
            if is_target := column in self._targets:
                require_few_classes(column, names)
            elif column.is_effect:
                limits.EFFECT_LEVELS.check(len(names) - names.null_count(), f"key {column.label!r}")
            else:
                require_few(column, names, limits.LEVELS)
            keeps_missing = self.keeps_missing and not is_target  # a null target is never a class
            with self._lock:
                for missing in names[len(indicators) :].is_null():
                    indicators.append(None if missing and not keeps_missing else self._next())
        return pl.Series(indicators, dtype=pl.Int16).gather(ids)

    def of(self, column: Column) -> list[Level]:
        """The levels that were seen: in Enum order, or else in code point order."""
        if column not in self._indexes:
            return []
        keys, order = self._indexes[column].sorted()  # the sorted levels, and the id of each
        names = keys.to_series()
        require_not_numbers(column, names, allow_codes=column.is_optional)
        if column.is_effect:  # never shown, and Python cannot hold every value of a key
            # So its id stands in for each name.
            names = pl.Series(order).cast(pl.String).set(names.is_null(), None)
        seen = zip(names, (self._indicators[column][i] for i in order), strict=True)
        return [Level(name, indicator) for name, indicator in seen if indicator is not None]


def is_id(levels: Array | int, rows: Array | int) -> Array:
    """With under two rows a level, adjusted R² is mostly chance, and would often top a list."""
    # Up to `_FEW_LEVELS` levels are an ID only if every row has its own.
    return np.asarray(levels > np.maximum(rows / 2, np.minimum(rows - 1, _FEW_LEVELS)))


def require_few(
    column: Column, names: pl.Series, limit: limits.Limit, *, allow_codes: bool = False
) -> None:
    """Refuse too many distinct `names`, with the likelier cause first."""
    count = len(names) - names.null_count()
    if count > limit.most:
        require_not_numbers(column, names, allow_codes=allow_codes)
    limit.check(count, f"feature {column.label!r}")


def require_not_numbers(column: Column, names: pl.Series, *, allow_codes: bool = False) -> None:
    """Refuse a String feature whose distinct values are mostly numbers.

    `allow_codes` lets through those that look like codes on purpose, such as postcodes.
    """
    if column.dtype != pl.String or column.is_effect:
        return
    names = names.head(FIRST_ROWS).alias("c")
    if all(text.are_plainly_words([names])):  # a quick look, which spares the query below
        return
    found = (
        text.census(names.to_frame().lazy())
        .filter("misread" if allow_codes else "mostly_numbers")
        .collect(engine="in-memory")
    )
    if found.is_empty():
        return
    numbers = text.split(names)[0]
    # Show one of the numbers and one odd value, or just the one if they are the same.
    shown = " beside ".join(map(repr, dict.fromkeys([numbers[0], found["odd"][0]])))
    problem = f"feature {column.label!r} is String, but most of its values are numbers: {shown}"
    hint = hints.or_levels(hints.as_number(column.code, numbers), {column.code: names})
    raise DataError(hinted(problem, hint))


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
        """What the values lack of the indicator: 1 if the first class to come sorts second."""
        return int(self._seen.arg_sort().first() == 1)

    def encode(self, series: pl.Series) -> pl.Series:
        """The values of some more rows: 0 for the first class to come, ±1 for the other."""
        series = unnamed(series)
        is_new = ~series.is_in(self._seen.implode())
        if is_new.any():
            self._seen = pl.concat([self._seen, series.filter(is_new).unique(maintain_order=True)])
            require_classes(self._column, self._seen)
            if len(self._seen) > 2:
                raise ColumnTypeError(too_many(self._column, self._seen))
        if self._seen.is_empty():  # only nulls so far, so give nulls
            return pl.Series(dtype=pl.Int8).clear(len(series))
        is_other: pl.Series = series != self._seen[0]
        sign = -1 if self.offset else 1
        return is_other.cast(pl.Int8) * sign

    def indicator(self) -> Column:
        """The target as an expression for any rows, which refuses a class that these lack."""
        column, names = self._column, self._seen.sort().cast(pl.String).to_list()
        value = by_name(column).cast(pl.String)
        problem = f"target {column.label!r} has a class beside the fitted ones, {names}"
        # True in every row, or else an error. The indicator itself has no offset.
        known = raise_if(~value.is_in(names), pl.lit(hinted(problem, "filter out its rows")))
        second = pl.when(known).then(value.is_in(names[1:])).alias(column.label)  # names are sorted
        return Column(column.label, pl.Boolean(), second)


def could_be_labels(target: pl.Series) -> bool:
    """Whether some numbers are whole, and few enough to be the labels of over two classes."""
    if not target.dtype.is_numeric():
        return False
    values = unnamed(target).unique().drop_nulls().cast(pl.Float64).drop_nans()
    most = min(MOST_NUMBERED_CLASSES, len(target) / _LEAST_ROWS_A_CLASS)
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
        conversion = hints.to_number(column.code, column.dtype, names)
        raise ColumnTypeError(hinted(problem, hints.or_levels(conversion, {column.code: names})))


def require_few_classes(column: Column, names: pl.Series) -> None:
    """Also refuse a target that has too many."""
    require_classes(column, names)
    limits.CLASSES.check(len(names) - names.null_count(), f"target {column.label!r}")


def too_many(column: Column, names: pl.Series) -> str:
    """Word the refusal of a third class."""
    shown = ", ".join(map(repr, names.head(3)))
    if len(names) > 3:
        shown += ", ..."
    problem = f"target {column.label!r} is {column.dtype} with over two classes ({shown})"
    hint = f"for one class against the rest, pass `{column.code} == {names[0]!r}`"
    if isinstance(column.dtype, pl.Enum):
        hint = f"for their order, pass `{column.code}.to_physical()`; or compare it with one class"
    return hinted(f"{problem}, but a number or two classes are needed", f"{hint}; {_MANY_CLASSES}")
