"""The charts hold the right numbers, and render."""

import html
import re
import sys
from functools import cache
from itertools import permutations, product
from statistics import fmean

import exact
import polars as pl
import pytest
import vl_convert
from exact import near
from samples import FEATURES, NUMBERS, in_chunks, linear, mixed

from polars_regstats import DataError, LimitError

pytestmark = pytest.mark.filterwarnings("ignore::polars_regstats.RowLossWarning")

CHARTS = {"heatmap": (), "scatter": ("y",), "importance": ("y",)}
ODD_NAMES = ["a.b", "c[0]", 'it\'s "d"', "e\\f", "<g>&"]
ODD = linear(40, 5).rename({f"x{i}": name for i, name in enumerate(ODD_NAMES)})

each_setting = pytest.mark.parametrize(
    ("frame", "features", "options"),
    [
        pytest.param(mixed(60), NUMBERS, {}, id="numbers"),
        pytest.param(mixed(60), FEATURES, {"weights": "w"}, id="levels and weights"),
        pytest.param(mixed(120), FEATURES, {"weights": "w", "group_by": "g"}, id="groups"),
        pytest.param(ODD, ODD_NAMES, {}, id="odd names"),
    ],
)


def svg(chart):
    return html.unescape(vl_convert.vegalite_to_svg(chart.to_dict()))


def records(chart):
    spec = chart.to_dict()
    return [pl.DataFrame(values) for values in spec["datasets"].values()]


def panels(chart):
    """Each scatter panel's title lines, points and fitted marks, by its feature."""
    spec = chart.to_dict()
    return {
        panel["layer"][0]["encoding"]["x"]["title"]: (
            panel["title"]["text"],
            *(spec["datasets"][layer["data"]["name"]] for layer in panel["layer"]),
        )
        for panel in spec["concat"]
    }


def by_caption(frame, options):
    if "group_by" not in options:
        return {"": frame}
    return {f"g = {g}": rows for (g,), rows in frame.sort("g").group_by("g", maintain_order=True)}


def coordinates(marks, caption):
    return sorted((mark["x"], mark["y"]) for mark in marks if mark["group"] == caption)


def fitted(fit, x):
    """The fit on one feature, at each of its levels or else at its two ends."""
    intercept, *slopes = (float(estimate) for estimate, _ in fit["terms"].values())
    if x.dtype == pl.String:
        levels = zip(x.unique().sort(), [0, *slopes], strict=True)
        return [(level, intercept + shift) for level, shift in levels]
    return [(end, intercept + slopes[0] * end) for end in (x.min(), x.max())]


def shares(rows, features, weights):
    """Each feature's Shapley share, its R² alone and its R² last, from every subset's fit."""
    rows = rows.drop_nulls([*features, "y"])
    r2 = cache(lambda names: exact.fit(rows, "y", sorted(names), weights)["r2"])

    def gain(name, before):
        return r2(frozenset([*before, name])) - r2(frozenset(before))

    return {
        name: (
            fmean(gain(name, order[: order.index(name)]) for order in permutations(features)),
            gain(name, []),
            gain(name, set(features) - {name}),
        )
        for name in features
    }


@each_setting
def test_the_heatmap_holds_the_r_and_n_of_each_pair(frame, features, options):
    names, weights = [name for name in [*features, "y"] if name != "kind"], options.get("weights")
    chart = frame.lazy().regstats.plot.heatmap(names, **options)
    expected = {
        (caption, a, b): (
            exact.pearson(rows, a, b, weights),
            len(exact.complete(rows, [a, b], weights)[0]),
        )
        for caption, rows in by_caption(frame, options).items()
        for a, b in product(names, names)
    }
    found = records(chart)[0].select("group", "row", "column", "r", "n")
    assert found.height == len(expected)
    assert {row[:3]: row[3:] for row in found.rows()} == near(expected)
    drawn = svg(chart)
    assert all(f">{r:.2f}<".replace("-", "−") in drawn for r, _ in expected.values())


