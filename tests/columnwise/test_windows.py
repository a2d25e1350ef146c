"""Rolling fits, against refitting each window from scratch."""

import exact
import numpy as np
import polars as pl
import pytest
from exact import Close, near
from samples import linear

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


def windows(size, min_samples):
    options = {"window_size": size, "min_samples": min_samples}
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
def test_windows_equal_refits(kind, size, min_samples):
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


def test_an_infinite_value_blanks_only_its_windows():
    frame = linear(60, 2)
    plain = frame.select(**windows(10, 10))
    frame[25, "x0"] = float("inf")
    exact.assert_same(
        frame.select(**windows(10, 10)),
        plain.select(pl.when(~ROW.is_between(25, 34)).then(pl.all())),
    )


@pytest.mark.parametrize("size", [1, 7, None])
def test_windows_stay_within_their_group(size):
    key = np.random.default_rng(0).geometric(0.3, 400)
    frame = linear(400, 2, gaps=0.05).with_columns(g=pl.Series(key), row=ROW)
    exprs = windows(size, 1)
    apart = pl.concat(part.select("row", **exprs) for part in frame.partition_by("g")).sort("row")
    exact.assert_same(
        frame.lazy().select("row", **{n: e.over("g") for n, e in exprs.items()}).collect(), apart
    )


@pytest.mark.parametrize("size", [250, 3_000_000, None])
def test_no_drift_after_ten_million_rows(size):
    frame = linear(10_000_000, 2).with_columns(pl.col("x0") + 1e9 + ROW / 1e4)
    last = frame.select(Y.rolling_r2("x0", "x1", window_size=size))["y"][-1]
    rows = frame.tail(size or frame.height).with_columns(pl.col("x0") - 1e9)
    inverse = np.linalg.inv(np.corrcoef(rows.to_numpy().T))
    assert last == near(1 - 1 / inverse[-1, -1], 1e-8)
