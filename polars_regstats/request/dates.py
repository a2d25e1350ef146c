"""Read dates and times that are text, where they can be read in only one way."""

from __future__ import annotations

import polars as pl

from polars_regstats.errors import DataError, hinted
from polars_regstats.request import text
from polars_regstats.request.columns import Column

_WRITTEN = (
    r"(?i)^\s*(?:[a-z]{3,9},?\s+)??"  # a weekday
    r"(?<day>\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[- ]?[a-z]{3,9}[- ,]*(?:\d{4}|\d\d)|[a-z]{3,9}\.? \d\d?,? \d{4})"
    r"(?:(?:,?\s+|T)(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d(?:\.\d+)?))?\s*(?<half>[ap]m)?"
    r"\s*(?:Z|UTC|GMT|[-+]\d\d:?(?:\d\d)?)?)?\s*$"
)
# With single spaces between the parts. %B also reads a month's first three letters.
_LONG_YEARS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %B %Y", "%d%B%Y", "%B %d %Y")
_SHORT_YEARS = ("%y %m %d", "%d %m %y", "%m %d %y", "%d %B %y", "%d%B%y")
_FIRST_VALUES = 20


def parsed(column: Column, names: pl.Series) -> pl.Series | None:
    """Some distinct texts as times on their own clock; None unless most of them are dates.

    A marker of a gap, such as "NA", becomes null.
    """
    if not names.head(_FIRST_VALUES).str.contains(_WRITTEN).any():
        return None
    is_value = ~text.is_gap(names)
    parts = names.str.extract_groups(_WRITTEN).struct.unnest()
    days = parts["day"].str.replace_all(r"\W+", " ")
    layouts = _LONG_YEARS if days.str.contains(r"\d{4}").any() else _SHORT_YEARS
    readings = [days.str.to_date(layout, strict=False) for layout in layouts]
    best = max(readings, key=pl.Series.count)
    if 2 * best.count() <= is_value.sum():
        return None
    if len(unread := names.filter(is_value & best.is_null())):
        raise _refusal(column, f"but {unread[0]!r} is not written as the others are")
    for other in readings:
        if other.count() == best.count() and len(differing := names.filter(other != best)):
            raise _refusal(column, f"but the order of day and month in {differing[0]!r} is unclear")
    if parts["hour"].is_null().all():
        return best
    return parts.select(pl.lit(best).cast(pl.Datetime("ns")) + _time_of_day()).to_series()


def _time_of_day() -> pl.Expr:
    hour, minute, second = (
        pl.col(name).cast(pl.Float64).fill_null(0) for name in ("hour", "minute", "second")
    )
    is_afternoon = pl.col("half").str.to_lowercase() == "pm"
    hour = pl.coalesce(hour % 12 + 12 * is_afternoon, hour)
    return pl.duration(nanoseconds=((hour * 60 + minute) * 60 + second) * 1e9)


def _refusal(column: Column, cause: str) -> DataError:
    problem = f"feature {column.label!r} holds dates as text, {cause}"
    parse = f"{column.code}.cast(pl.String).str.to_datetime(format, strict=False)"
    return DataError(hinted(problem, f"parse it first, as by `{parse}`"))
