"""The correlation heatmap."""

from __future__ import annotations

from dataclasses import replace

import altair as alt
import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array
from polars_regstats.plot.common import (
    Chart,
    by_group,
    group_names,
    in_order,
    inline,
    nothing_to_draw,
)
from polars_regstats.request import limits
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.request.options import Correlation, check_type
from polars_regstats.scan.levels import require_classes
from polars_regstats.scan.workers import ignoring_float_errors
from polars_regstats.stats.correlation import reader
from polars_regstats.stats.report import argsort_descending, tidy

_MOST_WITH_VALUES = 20


@ignoring_float_errors
def heatmap(job: Job, method: Correlation, *, cluster: bool) -> Chart:
    """Draw the matrix of each group; an undefined cell is grey."""
    check_type("cluster", cluster, bool)
    job = with_indicators(job)
    limits.CHART_CELLS.check(len(job.columns) * len(job.across))
    keys, found = reader(job, method)(job).now()
    names = np.array(group_names(job, keys))
    limits.CHART_CELLS.check(found.r.size)
    if np.isnan(found.r).all():
        raise nothing_to_draw(job, found.n, "a column of every pair is")
    down, across = (np.arange(count) for count in found.r.shape[1:])
    if job.targets:
        strength = np.nan_to_num(np.abs(found.r), nan=-1).mean(axis=0).max(axis=1)
        down = np.argsort(argsort_descending(np.zeros(len(down)), strength))
    if cluster and len(down) > 2:
        down = np.argsort(_clustered(np.nan_to_num(found.r).mean(axis=0), square=not job.targets))
    cells = tidy(
        found.r.shape,
        {
            "group": names[:, None, None],
            "group_place": np.arange(len(names))[:, None, None],
            "row": np.array([column.label for column in job.columns])[:, None],
            "column": [column.label for column in job.across],
            "row_place": down[:, None],
            "column_place": across if job.targets else down,
            "r": found.r,
            "n": found.n,
        },
    )
    roomy = len(across) <= _MOST_WITH_VALUES
    base = alt.Chart().encode(
        x=alt.X(
            "column:N",
            title=None,
            sort=in_order("column_place"),
            axis=alt.Axis(labelAngle=-45 if roomy else -90),
        ),
        y=alt.Y("row:N", title=None, sort=in_order("row_place")),
    )
    scale = alt.Scale(scheme="redblue", domain=[-1, 1], reverse=True, interpolate="rgb")
    tooltip = ["row:N", "column:N", alt.Tooltip("r:Q", format=".4f"), "n:Q"]
    layers = [
        base.mark_rect(color="#bbb"),
        base.mark_rect().encode(color=alt.Color("r:Q", scale=scale, title=method), tooltip=tooltip),
    ]
    if roomy:
        ink = alt.when("abs(datum.r) > 0.6").then(alt.value("white")).otherwise(alt.value("black"))
        text = base.transform_filter("isValid(datum.r)").mark_text(fontSize=11)
        layers.append(text.encode(text=alt.Text("r:Q", format=".2f"), color=ink))
    width, height = map(alt.Step, (42, 28) if roomy else (14, 14))
    chart = alt.LayerChart(data=inline(cells), layer=layers, width=width, height=height)
    return by_group(chart, job)


def _clustered(r: Array, *, square: bool) -> Array:
    """The rows in the order of a dendrogram."""
    from scipy.cluster import hierarchy

    r = r.round(6)  # so that the last digit does not choose between equally near rows
    distances = 1 - np.abs(r[np.triu_indices(len(r), 1)]) if square else r
    return np.asarray(
        hierarchy.leaves_list(hierarchy.linkage(distances, "average", optimal_ordering=True))
    )


def with_indicators(job: Job) -> Job:
    """Give each class of a target its own indicator; of two classes, just the second."""
    targets: list[Column] = []
    for target in job.targets:
        targets += _indicators(job, target) if target.is_binary else [target]
    return replace(job, targets=tuple(targets))


def _indicators(job: Job, target: Column) -> list[Column]:
    names = job.frame.lazy().select(c=target.expr).drop_nulls().unique().collect().to_series()
    require_classes(target, names)
    limits.CHART_LEVELS.check(len(names), f"target {target.label!r}")
    return [
        Column(f"{target.label}[{name}]", pl.Boolean(), target.expr == pl.lit(name))
        for name in names.sort()[int(len(names) == 2) :]
    ] or [target]
