"""Seeded properties, against exact rational arithmetic."""

from functools import reduce

import exact
import polars as pl
import pytest
from exact import cells, near, relative
from hypothesis import given
from hypothesis import strategies as st
from samples import in_chunks

from polars_regstats import Moments

pytestmark = pytest.mark.filterwarnings("ignore::polars_regstats.RowLossWarning")


@st.composite
def frames(draw, features=(1, 4), mild=False):
    """Small integers, moved and scaled exactly: ties, constants and dependences are common.

    A `mild` frame has no large offset and no extreme unit.
    """
    rows, count = draw(st.integers(0, 14)), draw(st.integers(*features))

    def column(values):
        return pl.Series(draw(st.lists(values, min_size=rows, max_size=rows)), dtype=pl.Int64)

    columns = {"w": column(st.sampled_from([1, 2, 9, 1, 3, 0, None]))}
    for name in [*(f"x{i}" for i in range(count)), "y"]:
        values = column(st.sampled_from([*range(-5, 9), None]))
        if mild:
            columns[name] = (values + draw(st.sampled_from([0, 20]))) * draw(
                st.sampled_from([1, 2.0**-30, 2.0**30])
            )
        elif draw(st.booleans()):
            columns[name] = values + draw(st.sampled_from([0, 1000, 2**40, -(2**62)]))
        else:
            scale = 2.0 ** draw(st.sampled_from([0, 0, -30, 400, -600]))
            columns[name] = (values + draw(st.sampled_from([0, 100, 10**6]))) * scale
    return pl.DataFrame(columns)


def features(frame):
    return frame.columns[1:-1]


weightings = st.sampled_from([None, "w"])
kernels = st.sampled_from(["auto", "blas"])


@given(frames(), weightings, kernels)
def test_fits_equal_exact_arithmetic(frame, weights, kernel):
    truth = exact.fit(frame, "y", features(frame), weights)
    for method in ("r2", "adj_r2"):
        ask = getattr(frame.lazy().regstats, method)
        assert ask("y", features(frame), weights=weights, kernel=kernel).collect().item() == near(
            truth[method]
        )


@given(frames(), weightings, kernels)
def test_correlations_equal_exact_arithmetic(frame, weights, kernel):
    names = frame.columns[1:]
    found = frame.lazy().regstats.pearson(names, weights=weights, kernel=kernel).collect()
    assert cells(found) == near([exact.pearson(frame, a, b, weights) for a in names for b in names])


def natively_and_exactly(frame, weights, intercept, nulls):
    """R² and r from the expression kernel, and what they should be."""
    options, names = {"weights": weights, "kernel": "expr"}, features(frame)
    r2 = frame.regstats.r2("y", names, intercept=intercept, **options).item()
    r = frame.regstats.pearson("x0", target="y", nulls=nulls, **options)["y"][0]
    fit = exact.fit(frame, "y", names, weights, intercept)
    return (r2, r), (fit["r2"], exact.pearson(frame, "x0", "y", weights))


@given(frames(), weightings, st.booleans())
def test_the_expression_kernel_is_right_or_null(frame, weights, intercept):
    for found, truth in zip(
        *natively_and_exactly(frame, weights, intercept, "pairwise"), strict=True
    ):
        assert found is None or found == near(truth)


@given(frames(features=(1, 1), mild=True), weightings, st.booleans())
def test_the_expression_kernel_answers_for_one_mild_feature(frame, weights, intercept):
    found, truth = natively_and_exactly(frame, weights, intercept, "listwise")
    assert found == near(truth)


@given(frames(features=(1, 1)), weightings)
def test_r2_of_one_feature_is_r_squared(frame, weights):
    r = frame.regstats.pearson("x0", target="y", weights=weights)["y"][0]
    r2 = frame.regstats.r2("y", "x0", weights=weights).item()
    assert r == near(exact.pearson(frame, "x0", "y", weights))
    assert r2 in (0, None) if r is None else r2 == near(r * r, 1e-12)
    assert frame.select(pl.col("y").regstats.r2("x0", weights=weights)).item() == near(r2, 1e-12)


@given(frames(), weightings)
def test_sums_of_squares_add_up(frame, weights):
    truth = exact.fit(frame, "y", features(frame), weights)
    row = frame.regstats.summary("y", features(frame), weights=weights).row(0, named=True)
    assert (row["n"], row["n_dropped"]) == (truth["n"], frame.height - truth["n"])
    if truth["n"] > 1:
        assert row["df_model"] == truth["rank"]
        assert row["sst"] == relative(float(truth["sst"]))
        assert row["ssr"] + row["sse"] == relative(row["sst"])


@given(frames(features=(2, 4)))
def test_r2_never_falls_when_a_feature_is_added(frame):
    fewer, more = (
        frame.drop_nulls().regstats.r2("y", names).item()
        for names in (features(frame)[1:], features(frame))
    )
    if frame.drop_nulls()["y"].n_unique() > 1:
        assert more >= fewer - 1e-12
    else:
        assert fewer is more is None


@given(frames(), st.integers(0, 99), st.integers(1, 5), st.sampled_from([1, -(2.0**90), 2.0**-90]))
def test_order_cuts_and_units_change_nothing(frame, seed, rows, unit):
    moved = in_chunks(frame.sample(fraction=1, shuffle=True, seed=seed), rows)
    if frame.schema["x0"].is_float():
        moved = moved.with_columns(pl.col("x0") * unit)
    before = frame.regstats.adj_r2("y", features(frame)).item()
    assert before == near(exact.fit(frame, "y", features(frame))["adj_r2"])
    assert moved.lazy().regstats.adj_r2("y", features(frame)).collect().item() == near(before)


@given(frames(), weightings, st.randoms(use_true_random=False))
def test_any_split_and_any_merge_order_give_the_whole(frame, weights, random):
    part = pl.Series([random.randrange(4) for _ in range(frame.height)], dtype=pl.Int64)
    states = [
        frame.filter(part == i).regstats.moments(frame.columns[1:], weights=weights)
        for i in range(4)
    ]
    random.shuffle(states)
    truth = exact.fit(frame, "y", features(frame), weights)
    tree = (states[0] + states[1]) + (states[2] + states[3])
    for merged in (Moments.merge(states), tree, reduce(lambda a, b: b + a, states)):
        assert merged.n == truth["n"]
        assert merged.adj_r2("y").item() == near(truth["adj_r2"])
