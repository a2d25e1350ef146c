"""Number the levels of categorical features as they turn up, and refuse what are not levels."""

from __future__ import annotations

import polars as pl

from polars_regstats.errors import DataError, hinted
from polars_regstats.request import hints, limits, text
from polars_regstats.request.columns import Column
from polars_regstats.request.first_rows import FIRST_ROWS
from polars_regstats.scan.table import Index
from polars_regstats.solve.model import Level


class Levels:
    """Gives each level of each feature the position of its indicator."""

    def __init__(self, numbers: int = 0) -> None:
        self._numbers = numbers
        self._indexes: dict[Column, Index] = {}
        self._indicators: dict[Column, list[int | None]] = {}
        self.count = 0

    def encode(self, column: Column, series: pl.Series) -> pl.Series:
        """Replace levels by their indicators' positions; nulls and numbers pass through."""
        if not column.has_levels:
            return series
        index = self._indexes.setdefault(column, Index([column.dtype]))
        indicators = self._indicators.setdefault(column, [])
        ids = index.ids([series])
        names = index.keys.to_series()
        if len(names) > len(indicators):
            require_few(column, names, limits.LEVELS)
            for missing in names[len(indicators) :].is_null():
                indicators.append(None if missing else self.count)
                self.count += not missing
            limits.TERMS.check(self._numbers + self.count)
        return pl.Series(indicators, dtype=pl.Int16).gather(ids)

    def of(self, column: Column) -> list[Level]:
        """The levels that were seen: in Enum order, or else in code point order."""
        if column not in self._indexes:
            return []
        names, order = self._indexes[column].sorted()
        require_not_numbers(column, names.to_series())
        seen = zip(names.to_series(), (self._indicators[column][i] for i in order), strict=True)
        return [Level(name, indicator) for name, indicator in seen if indicator is not None]


def require_few(
    column: Column, names: pl.Series, limit: limits.Limit, *, codes: bool = False
) -> None:
    """Refuse too many distinct `names`, with the likelier cause first."""
    count = len(names) - names.null_count()
    if count > limit.most:
        require_not_numbers(column, names, codes=codes)
    limit.check(count, f"feature {column.label!r}")


def require_not_numbers(column: Column, names: pl.Series, *, codes: bool = False) -> None:
    """Refuse a String feature whose distinct values are mostly numbers; `codes` may pass."""
    if column.dtype != pl.String:
        return
    names = names.head(FIRST_ROWS).alias("c")
    found = (
        text.census(names.to_frame().lazy())
        .filter("misread" if codes else "mostly_numbers")
        .collect(engine="in-memory")
    )
    if found.is_empty():
        return
    numbers = text.split(names)[0]
    shown = " beside ".join(map(repr, dict.fromkeys([numbers[0], found["odd"][0]])))
    problem = f"feature {column.label!r} is String, but most of its values are numbers: {shown}"
    hint = f"{hints.as_number(column.code, numbers)}; as levels, `{column.code}{hints.TO_LEVELS}`"
    raise DataError(hinted(problem, hint))
