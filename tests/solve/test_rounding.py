"""What counts as rounding: in a feature, in a residual, and at the ends of Float64's range."""

import exact
import numpy as np
import polars as pl
import pytest
from exact import assert_same, near
from samples import in_chunks, linear

from polars_regstats import Moments


def years(first, last):
    year = pl.Series(range(first, last + 1), dtype=pl.Float64)
    return pl.DataFrame({"a": year, "b": year**2, "y": (year - (first + last) / 2) ** 2})


def quotes(price, most_cents):
    random = np.random.default_rng(0)
    bid = (price * (1 + random.normal(size=300) / 100)).round(2)
    spread = random.integers(1, most_cents + 1, 300) / 100
    return pl.DataFrame({"a": bid, "b": bid + spread, "y": spread + random.normal(size=300) / 100})


@pytest.mark.parametrize(
    "frame",
    [years(2015, 2024), years(2020, 2024), quotes(60_000, 49), quotes(60_000, 5), quotes(4e5, 49)],
    ids=["ten years", "five years", "spreads", "narrow spreads", "high prices"],
)
def test_float32_keeps_the_features_that_its_values_tell_apart(always_right, frame):
    frame = frame.cast(pl.Float32)
    truth = exact.fit(frame, "y", ["a", "b"])
    assert truth["rank"] == 2
    assert always_right(frame, "r2", "y").item() == near(truth["r2"])
    assert frame.regstats.moments().r2("y").item() == near(truth["r2"])
    y = pl.col("y").regstats
    found = frame.select(y.r2("a", "b"), last=y.rolling_r2("a", "b", window_size=None).last())
    assert found.row(0) == near([truth["r2"]] * 2)


@pytest.mark.parametrize("count", [2, 5, 30, 400])
@pytest.mark.parametrize("offset", [0, 3, 10])
@pytest.mark.parametrize("kind", ["sum", "mean", "shares"])
def test_a_float32_total_of_any_number_of_columns_is_aliased(count, offset, kind):
    values = np.random.default_rng(count).normal(offset, size=(count + 1, 900)).astype(np.float32)
    if kind == "shares":
        values = np.abs(values) / np.abs(values).sum(axis=0)
    else:
        values[-1] = sum(values[:-1]) / np.float32(count if kind == "mean" else 1)
    frame = pl.DataFrame(values.T).with_columns(y=pl.row_index().sin())
    assert frame.regstats.summary("y")["aliased"].to_list() == [[f"column_{count}"]]


def test_a_total_saved_with_15_digits_is_aliased():
    frame = (linear(100, 2) + 1500).with_columns(total=pl.col("x0") + pl.col("x1"))
    saved = pl.read_csv(frame.write_csv(float_scientific=True, float_precision=14).encode())
    assert saved.regstats.summary("y")["aliased"].to_list() == [["total"]]


def test_the_difference_of_two_close_timestamps_keeps_what_they_cannot():
    random = np.random.default_rng(0)
    sent = 17 * 10**17 + random.integers(365 * 86_400 * 10**9, size=200)
    delay = random.integers(2000, size=200)
    frame = pl.DataFrame({"sent": sent, "received": sent + delay, "y": delay / 7})
    assert frame.regstats.summary("y")["aliased"].to_list() == [["received"]]
    delay = (pl.col("received") - pl.col("sent")).alias("delay")
    assert frame.regstats.r2("y", ["sent", delay]).item() == near(1)


@pytest.fixture(params=range(6))
def exactly(request):
    """Y = x + z, beside an unrelated u and a proxy for y; in a seeded order, of a seeded type."""
    x, z, u, slip = np.random.default_rng(0).integers(-50, 50, (4, 60))
    frame = pl.DataFrame({"u": u, "proxy": x + z + slip // 10, "x": x, "z": z})
    frame = [frame, frame / 7, (frame / 7).cast(pl.Float32)][request.param % 3]
    frame = frame.with_columns(y=pl.col("x") + pl.col("z"))
    return frame.sample(fraction=1, shuffle=True, seed=request.param)


def test_an_exact_fit_has_no_residual_and_so_no_tests(ask, exactly):
    summary = ask(exactly, "summary", "y").row(0, named=True)
    assert [summary[name] for name in ("r2", "adj_r2", "sse", "sigma")] == [1, 1, 0, 0]
    assert [summary[name] for name in ("f", "p_value", "aic", "bic")] == [None] * 4
    terms = ask(exactly, "coefficients", "y")
    assert terms["estimate"].to_list() == near([0, 0, 0, 1, 1], 1e-6)
    assert terms.drop("term", "estimate").unique().rows() == [(0, None, None, None, None)]


@pytest.mark.parametrize("method", ["forward", "backward", "exhaustive"])
@pytest.mark.parametrize("criterion", ["auto", "adj_r2", "aic", "bic"])
def test_the_smallest_exact_model_is_chosen(ask, exactly, method, criterion):
    path = ask(exactly, "subsets", "y", method=method, criterion=criterion)
    assert path.filter("chosen").select("features", "r2", "bic").rows() == [(["x", "z"], 1, None)]


@pytest.mark.parametrize("seed", range(8))
def test_a_perfect_correlation_has_one_p_value_whatever_the_rounding(ask, seed):
    frame = linear(3, 1, seed).with_columns(y=0.1 - pl.col("x0") / 3)
    assert ask(frame, "pairs").select("r", "p_value").row(0) == (-1, 0)
    assert ask(frame, "screen", "y").select("r", "p_value", "q_value").row(0) == (-1, 0, 0)


@pytest.mark.parametrize("values", [[1e308, -1e308], [1.7e308], [1e306, 0, -1e307], [float("inf")]])
@pytest.mark.parametrize("rows", [12, 3000])
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_column_that_overflows_spoils_no_other(ask, values, rows, weights):
    plain = linear(rows, 2).with_columns(w=1 + pl.row_index() % 5)
    frame = plain.select(pl.Series("huge", np.resize([*values, 1.0], rows)), pl.all())
    options, names = {"weights": weights}, ["x0", "x1", "y"]
    parts = [part.regstats.moments(**options) for part in frame.iter_slices(rows // 12)]
    for state in (frame.regstats.moments(**options), Moments.merge(parts)):
        assert_same(
            state.summary("y", names[:2]), plain.regstats.summary("y", names[:2], **options)
        )
        assert_same(state.pearson(names), plain.regstats.pearson(names, **options))
    for method in ("partial_corr", "pearson"):
        found = ask(in_chunks(frame, 500), method, names[:2], target=["huge", "y"], **options)
        assert_same(found.drop("huge"), ask(plain, method, names[:2], target="y", **options))
