"""The charts hold the right numbers, and render."""

import html
import sys

import polars as pl
import pytest
import vl_convert
from exact import cells, near
from samples import FEATURES, linear, mixed

from polars_regstats import LimitError

CHARTS = {"heatmap": (), "scatter": ("y",), "importance": ("y",)}


def svg(chart):
    return html.unescape(vl_convert.vegalite_to_svg(chart.to_dict()))


def records(chart):
    spec = chart.to_dict()
    return [pl.DataFrame(values) for values in spec["datasets"].values()]


def test_the_heatmap_shows_the_matrix_on_a_fixed_scale():
    frame = linear().with_columns(flat=1)
    chart = frame.lazy().regstats.plot.heatmap()
    assert records(chart)[0]["r"].to_list() == near(cells(frame.regstats.pearson()))
    assert chart.to_dict()["layer"][1]["encoding"]["color"]["scale"]["domain"] == [-1, 1]
    assert f">{frame.regstats.pearson()['x1'][0]:.2f}<" in svg(chart)
    assert ">1.00<" not in svg(linear(features=39).regstats.plot.heatmap())


def test_clustering_puts_alike_columns_together():
    frame = linear().select(a="x0", b="x1", c="x2", twin=0.01 * pl.col("x3") - pl.col("x0"))
    places = dict(
        records(frame.regstats.plot.heatmap(cluster=True))[0].select("row", "row_place").rows()
    )
    assert abs(places["a"] - places["twin"]) == 1


def test_the_scatter_samples_its_points_but_fits_all_the_rows():
    frame = linear(5000, 1)
    chart = frame.regstats.plot.scatter("y", max_points=40)
    points, line = records(chart)
    intercept, slope = frame.regstats.coefficients("y")["estimate"]
    assert points.height == 40
    assert line["y"].to_list() == near((intercept + slope * line["x"]).to_list())
    assert f"R² = {frame.regstats.r2('y').item():.3f}" in svg(chart)
    assert records(frame.lazy().regstats.plot.scatter("y", max_points=40))[0].equals(points)
    assert not records(frame.regstats.plot.scatter("y", max_points=40, seed=1))[0].equals(points)


def test_the_bars_are_the_shares():
    shares = records(mixed().regstats.plot.importance("y", FEATURES))[0]["shapley"]
    assert shares.to_list() == near(mixed().regstats.importance("y", FEATURES)["shapley"].to_list())


@pytest.mark.parametrize("chart", CHARTS)
def test_names_show_as_typed(chart):
    names = ["a.b", "c[0]", 'it\'s "d"', "e\\f", "<g>&"]
    frame = linear(features=5).rename(dict(zip(linear(features=5).columns, names, strict=False)))
    drawn = svg(getattr(frame.regstats.plot, chart)(*CHARTS[chart]))
    assert all(f">{name}<" in drawn for name in names)


@pytest.mark.parametrize("chart", CHARTS)
def test_groups_weights_and_levels_are_drawn(chart):
    arguments = ("y", FEATURES) if CHARTS[chart] else ()
    drawn = svg(getattr(mixed().regstats.plot, chart)(*arguments, group_by="g", weights="w"))
    assert all(f"g = {g}" in drawn for g in range(3))


@pytest.mark.parametrize("chart", CHARTS)
def test_no_rows_give_an_empty_chart(chart):
    assert "<svg" in svg(getattr(linear().clear().regstats.plot, chart)(*CHARTS[chart]))


def test_too_many_panels_are_refused():
    with pytest.raises(LimitError, match="101 panels"):
        linear(features=101).regstats.plot.scatter("y")


def test_a_missing_altair_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "altair", None)
    monkeypatch.delitem(sys.modules, "polars_regstats.plot", raising=False)
    with pytest.raises(ModuleNotFoundError, match="`plot` extra"):
        linear().regstats.plot.heatmap()
