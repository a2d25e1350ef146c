"""The aggregates and residuals of the expression namespace."""

from datetime import date

import exact
import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import statsmodels.api as sm
from exact import assert_same, near
from samples import NUMBERS, linear, mixed
from sklearn.metrics import r2_score

from polars_regstats import ColumnTypeError, DataError, ExprRegStats

Y = pl.col("y").regstats
FRAME = mixed().with_columns(
    day=pl.lit(date(2026, 1, 1)) + pl.duration(days=pl.row_index()), guess=pl.col("x0") / 2
)


def aggregates(weights):
    options = {"weights": weights}
    return {
        "r": Y.pearson("x0", **options),
        "single": Y.adj_r2("x0", **options),
        "r2": Y.r2(*NUMBERS, **options),
        "adj_r2": Y.adj_r2(NUMBERS, **options),
        "slope": Y.slope("x0", **options),
        "score": Y.r2_score("guess", **options),
        "n": pl.len(),
    }


def expected(rows, weights):
    scored = rows.drop_nulls(["y", "guess"])
    slope = rows.regstats.coefficients("y", "x0", weights=weights)["estimate"][1]
    score = r2_score(scored["y"], scored["guess"], sample_weight=weights and scored[weights])
    fit = exact.fit(rows, "y", NUMBERS, weights)
    single = exact.fit(rows, "y", ["x0"], weights)["adj_r2"]
    return near(
        (
            exact.pearson(rows, "y", "x0", weights),
            single,
            fit["r2"],
            fit["adj_r2"],
            slope,
            score,
            rows.height,
        )
    )


@pytest.fixture(params=["eager", "streaming", "in-memory"])
def run(request):
    """Apply a query to the frame, on each engine."""
    if request.param == "eager":
        return lambda query, frame=FRAME: query(frame)
    return lambda query, frame=FRAME: query(frame.lazy()).collect(engine=request.param)


@pytest.mark.parametrize("weights", [None, "w"])
def test_aggregates_in_every_context(run, weights):
    exprs = aggregates(weights)
    assert run(lambda f: f.select(**exprs)).row(0) == expected(FRAME, weights)
    grouped = run(lambda f: f.group_by("g").agg(**exprs).sort("g"))
    for g, *found in grouped.rows():
        assert found == expected(FRAME.filter(g=g), weights)
    spread = run(lambda f: f.select("g", **{name: expr.over("g") for name, expr in exprs.items()}))
    assert_same(spread, FRAME.select("g").join(grouped, on="g", maintain_order="left"))
    monthly = run(lambda f: f.group_by_dynamic("day", every="1mo").agg(**exprs))
    assert monthly.row(1)[1:] == expected(FRAME[31:59], weights)
    trailing = run(lambda f: f.rolling("day", period="30d").agg(**exprs))
    assert trailing.row(100)[1:] == expected(FRAME[71:101], weights)
    beside = run(lambda f: f.with_columns(**exprs).select(list(exprs)))
    assert beside.row(-1) == expected(FRAME, weights)


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_bad_group_is_null_or_right_and_the_query_goes_on(run, weights):
    g = pl.row_index().sqrt().cast(pl.Int64)
    frame = mixed(gaps=0).with_columns(
        g=g,
        x0=pl.when(g == 5).then(0.7).when(g == 6).then(float("inf")).otherwise("x0"),
        x1=pl.when(g == 7).then(2 * pl.col("x0")).otherwise("x1"),
        y=pl.when(g == 8).then(0.1).when(g != 9).then("y"),
    )
    options = {"weights": weights, "min_samples": 3}
    for method, features in (("r2", NUMBERS), ("adj_r2", NUMBERS), ("adj_r2", ["x0"])):
        expr = getattr(Y, method)(features, **options).alias(method)
        wanted = getattr(frame.regstats, method)("y", features, group_by="g", **options)
        assert_same(run(lambda f, expr=expr: f.group_by("g").agg(expr).sort("g"), frame), wanted)
    slopes = run(lambda f: f.group_by("g").agg(Y.slope("x0", **options)).sort("g"), frame)
    terms = frame.regstats.coefficients("y", "x0", group_by="g", **options).filter(term="x0")
    assert slopes["y"].to_list() == near(terms["estimate"].to_list())


