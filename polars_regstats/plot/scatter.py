"""The scatter panels: a sample of the points, under lines fitted to all of them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import Array
from polars_regstats.plot.common import (
    LABEL,
    RED,
    Chart,
    as_title,
    axis,
    dots,
    figures,
    group_names,
    in_order,
    inline,
    nothing_to_draw,
)
from polars_regstats.plot.sample import Points, shown
from polars_regstats.request import limits
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.scan.workers import ignoring_float_errors
from polars_regstats.solve.cells import Cells, Classes
from polars_regstats.state.pair_sums import Pairs
from polars_regstats.stats.report import argsort_descending
from polars_regstats.stats.screen import screen

_MILLISECONDS = {"day": 864e5, "ms": 1, "us": 1e-3, "ns": 1e-6}


@ignoring_float_errors
def scatter(job: Job, max_points: int, seed: int) -> Chart:
    """Draw a panel for each feature, the strongest first."""
    limits.CHART_PANELS.check(len(job.columns))
    statistic, sample = screen(job), Points(job.with_listwise_targets(), max_points, seed)
    keys, source = statistic.new_pass(job).now()
    names, scores = group_names(job, keys), statistic.solve(source).sort("group")
    if sample.rows.is_empty():
        raise nothing_to_draw(job, scores["n"].fill_null(0).to_numpy())
    if source.classes:
        limits.CHART_LEVELS.check(len(source.classes.names), "the target")
    means, n = _centres(source.numbers)
    fits, levels = _lines(job, source.numbers, means), filter(None, source.levels)
    centres = zip(means[..., 0].T, n[..., 0].T, strict=True)

    panels = []
    for position, feature in enumerate(job.columns):
        points, score = sample.points(position), scores.filter(pl.col("feature") == feature.label)
        notes, rows = list(map(_note, names, score["r"], score["r2"])), int(score["n"].sum())
        panel: alt.Chart | alt.LayerChart
        if source.classes and feature.has_levels:
            shares = class_shares(feature, source.classes, next(levels), names)
            panel = share_bars(job, feature, shares, figures(notes, shown(rows, rows)))
        else:
            if source.classes:
                fitted = _class_means(source.classes, names, *next(centres))
            elif feature.has_levels:
                fitted = _level_means(feature, next(levels), names)
            else:
                fitted = _segments(points, names, *next(fits))
            panel = _panel(job, feature, points, fitted, figures(notes, shown(points.height, rows)))
        panels.append((score["adj_r2"].fill_null(-1).mean(), panel))
    order = argsort_descending(
        np.zeros(len(panels)), np.array([strength for strength, _ in panels])
    )
    columns = min(4 if len(panels) < 17 else 6, len(panels))
    return alt.ConcatChart(concat=[panels[i][1] for i in order], columns=columns, align="none")


def _centres(pairs: Pairs) -> tuple[Array, Array]:
    """The mean of each number, and its rows."""
    mean = pairs.read(lambda sums: anchor.value(sums.x_anchor) + sums.x_mean + 0 * sums.x_norm)
    return mean, pairs.read(lambda sums: sums.n)


def _class_means(classes: Classes, names: list[str], mean: Array, n: Array) -> pl.DataFrame:
    group = pl.Series(names, dtype=pl.String).gather(classes.cells.group)
    means = pl.DataFrame({"group": group, "x": mean, "y": classes.cells.names.cast(pl.String)})
    return means.filter(classes.known & (n > 0) & np.isfinite(mean))


def _lines(job: Job, pairs: Pairs, x: Array) -> Iterator[tuple[Array, Array, Array]]:
    """For each number: the centre of its points, and its slope, by group."""
    r = pairs.pearson(job.min_samples).r
    y = pairs.read(lambda sums: anchor.value(sums.y_anchor) + sums.y_mean)
    slope = r * pairs.read(lambda sums: sums.y_norm / sums.x_norm)
    return zip(x[..., 0].T, y[..., 0].T, slope[..., 0].T, strict=True)


def _segments(
    points: pl.DataFrame, names: list[str], x: Array, y: Array, slope: Array
) -> pl.DataFrame:
    fits = pl.DataFrame(
        {"group": pl.Series(names, dtype=pl.String), "x0": x, "y0": y, "slope": slope}
    )
    ends = points.group_by("group", maintain_order=True).agg(
        x=pl.col("x").min().append(pl.col("x").max())
    )
    ends = ends.explode("x", empty_as_null=False).join(
        fits.drop_nans(), on="group", maintain_order="left"
    )
    return ends.select(
        "group", "x", y=pl.col("y0") + pl.col("slope") * (pl.col("x") - pl.col("x0"))
    )


def _level_means(feature: Column, cells: Cells, names: list[str]) -> pl.DataFrame:
    limits.CHART_LEVELS.check(cells.names.n_unique(), f"feature {feature.label!r}")
    factor = cells.factor
    mean = (anchor.value(factor.anchor) + factor.centred()[1])[:, 0]
    group = pl.Series(names, dtype=pl.String).gather(cells.group)
    means = pl.DataFrame({"group": group, "x": cells.names.cast(pl.String), "y": mean})
    return means.filter((factor.n > 0) & ~factor.infinite[:, 0] & np.isfinite(mean))


def _note(group: str, r: float | None, r2: float | None) -> str:
    parts = [f"{name} = {value:.3f}" for name, value in (("r", r), ("R²", r2)) if value is not None]
    return (f"{group}: " if group else "") + (", ".join(parts) or "undefined")


def _panel(
    job: Job, feature: Column, points: pl.DataFrame, fitted: pl.DataFrame, title: alt.Title
) -> alt.LayerChart:
    [target], shared = job.targets, dict[str, Any]()
    for name, column, channel in (("x", feature, alt.X), ("y", target, alt.Y)):
        if column.has_levels:
            points, fitted = _placed(points, fitted, name)
            shared[name] = channel(f"{name}:N", sort=in_order(f"{name}_place"))
        elif isinstance(column.dtype, pl.Date | pl.Datetime):
            in_ms = pl.col(name) * _MILLISECONDS[getattr(column.dtype, "time_unit", "day")]
            points, fitted = points.with_columns(in_ms), fitted.with_columns(in_ms)
            shared[name] = channel(f"{name}:T").scale(type="utc").axis(labelSeparation=6)
        else:
            shared[name] = channel(f"{name}:Q", axis=axis(points[name])).scale(zero=False)
        shared[name] = shared[name].title(as_title(column.label))
    if job.keys:
        shared["color"] = alt.Color("group:N", title=None)
    if target.has_levels:
        points = points.with_columns(jitter=pl.int_range(pl.len()) * 0.618 % 1)
        fitted = fitted.with_columns(jitter=0.5)
        shared["yOffset"] = alt.YOffset("jitter:Q").scale(domain=[-0.2, 1.2])
    rows, line = dots(points), alt.Chart(inline(fitted))
    style: dict[str, Any] = {"color": RED, "opacity": 1, "aria": False}
    if feature.has_levels or target.has_levels:
        line = line.mark_tick(thickness=2, size=12 if feature.has_levels else 30, **style)
    else:
        line = line.mark_line(strokeWidth=2, **style)
    layers = [rows.encode(**shared), line.encode(**shared)]
    # Each level needs room for its label.
    width, height = (
        max(least, LABEL * pl.concat([points[name], fitted[name]]).n_unique() * column.has_levels)
        for name, column, least in (("x", feature, 190), ("y", target, 150))
    )
    return alt.LayerChart(layer=layers, title=title, width=width, height=height)


def _placed(points: pl.DataFrame, means: pl.DataFrame, name: str) -> tuple[pl.DataFrame, ...]:
    """Give the levels on one axis their places, by their mean on the other."""
    other = "y" if name == "x" else "x"
    ranked = (
        means.group_by(name).agg(pl.mean(other)).sort(other, name)
        if means.height
        else points.sort(name)
    )
    levels = ranked[name].unique(maintain_order=True)
    place = pl.col(name).replace_strict(levels, range(len(levels)), default=len(levels))
    return tuple(frame.with_columns(place.alias(f"{name}_place")) for frame in (points, means))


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