@each_setting
def test_the_importance_chart_holds_the_shares_of_each_feature(frame, features, options):
    expected = {
        (caption, name): values
        for caption, rows in by_caption(frame, options).items()
        for name, values in shares(rows, features, options.get("weights")).items()
    }
    found = records(frame.regstats.plot.importance("y", features, nulls="listwise", **options))[0]
    found = found.select("group", "feature", "shapley", "r2_alone", "r2_unique")
    assert found.height == len(expected)
    assert {row[:2]: row[2:] for row in found.rows()} == near(expected)


@each_setting
def test_each_scatter_panel_holds_its_rows_its_fit_and_its_figures(frame, features, options):
    found, weights = (
        panels(frame.regstats.plot.scatter("y", features, **options)),
        options.get("weights"),
    )
    assert sorted(found) == sorted(features)
    for name, (notes, points, marks) in found.items():
        for note, (caption, rows) in zip(notes, by_caption(frame, options).items(), strict=True):
            used = (rows.filter(pl.col("w") > 0) if weights else rows).drop_nulls([name, "y"])
            assert coordinates(points, caption) == sorted(zip(used[name], used["y"], strict=True))
            fit = exact.fit(rows, "y", [name], weights)
            assert coordinates(marks, caption) == near(fitted(fit, used[name]))
            r = "" if name == "kind" else f"r = {exact.pearson(rows, name, 'y', weights):.3f}, "
            assert note == f"{caption}: {r}R² = {fit['r2']:.3f}".removeprefix(": ")


def test_the_heatmap_has_a_fixed_scale_and_no_value_for_a_constant():
    chart = linear().with_columns(flat=1).regstats.plot.heatmap()
    assert chart.to_dict()["layer"][1]["encoding"]["color"]["scale"]["domain"] == [-1, 1]
    for row, column, r in records(chart)[0].select("row", "column", "r").rows():
        assert (r is None) == ("flat" in (row, column))


def test_only_a_small_heatmap_prints_its_values():
    assert f">{exact.pearson(linear(), 'x0', 'x1'):.2f}<" in svg(linear().regstats.plot.heatmap())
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
    (_, points, line), fit = panels(chart)["x0"], exact.fit(frame, "y", ["x0"])
    assert sum(not point["extreme"] for point in points) == 40
    assert set(coordinates(points, "")) <= set(frame.rows())
    assert coordinates(line, "") == near(fitted(fit, frame["x0"]))
    assert f"R² = {fit['r2']:.3f}" in svg(chart)
    assert f"{len(points)} of 5,000 rows" in svg(chart)


def test_each_panel_has_the_extremes_of_its_own_rows():
    frame = in_chunks(linear(3000, 2, gaps=0.3), 100)
    for name, (_, points, _) in panels(
        frame.lazy().regstats.plot.scatter("y", max_points=5)
    ).items():
        rows = frame.select(name, "y").drop_nulls()
        ends = [end(10, by=axis) for axis in rows.columns for end in (rows.top_k, rows.bottom_k)]
        assert set(pl.concat(ends).rows()) <= set(coordinates(points, ""))


def test_the_strongest_come_first_and_levels_go_by_their_mean():
    frame = mixed(gaps=0).with_columns(year=1900 + pl.row_index() % 100)
    features = ["year", *FEATURES]
    order = frame.regstats.screen("y", features)["feature"].to_list()
    chart = frame.regstats.plot.scatter("y", features)
    assert list(panels(chart)) == order != features
    labels = re.findall(r">([^<]+)</text>", svg(chart))
    means = frame.group_by("kind").agg(pl.mean("y")).sort("y")["kind"].to_list()
    assert [label for label in labels if label in means] == means
    assert "1900" in labels
    labels = re.findall(
        r">([^<]+)</text>", svg(frame.regstats.plot.heatmap(["year", *NUMBERS], target="y"))
    )
    assert [label for label in labels if label in features] == [f for f in order if f != "kind"]


