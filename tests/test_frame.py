"""The rules that every method of a frame shares."""

import exact
import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from exact import assert_same, cells, near, relative
from samples import CALLS, NUMBERS, in_chunks, linear, mixed

from polars_regstats import RegStats
from polars_regstats.scan import pairs

pytestmark = pytest.mark.filterwarnings("ignore::polars_regstats.RowLossWarning")

every_method = pytest.mark.parametrize("method", CALLS)
weighted_methods = pytest.mark.parametrize(
    "method", [m for m in CALLS if m not in ("spearman", "kendall")]
)


def call(ask, frame, method, **options):
    if method == "cv_r2":
        frame = frame.with_columns(fold=pl.col("y").hash() % 4)
        options["folds"] = "fold"
    return ask(frame, method, *CALLS[method], **options)


def test_the_five_rows(each_kernel, five_rows):
    assert each_kernel(five_rows, "pearson")["y"][0] == near(0.94031007654487, 1e-13)
    assert each_kernel(five_rows, "r2", "y").item() == near(0.8841830400518192, 1e-13)
    assert each_kernel(five_rows, "adj_r2", "y").item() == near(0.845577386735759, 1e-13)


def test_the_typed_route_is_the_namespace(five_rows):
    assert_same(RegStats(five_rows).r2("y"), five_rows.regstats.r2("y"), 1e-13)


@every_method
def test_a_group_gets_what_its_rows_get_alone(ask, method):
    frame = mixed().with_columns(g=pl.col("g").replace(1, None))
    frame = frame.with_columns(
        y=pl.when(pl.row_index() > 1).then("y"),
        g=pl.when(pl.row_index() > 1).then("g").otherwise(7),
    )
    alone = [
        call(ask, frame.filter(pl.col("g").eq_missing(g)), method).select(
            pl.lit(g, pl.Int64).alias("g"), pl.all()
        )
        for g in (0, 2, 7, None)
    ]
    assert_same(call(ask, frame, method, group_by="g"), pl.concat(alone))


@every_method
def test_batches_change_nothing(ask, method, request):
    frame = mixed().sort("kind")
    whole = call(ask, frame, method, group_by="g")
    request.getfixturevalue("small_batches")(15)
    assert_same(call(ask, in_chunks(frame, 11), method, group_by="g"), whole)


@every_method
@pytest.mark.parametrize("keys", [None, "g"])
@pytest.mark.parametrize("rows", [0, 1])
def test_too_few_rows_give_nulls(ask, method, keys, rows):
    result = call(ask, mixed(gaps=0).head(rows), method, group_by=keys)
    assert result.schema == call(ask, mixed(), method, group_by=keys).schema
    assert all(column.is_null().all() for column in result.select(cs.float()))
    assert result.is_empty() == (keys is not None and rows == 0)


@every_method
def test_min_samples_blanks_every_statistic(ask, method):
    result = call(ask, mixed(), method, min_samples=1000).select(cs.float())
    assert result.height
    assert all(column.is_null().all() for column in result)


@every_method
def test_nan_is_null(ask, method):
    frame = mixed().with_columns(pl.col("y").fill_null(0))
    assert_same(
        call(ask, frame.with_columns(cs.float().fill_null(float("nan"))), method),
        call(ask, frame, method),
    )


@every_method
def test_missing_values_can_be_refused(ask, method):
    frame = mixed(gaps=0)
    assert_same(call(ask, frame, method, nulls="raise"), call(ask, frame, method))
    frame[5, "x1"] = float("nan")
    with pytest.raises(pl.exceptions.InvalidOperationError, match="'x1' has missing values"):
        call(ask, frame, method, nulls="raise")


@weighted_methods
def test_a_weight_of_zero_or_null_drops_the_row(ask, method):
    frame = mixed().with_columns(w=pl.col("w").replace(0.5, None))
    results = [
        call(ask, rows, method, weights="w").drop("n_dropped", strict=False)
        for rows in (frame, frame.filter(pl.col("w") > 0))
    ]
    assert_same(*results)


@pytest.mark.parametrize("ddof", [0, 1, np.int64(2)])
@pytest.mark.parametrize("weights", [None, "w"])
def test_covariance(each_kernel, ddof, weights):
    frame = mixed(60)
    expected = [exact.cov(frame, a, b, weights, ddof) for a in NUMBERS for b in NUMBERS]
    assert cells(each_kernel(frame, "cov", NUMBERS, ddof=ddof, weights=weights)) == relative(
        expected
    )


