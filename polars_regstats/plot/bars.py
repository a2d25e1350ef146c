"""The importance chart."""

from __future__ import annotations

from typing import Any

import altair as alt

from polars_regstats.plot.common import (
    BLUE,
    Chart,
    in_order,
    inline,
    solved,
)
from polars_regstats.request.job import Job
from polars_regstats.scan.workers import quietly
from polars_regstats.stats.importance import importance


@quietly
def importance_bars(job: Job, seed: int) -> Chart:
    """Draw each feature's share of R²."""
    shares, heading = solved(job, importance(job, seed), "What explains")
    shares = shares.with_row_index("place")
    share = "adj_shapley", "Shapley share of adjusted R²"
    if shares["adj_shapley"].null_count() > shares["shapley"].null_count():
        share = "shapley", "Shapley share of R²"  # a saturated fit has no adjusted R²
    measures = [share, ("r2_unique", "R² added last"), ("r2_alone", "R² alone")]

    # Each has its own scale: R² alone is often many times the share.
    panels: list[Any] = []
    for field, title in measures:
        is_first = not panels
        y = alt.Y("feature:N", title=None, sort=in_order()).axis(
            labels=is_first, ticks=is_first, grid=True
        )
        bars = alt.Chart(inline(shares), width=280 if is_first else 130, height=alt.Step(15))
        # Vega would splice names into the code of a mark's description, or of its stack.
        bars = bars.mark_bar(aria=False, color=BLUE if is_first else "#9ab").encode(
            x=alt.X(f"{field}:Q", title=title, stack=None).axis(labelSeparation=6, orient="top"),
            y=y,
            tooltip=["feature:N", alt.Tooltip(f"{field}:Q", format=".4f")],
        )
        row = alt.Row("group:N", title=None, sort=in_order("group_place")).header(labels=is_first)
        panels.append(bars.encode(row=row) if job.keys else bars)
    return alt.hconcat(*panels, title=heading)