@pytest.mark.parametrize("options", [{}, {"criterion": "cv", "group_by": "g"}], ids=str)
def test_the_chart_of_a_search_holds_its_path(options):
    path, chart = (
        ask.subsets("y", FEATURES, **options) for ask in (mixed().regstats, mixed().regstats.plot)
    )
    measures = {"R²": "r2", "adjusted R²": "adj_r2"} | ({"held-out R²": "cv_r2"} if options else {})
    found = dict(records(chart)[0].group_by("measure").agg("value").rows())
    assert found == near({label: path[name].to_list() for label, name in measures.items()})
    assert all(f">{name}<" in svg(chart) for name in FEATURES)
    assert re.findall(r">chosen: (\d+)<", svg(chart)) == list(
        map(str, path.filter("chosen")["size"])
    )


@pytest.mark.parametrize("keys", [None, "g"])
def test_the_chart_of_a_fit_holds_its_predictions(keys):
    train, test = mixed(), mixed(60, seed=5)
    fit = train.regstats.fit("y", FEATURES, group_by=keys)
    rows = test.select(fit.predict(), "y", fit.residuals()).drop_nulls()
    chart = fit.plot(test.lazy())
    assert records(chart)[0].drop("extreme").rows() == near(rows.rows())
    r2 = rows.select(pl.col("y").regstats.r2_score("prediction")).item()
    assert f"R² = {r2:.3f}" in svg(chart)
    assert f"all {rows.height} rows" in svg(chart)
    with pytest.raises(DataError, match="nothing to draw"):
        fit.plot(test.with_columns(x0=pl.lit(None, pl.Float64)))


def test_the_seed_fixes_the_sampled_points():
    frame = linear(5000, 1)
    eager, lazy, reseeded = (
        panels(source.regstats.plot.scatter("y", max_points=40, seed=seed))["x0"][1]
        for source, seed in ((frame, 0), (frame.lazy(), 0), (frame, 1))
    )
    assert eager == lazy != reseeded


@pytest.mark.parametrize("chart", CHARTS)
def test_names_show_as_typed(chart):
    drawn = svg(getattr(ODD.regstats.plot, chart)(*CHARTS[chart]))
    assert all(f">{name}<" in drawn for name in ODD_NAMES)


@pytest.mark.parametrize("name", ["Sales\n(USD)", "C:\\users", "constructor", "__proto__"])
@pytest.mark.parametrize("role", ["y", "x0"])
@pytest.mark.parametrize("chart", ["scatter", "importance"])
def test_a_name_that_is_code_to_vega_draws_the_same_marks(name, role, chart):
    def marks(frame, target):
        drawn = svg(getattr(frame.regstats.plot, chart)(target))
        return drawn, re.findall(r'<path[^>]* d="([^"]*)"', drawn)

    drawn, found = marks(linear(30).rename({role: name}), name if role == "y" else "y")
    assert name.splitlines()[0] in drawn
    assert found == marks(linear(30), "y")[1]


@pytest.mark.parametrize("chart", CHARTS)
def test_each_group_has_a_caption(chart):
    arguments = ("y", FEATURES) if CHARTS[chart] else ()
    drawn = svg(getattr(mixed().regstats.plot, chart)(*arguments, group_by="g", weights="w"))
    assert all(f"g = {g}" in drawn for g in range(3))


@pytest.mark.parametrize("chart", [*CHARTS, "subsets"])
@pytest.mark.parametrize("keys", [None, "x0"])
def test_no_rows_are_an_error(chart, keys):
    with pytest.raises(DataError, match="nothing to draw: at most 0 rows are complete"):
        getattr(linear().clear().regstats.plot, chart)(*CHARTS.get(chart, ["y"]), group_by=keys)


@pytest.mark.parametrize("chart", ["importance", "subsets"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": 1}, "target is constant"),
        ({"x0": 1 / pl.row_index()}, "infinite values"),
        ({"x0": pl.lit(None, pl.Float64)}, r"(?s)0 rows are complete.*nulls='level'"),
    ],
)
def test_a_chart_without_a_fit_says_why(chart, change, cause):
    with pytest.raises(DataError, match=cause):
        getattr(linear().with_columns(**change).regstats.plot, chart)("y", nulls="listwise")


def test_too_many_panels_are_refused():
    with pytest.raises(LimitError, match="101 panels"):
        linear(features=101).regstats.plot.scatter("y")