@pytest.mark.parametrize("nulls", ["pairwise", "listwise"])
@pytest.mark.parametrize("width", [3, 60])
def test_targets_give_columns_of_the_matrix(each_kernel, nulls, width):
    frame = linear(300, width, gaps=0.3 / width)
    whole = frame.regstats.pearson(nulls=nulls)[1:-1].select("column", "y", "x0")
    assert_same(each_kernel(frame, "pearson", target=["y", "x0"], nulls=nulls), whole)


@pytest.mark.parametrize("method", ["pearson", "cov", "pairs"])
@pytest.mark.parametrize("options", [{}, {"group_by": "g"}, {"nulls": "listwise"}], ids=str)
def test_a_matrix_in_tiles_equals_the_whole(ask, method, options, monkeypatch):
    frame = linear(90, 9).with_columns(pl.col("x2", "x8").shift(5), g=pl.row_index() % 2)
    whole = ask(frame, method, **options)
    monkeypatch.setattr(pairs, "_TILE", 4)
    assert_same(ask(frame, method, **options), whole)


def test_defaults_and_selectors_leave_out_what_other_roles_read(each_kernel):
    frame = mixed().with_columns(flag=pl.col("x0") > 0, day=pl.date(2026, 1, 1))
    options = {"group_by": pl.col("g") % 2, "weights": pl.col("w") + 1}
    named = each_kernel(frame, "r2", pl.col("y").abs(), [*NUMBERS, "flag"], **options)
    for features in (None, cs.numeric() | cs.boolean(), pl.exclude("kind", "day")):
        assert_same(each_kernel(frame, "r2", pl.col("y").abs(), features, **options), named)


def test_expressions_are_labelled_by_their_output(each_kernel):
    frame = linear()
    columns = [pl.col("x0").abs().log(), cs.starts_with("x1", "x2").abs().name.suffix("!")]
    assert_same(each_kernel(frame, "pearson", columns), frame.select(columns).regstats.pearson())


def test_an_expression_may_look_at_other_rows(each_kernel, small_batches):
    frame, lagged = in_chunks(linear(), 9), pl.col("y").shift().alias("before")
    assert_same(
        each_kernel(frame, "r2", "y", lagged), frame.with_columns(lagged).regstats.r2("y", "before")
    )


@every_method
def test_an_expression_stays_within_its_group(ask, method):
    frame = mixed(gaps=0).with_columns(fold=pl.row_index() % 4)
    lagged, centred = pl.col("x0").shift(), pl.col("y") - pl.col("y").mean()
    moved = frame.with_columns(lagged.over("g"), centred.over("g"))
    arguments = [
        [{"x0": lagged, "y": centred}.get(name, name) for name in np.atleast_1d(names).tolist()]
        for names in CALLS[method]
    ]
    options = {"group_by": "g"} | ({"folds": "fold"} if method == "cv_r2" else {})
    assert_same(
        ask(frame, method, *arguments, **options), ask(moved, method, *CALLS[method], **options)
    )


def test_a_lagged_target_is_a_feature_as_under_agg(each_kernel):
    frame = mixed(gaps=0).with_columns(pl.col("y").cum_sum() + 1e9 * pl.col("g"))
    lag, weights = pl.col("y").shift(), pl.col("w").rank()
    if each_kernel.kernel == "expr":  # which would decline such an offset
        frame = frame.with_columns(pl.col("y") % 1e9)
    expected = [
        exact.fit(part.with_columns(lag=lag, w=weights), "y", ["lag"], "w")["r2"]
        for part in frame.sort("g", maintain_order=True).partition_by("g")
    ]
    found = each_kernel(frame, "r2", "y", lag, group_by="g", weights=weights)
    assert found["r2"].to_list() == near(expected)
    inner = frame.group_by("g").agg(pl.col("y").regstats.r2(lag, weights=weights)).sort("g")
    assert inner["y"].to_list() == near(expected)


def test_keys_and_a_series_see_the_whole_frame(each_kernel):
    frame = linear()
    half, lag = (pl.col("x1") > pl.col("x1").median()).alias("half"), pl.col("x0").shift()
    moved = frame.with_columns(half).with_columns(lag.over("half"))
    assert_same(
        each_kernel(
            frame, "r2", "y", [lag, pl.lit(frame["x2"]), pl.col("x3") * frame["x1"]], group_by=half
        ),
        moved.regstats.r2("y", ["x0", "x2", pl.col("x3") * pl.col("x1")], group_by="half"),
    )