def test_no_rows(run):
    exprs, empty = aggregates("w"), FRAME.clear()
    assert run(lambda f: f.select(**exprs), empty).row(0) == (None,) * 6 + (0,)
    assert run(lambda f: f.group_by("g").agg(**exprs), empty).is_empty()
    per_row = {"left": Y.residuals("x0"), "r2": Y.rolling_r2("x0", window_size=3).over("g")}
    assert run(lambda f: f.select(**per_row), empty).schema == dict.fromkeys(per_row, pl.Float64)


@pytest.mark.parametrize("weights", [None, "w"])
def test_residuals_equal_statsmodels(run, weights):
    found = run(lambda f: f.with_columns(left=Y.residuals(*NUMBERS, weights=weights).over("g")))
    assert (
        found["left"]
        .is_null()
        .equals(FRAME.select(pl.any_horizontal(pl.col("y", *NUMBERS).is_null())).to_series())
    )
    for rows in found.drop_nulls("left").partition_by("g"):
        x = sm.add_constant(rows.select(NUMBERS).to_numpy())
        model = sm.WLS(rows["y"].to_numpy(), x, rows["w"].to_numpy() if weights else 1).fit()
        assert rows["left"].to_list() == near(model.resid)


def test_residuals_ignore_offsets_and_collinear_features(run):
    frame = (linear(300_000, 2) * 100).cast(pl.Int64)
    moved = frame.with_columns(pl.col("x0", "y") + 2**60, total=pl.col("x0") + pl.col("x1"))
    plain = frame.select(Y.residuals("x0", "x1"))["y"]
    assert (
        np.abs(run(lambda f: f.select(Y.residuals("x0", "x1", "total")), moved)["y"] - plain).max()
        < 1e-9
    )


@pytest.mark.parametrize(
    ("features", "same"),
    [
        ([cs.integer(), cs.boolean()], ["x0", "x1"]),
        ([cs.integer(), cs.float().abs().name.suffix("!")], ["x0", "x1"]),
        (
            [pl.col("y", "x0").shift().name.suffix("!")],
            [pl.col("y").shift().alias("a"), pl.col("x0").shift()],
        ),
        (
            [pl.max_horizontal(pl.all()).alias("most")],
            [pl.max_horizontal("y", "x0", "x1").alias("most")],
        ),
    ],
)
def test_a_pattern_leaves_the_target_out_and_a_name_does_not(features, same):
    frame = linear(50, 2).select("y", (pl.col("x0", "x1") * 9).cast(pl.Int64))
    r2 = near(frame.regstats.r2("y", same).item())
    assert frame.regstats.r2("y", features).item() == r2
    assert frame.select(Y.r2(features)).item() == r2


@pytest.mark.parametrize("weights", [None, pl.lit(1)])
def test_a_score_keeps_the_digits_of_a_long_integer(weights):
    y = [17 * 10**17 + k for k in (0, 101, 303, 707, 1001)]
    frame = pl.DataFrame({"y": y}).with_columns(guess=pl.col("y") + 200.0)
    truth = r2_score(*([int(v) - y[0] for v in column] for column in frame))
    assert frame.select(Y.r2_score("guess", weights=weights)).item() == near(truth)


def test_subnormal_values_change_nothing():
    frame, exprs = (
        linear(20, 1),
        {"r": Y.pearson("x0"), "slope": Y.slope("x0"), "score": Y.r2_score("x0")},
    )
    assert_same((frame * 1e-310).select(**exprs), frame.select(**exprs))


def test_the_elements_of_a_list_can_be_the_target():
    slope = pl.element().regstats.slope(pl.int_range(pl.len()))
    assert pl.Series([[1.0, 2.0, 4.0]]).list.agg(slope).item() == near(1.5)


def test_each_target_names_its_result():
    found = FRAME.select(ExprRegStats(pl.col("y", "x2")).r2("x0", "x1"))
    assert found.row(0, named=True) == near(
        {t: FRAME.regstats.r2(t, ["x0", "x1"]).item() for t in ("y", "x2")}
    )


