"""The chart of a fit on some rows: actual values, and residuals, against the predictions."""

from __future__ import annotations

import altair as alt
import numpy as np
import polars as pl

from polars_regstats.plot.common import (
    RED,
    Chart,
    as_title,
    axis,
    dots,
    figures,
    inline,
    nothing_to_draw,
)
from polars_regstats.plot.sample import Points, shown
from polars_regstats.request.job import Job


def errors(job: Job, score: pl.DataFrame, max_points: int, seed: int) -> Chart:
    """The job's columns are the prediction and the residual; `score` is that of all its rows."""
    sample = Points(job, max_points, seed)
    points = sample.rows.select(
        predicted="x0", actual="y", residual="x1", extreme=sample.is_extreme
    )
    n, r2, rmse = score.row(0)
    if points.is_empty():
        raise nothing_to_draw(job, np.array([n]))
    both = pl.concat([points["predicted"], points["actual"]])
    ends, label = pl.Series([both.min(), both.max()]), job.targets[0].label
    perfect = pl.DataFrame({"predicted": ends, "actual": ends, "residual": 0.0})
    x = alt.X("predicted:Q", title=as_title(f"predicted {label}"), axis=axis(both)).scale(
        zero=False
    )
    panels = []
    for field, title, values in (
        ("actual", label, both),
        ("residual", "residual", points["residual"]),
    ):
        y = alt.Y(f"{field}:Q", title=as_title(title), axis=axis(values)).scale(zero=False)
        line = alt.Chart(inline(perfect)).mark_line(color=RED, strokeWidth=1.5, aria=False)
        layers = [dots(points).encode(x=x, y=y), line.encode(x=x, y=y)]
        panels.append(alt.LayerChart(layer=layers, width=280, height=280))
    scores = [
        f"{name} = {value:,.{digits}}"
        for name, value, digits in (("R²", r2, "3f"), ("RMSE", rmse, "6g"))
        if value is not None
    ]
    return alt.hconcat(*panels, title=figures([", ".join(scores)], shown(points.height, n)))
