"""Rolling fits, against refitting each window from scratch."""

from datetime import datetime, timedelta

import exact
import numpy as np
import polars as pl
import pytest
from exact import Close, near
from samples import linear
from statsmodels.regression.rolling import RollingOLS

from polars_regstats import ColumnTypeError
from polars_regstats.columnwise import windows as mechanism

ROW, Y = pl.row_index(), pl.col("y").regstats
HARD = {
    "plain": {},
    "nulls and NaN": {
        "x0": pl.when(ROW % 11 == 3).then(float("nan")).otherwise("x0"),
        "y": pl.when(ROW % 12 != 0, ~ROW.is_between(40, 55)).then("y"),
    },
    "an offset": {name: pl.col(name) + 1e9 for name in ("x0", "x1", "y")},
    "a flat feature": {"x0": pl.when(ROW.is_between(20, 50)).then(0.7).otherwise("x0")},
    "a flat target": {"y": pl.when(ROW.is_between(20, 50)).then(0.7).otherwise("y")},
    "collinear features": {"x1": pl.when(ROW < 60).then(2 * pl.col("x0")).otherwise("x1")},
    "nearly collinear features": {"x1": pl.col("x0") + 1e-5 * pl.col("x1")},
    "spikes": {
        "x0": pl.when(ROW == 24).then(1e13).otherwise("x0"),
        "y": pl.when(ROW == 61).then(-1e13).otherwise("y"),
    },
    "a step": {"x0": pl.col("x0") + 1e8 * (ROW > 30)},
    "extreme units": {"x0": pl.col("x0") * 1e-170, "y": pl.col("y") * 1e120},
    "long integers": {"x0": (pl.col("x0") * 9).cast(pl.Int64) + 2**62},
}


@pytest.fixture(params=["whole", "in chunks"])
def chunking(request, monkeypatch):
    """With a few windows in each chunk, even short ones have a core."""
    if request.param == "in chunks":
        monkeypatch.setattr(mechanism, "BLOCK_VALUES", 64)


def windows(size, min_samples, **options):
    options |= {"window_size": size, "min_samples": min_samples}
    return {
        "r": Y.rolling_pearson("x0", **options),
        "slope": Y.rolling_slope("x0", **options),
        "r2": Y.rolling_r2("x0", "x1", **options),
    }


def refitted(rows, min_samples):
    fit, pair = exact.fit(rows, "y", ["x0", "x1"]), exact.fit(rows, "y", ["x0"])
    r, slope = exact.pearson(rows, "x0", "y"), exact.slope(rows, "x0", "y")
    single = (r, slope) if pair["n"] >= min_samples else (None, None)
    return Close((*single, fit["r2"] if fit["n"] >= min_samples else None), 1e-8, 1e-8)


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize(("size", "min_samples"), [(12, 12), (12, 2), (3, 3), (None, 4)])
def test_windows_equal_refits(kind, size, min_samples, chunking):
    frame = linear(80, 2).with_columns(**HARD[kind])
    for end, found in enumerate(frame.select(**windows(size, min_samples)).rows(), 1):
        assert found == refitted(frame[max(0, end - (size or end)) : end], min_samples), end


def test_min_samples_defaults_to_the_window_or_the_features():
    found = linear(30, 2).select(
        a=Y.rolling_r2("x0", window_size=9),
        b=Y.rolling_r2("x0", "x1", window_size=None),
        c=Y.rolling_r2("x0", window_size=99),
    )
    assert found.null_count().row(0) == (8, 3, 30)


def test_an_infinite_value_blanks_only_its_windows(chunking):
    frame = linear(60, 2)
    plain = frame.select(**windows(10, 10))
    frame[25, "x0"] = float("inf")
    exact.assert_same(
        frame.select(**windows(10, 10)),
        plain.select(pl.when(~ROW.is_between(25, 34)).then(pl.all())),
    )


@pytest.mark.parametrize("size", [1, 7, None])
def test_windows_stay_within_their_group(size, chunking):
    key = np.random.default_rng(0).geometric(0.3, 400)
    frame = linear(400, 2, gaps=0.05).with_columns(g=pl.Series(key), row=ROW)
    exprs = windows(size, 1)
    apart = pl.concat(part.select("row", **exprs) for part in frame.partition_by("g")).sort("row")
    exact.assert_same(
        frame.lazy().select("row", **{n: e.over("g") for n, e in exprs.items()}).collect(), apart
    )


