"""Each kind of fault that peers have, at other values, sizes and widths."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import exact
import numpy as np
import polars as pl
import pytest
from exact import cells, near, relative
from samples import in_chunks, linear

pytestmark = pytest.mark.filterwarnings("ignore::polars_regstats.RowLossWarning")

X, Y = [1, 2, 4, 7, 8, 11, 3, 6], [3.0, 1.0, 6.0, 5.0, 12.0, 9.0, 2.0, 8.0]
PLAIN = pl.DataFrame({"x": X, "y": Y})
R = exact.pearson(PLAIN, "x", "y")
RHO = exact.pearson(PLAIN.select(pl.all().rank()), "x", "y")


def assert_as_plain(route, x):
    frame = pl.DataFrame({"x": x, "y": Y})
    assert route(frame, "pearson", ["x", "y"])["y"][0] == near(R)
    assert route(frame, "r2", "y", "x").item() == near(R * R)
    assert frame.select(pl.col("y").regstats.pearson("x")).item() == near(R)
    assert frame.select(pl.col("y").regstats.rolling_r2("x", window_size=8))["y"][-1] == near(R * R)
    assert cells(frame.regstats.spearman(["x", "y"])) == near([1, RHO, RHO, 1], 1e-14)


@pytest.mark.parametrize("bits", [8, 16, 32, 64, 128])
@pytest.mark.parametrize("end", ["lowest", "highest", "unsigned", "middle"])
def test_integers_lose_nothing_to_an_offset(always_right, bits, end):
    offsets = {
        "lowest": -(2 ** (bits - 1)),
        "highest": 2 ** (bits - 1) - 12,
        "unsigned": 2**bits - 12,
        "middle": 2 ** (bits - 2) - 5,
    }
    dtype = getattr(pl, f"{'U' * (end == 'unsigned')}Int{bits}")
    assert_as_plain(always_right, pl.Series([offsets[end] + x for x in X], dtype=dtype))


@pytest.mark.parametrize("bits", [8, 32, 64, 128])
def test_integers_may_span_their_whole_range(always_right, bits):
    values = [(x - 6) * (2 ** (bits - 1) // 6) for x in X]
    assert_as_plain(always_right, pl.Series(values, dtype=getattr(pl, f"Int{bits}")))


@pytest.mark.parametrize(
    "x",
    [
        pl.Series([date(2026, 1, x) for x in X]),
        pl.Series([datetime(2026, 1, 1, 0, 0, 0, x) for x in X]).dt.cast_time_unit("ns"),
        pl.Series([timedelta(days=9999, microseconds=x) for x in X]),
        pl.Series([time(23, 0, x) for x in X]),
        pl.Series([Decimal(10**24 + x) / 100 for x in X], dtype=pl.Decimal(38, 2)),
        pl.Series(X, dtype=pl.Float16),
        *(pl.Series(X) * scale for scale in (1e-300, 1e-170, 1e-140, 1e150, 1e200, 1e300)),
        *(pl.Series(X) * np.spacing(at) + at for at in (1e-200, 1.0, 3e15, 1e250)),
    ],
    ids=lambda x: f"{x.dtype}-{x[0]}",
)
def test_types_units_and_offsets_change_nothing(always_right, x):
    assert_as_plain(always_right, x)


def test_decimals_keep_their_units(always_right):
    frame = PLAIN.with_columns(pl.col("x") / 4, pl.col("y") / 10)
    decimal = frame.cast({"x": pl.Decimal(10, 2), "y": pl.Decimal(12, 4)})
    exact.assert_same(always_right(decimal, "cov"), frame.regstats.cov())
    for method in ("coefficients", "summary", "cv_r2"):
        exact.assert_same(*(getattr(f.regstats, method)("y") for f in (decimal, frame)))


@pytest.mark.parametrize("value", [0.0, 0.1, -1 / 3, 1e-310, 1e300])
@pytest.mark.parametrize("rows", [3, 1001, 300_007])
def test_a_constant_has_no_r_and_explains_nothing(each_kernel, value, rows):
    frame = pl.DataFrame({"x": np.full(rows, value), "y": np.arange(rows) ** 0.5})
    assert cells(each_kernel(frame, "pearson")) == near([None, None, None, 1], 1e-15)
    assert cells(each_kernel(frame, "cov"))[:3] == [0, 0, 0]
    assert each_kernel(frame, "r2", "y").item() == 0
    assert each_kernel(frame, "r2", "x").item() is None


@pytest.mark.parametrize("other", [5.0, 1e15, -1e200, float("inf")])
@pytest.mark.parametrize("weights", [None, "w"])
def test_rows_that_a_pair_lacks_leave_no_trace(always_right, other, weights):
    frame = pl.DataFrame(
        {
            "x": [other] * 30 + [float(x) for x in X],
            "flat": [other] * 30 + [0.7] * 8,
            "y": [None] * 30 + Y,
            "w": [1.0] * 38,
        }
    )
    assert always_right(frame, "pearson", ["x", "flat", "y"], weights=weights)[
        "y"
    ].to_list() == near([R, None, 1])
    assert always_right(frame, "pearson", ["x", "flat"], target="y", weights=weights)[
        "y"
    ].to_list() == near([R, None])


def test_groups_keep_their_own_offsets(always_right, small_batches):
    offsets = [0, 2**62, -(2**61), 2**52 - 4]
    frame = pl.concat(PLAIN.with_columns(pl.col("x") + at, g=g) for g, at in enumerate(offsets))
    frame = frame.sample(fraction=1, shuffle=True, seed=1)
    assert always_right(frame, "r2", "y", group_by="g")["r2"].to_list() == near([R * R] * 4)
    assert always_right(frame, "pearson", target="y", group_by="g")["y"].to_list() == near([R] * 4)


@pytest.mark.parametrize(
    "weights", [[1e-30] + [1] * 7, [1e14] + [1] * 7, [1e-200] * 8, [1e200] * 8]
)
@pytest.mark.parametrize("gap", [False, True])
def test_extreme_weights(always_right, weights, gap):
    frame = pl.DataFrame({"x": [1e12, *X[1:]], "y": Y, "w": weights}, strict=False)
    frame = frame.with_columns(y=pl.when(pl.col("x").ne(3) | (not gap)).then("y"))
    assert always_right(frame, "r2", "y", weights="w").item() == near(
        exact.fit(frame, "y", ["x"], "w")["r2"]
    )
    assert always_right(frame, "pearson", weights="w")["y"][0] == near(
        exact.pearson(frame, "x", "y", "w")
    )
    assert always_right(frame, "cov", weights="w")["y"][0] == relative(
        exact.cov(frame, "x", "y", "w")
    )


@pytest.mark.parametrize("bad", [float("inf"), float("-inf")])
def test_an_infinite_value_spoils_only_what_touches_it(each_kernel, bad):
    frame = pl.concat([PLAIN.with_columns(z=pl.col("y") ** 2, g=g) for g in (0, 1)])
    frame[2, "z"] = bad
    matrix = each_kernel(frame, "pearson", group_by="g")
    assert matrix["y"][:3].to_list() == near([R, 1, None])
    assert matrix[3:].null_count().row(0) == (0,) * 5
    assert each_kernel(frame, "r2", "y", group_by="g")["r2"].is_null().to_list() == [True, False]


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
@pytest.mark.parametrize("rows", [20, 400_000])
def test_a_rounded_sum_is_aliased(always_right, dtype, rows):
    frame = linear(rows, 2).cast(dtype)
    summed = frame.with_columns(total=pl.col("x0") * 0.3 + pl.col("x1"))
    assert always_right(summed, "adj_r2", "y").item() == near(frame.regstats.adj_r2("y").item())
    assert summed.regstats.summary("y")["aliased"].to_list() == [["total"]]


def test_a_duration_between_float_timestamps_is_aliased(ask):
    start, duration = 1.8e9 + 1e5 * pl.col("x0"), 3 * pl.col("x1")
    frame = linear(500, 2).select("y", start=start, end=start + duration, duration=duration)
    assert ask(frame, "summary", "y").select("df_model", "aliased").row(0) == (2, ["duration"])


@pytest.mark.parametrize("spread", [1e4, 1e6, 1e9, 1e11])
def test_a_small_difference_between_integers_is_kept(ask, spread):
    start, duration = (spread * pl.col("x0")).cast(pl.Int64), (3 * pl.col("x1")).cast(pl.Int64)
    frame = linear(40, 2).select("y", start=start, end=start + duration)
    row = ask(frame, "summary", "y").select("df_model", "aliased", "r2").row(0)
    assert row == near((2, [], exact.fit(frame, "y", ["start", "end"])["r2"]), 1e-15 * spread)


@pytest.mark.parametrize("offset", [1e7, 1e10, 1e12])
def test_a_sum_is_aliased_however_coarsely_an_offset_rounds_it(ask, offset):
    frame = linear(40, 2).with_columns(total=pl.col("x0") + pl.col("x1") + offset)
    assert ask(frame, "summary", "y").select("df_model", "aliased").row(0) == (2, ["total"])


@pytest.mark.parametrize("deviations", [30, 90])
def test_a_mild_offset_costs_the_blas_kernel_no_digits(deviations):
    frame = linear(500, 2).select(pl.all() / pl.all().std() + deviations)
    names = frame.columns
    assert cells(frame.regstats.pearson(kernel="blas")) == near(
        [exact.pearson(frame, a, b) for a in names for b in names], 2e-14
    )
    assert frame.regstats.r2("y", kernel="blas").item() == near(
        exact.fit(frame, "y", names[:-1])["r2"], 2e-14
    )


def test_windows_stay_right_as_two_features_become_collinear():
    twins = pl.when(pl.row_index() >= 200).then(2 * pl.col("x0")).otherwise("x1")
    frame = linear(300, 2).with_columns(x1=twins) + 1000
    found = frame.select(pl.col("y").regstats.rolling_r2("x0", "x1", window_size=30))["y"]
    # Row 229 ends the first window in which x1 is 2·x0 throughout.
    for row in (29, 199, 200, 228, 229, 299):
        window = frame[row - 29 : row + 1]
        independent = ["x0", "x1"] if row < 229 else ["x0"]
        assert found[row] == near(exact.fit(window, "y", independent)["r2"])


def test_an_exact_dependence_survives_thousands_of_merges(small_batches):
    frame = (linear(12_000, 2) * 100).cast(pl.Int64).with_columns(total=pl.col("x0") + pl.col("x1"))
    assert frame.regstats.summary("y")["aliased"].to_list() == [["total"]]


def test_a_chain_of_mild_dependences_fools_no_kernel(each_kernel):
    # Each pivot is large, but together the columns are nearly singular.
    z = linear(60, 6).to_numpy()
    basis = np.linalg.qr(z - z.mean(axis=0)).Q
    columns = {f"x{i}": basis[:, i] - 40 * basis[:, i - 1] * (i > 0) for i in range(5)}
    frame = pl.DataFrame(columns | {"y": basis[:, 4] + basis[:, 5]})
    truth = None if each_kernel.kernel == "expr" else exact.fit(frame, "y", list(columns))["r2"]
    assert each_kernel(frame, "r2", "y").item() == near(truth)


def test_a_near_perfect_fit_keeps_the_digits_of_its_residual(ask):
    frame = linear(3000, 2).with_columns(y=pl.col("x0") - pl.col("x1") + 1e-7 * pl.col("y"))
    assert ask(frame, "summary", "y")["sse"][0] == relative(
        float(exact.fit(frame, "y", ["x0", "x1"])["sse"]), 1e-7
    )


def test_orthogonal_columns_have_r_of_zero(each_kernel):
    frame = pl.DataFrame({"x": [1, 2, 3], "y": [1, 0, 1]})
    assert cells(each_kernel(frame, "pearson")) == near([1, 0, 0, 1], 1e-15)


@pytest.mark.parametrize("offset", [1e3, 1e5, 1e7, 1e9])
@pytest.mark.parametrize("weights", [None, "w"])
def test_the_expression_kernel_is_right_or_null_over_many_batches(offset, weights):
    frame = linear(250_000, 2, gaps=0.01).with_columns(
        pl.all() + offset, w=1 + pl.row_index() % 7, g=pl.row_index() % 3
    )
    frame = in_chunks(frame.sort("x0"), 30_000)
    for keys in (None, "g"):
        for method, args in (("r2", ("y", ["x0", "x1"])), ("pearson", (["x0", "x1", "y"],))):
            native, truth = (
                getattr(frame.regstats, method)(
                    *args, weights=weights, group_by=keys, kernel=kernel
                )[:, -1]
                for kernel in ("expr", "blas")
            )
            assert not truth.has_nulls()
            assert (native - truth).abs().fill_null(0).max() < 1e-9
            assert offset > 1e3 or not native.has_nulls()
