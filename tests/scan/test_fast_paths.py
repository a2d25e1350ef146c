"""What only large inputs reach, against exact arithmetic, SciPy, or each group taken alone."""

import exact
import numpy as np
import polars as pl
import pytest
from exact import assert_same, near, relative
from samples import in_chunks, linear, mixed
from scipy import stats

from polars_regstats import LimitError, RowLossWarning
from polars_regstats.scan import pairs, passes

ROW = pl.row_index()
KINDS = {
    "plain": {},
    "gaps": {
        "x0": pl.when(ROW % 7 > 0).then("x0"),
        "y": pl.when(ROW % 31 > 0).then("y").otherwise(float("nan")),
    },
    "late outliers": {
        n: pl.when(ROW.is_between(5000, 5020)).then(1e7).otherwise(n) for n in ("x0", "x1")
    },
    "collinear later": {
        "x1": pl.when(ROW < 2000).then("x1").otherwise(1e6 * pl.col("x0")),
        "x0": pl.when(ROW < 2000).then("x0").otherwise(1e6 * pl.col("x0")),
    },
    "collinear in some": {"x1": pl.when(ROW % 80 < 9).then(2 * pl.col("x0")).otherwise("x1")},
    "constant at first": {"x2": pl.when(ROW > 4000).then(1e-200 * pl.col("x2")).otherwise(0)},
    "an infinite value": {"x2": pl.when(ROW == 6000).then(float("inf")).otherwise("x2")},
    "a trend": {"x0": (ROW.cast(pl.Int64) + 2**62)},
}


@pytest.mark.parametrize("kind", KINDS)
def test_many_groups_in_many_batches_change_no_fit(kind, small_batches, monkeypatch):
    frame = linear(8000, 3).with_columns(**KINDS[kind], g=ROW % 80 + 80 * (ROW > 7000) * (ROW % 2))
    options = {"group_by": "g", "nulls": "listwise"}
    expected = frame.regstats.summary("y", **options)
    small_batches(400)
    monkeypatch.setattr(passes, "_SOLVED_AT_ONCE", 1000)
    columns = "g", "n", "n_dropped", "r2", "adj_r2", "aliased"
    found = frame.regstats.summary("y", **options)
    assert_same(found.select(columns), expected.select(columns), 1e-8)


def test_merges_on_the_threads_count_the_lost_rows(ask, monkeypatch):
    frame = linear(200_000, 20).with_columns(
        x0=pl.when(ROW % 7 > 0).then("x0"), g=ROW.hash() % 1500
    )
    expected = frame.regstats.r2("y", group_by="g", nulls="listwise")
    monkeypatch.setattr(passes.StreamingPass, "_batch_rows", lambda _: (15_000, 15_000))
    with pytest.warns(RowLossWarning, match="171,428 of 200,000"):
        assert_same(ask(in_chunks(frame, 9000), "r2", "y", group_by="g"), expected)


