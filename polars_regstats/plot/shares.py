"""The scatter panel of a class target against levels: each level's class shares, of all rows."""

from __future__ import annotations

from typing import Any

import altair as alt
import polars as pl

from polars_regstats.plot.common import LABEL, as_title, in_order, inline
from polars_regstats.request import limits
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.classes import Classes


def class_shares(
    feature: Column, classes: Classes, cells: Cells, groups: list[str]
) -> pl.DataFrame:
    """A row for each group, level and class, with its `share` of the level's weight."""
    limits.CHART_LEVELS.check(cells.names.n_unique(), f"feature {feature.label!r}")
    of_class = cells.group
    table = pl.DataFrame(
        {
            "group": pl.Series(groups, dtype=pl.String).gather(classes.cells.group[of_class]),
            "level": cells.names.cast(pl.String),
            "class": classes.cells.names.cast(pl.String).gather(of_class),
            "class_place": classes.place[of_class],
            "weight": cells.factor.weight,
            "rows": cells.factor.n,
        }
    ).filter(classes.known[of_class] & (cells.factor.n > 0))
    weight = pl.col("weight")
    return table.with_columns(share=weight / weight.sum().over("group", "level"))


def share_bars(job: Job, feature: Column, shares: pl.DataFrame, title: alt.Title) -> alt.Chart:
    """Stack the shares. The rarest class stands on the axis, and the levels go by its share."""
    bar = pl.format("{} ({})", "level", "group") if job.keys else pl.col("level")
    shares = shares.with_columns(bar=bar, size=pl.sum("weight").over("class"))
    top, is_rarest = pl.col("share").cum_sum().over("bar"), pl.col("class") == pl.first("class")
    shares = shares.sort("size", "class_place").with_columns(
        top=top, bottom=top - pl.col("share"), place=(pl.col("share") * is_rarest).sum().over("bar")
    )
    scheme: Any = "tableau10" if shares["class"].n_unique() <= 10 else "tableau20"
    target = as_title(job.targets[0].label)
    bars = alt.Chart(inline(shares), title=title, height=150).mark_bar(aria=False)
    return bars.properties(width=max(190, LABEL * shares["bar"].n_unique())).encode(  # type: ignore[no-any-return]
        x=alt.X("bar:N", title=as_title(feature.label), sort=in_order()),
        y=alt.Y("top:Q", title="share of the rows").axis(format="%").scale(domain=[0, 1]),
        y2="bottom:Q",
        fill=alt.Fill("class:N", title=target, sort=in_order("class_place")).scale(scheme=scheme),
        tooltip=["level:N", "class:N", alt.Tooltip("share:Q", format=".1%"), "rows:Q"],
    )
