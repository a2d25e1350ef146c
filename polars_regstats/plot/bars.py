"""The importance chart."""

from __future__ import annotations

from dataclasses import replace

import altair as alt
import polars as pl

from polars_regstats.plot.classes import with_indicators
from polars_regstats.plot.common import Chart, by_group, group_names, in_order, inline
from polars_regstats.request import limits
from polars_regstats.request.job import Job
from polars_regstats.scan.workers import quietly
from polars_regstats.stats.importance import importance

_COLOURS = ["#4c78a8", "#e45756", "#222222"]


@quietly
def importance_bars(job: Job, seed: int) -> Chart:
    """Draw each feature's share of R²; for many classes, of each against the rest."""
    targets = with_indicators(job).targets
    limits.CHART_GROUPS.check(len(targets))
    charts = [_bars(replace(job, targets=(target,)), seed) for target in targets]
    return charts[0] if len(charts) == 1 else alt.concat(*charts, columns=2)


def _bars(job: Job, seed: int) -> Chart:
    statistic = importance(job, seed)
    keys, model = statistic.read(job).now()
    names = pl.Series(group_names(job, keys), dtype=pl.String)
    shares = statistic.solve(model).with_row_index("place")
    shares = shares.with_columns(group_place="group", group=names.gather(shares["group"]))
    base = alt.Chart().encode(y=alt.Y("feature:N", title=None, sort=in_order()))
    title = f"share of the variance of {job.targets[0].label}"
    bar = {"adjusted Shapley share": "adj_shapley"}
    if shares["adj_shapley"].null_count() > shares["shapley"].null_count():
        bar = {"Shapley share": "shapley"}  # a saturated fit has no adjusted R²
    measures = bar | {"alone": "r2_alone", "unique": "r2_unique"}
    colours = alt.Scale(domain=list(measures), range=_COLOURS)
    # Vega splices a title into the code of a mark's description, and stacks by name in an object.
    marks = (
        base.mark_bar(aria=False),
        base.mark_tick(thickness=2, aria=False),
        base.mark_point(filled=True, opacity=1, aria=False),
    )
    layers = [
        mark.transform_calculate(measure=repr(measure)).encode(
            x=alt.X(f"{field}:Q", title=title, stack=None).axis(labelSeparation=6),
            color=alt.Color("measure:N", scale=colours, title=None),
            tooltip=["feature:N", alt.Tooltip(f"{field}:Q", format=".4f")],
        )
        for mark, (measure, field) in zip(marks, measures.items(), strict=True)
    ]
    return by_group(alt.LayerChart(data=inline(shares), layer=layers, width=400), job)