def test_a_missing_altair_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "altair", None)
    monkeypatch.delitem(sys.modules, "polars_regstats.plot", raising=False)
    with pytest.raises(ModuleNotFoundError, match="`plot` extra"):
        linear().regstats.plot.heatmap()


@pytest.mark.parametrize("count", [2, 3])
def test_every_plot_takes_classes(count):
    frame = mixed(gaps=0).with_columns(
        y=pl.format("c{}", pl.col("y").rank("ordinal") * count // 241)
    )
    plot, names = frame.regstats.plot, [f"y[c{i}]" for i in range(count == 2, count)]
    cells = pl.DataFrame(plot.heatmap(["x0"], target="y").to_dict()["datasets"].popitem()[1])
    expected = [frame.select(pl.corr("x0", pl.col("y") == name[2:-1])).item() for name in names]
    assert (cells["column"].to_list(), cells["r"].to_list()) == (names, pytest.approx(expected))
    drawn = records(plot.importance("y", ["x0", "x1"]))[0]["shapley"].to_list()
    assert drawn == near(frame.regstats.importance("y", ["x0", "x1"])["shapley"].to_list())
    chart = plot.scatter("y", "x0")
    means = pl.DataFrame(chart.concat[0].layer[1].data["values"])
    by_class = frame.group_by("y").agg(pl.mean("x0")).sort("y")
    assert means["x"].to_list() == pytest.approx(by_class["x0"].to_list())


@pytest.mark.parametrize("options", [{}, {"group_by": "g", "weights": "w"}], ids=str)
def test_classes_against_levels_show_the_shares_among_all_the_rows(options):
    frame = mixed(3000).with_columns(pl.col("w") + 1, y=pl.format("c{}", pl.col("y").sign()))
    chart = frame.regstats.plot.scatter("y", "kind", max_points=5, **options)
    keys, weight = ["g"] * bool(options), pl.sum("w") if options else pl.len()
    counts = (
        frame.drop_nulls("y").group_by(*keys, "kind", "y").agg(n=weight).sort(*keys, "kind", "y")
    )
    expected = counts.select(pl.col("n") / pl.sum("n").over(*keys, "kind"))["n"]
    found = records(chart)[0].sort("group", "level", "class")
    assert (found["top"] - found["bottom"]).to_list() == near(expected.to_list())
    assert f"all {frame['y'].count():,} rows" in svg(chart)


def test_a_name_or_a_level_that_is_html_stays_within_the_script():
    name = "</script><b></SCRIPT ><!--<script>"

    def charts(text):
        frame = mixed(60).with_columns(pl.col("kind").replace("a", text))
        frame = frame.rename({"y": f"y{text}", "x0": text})
        plot, fit = frame.regstats.plot, (f"y{text}", [text, "kind"])
        yield plot.heatmap(group_by="kind") | plot.scatter(*fit) | plot.scatter("kind")
        yield plot.importance(*fit) | plot.subsets(*fit) | plot.scatter(fit[0], group_by="kind")
        yield frame.regstats.fit(*fit).plot(frame)

    for chart, plain in zip(charts(name), charts("plain"), strict=True):
        tags = (re.findall("</script|<!--", c.to_html(), re.IGNORECASE) for c in (chart, plain))
        assert next(tags) == next(tags)
    assert name in svg(chart).replace("\u2060", "")


def test_the_chart_of_a_selection_names_the_kept_features_with_their_gains():
    frame = mixed(600).with_columns(leak=2 * pl.col("y"), noise=pl.row_index().sin())
    kept = frame.regstats.select_features("y").filter("kept")
    chart = frame.lazy().regstats.plot.select_features("y").to_dict()
    [rows] = chart["datasets"].values()
    assert rows[0]["feature"] == "leak (too good: a leak?)"
    assert [row["feature"].split(" (")[0] for row in rows] == kept["feature"].to_list()
    assert [row["r2_gain"] for row in rows][1:] == pytest.approx(kept["r2_gain"][1:].to_list())
    with pytest.raises(DataError, match="no feature is kept"):
        frame.regstats.plot.select_features("y", "noise")
