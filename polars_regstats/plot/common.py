"""What the charts share."""

from __future__ import annotations

import re
from typing import Any, TypeAlias

import altair as alt
import polars as pl

from polars_regstats.errors import DataError, hinted
from polars_regstats.numeric.arrays import Array
from polars_regstats.request import limits
from polars_regstats.request.job import Job
from polars_regstats.solve.folds import Folds
from polars_regstats.stats.report import Statistic

Chart: TypeAlias = alt.LayerChart | alt.FacetChart | alt.ConcatChart | alt.HConcatChart
LABEL = 13  # the pixels that a name needs along an axis
BLUE, RED = "#4c78a8", "#e45756"

_OBJECT_MEMBERS = re.compile(
    r"constructor|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|to(Locale)?String|valueOf|__\w+__"
)
# Within a script, HTML gives these a meaning, and Altair writes a chart into one without escapes.
_MARKUP = r"(?i)<(/script|!--)"
_WORD_JOINER = "\u2060"  # is not drawn


def inline(frame: pl.DataFrame) -> Any:
    """A chart's data, whose size our own limits bound in place of Altair's."""
    text = pl.selectors.string().str.replace_all(_MARKUP, f"<{_WORD_JOINER}$1")
    return {"values": frame.with_columns(text).to_dicts()}


def as_title(name: str) -> str:
    """Vega looks a title up in a JavaScript object, and fails on that object's own members."""
    name = re.sub(_MARKUP, rf"<{_WORD_JOINER}\1", name)
    return f"{name} " if _OBJECT_MEMBERS.fullmatch(name) else name


def group_names(job: Job, keys: pl.DataFrame) -> list[str]:
    """A caption for each group."""
    limits.CHART_GROUPS.check(keys.height)
    return [caption(job, row) for row in keys.rows()] if job.keys else [""]


def caption(job: Job, key: tuple[object, ...]) -> str:
    """Name one group."""
    return ", ".join(f"{c.label} = {value}" for c, value in zip(job.keys, key, strict=True))


def by_group(chart: alt.LayerChart, job: Job) -> Chart:
    """Repeat a chart for each `group`, if there are keys."""
    if not job.keys:
        return chart
    return chart.facet(alt.Facet("group:N", title=None, sort=in_order("group_place")), columns=3)


def in_order(field: str = "place") -> alt.EncodingSortField:
    """Sort by a field; a list of names would be spliced into a Vega expression."""
    return alt.EncodingSortField(field, op="min")


def axis(values: pl.Series) -> alt.Axis:
    """Labels that are short and apart: 200k for a price, and 1900 for a year."""
    low, high = values.to_frame("v").select(low=pl.min("v"), high=pl.max("v")).fill_null(0).row(0)
    options: dict[str, Any] = {"labelSeparation": 6, "labelOverlap": True, "labelFlush": False}
    if low >= 1000 and high < 3000:
        options["format"] = "f"
    elif max(-low, high) >= 1e4:
        options["format"] = "~s"
    return alt.Axis(**options)


def nothing_to_draw(job: Job, n: Array, flat: str | None = None) -> DataError:
    """Say why no figure is defined: too few rows `n`, what is `flat`, or else infinite values."""
    if n.max(initial=0) < job.min_samples:
        problem = f"at most {n.max(initial=0):,} rows are complete"
        hint = "leave out the columns that have gaps or, in a fit, pass nulls='level'"
    elif flat is None:
        problem, hint = "there are infinite values", "filter out their rows"
    else:
        problem, hint = f"{flat} constant, or has infinite values", "draw other columns or rows"
    return DataError(hinted(f"there is nothing to draw: {problem}", hint))


def figures(lines: list[str], below: str) -> alt.Title:
    """A panel's heading."""
    small = {"subtitleFontSize": 10, "subtitleColor": "#666"}
    lines = list(map(as_title, lines))
    return alt.Title(lines, subtitle=below, fontSize=11, fontWeight="normal", **small)  # type: ignore[arg-type]


def dots(points: pl.DataFrame) -> alt.Chart:
    """A dot for each point, and a triangle for each `extreme` one."""
    shape = alt.when("datum.extreme").then(alt.value("triangle-up")).otherwise(alt.value("circle"))
    ink = alt.when("datum.extreme").then(alt.value(0.9)).otherwise(alt.value(0.4))
    marks = alt.Chart(inline(points)).mark_point(size=20, filled=True, color=BLUE, aria=False)
    return marks.encode(shape=shape, opacity=ink)  # type: ignore[no-any-return]


def solved(job: Job, statistic: Statistic[Any], title: str) -> tuple[pl.DataFrame, alt.Title]:
    """A statistic of models, with each row's `group` and `group_place`; and a heading for it."""
    keys, source = statistic.new_pass(job).now()
    model = source.whole if isinstance(source, Folds) else source
    names = pl.Series(group_names(job, keys), dtype=pl.String)
    if not model.explainable.any():
        raise nothing_to_draw(job, model.factor.n, "the target is" if model.finite.all() else None)
    rows = statistic.solve(source).rename({"group": "group_place"})
    if statistic.formulas:
        rows = rows.select("group_place", **statistic.formulas)
    heading = figures([f"{title} {job.targets[0].label}"], f"{model.factor.n.sum():,} rows")
    return rows.with_columns(group=names.gather(rows["group_place"])), heading