@pytest.mark.parametrize(
    "key",
    [
        pl.col("kind"),
        pl.col("kind").cast(pl.Enum(["d", "C", "b", "a"])),
        pl.col("kind").cast(pl.Categorical),
        pl.col("x0") > 0,
        pl.col("w").replace(0, float("nan")),
        pl.col("g").cast(pl.Date),
    ],
    ids=["String", "Enum", "Categorical", "Boolean", "Float64", "Date"],
)
def test_groups_come_sorted_by_keys_of_any_type(each_kernel, key):
    frame = mixed().with_columns(key=key)
    result = each_kernel(frame, "r2", "y", "x1", group_by=["key", "g"])
    expected = (
        frame.group_by("key", "g").agg(r2=pl.corr("y", "x1") ** 2).sort("key", "g", nulls_last=True)
    )
    assert result.select("key", "g").equals(expected.select("key", "g"))
    assert result["r2"].to_list() == near(expected["r2"].fill_nan(None).to_list())


ODD = ["^a$", "*", "", "n", "r2", "größe", "a b", "group", "k0", "c0", "^.*$", "column_0", "w"]


@every_method
@pytest.mark.parametrize("start", [0, 4, 9])
def test_any_text_is_a_name(ask, method, start):
    plain = mixed().select(*NUMBERS, "y", key="g")
    names = dict(zip([*NUMBERS, "y"], ODD[start:], strict=False))
    odd = pl.DataFrame({names.get(c.name, "^key$"): c for c in plain})
    target = [] if len(CALLS[method]) == 1 else ["y"]
    expected = ask(plain, method, *target, group_by="key")
    found = ask(odd, method, *(names[t] for t in target), group_by="^key$")
    assert found.columns == [
        (names | {"key": "^key$"}).get(name, name) for name in expected.columns
    ]
    for mine, theirs in zip(found, expected, strict=True):
        if theirs.dtype.is_float():
            assert mine.to_list() == near(theirs.to_list())


@pytest.mark.parametrize("name", ["*", "^a$"])
def test_an_odd_name_may_have_any_type_and_role(name):
    frame = mixed(gaps=0).with_columns(
        long=pl.col("g") + 2**60, day=pl.col("g").cast(pl.Date) + pl.duration(days=1)
    )
    for column in ("long", "day", "kind"):
        odd = pl.DataFrame({name: frame[column], "x": frame["x0"], "y": frame["y"]})
        found = odd.regstats.r2("y", name, nulls="raise").item()
        assert found == near(frame.regstats.r2("y", column).item())
        if column != "kind":
            left = odd.select(pl.col("y").regstats.residuals("x", weights=name))
            assert_same(left, frame.select(pl.col("y").regstats.residuals("x0", weights=column)))


def test_odd_names_in_a_native_plan_and_in_expressions():
    plain = mixed().select("x0", "x1", "y", "w")
    odd = pl.DataFrame(dict(zip(["^a$", "*", "", "^.*$"], plain, strict=True)))
    r2 = near(plain.regstats.r2("y", weights="w").item())
    assert odd.regstats.r2("", ["^a$", "*"], weights="^.*$", kernel="expr").item() == r2
    assert odd.select(pl.nth(2).regstats.r2("^a$", "*", weights="^.*$")).item() == r2
    assert odd.regstats.pearson(kernel="expr").columns == ["column", *odd.columns]


@every_method
def test_columns_may_follow_one_another(ask, method):
    *target, (first, second, *rest) = CALLS[method]
    expected = ask(mixed(), method, *CALLS[method])
    assert_same(ask(mixed(), method, *target, first, pl.col(second), rest), expected)


def test_columns_may_follow_one_another_in_moments_and_charts():
    frame = mixed()
    moments = frame.regstats.moments("x0", "x1", "x2", "y")
    assert_same(moments.r2("y", "x0", "x1"), moments.r2("y", features=["x0", "x1"]))
    assert moments.pearson("x0", "y").columns == ["column", "x0", "y"]
    draw = frame.regstats.plot.heatmap
    assert draw("x0", "y").to_dict() == draw(columns=["x0", "y"]).to_dict()


@pytest.mark.parametrize("method", ["pearson", "spearman", "kendall", "partial_corr", "pairs"])
def test_one_named_column_points_to_the_target(ask, method):
    for column in ("y", pl.col("y")):
        with pytest.raises(ValueError, match=r"pearson\(target='y'\)"):
            ask(mixed(), method, column)
    assert ask(mixed(), method, ["y"]).height == (method != "pairs")
