"""The scatter panels: a sample of the points, under lines fitted to all of them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from polars_regstats.native.rows import as_number
from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import Array
from polars_regstats.plot.common import Chart, as_title, caption, group_names, inline
from polars_regstats.request import limits
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.request.options import check_count
from polars_regstats.scan.workers import quietly
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.classes import Classes
from polars_regstats.solve.pairs import Pairs
from polars_regstats.stats.screen import screen


@quietly
def scatter(job: Job, max_points: int, seed: int) -> Chart:
    """Draw a panel for each feature."""
    check_count("max_points", max_points, 1)
    check_count("seed", seed, 0)
    limits.CHART_PANELS.check(len(job.columns))
    statistic = screen(job)
    keys, source = statistic.read(job).now()
    names = group_names(job, keys)
    scores = statistic.solve(source).sort("group")
    sample = _sample(job.with_listwise_targets(), max_points, seed)
    fits, levels = _lines(job, source.numbers), filter(None, source.levels)

    centres = zip(*(field[..., 0].T for field in _centres(source.numbers)), strict=True)
    panels = []
    for position, feature in enumerate(job.columns):
        points = sample.select("group", "y", x=f"x{position}").drop_nulls()
        if source.classes:
            limits.CHART_LEVELS.check(len(source.classes.names), "the target")
            limits.CHART_LEVELS.check(points["x"].n_unique() * feature.has_levels, feature.label)
            fitted = (
                points.clear()
                if feature.has_levels
                else _class_means(source.classes, names, *next(centres))
            )
        elif feature.has_levels:
            fitted = _level_means(feature, next(levels), names)
        else:
            fitted = _segments(points, names, *next(fits))
        score = scores.filter(pl.col("feature") == feature.label)
        notes = [
            _note(name, *row)
            for name, row in zip(names, score.select("r", "r2").rows(), strict=True)
        ]
        panels.append(_panel(job, feature, points, fitted, notes))
    return alt.ConcatChart(concat=panels, columns=min(4 if len(panels) < 17 else 6, len(panels)))


def _sample(job: Job, size: int, seed: int) -> pl.DataFrame:
    """The rows whose positions hash lowest, which needs no more memory than they do."""
    values = {f"x{i}": _drawn(column) for i, column in enumerate(job.columns)}
    values |= {name: key.expr for name, key in zip(job.key_names, job.keys, strict=True)}
    weight = _drawn(job.weights) if job.weights else pl.lit(1)
    rows = job.frame.lazy().select(**values, y=_drawn(job.targets[0]), weight=weight)
    rows = rows.with_row_index("row").filter(pl.col("y").is_not_null(), pl.col("weight") > 0)
    sample = rows.bottom_k(size, by=pl.col("row").hash(seed)).sort("row").collect()
    keys = sample.select(job.key_names).rows() if job.keys else [()] * sample.height
    return sample.with_columns(
        group=pl.Series([caption(job, key) for key in keys], dtype=pl.String)
    )


def _drawn(column: Column) -> pl.Expr:
    if column.has_levels:
        return column.expr.cast(pl.String)
    value = as_number(column).cast(pl.Float64)
    return pl.when(value.is_finite()).then(value)


def _centres(pairs: Pairs) -> tuple[Array, Array]:
    """The mean of each number, and its rows."""
    mean = pairs.read(lambda sums: anchor.value(sums.x_anchor) + sums.x_mean + 0 * sums.x_norm)
    return mean, pairs.read(lambda sums: sums.n)


def _class_means(classes: Classes, names: list[str], mean: Array, n: Array) -> pl.DataFrame:
    group = pl.Series(names, dtype=pl.String).gather(classes.cells.group)
    means = pl.DataFrame({"group": group, "x": mean, "y": classes.cells.names.cast(pl.String)})
    return means.filter(classes.known & (n > 0) & np.isfinite(mean))


def _lines(job: Job, pairs: Pairs) -> Iterator[tuple[Array, Array, Array]]:
    """For each number: the centre of its points, and its slope, by group."""
    r = pairs.pearson(job.min_samples).r
    x = _centres(pairs)[0]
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
    figures = [
        f"{name} = {value:.3f}" for name, value in (("r", r), ("R²", r2)) if value is not None
    ]
    return (f"{group}: " if group else "") + (", ".join(figures) or "undefined")


def _panel(
    job: Job, feature: Column, points: pl.DataFrame, fitted: pl.DataFrame, notes: list[str]
) -> alt.LayerChart:
    free = alt.Scale(zero=False)
    x = alt.X("x:N") if feature.has_levels else alt.X("x:Q", scale=free).axis(labelSeparation=6)
    [target] = job.targets
    y = alt.Y("y:N") if target.has_levels else alt.Y("y:Q", scale=free)
    shared: dict[str, Any] = {
        "x": x.title(as_title(feature.label)),
        "y": y.title(as_title(target.label)),
    }
    if job.keys:
        shared["color"] = alt.Color("group:N", title=None)
    dots = alt.Chart(inline(points)).mark_circle(size=16, opacity=0.4, aria=False)
    line = alt.Chart(inline(fitted))
    if target.has_levels and feature.has_levels:
        dots = dots.encode(size=alt.Size("count():Q", title="rows drawn"))
    elif target.has_levels:
        spread = points.with_columns(place=pl.int_range(pl.len()) * 0.618 % 1)
        dots = dots.properties(data=inline(spread)).encode(yOffset="place:Q")
    mark = line.mark_tick if feature.has_levels or target.has_levels else line.mark_line
    layers = [
        dots.encode(**shared),
        mark(color="#e45756", strokeWidth=2, aria=False).encode(**shared),
    ]
    title = alt.Title(notes, fontSize=11, fontWeight="normal")
    return alt.LayerChart(layer=layers, title=title, width=190, height=150)