DERIVED = {
    "a copy": {"x3": "x0"},
    "a chain": {"x2": pl.col("x0") + pl.col("x1") / 64, "x3": pl.col("x0") / 2 + pl.col("x1")},
    "hours": {"x1": pl.col("x0") // 100, "x3": pl.col("x0") % 100},
    "nearly": {"x3": pl.col("x0") + (pl.col("x3") + pl.col("y")) / 2**20},
    "but for a few rows": {"x3": pl.col("x0") + 9999 * (ROW % 1500 == 1)},
    "with gaps": {
        "x3": pl.col("x0") - pl.col("x1"),
        "x2": pl.when(ROW % 9 > 0).then("x2").otherwise(float("nan")),
    },
    "the target": {"y": pl.col("x0") - 3 * pl.col("x2")},
}


@pytest.mark.parametrize("kind", DERIVED)
@pytest.mark.parametrize("weights", [None, "w"])
def test_residuals_in_place_of_collinear_columns_change_no_fit(kind, weights):
    frame = (linear(3000, 4) * 900).select(pl.all().round(), w=1 + ROW % 3)
    frame = frame.with_columns(**DERIVED[kind])
    features = ["x0", "x1", "x2", "x3"]
    found = frame.regstats.summary("y", features, weights=weights, nulls="listwise")
    truth = exact.fit(frame, "y", features, weights)
    assert found.select("r2", "adj_r2").row(0) == near((truth["r2"], truth["adj_r2"]), 1e-10)
    assert (found["sse"].item() == 0) == (kind == "the target")


@pytest.mark.parametrize(
    "options", [{}, {"target": "y"}, {"weights": "w"}, {"group_by": "g"}], ids=str
)
def test_complete_rows_taken_apart_change_no_pair(ask, options, monkeypatch):
    frame = linear(300, 4, gaps=0.04).with_columns(w=ROW % 4, g=ROW > 20)
    frame = frame.with_columns(
        x0=pl.when(pl.col("x1").is_null()).then(1e12).otherwise("x0"),
        x3=pl.when(ROW % 37 == 5).then(float("nan")).otherwise("x3"),
        x2=pl.when(pl.col("x3").is_null()).then(float("inf")).otherwise("x2"),
    )
    columns = ["x0", "x1", "x2", "x3"]
    expected = ask(frame, "cov", columns, kernel="blas", **options)
    monkeypatch.setattr(pairs, "_LEAST_TO_SPLIT", 0)
    assert_same(ask(frame, "cov", columns, kernel="blas", **options), expected)


@pytest.mark.parametrize(
    "key",
    [
        ROW % 50,
        (ROW // 700).cast(pl.Int8) - 9,
        (ROW % 5).cast(pl.UInt64) + (2**63 + 2),
        (ROW % 9).cast(pl.Int64) + 2**62 * (ROW > 9000),
        (ROW // 1000).cast(pl.Date),
        pl.when(ROW < 15_000).then(ROW % 3),
        pl.format("k{}", ROW % 7).cast(pl.Categorical),
    ],
    ids=["plain", "rising", "unsigned", "far apart", "Date", "null later", "Categorical"],
)
def test_keys_looked_up_in_a_table_group_as_polars_does(key, monkeypatch):
    monkeypatch.setattr(passes.StreamingPass, "_batch_rows", lambda _: (5000, 5000))
    frame = linear(20_000, 1).with_columns(a=key, b=pl.col("x0") > 1)
    expected = (
        frame.group_by("a", "b").agg(r2=pl.corr("x0", "y") ** 2).sort("a", "b", nulls_last=True)
    )
    assert_same(frame.regstats.r2("y", group_by=["a", "b"]), expected)


@pytest.mark.parametrize("digits", [0, 9])
def test_kendall_in_many_groups_equals_scipy(digits):
    random = np.random.default_rng(0)
    sizes = np.r_[random.integers(3, 60, 150), [40] * 3, 700]
    group = np.arange(len(sizes)).repeat(sizes)
    frame = linear(len(group), 1).select(pl.all().round(digits), g=group)
    frame = frame.with_columns(y=pl.when(g=150).then("x0").otherwise("y")).sample(
        fraction=1, shuffle=True, seed=0
    )
    found = frame.regstats.pairs(method="kendall", group_by="g")
    for g, r, p_value in found.select("g", "r", "p_value").rows():
        expected = stats.kendalltau(*frame.filter(g=g).drop("g"))
        assert (r, p_value) == relative(tuple(None if np.isnan(v) else v for v in expected))


@pytest.mark.parametrize("options", [{}, {"target": ["y", "x1"]}], ids=str)
def test_spearman_of_many_columns_with_gaps_equals_pandas(options):
    frame = linear(90, 14, gaps=0.1).select(pl.all().round(1), g=ROW % 2)
    found = frame.regstats.spearman(group_by="g", **options)
    for g in (0, 1):
        own = found.filter(g=g)
        expected = (
            frame.filter(g=g).to_pandas().corr("spearman").loc[own["column"], own.columns[2:]]
        )
        assert np.allclose(own[:, 2:], expected, rtol=0, atol=1e-12)


def test_pairs_in_strips_equal_the_whole(monkeypatch):
    frame = linear(60, 30).with_columns(flat=1, g=ROW % 2)
    every = frame.regstats.pairs(group_by="g")
    monkeypatch.setattr("polars_regstats.numeric.arrays.BLOCK_VALUES", 200)
    assert_same(frame.regstats.pairs(group_by="g"), every)
    assert_same(
        frame.regstats.pairs(group_by="g", top_k=40),
        every.group_by("g", maintain_order=True).head(40),
    )


def test_too_many_pairs_to_list_are_refused_at_the_call():
    with pytest.raises(LimitError, match=r"(?s)pairs or more to list.*top_k"):
        pl.LazyFrame(schema={f"x{i}": pl.Float64 for i in range(7000)}).regstats.pairs()


@pytest.mark.parametrize(
    "change",
    [
        pl.col("x0") + 25,
        pl.col("x0") + 1e9,
        pl.col("x0") * 1e200,
        pl.col("x0") * 0 + 0.1,
        pl.when(ROW > 0).then("x0").otherwise(float("nan")),
    ],
    ids=["near 0", "far from 0", "huge", "constant", "NaN"],
)
def test_long_columns_against_a_target_give_the_cells_of_the_matrix(change):
    frame = linear(9000, 2).with_columns(x0=change)
    found = frame.regstats.pearson(["x0", "x1"], target="y")
    assert_same(found, frame.regstats.pearson()["column", "y"][:2], 1e-12)


@pytest.mark.parametrize("size", [50, None])
@pytest.mark.parametrize("kind", ["a sum", "a sum until later", "an infinite value"])
def test_collinear_and_infinite_windows_equal_a_fit_of_their_rows(kind, size):
    total = pl.col("x0") - 3 * pl.col("x1")
    x2 = {
        "a sum": total,
        "a sum until later": total + (ROW > 800) * pl.col("x2"),
        "an infinite value": pl.when(ROW == 20).then(float("inf")).otherwise("x2"),
    }
    frame = linear(900, 3).with_columns(x2=x2[kind])
    features = ["x0", "x1", "x2"]
    found = frame.select(pl.col("y").regstats.rolling_r2(features, window_size=size))["y"]
    for row in (49, 69, 70, 500, 850):
        own = frame[: row + 1].tail(size or 900)
        assert found[row] == near(own.regstats.r2("y").item())


@pytest.mark.parametrize("method", ["r2", "pearson", "screen", "coefficients", "cv_r2"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_long_and_short_groups_together_each_get_their_own_answer(ask, method, weights):
    """Several batches, each with groups that are gathered into slices, and some that are padded."""
    row = pl.row_index()
    frame = mixed(700_000, gaps=0.01).with_columns(
        g=pl.format("g{}", (row.hash() % 1000 + 1).log(3).floor()),
        x1=(pl.col("x1") * 1000).cast(pl.Int64) + 2**60,
        x2=pl.col("x2").cast(pl.Float32),
        firm=row % 50,
    )
    arguments = [["x0", "x1", "x2", "y"]] if method == "pearson" else ["y", "x0", "x1", "x2"]
    options = {"coefficients": {"cluster": "firm"}, "cv_r2": {"folds": pl.col("firm") % 3}}
    options = options.get(method, {}) | {"weights": weights}
    parts = sorted(frame.partition_by("g", as_dict=True).items())
    expected = pl.concat(getattr(part.regstats, method)(*arguments, **options) for _, part in parts)
    assert_same(ask(frame, method, *arguments, group_by="g", **options).drop("g"), expected)
