"""Robust errors, absorbed keys and nested models, against statsmodels."""

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from exact import assert_same, near, relative
from reference import DATA
from samples import FEATURES, NUMBERS, in_chunks, mixed
from statsmodels.stats.anova import anova_lm

from polars_regstats import ColumnTypeError, DataError
from polars_regstats.numeric import arrays
from polars_regstats.panel import passes

ROWS = mixed(600, gaps=0.01).with_columns(
    pl.col("w") + 0.5,
    pl.col("y") + pl.col("x0") * pl.row_index().sin() + (pl.row_index() % 20).sqrt(),
    firm=pl.row_index() % 20,
    year=pl.row_index() // 70,
    sector=pl.format("s{}", pl.row_index() % 5),
)
COMPLETE = ROWS.drop_nulls()
weighted = pytest.mark.parametrize("weights", [None, "w"])


def by_statsmodels(formula, rows=COMPLETE, weights=None, **options):
    table = rows.to_pandas()
    return smf.wls(formula, table, weights=table[weights] if weights else 1).fit(**options)


def assert_terms(found, fit):
    wanted = (fit.params, fit.bse, fit.pvalues, fit.conf_int()[0])
    for name, values in zip(("estimate", "std_error", "p_value", "ci_low"), wanted, strict=True):
        assert found[name].to_list() == relative(values.to_list(), 1e-8), name