@pytest.mark.slow
@pytest.mark.parametrize("size", [250, 3_000_000, None])
def test_no_drift_after_ten_million_rows(size):
    frame = linear(10_000_000, 2).with_columns(pl.col("x0") + 1e9 + ROW / 1e4)
    last = frame.select(Y.rolling_r2("x0", "x1", window_size=size))["y"][-1]
    rows = frame.tail(size or frame.height).with_columns(pl.col("x0") - 1e9)
    inverse = np.linalg.inv(np.corrcoef(rows.to_numpy().T))
    assert last == near(1 - 1 / inverse[-1, -1], 1e-8)


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize(("size", "min_samples"), [(12, 2), (None, 4)])
def test_coefficients_equal_those_of_each_windows_rows(kind, size, min_samples, chunking):
    frame = linear(80, 2).with_columns(**HARD[kind])
    betas = Y.rolling_coefficients("x0", "x1", window_size=size, min_samples=min_samples)
    found = frame.select(betas.struct.unnest())
    assert found.columns == ["(intercept)", "x0", "x1"]
    each = pl.concat(
        frame[max(0, end - (size or end)) : end].with_columns(end=end) for end in range(1, 81)
    )
    options = {"group_by": "end", "min_samples": min_samples, "nulls": "listwise"}
    expected = each.regstats.coefficients("y", **options)["estimate"].to_list()
    assert [value for row in found.rows() for value in row] == Close(expected, 1e-9, 1e-8)


@pytest.mark.parametrize("count", [4, 66])
def test_coefficients_equal_statsmodels(count):
    frame = linear(300, count, gaps=0.04 / count)
    options = {"window_size": 120, "min_samples": 80}
    found = frame.select(
        Y.rolling_coefficients(pl.all(), **options).struct.unnest(),
        r2=Y.rolling_r2(pl.all(), **options),
    )
    x = np.c_[np.ones(300), frame.drop("y").to_numpy()]
    peer = RollingOLS(frame["y"].to_numpy(), x, window=120, min_nobs=80).fit()
    assert np.allclose(found[119:], np.c_[peer.params, peer.rsquared][119:], rtol=0, atol=1e-9)


def timed(kind, seed=0):
    """Irregular times with repeats and a pause, over ends of months and a change of clocks."""
    random = np.random.default_rng(seed)
    hours = (random.geometric(0.03, 120) * (random.random(120) > 0.3)).cumsum()
    hours[90:] += 2000
    time = pl.lit(datetime(2024, 1, 25)) + pl.duration(hours=pl.Series(hours))
    time = {
        "naive": time,
        "date": time.dt.date(),
        "zoned": time.dt.replace_time_zone("UTC").dt.convert_time_zone("America/New_York"),
        "integer": pl.Series(hours, dtype=pl.Int16),
    }[kind]
    return linear(120, 2, seed, gaps=0.04).with_columns(
        t=time, g=pl.Series(random.integers(2, size=120))
    )


SIZES = [
    ("naive", "1mo"),
    ("naive", timedelta(hours=99)),
    ("date", "3w"),
    ("zoned", "9d"),
    ("integer", "300i"),
]


@pytest.mark.parametrize(("kind", "size"), SIZES, ids=str)
@pytest.mark.parametrize("closed", ["right", "left", "both", "none"])
def test_windows_in_time_equal_refits_of_polars_own_windows(kind, size, closed, chunking):
    frame = timed(kind).with_row_index()
    frame = frame.with_columns(
        x0=pl.when(ROW == 30).then(1e13).when(ROW > 100).then(1).otherwise("x0")
    )
    found = frame.select(
        "index", **{n: e.over("g") for n, e in windows(size, 3, by="t", closed=closed).items()}
    )
    wide = frame.with_columns(pl.col("t").cast(pl.Int64)) if kind == "integer" else frame
    for _, part in wide.group_by("g"):
        members = part.rolling("t", period=size, closed=closed).agg("index")["index"]
        for row, rows in zip(part["index"], members, strict=True):
            assert found.row(row)[1:] == refitted(frame[rows], 3), row


def test_a_window_in_time_equals_pandas():
    frame = timed("zoned").drop_nulls().unique("t", maintain_order=True)
    rows = frame.to_pandas().set_index("t")
    expected = rows["y"].rolling("240h", min_periods=3).corr(rows["x0"])
    found = frame.select(Y.rolling_pearson("x0", by="t", window_size="240h"))["y"]
    assert np.allclose(found, expected, rtol=0, atol=1e-9, equal_nan=True)


@pytest.mark.parametrize("size", ["20d", None])
@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_times_may_be_unsorted_or_null_as_in_polars(size, engine, chunking):
    frame = timed("naive").with_columns(t=pl.when(ROW % 13 > 0).then("t"), row=ROW)
    exprs = windows(size, None, by="t") | {
        "b": Y.rolling_coefficients("x0", "x1", by="t", window_size=size).struct.field("x1")
    }
    exprs = {name: expr.over("g") for name, expr in exprs.items()}
    found = frame.sample(fraction=1, shuffle=True, seed=0).lazy().select("row", "t", **exprs)
    found = found.sort("row").collect(engine=engine)
    exact.assert_same(found.drop_nulls("t"), frame.drop_nulls("t").select("row", "t", **exprs))
    assert set(found.filter(pl.col("t").is_null()).drop("row").rows()) == {(None,) * 5}


