"""What the charts share."""

from __future__ import annotations

import re
from typing import Any, TypeAlias

import altair as alt
import polars as pl

from polars_regstats.request import limits
from polars_regstats.request.job import Job

Chart: TypeAlias = alt.LayerChart | alt.FacetChart | alt.ConcatChart

_OBJECT_MEMBERS = re.compile(
    r"constructor|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|to(Locale)?String|valueOf|__\w+__"
)


def inline(frame: pl.DataFrame) -> Any:
    """A chart's data, whose size our own limits bound in place of Altair's."""
    return {"values": frame.to_dicts()}


def as_title(name: str) -> str:
    """Vega looks a title up in a JavaScript object, and fails on that object's own members."""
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
