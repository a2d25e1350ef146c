"""The charts of fitted models: importance, the features that are kept, and a search's path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from polars_regstats.errors import DataError, hinted
from polars_regstats.plot.common import (
    BLUE,
    LABEL,
    RED,
    Chart,
    by_group,
    figures,
    in_order,
    inline,
    solved,
)
from polars_regstats.request.job import Job
from polars_regstats.scan.workers import ignoring_float_errors
from polars_regstats.selection.sample import Sample
from polars_regstats.stats.importance import importance
from polars_regstats.stats.report import Statistic

_MEASURES = {"r2": ("R²", "#9ab"), "adj_r2": ("adjusted R²", BLUE), "cv_r2": ("held-out R²", RED)}
_VERDICTS = {"too good": RED, "useful": BLUE, "unproven": "#f2b05e", "kept by name": "#9ab"}
_HEIGHT, _WIDEST = 260, 1500  # pixels


@ignoring_float_errors
def importance_bars(job: Job, seed: int) -> Chart:
    """Draw each feature's share of R²."""
    shares, heading = solved(job, importance(job, seed), "What explains")
    shares = shares.with_row_index("place")
    share = "adj_shapley", "Shapley share of adjusted R²"
    if shares["adj_shapley"].null_count() > shares["shapley"].null_count():
        share = "shapley", "Shapley share of R²"  # a saturated fit has no adjusted R²
    measures = [share, ("r2_unique", "R² added last"), ("r2_alone", "R² alone")]

    return _bars(shares, measures, heading, in_groups=bool(job.keys))


def kept_bars(job: Job, statistic: Statistic[Sample]) -> Chart:
    """Draw the features that `select_features` keeps, each named with its shape."""
    verdicts = statistic.answer(statistic.new_pass(job).read_frame())
    kept, label = verdicts.filter("kept").with_row_index("place"), job.targets[0].label
    if kept.is_empty():
        problem = f"there is nothing to draw: no feature is kept for {label!r}"
        raise DataError(hinted(problem, "`select_features` gives the verdict on each"))
    has_shape = pl.col("verdict").is_in(["useful", "unproven"])
    note = pl.when(has_shape).then("shape").otherwise(pl.col("verdict").cast(pl.String))
    note = note.replace("too good", "too good: a leak?")
    kept = kept.with_columns(
        pl.col("r2_alone", "r2_gain").clip(0),
        feature=pl.format("{} ({})", "feature", note),
        verdict=pl.col("verdict")
        .cast(pl.String)
        .replace_strict({v: v for v in _VERDICTS}, default="kept by name"),
        reason=pl.col("reason").fill_null("none needed"),
    )
    summary = f"{kept.height} of {verdicts.height} columns kept, on {kept['n'][0]:,} rows"
    if len(proven := kept.filter(verdict="useful")["adj_r2"].drop_nulls()):
        summary += f"; the useful ones together have adjusted R² = {proven[-1]:.3f}"
    measures = [("r2_gain", "adjusted R² added to those above"), ("r2_alone", "adjusted R² alone")]
    shown = {v: colour for v, colour in _VERDICTS.items() if v in kept["verdict"]}
    colour = alt.Color("verdict:N", title=None).scale(
        domain=list(shown), range=list(shown.values())
    )
    heading = figures([f"Columns kept for {label}"], summary)
    return _bars(kept, measures, heading, colour=colour, notes=["verdict:N", "reason:N"])


def _bars(
    rows: pl.DataFrame,
    measures: list[tuple[str, str]],
    heading: alt.Title,
    *,
    in_groups: bool = False,
    colour: alt.Color | None = None,
    notes: Sequence[str] = (),
) -> Chart:
    """A panel for each measure and its title, with a bar for each `feature`, and `notes` on it."""
    # Each has its own scale: R² alone is often many times the share.
    panels: list[Any] = []
    for field, title in measures:
        is_first = not panels
        y = alt.Y("feature:N", title=None, sort=in_order()).axis(
            labels=is_first, ticks=is_first, grid=True, labelLimit=320
        )
        bars = alt.Chart(inline(rows), width=280 if is_first else 130, height=alt.Step(15))
        # Vega would splice names into the code of a mark's description, or of its stack.
        bars = bars.mark_bar(aria=False, color=BLUE if is_first else "#9ab").encode(
            x=alt.X(f"{field}:Q", title=title, stack=None).axis(labelSeparation=6, orient="top"),
            y=y,
            tooltip=["feature:N", alt.Tooltip(f"{field}:Q", format=".4f"), *notes],
        )
        bars = bars if colour is None else bars.encode(color=colour)
        row = alt.Row("group:N", title=None, sort=in_order("group_place")).header(labels=is_first)
        panels.append(bars.encode(row=row) if in_groups else bars)
    return alt.hconcat(*panels, title=heading)


@ignoring_float_errors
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