def test_a_selector_leaves_out_the_target_and_the_weights():
    frame = FRAME.select(*NUMBERS, "y", "w")
    r2 = near(frame.regstats.r2("y", weights="w").item())
    for features in (cs.numeric(), pl.all(), (pl.all() * 2).name.suffix("!")):
        for weights in ("w", cs.starts_with("w"), 2 * pl.col("w")):
            assert frame.select(Y.r2(features, weights=weights)).item() == r2


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Y.slope("kind"), ColumnTypeError, "feature 'kind' is String"),
        (lambda: Y.spearman("kind"), ColumnTypeError, "feature 'kind' is String"),
        (lambda: Y.rolling_r2("x0", "kind", window_size=9), ColumnTypeError, "'kind' is String"),
        (lambda: Y.r2("x0", pl.col("x1").cast(pl.String)), DataError, "values are numbers"),
        (lambda: pl.col("kind").regstats.spearman("x0"), ColumnTypeError, "over two classes"),
        (
            lambda: Y.rolling_coefficients("x0", -pl.col("x0"), window_size=9),
            pl.exceptions.DuplicateError,
            "labelled 'x0'",
        ),
        (lambda: Y.ewm_slope("x0", half_life=0), ValueError, "`half_life`"),
        (lambda: Y.r2("x0", weights=pl.col("w", "g")), ValueError, "`weights` must be one column"),
        (lambda: Y.r2(), ValueError, "no feature"),
        (lambda: Y.r2("y"), ValueError, "also named as a feature"),
        (lambda: Y.slope(pl.col("x0", "x1")), ValueError, "one column"),
        (lambda: Y.r2("nope"), pl.exceptions.ColumnNotFoundError, "nope"),
        (lambda: Y.r2("x0", weights=pl.col("w") - 1), DataError, "'w' has a negative"),
        (lambda: Y.rolling_r2("x0", window_size=0), ValueError, "`window_size`"),
        (lambda: Y.rolling_r2("x0", window_size=3, min_samples=4), ValueError, "`min_samples`"),
    ],
)
def test_bad_input_is_named(build, error, message):
    with pytest.raises(error, match=message) as caught:
        FRAME.select(build())
    assert "struct" not in str(caught.value)
    assert "udf" not in str(caught.value)


@pytest.mark.parametrize("features", [["kind"], ["x0", "kind", "finer"]])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_fits_take_levels(features, weights, dtype):
    frame = mixed().with_columns(finer=pl.format("{}{}", "kind", pl.row_index() % 2).shift(2))
    frame = frame.filter((pl.col("g") > 0) | (pl.col("kind") != "C")).cast({"kind": dtype})
    options = {"weights": weights, "group_by": "g", "nulls": "listwise"}
    found = frame.group_by("g").agg(adj_r2=Y.adj_r2(features, weights=weights)).sort("g")
    assert_same(found, frame.regstats.adj_r2("y", features, **options))
    left = frame.lazy().select(residual=Y.residuals(features, weights=weights).over("g"))
    assert_same(
        left.collect(), frame.select(frame.regstats.fit("y", features, **options).residuals())
    )


def test_residuals_on_levels_alone_are_less_their_means():
    frame = mixed().select(
        found=Y.residuals("kind"), by_hand=pl.col("y") - pl.mean("y").over("kind")
    )
    assert frame["found"].to_list() == near(frame["by_hand"].to_list())


@pytest.mark.parametrize(
    "x",
    [
        pl.col("x0").round(),
        pl.col("x0").fill_null(float("nan")),
        pl.col("x0") > 0,
        (pl.col("x0") * 5).cast(pl.Int64) + 2**62,
        pl.col("x0").cast(pl.Decimal(9, 1)),
        pl.col("kind").cast(pl.Enum(list("dCab"))),
        pl.when(pl.col("g") == 1).then(3).otherwise(1 / pl.col("x0").round(1)),
    ],
    ids=["ties", "NaN", "Boolean", "long", "Decimal", "Enum", "constant or infinite"],
)
def test_spearman_is_the_frames(x):
    frame = mixed().with_columns(x=x, g=pl.when(pl.row_index() > 3).then("g"))
    found = frame.group_by("g").agg(Y.spearman("x", min_samples=5)).sort("g", nulls_last=True)
    assert_same(
        found, frame.regstats.spearman("x", target="y", group_by="g", min_samples=5).drop("column")
    )


def test_spearman_takes_its_column_as_pearson_does():
    frame = linear(40, 1)
    for other in (["x0"], cs.float()):
        assert_same(frame.select(Y.spearman(other)), frame.select(Y.spearman("x0")))
    with pytest.raises(ValueError, match="`other` must be one column"):
        frame.select(Y.spearman(cs.boolean()))
