"""The figures, the options and the errors of `select_features`, and its sample."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from exact import assert_same
from samples import design, in_chunks, linear, mixed

from polars_regstats import DataError, LimitError
from polars_regstats.request.request import Request
from polars_regstats.selection.sample import Sampling

ROW = pl.row_index()


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_figures_of_lines_and_levels_are_those_of_statsmodels(ask, weights):
    frame = mixed(1500, gaps=0).with_columns(
        y=pl.col("y") + pl.col("x1") + pl.col("x2") + ROW.sin()
    )
    found = ask(frame, "select_features", "y", pl.exclude("g", "w"), weights=weights).filter("kept")
    rows = frame.filter(pl.col("w") > 0) if weights else frame

    def adj_r2(features):
        x = design(rows, features)[:, :-1] if features[-1] == "kind" else design(rows, features)
        return (
            sm.WLS(rows["y"].to_numpy(), x, rows["w"].to_numpy() if weights else 1)
            .fit()
            .rsquared_adj
        )

    names = found["feature"].to_list()
    assert set(names) == {"x0", "x1", "x2", "kind"}
    in_turn = [adj_r2(sorted(names[:k], key="kind".__eq__)) for k in range(1, 5)]
    assert found["adj_r2"].to_list() == pytest.approx(in_turn, abs=1e-6)
    assert found["r2_gain"].to_list() == pytest.approx(np.diff(in_turn, prepend=0), abs=1e-6)
    assert found["r2_alone"].to_list() == pytest.approx([adj_r2([x]) for x in names], abs=1e-6)
    assert found["n"].to_list() == [rows.height] * 4


def test_the_figures_of_classes_are_those_of_adj_r2():
    frame = mixed(900, gaps=0).select(
        "kind", other=pl.col("y").bin_quantiles(5, labels=list("vwxyz"))
    )
    found = frame.regstats.select_features("kind").select("r2_alone", "adj_r2").row(0)
    assert found == pytest.approx([frame.regstats.adj_r2("kind", "other").item()] * 2, abs=1e-6)


def test_the_kept_come_first_and_then_the_rest_by_r2_alone(ask):
    frame = mixed(900).with_columns(copy=-pl.col("x0"), flat=1)
    found = ask(frame, "select_features", "y")
    assert found.columns == [
        *("feature", "kept", "verdict", "shape", "r2_alone", "r2_gain", "adj_r2"),
        *("duplicate_of", "interacts_with", "n", "reason"),
    ]
    assert sorted(found["feature"]) == sorted(frame.drop("y").columns)
    assert found["kept"].is_sorted(descending=True)
    assert found["kept"].equals(found["verdict"].is_in(["useful", "unproven"]), check_names=False)
    rest = found.filter(~pl.col("kept"))
    assert rest["r2_alone"].is_sorted(descending=True, nulls_last=True)
    assert rest["r2_gain"].count() == rest["adj_r2"].count() == 0
    assert rest.filter(verdict="redundant").select("feature", "duplicate_of").rows() == [
        ("copy", "x0")
    ]


def test_keep_and_max_features_change_what_is_kept_but_not_what_is_said(ask):
    frame = mixed(5000, gaps=0).with_columns(y=pl.col("y") + pl.col("x1"), copy="x0", flat=1)
    found = ask(frame, "select_features", "y", keep=["copy", "g", "flat"], max_features=4)
    said = {name: rest for name, *rest in found.select("feature", "kept", "verdict").rows()}
    assert found["kept"].sum() == 4
    assert [said[name] for name in ("copy", "g", "flat", "x0")] == [
        [True, "useful"],
        [True, "no signal"],
        [True, "constant"],
        [False, "redundant"],
    ]
    assert sorted(said[name] for name in ("x1", "x2", "kind")) == [[False, "useful"]] * 2 + [
        [True, "useful"]
    ]


def test_every_type_and_any_name_is_taken(ask):
    whole = (pl.col("x0") * 20).cast(pl.Int64)
    columns = {
        "^.*$": whole.cast(pl.Int128) + 2**70,
        "*": whole.cast(pl.Decimal(20, 3)),
        "": whole.cast(pl.Duration),
        "row": (whole.abs() * 10**11).cast(pl.Time),
        "target": (whole * 10**10).cast(pl.Datetime("us", "Europe/Paris")),
        "n": pl.col("x0").cast(pl.Float16),
        "0": pl.col("x0") * 1e307,
        "1": pl.col("x0") * 1e-300,
        "luck": pl.when(whole > 20)
        .then(pl.lit("b"))
        .otherwise(pl.lit("a"))
        .cast(pl.Enum(["c", "b", "a"])),
    }
    frame = linear(900, 1).select(y=pl.col("x0") + ROW.sin(), **columns)
    found = ask(frame, "select_features", "y")
    assert set(found["feature"]) == set(columns)
    assert found["r2_alone"].min() > 0.05


def sample(frame, size, seed=0):
    job, _ = Request(frame).selection("y", None, None, None)
    return Sampling(job.with_row_numbers(), size, seed).now()[1]


def test_a_sample_is_in_order_and_the_same_however_the_rows_come(tmp_path):
    frame = pl.select(at=pl.int_range(300_000)).with_columns(y=pl.col("at") % 20_000 == 19_999)
    frame.write_parquet(tmp_path / "rows.parquet", row_group_size=7000)
    [rows] = sample(frame, 5000).features
    assert len(rows) == 5000
    assert rows.is_sorted()
    assert (rows % 20_000 == 19_999).sum() == 15
    assert rows.mean() == pytest.approx(150_000, rel=0.03)
    for source in (in_chunks(frame, 999), frame.lazy(), pl.scan_parquet(tmp_path / "rows.parquet")):
        assert sample(source, 5000).features[0].equals(rows)
    assert not sample(frame, 5000, seed=1).features[0].equals(rows)
    assert len(sample(frame, None).target) == frame.height


def test_a_lazy_query_is_read_once_and_only_at_collect():
    frame, heights = mixed(900), []
    rows = frame.lazy().map_batches(lambda b: heights.append(b.height) or b, streamable=True)
    query = rows.regstats.select_features("y", max_rows=500)
    assert not heights
    found = query.collect()
    assert (sum(heights), found["n"][0]) == (900, 500)
    assert_same(found, frame.regstats.select_features("y", max_rows=500), 1e-6)


BAD = {
    "a constant target": ({"y": 1}, {}, DataError, "'y' is constant"),
    "no target": ({"y": pl.lit(None, pl.Float64)}, {}, DataError, "only 0"),
    "an infinite target": ({"y": 1 / ROW}, {}, DataError, "infinite values"),
    "a target of names": ({"y": pl.format("k{}k", ROW % 2000)}, {}, LimitError, "classes"),
    "a target read as text": ({"y": pl.col("y").cast(pl.String)}, {}, TypeError, "are numbers"),
    "numbers read as text": ({"x0": pl.col("x0").cast(pl.String)}, {}, DataError, "read as text"),
    "the same by name": (
        {"x0": pl.col("x0").cast(pl.String)},
        {"features": "x0"},
        DataError,
        "are numbers",
    ),
    "a negative weight": ({"w": -1}, {"weights": "w"}, DataError, "'w' has a negative"),
    "a missing column": ({}, {"keep": "x9"}, pl.exceptions.ColumnNotFoundError, "'x9'"),
    "the target as a feature": ({}, {"features": ["y"]}, ValueError, "also named"),
    "no feature": ({}, {"features": []}, ValueError, "no usable column"),
    "too little room": ({}, {"keep": ["x0", "x1"], "max_features": 1}, ValueError, "`keep` has 2"),
    "too few rows": ({}, {"max_rows": 0}, ValueError, "`max_rows` must"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_is_explained(ask, case):
    columns, options, error, message = BAD[case]
    with pytest.raises(error, match=message):
        ask(mixed(3000).with_columns(**columns), "select_features", "y", **options)


@pytest.mark.parametrize("rows", [3, 4, 8])
def test_a_few_rows_give_verdicts_too(rows):
    found = mixed(rows, gaps=0).with_columns(twice=2 * pl.col("y")).regstats.select_features("y")
    assert found.height == 7
    assert found.filter(feature="twice")["r2_alone"].item() == pytest.approx(1)