@pytest.mark.parametrize("closed", ["right", "left"])
def test_without_a_size_a_window_in_time_has_all_the_rows_so_far(closed):
    found, expected = (
        timed("date").select(**windows(size, 3, by="t", closed=closed)) for size in (None, "9y")
    )
    exact.assert_same(found, expected)


@pytest.mark.parametrize("rows", [0, 1])
def test_too_few_rows_give_null_windows(rows):
    frame = timed("date").head(rows).drop("g")
    exprs = windows("3d", None, by="t", closed="left") | {
        "b": Y.rolling_coefficients(pl.all(), by="t", window_size="1y").struct.field("x1"),
        "rows": Y.rolling_r2("x0", window_size=None),
        "ewm": Y.ewm_slope("x0", half_life=2),
    }
    assert frame.select(**exprs).rows() == [(None,) * 6] * rows


@pytest.mark.parametrize(
    "size", ["a year", "365", "-1d", "0d", "", "1d2i", 365, timedelta(0)], ids=repr
)
def test_a_bad_duration_is_refused_at_the_call(size):
    with pytest.raises((ValueError, TypeError), match="must be a positive duration"):
        Y.rolling_r2("x0", by="t", window_size=size)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"window_size": "3d"}, ValueError, "needs `by`"),
        ({"window_size": 3, "closed": "left"}, ValueError, "needs `by`"),
        ({"window_size": "3i", "by": ["t", "g"]}, ValueError, "`by` must be one column"),
        ({"window_size": "3i", "by": pl.selectors.boolean()}, ValueError, "`by` must be one"),
        ({"window_size": timedelta.max, "by": "t"}, ValueError, "too long"),
        ({"window_size": f"{2**63 - 1}i", "by": "g"}, ValueError, "too long"),
        ({"window_size": "3i", "by": "t"}, ValueError, "does not suit `by` 't'"),
        ({"window_size": "3d", "by": "g"}, ValueError, "does not suit `by` 'g'"),
        ({"window_size": "3d", "by": "x1"}, ColumnTypeError, "`by` 'x1' is Float64"),
        (
            {"window_size": "999y", "by": pl.col("t").dt.cast_time_unit("ns")},
            ValueError,
            "too long",
        ),
    ],
)
def test_a_window_that_does_not_suit_its_times_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        timed("naive").select(Y.rolling_r2("x0", **options))


DECAYING = {"r": Y.ewm_pearson("x0", half_life=4.5), "slope": Y.ewm_slope("x0", half_life=4.5)}


@pytest.mark.parametrize("kind", HARD)
def test_decaying_fits_equal_exact_weighted_ones(kind):
    frame = linear(80, 2).with_columns(**HARD[kind])
    for end, found in enumerate(frame.select(**DECAYING).rows(), 1):
        rows = frame[:end].with_columns(w=0.5 ** ((end - ROW) / 4.5))
        expected = exact.pearson(rows, "x0", "y", "w"), exact.slope(rows, "x0", "y", "w")
        assert found == Close(expected, 1e-9, 1e-9), end


def test_decaying_fits_equal_pandas_in_each_group():
    frame = linear(300, 1, gaps=0.15).with_columns(g=ROW % 7 // 2)
    found = frame.with_columns(r=Y.ewm_pearson("x0", half_life=9, min_samples=5).over("g"))
    for _, part in found.to_pandas().groupby("g"):
        expected = part["y"].ewm(halflife=9, min_periods=5).corr(part["x0"])
        assert np.allclose(part["r"], expected, rtol=0, atol=1e-9, equal_nan=True)


@pytest.mark.parametrize("row", [0, 20])
def test_an_infinite_value_ends_a_decaying_fit_of_its_group_alone(row):
    frame = linear(60, 1).with_columns(g=ROW % 2)
    exprs = {name: expr.over("g") for name, expr in DECAYING.items()}
    expected = frame.select(**exprs).select(pl.when((row > ROW) | (ROW % 2 == 1)).then(pl.all()))
    frame[row, "x0"] = float("inf")
    exact.assert_same(frame.select(**exprs), expected)


def test_a_selector_leaves_out_the_times_however_they_are_given():
    frame = timed("integer").drop("g")
    expected = frame.select(Y.rolling_r2("x0", "x1", window_size="300i", by="t"))
    for by in ("t", ["t"], pl.selectors.integer(), pl.col("t") + 1):
        exact.assert_same(frame.select(Y.rolling_r2(pl.all(), window_size="300i", by=by)), expected)
    at_once = frame.select(Y.rolling_r2("x0", window_size="1i", by=pl.lit(1)))
    assert at_once["y"].to_list() == near([frame.select(Y.r2("x0")).item()] * 120)


def test_a_huge_value_changes_no_earlier_decaying_fit():
    frame = linear(60, 1)
    expected = frame.select(**DECAYING)[:59]
    frame[59, "x0"] = 1.7e308
    exact.assert_same(frame.select(**DECAYING)[:59], expected)