@weighted
@pytest.mark.parametrize("vcov", ["HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("intercept", [True, False])
def test_whites_errors_equal_statsmodels(ask, weights, vcov, intercept):
    options = {"weights": weights, "vcov": vcov, "intercept": intercept}
    found = ask(in_chunks(ROWS, 50), "coefficients", "y", ["kind", *NUMBERS], **options)
    formula = f"y ~ {int(intercept)} + kind + x0 + x1 + x2"
    assert_terms(found, by_statsmodels(formula, weights=weights, cov_type=vcov, use_t=True))


@weighted
@pytest.mark.parametrize("cluster", ["firm", "sector", pl.struct("sector", "year")], ids=str)
@pytest.mark.parametrize("intercept", [True, False])
def test_clustered_errors_equal_statsmodels(ask, weights, cluster, intercept):
    options = {"weights": weights, "cluster": cluster, "intercept": intercept}
    found = ask(ROWS, "coefficients", "y", ["kind", *NUMBERS], **options)
    groups = COMPLETE.select(pl.struct(cluster).rank("dense").cast(pl.Int64)).to_numpy()[:, 0]
    options = {"cov_type": "cluster", "cov_kwds": {"groups": groups}, "use_t": True}
    formula = f"y ~ {int(intercept)} + kind + x0 + x1 + x2"
    assert_terms(found, by_statsmodels(formula, weights=weights, **options))


ERRORS = [{}, {"vcov": "HC1"}, {"vcov": "HC3"}, {"cluster": "sector"}, {"cluster": "year"}]
ERRORS += [{"cluster": ["sector", "year"]}, {"vcov": "HAC", "time": "year", "lags": 2}]


@pytest.mark.parametrize("errors", ERRORS, ids=str)
@pytest.mark.parametrize("absorb", [None, "firm"])
@pytest.mark.parametrize("nulls", ["listwise", "level"])
def test_groups_batches_and_offsets_change_nothing(
    ask, errors, absorb, nulls, request, monkeypatch
):
    options = errors | {"absorb": absorb, "weights": "w", "nulls": nulls}
    alone = [
        ask(ROWS.filter(g=g), "coefficients", "y", FEATURES, **options).select(
            pl.lit(g, pl.Int64).alias("g"), pl.all()
        )
        for g in range(3)
    ]
    request.getfixturevalue("small_batches")(80)
    monkeypatch.setattr(arrays, "BLOCK_VALUES", 4000)
    found = ask(ROWS, "coefficients", "y", FEATURES, group_by="g", **options)
    assert_same(found, pl.concat(alone))
    whole = ROWS[:200].with_columns((pl.col("x0") * 99).cast(pl.Int64))
    near_zero, far = (
        ask(rows, "coefficients", "y", FEATURES, **options).filter(pl.col("term").is_in(NUMBERS))
        for rows in (whole, whole.with_columns(pl.col("x0") + 2**60))
    )
    assert_same(far, near_zero)


@weighted
@pytest.mark.parametrize("vcov", ["classical", "HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("nulls", ["listwise", "level"])
def test_absorbing_a_key_equals_an_indicator_for_each(ask, weights, vcov, nulls):
    rows = ROWS.with_columns(firm=pl.format("f{}", "firm"), size=pl.col("firm").sin())
    options, features = {"weights": weights, "nulls": nulls}, ["size", *FEATURES]
    found = ask(rows, "coefficients", "y", features, absorb="firm", vcov=vcov, **options)
    dummies = ask(rows, "coefficients", "y", ["firm", *features], vcov=vcov, **options)
    assert_same(found, dummies[20:])
    assert found.row(0)[:2] == ("size", None)
    summary = ask(rows, "summary", "y", features, absorb="firm", **options)
    wanted = ask(rows, "summary", "y", ["firm", *features], **options)
    assert_same(summary.drop("within_r2", "features"), wanted.drop("features"))


@pytest.mark.reference
def test_the_flights_by_destination_and_by_aircraft():
    flights = pl.scan_parquet(DATA / "real" / "flights.parquet").regstats
    features = ["dep_delay", "distance"]
    t = [
        flights.coefficients("arr_delay", features, cluster=c).collect()["t"][2]
        for c in (None, "dest")
    ]
    assert abs(t[0]) > 4 * abs(t[1]) > 0
    rows = pl.read_parquet(DATA / "real" / "flights.parquet").drop_nulls("arr_delay")
    within = rows.select(
        pl.col(c) - pl.col(c).mean().over("tailnum") for c in [*features, "arr_delay"]
    )
    slopes = np.linalg.lstsq(within[features].to_numpy(), within["arr_delay"].to_numpy())[0]
    found = flights.coefficients("arr_delay", features, absorb="tailnum").collect()
    assert found["estimate"].to_list() == relative(slopes)


def test_what_cannot_be_estimated_is_null(ask):
    one = ask(ROWS, "coefficients", "y", NUMBERS, cluster=pl.lit(1))
    assert_same(one[:, :2], ask(ROWS, "coefficients", "y", NUMBERS)[:, :2])
    assert one[:, 2:].null_count().row(0) == (4,) * 5
    rows = COMPLETE.with_columns(lone=pl.row_index() == 3)
    errors = ask(rows, "coefficients", "y", ["x0", "lone"], vcov="HC3")["std_error"]
    without = ask(rows.filter(~pl.col("lone")), "coefficients", "y", "x0", vcov="HC3")["std_error"]
    assert errors.to_list() == near([*without, None])


@pytest.mark.parametrize("errors", ERRORS, ids=str)
@pytest.mark.parametrize("absorb", [None, "firm"])
@pytest.mark.parametrize("keys", [None, "g"])
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_too_few_rows_give_null_errors(ask, errors, absorb, keys, rows):
    found = ask(
        COMPLETE[:rows], "coefficients", "y", NUMBERS, absorb=absorb, group_by=keys, **errors
    )
    assert found["std_error"].is_null().all()
    assert found.is_empty() == (rows == 0 and keys is not None)


def test_a_key_filter_reaches_both_reads():
    query = ROWS.lazy().regstats.coefficients(
        "y", FEATURES, vcov="HC2", absorb="firm", group_by="g"
    )
    assert_same(query.filter(g=1).collect(), query.collect().filter(g=1))


@pytest.mark.parametrize("keys", [None, "g"])
@pytest.mark.parametrize("name", ["y", "x0", "w"])
def test_a_second_read_of_as_many_other_rows_is_refused(keys, name, monkeypatch):
    reads = iter([COMPLETE, COMPLETE.with_columns(pl.col(name).reverse())])
    source = pl.defer(lambda: next(reads), schema=COMPLETE.schema)
    monkeypatch.setattr(passes, "_MOST_KEPT", 100)
    with pytest.raises(DataError, match="has changed"):
        source.regstats.coefficients("y", "x0", vcov="HC1", weights="w", group_by=keys).collect()


def test_bad_requests_are_explained():
    with pytest.raises(ValueError, match="vcov='HC1' and `cluster`"):
        ROWS.regstats.coefficients("y", vcov="HC1", cluster="firm")
    with pytest.raises(ValueError, match="`vcov` must be one of"):
        ROWS.regstats.coefficients("y", vcov="robust")
    with pytest.raises(ValueError, match="intercept=False"):
        ROWS.regstats.summary("y", absorb="firm", intercept=False)
    with pytest.raises(TypeError, match="`models` must map"):
        ROWS.regstats.compare("y", [["x0"]])
    with pytest.raises(pl.exceptions.DuplicateError, match="'x0'"):
        ROWS.regstats.compare("y", {"a": "x0", "b": pl.col("x0").abs()})
    with pytest.raises(ValueError, match=r"(?s)one key or two.*pl.struct"):
        ROWS.regstats.coefficients("y", cluster=["firm", "year", "g"])
    for options in ({"vcov": "HAC", "time": "year"}, {"vcov": "HAC", "lags": 2}, {"lags": 2}):
        with pytest.raises(ValueError, match="`time` and `lags` go together"):
            ROWS.regstats.coefficients("y", **options)


@pytest.mark.parametrize("errors", [{"vcov": "HC1"}, {"cluster": "firm"}], ids=str)
def test_a_one_shot_source_is_kept_while_it_is_small_or_if_it_is_cached(errors, monkeypatch):
    def ask(step):
        rows = step(pl.scan_arrow_c_stream(ROWS.to_arrow().to_reader(100)))
        return rows.regstats.coefficients("y", "x0", **errors).collect()

    expected = ROWS.regstats.coefficients("y", "x0", **errors)
    assert_same(ask(pl.LazyFrame.lazy), expected)
    monkeypatch.setattr(passes, "_MOST_KEPT", 100)
    assert_same(ask(pl.LazyFrame.cache), expected)
    with pytest.raises(DataError, match=r"(?s)spent.*`\.cache\(\)`"):
        ask(pl.LazyFrame.lazy)


MODELS = {"mean": [], "one": "x0", "levels": ["kind", "x0"], "all": FEATURES, "other": ["x1"]}


@weighted
def test_compare_equals_the_analysis_of_variance(ask, weights):
    found = ask(ROWS, "compare", "y", MODELS, weights=weights)
    formulas = ["1", "x0", "kind + x0", "kind + x0 + x1 + x2", "x1"]
    fits = [by_statsmodels(f"y ~ {formula}", weights=weights) for formula in formulas]
    for place, (fit, row) in enumerate(zip(fits, found.rows(), strict=True)):
        test = (
            anova_lm(fits[place - 1], fit).loc[1, ["F", "Pr(>F)"]] if 0 < place < 4 else [None] * 2
        )
        assert row[:5] == near(
            (list(MODELS)[place], fit.nobs, fit.df_model, fit.rsquared, fit.rsquared_adj)
        )
        assert row[5:] == relative((fit.aic + 2, fit.bic + np.log(fit.nobs), *test), 1e-8)


def test_compare_sees_containment_by_span_in_groups_and_in_a_stored_state(ask):
    rows = COMPLETE.with_columns(total=pl.col("x0") + pl.col("x1"))
    models = {"total": "total", "parts": ["x0", "x1"], "same": ["x0", "total"]}
    found = ask(rows, "compare", "y", models, group_by="g")
    assert found["f"].is_null().to_list() == [True, False, True] * 3
    assert_same(found.filter(g=1).drop("g"), ask(rows.filter(g=1), "compare", "y", models))
    assert_same(rows.regstats.moments(group_by="g").compare("y", models), found)


MONTHLY = COMPLETE.with_columns(
    t=pl.date(2000 + pl.row_index() // 60, 1 + pl.row_index() // 5 % 12, 28)
)
HAC = {"vcov": "HAC", "time": "t", "lags": 4}


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical], ids=str)
@pytest.mark.parametrize("written", ["%d/%m/%Y", "%b %Y", "%Y-%-m", "%Y %b", "%d%m%Y", "%m%y"])
def test_times_as_text_that_would_sort_wrongly_are_refused(ask, written, dtype):
    frame = MONTHLY.with_columns(pl.col("t").dt.to_string(written).cast(dtype))
    with pytest.raises(ColumnTypeError, match=r"(?s)`time` 't' is text.*parse it"):
        ask(frame, "coefficients", "y", "x0", **HAC)


@pytest.mark.parametrize("written", ["%Y-%m-%d", "%YM%m", "%Y%m%d"])
def test_times_as_text_that_begins_with_the_year_give_the_result_of_dates(ask, written):
    frame = MONTHLY.with_columns(pl.col("t").dt.to_string(written))
    expected = MONTHLY.regstats.coefficients("y", "x0", **HAC)
    assert_same(ask(frame, "coefficients", "y", "x0", **HAC), expected)


@pytest.mark.parametrize("option", ["absorb", "cluster"])
@pytest.mark.parametrize("days", [10**7, 2 * 10**8])
def test_a_date_that_python_cannot_hold_is_a_key_like_any_other(ask, option, days):
    far = COMPLETE.with_columns((pl.col("year") * days).cast(pl.Int32).cast(pl.Date))
    keys = {option: ["firm", "year"]}
    expected = COMPLETE.regstats.coefficients("y", "x0", **keys)
    assert_same(ask(far, "coefficients", "y", "x0", **keys), expected)


def test_the_second_stage_of_fama_and_macbeth_by_the_hint(ask):
    slopes = COMPLETE.regstats.coefficients("y", "x0", group_by="year")
    options = {"vcov": "HAC", "time": "year", "lags": 2}
    with pytest.raises(pl.exceptions.DuplicateError, match="give the key another name") as error:
        ask(slopes, "coefficients", "estimate", [], group_by="term", **options)
    key = eval(str(error.value).split("`")[1].removeprefix("group_by="))
    found = ask(slopes, "coefficients", "estimate", [], group_by=key, **options)
    hac = {"cov_type": "HAC", "cov_kwds": {"maxlags": 2, "use_correction": True}}
    expected = by_statsmodels("estimate ~ 1", slopes.filter(term="x0"), **hac)
    assert found["std_error"][-1] == relative(expected.bse.item())


def test_times_as_text_across_a_change_of_the_clocks_are_refused():
    times = ["2020-10-25T02:30+02:00", "2020-10-25T02:10+01:00", "2020-10-25T02:20+01:00"]
    with pytest.raises(ColumnTypeError, match="to_datetime"):
        COMPLETE.head(3).with_columns(t=pl.Series(times)).regstats.coefficients("y", [], **HAC)
