"""The chart of a search: how much is explained at each size."""

from __future__ import annotations

from typing import Any

import altair as alt
import polars as pl

from polars_regstats.plot.common import (
    BLUE,
    LABEL,
    RED,
    Chart,
    by_group,
    inline,
    solved,
)
from polars_regstats.request.job import Job
from polars_regstats.scan.workers import quietly
from polars_regstats.stats.report import Statistic

_MEASURES = {"r2": ("R²", "#9ab"), "adj_r2": ("adjusted R²", BLUE), "cv_r2": ("held-out R²", RED)}
_HEIGHT, _WIDEST = 260, 1500  # pixels


@quietly
def path(job: Job, statistic: Statistic[Any]) -> Chart:
    """Draw a line for each measure, and a rule at the chosen size."""
    sizes, heading = solved(job, statistic, "Models of")
    sizes = sizes.with_columns(pl.col("added").list.join(", "))
    measures = {field: style for field, style in _MEASURES.items() if field in sizes}
    labels, colours = map(list, zip(*measures.values(), strict=True))
    points = sizes.rename(dict(zip(measures, labels, strict=True))).unpivot(
        labels, index=["group", "group_place", "size", "added", "chosen"], variable_name="measure"
    )

    x = alt.X("size:Q", title="features").axis(tickMinStep=1, format="d").scale(nice=False)
    # An overfitted model may score far below 0, which would flatten the rest.
    is_deep = (points["value"] < -0.25).any()
    scale = alt.Scale(domainMin=-0.25, nice=False) if is_deep else alt.Scale(zero=False)
    lines = (
        alt.Chart()
        .mark_line(point={"size": 18, "clip": is_deep}, clip=is_deep, aria=False)
        .encode(
            x=x,
            y=alt.Y("value:Q", title=None, scale=scale),
            strokeWidth=alt.when("datum.measure == 'R²'")
            .then(alt.value(5))
            .otherwise(alt.value(2)),
            color=alt.Color("measure:N", title=None).scale(domain=labels, range=colours),
            tooltip=["size:Q", "added:N", "measure:N", alt.Tooltip("value:Q", format=".4f")],
        )
    )
    chosen = alt.Chart().transform_filter("datum.chosen && datum.measure == 'R²'").encode(x=x)
    label = chosen.transform_calculate(label="'chosen: ' + datum.size").mark_text(dy=-7)
    # Each step's features stand below it, unless the steps are too many for that.
    room = LABEL * sizes["size"].n_unique()
    steps = (
        alt.Chart()
        .transform_filter("datum.measure == 'R²'")
        .mark_text(angle=270, align="right", dx=-38, fontSize=10, limit=170, aria=False)
        .encode(x=x, y=alt.value(_HEIGHT), text="added:N")
    )
    layers = [
        lines,
        chosen.mark_rule(strokeDash=[4, 3]),
        label.encode(text="label:N", y=alt.value(0)),
        *([steps] if room <= _WIDEST else []),
    ]
    width = min(max(420, room), _WIDEST)
    chart = by_group(
        alt.LayerChart(data=inline(points), layer=layers, width=width, height=_HEIGHT), job
    )
    return chart.properties(title=heading)
