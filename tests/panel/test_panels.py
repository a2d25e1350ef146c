"""Panels and time series: several keys, singletons, null keys and Newey and West's errors."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from exact import assert_same, near, relative
from samples import in_chunks, linear
from scipy import stats

from polars_regstats import LimitError, RowLossWarning

ROW, X = pl.row_index(), ["x0", "x1"]


def unbalanced(seed=0, rows=700):
    """Firms of very different sizes, some of one row; rare years; sectors that hold the firms."""
    random = np.random.default_rng(seed)
    firm, year = random.geometric(0.025, rows), random.geometric(0.2, rows)
    shocks = random.normal(size=(2, 1000))
    return linear(rows, 2, seed, gaps=0.01).with_columns(
        x0=pl.col("x0") + pl.Series(shocks[0, year]),
        y=pl.col("y") + pl.Series(shocks[0, firm] + shocks[1, year]),
        firm=pl.when(ROW % 97 > 0).then(pl.Series(firm)),
        year=pl.when(ROW % 89 > 0).then(pl.Series(year)),
        sector=pl.Series(firm % 9),
        shop=pl.Series(random.integers(12, size=rows)),
        w=pl.Series(random.random(rows) + 0.1),
        g=pl.Series(random.integers(2, size=rows)),
    )


ABSORBED = [[], ["firm"], ["firm", "year"], ["firm", "sector"], ["firm", "year", "shop"]]
ERRORS = ["iid", "HC1", "firm", "sector", "shop", "firm+year", "sector+shop"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("absorb", ABSORBED, ids="+".join)
@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("options", [{}, {"weights": "w", "group_by": "g"}], ids=str)
def test_it_equals_pyfixests_defaults(ask, absorb, errors, options, small_batches):
    pyfixest = pytest.importorskip("pyfixest")
    small_batches(150 if ask.lazy else 10**6)
    frame, clusters = unbalanced(), [] if errors in ("iid", "HC1") else errors.split("+")
    options = options | {"absorb": absorb or None, "nulls": "listwise"}
    kind = {"cluster": clusters} if clusters else {"vcov": errors.replace("iid", "classical")}
    found = ask(frame, "coefficients", "y", X, **options, **kind)
    summary = ask(frame.drop_nulls(clusters or ["y"]), "summary", "y", X, **options)
    for g in (0, 1) if "group_by" in options else [None]:
        rows, terms, whole = (f if g is None else f.filter(g=g) for f in (frame, found, summary))
        fit = pyfixest.feols(
            "y ~ x0 + x1" + " | " * bool(absorb) + " + ".join(absorb),
            rows.drop_nulls(["y", *X, *absorb, *clusters]).to_pandas(),
            vcov={"CRV1": errors} if clusters else errors,
            weights=options.get("weights"),
            demeaner=pyfixest.MapDemeaner(fixef_tol=1e-12),
        )
        for name, values in ("estimate", fit.coef()), ("std_error", fit.se()):
            wanted = [None if np.isnan(value) else value for value in values]
            assert terms[name].to_list() == relative(wanted, 1e-8), name
        assert terms["p_value"].fill_null(-1).to_list() == near(list(fit.pvalue().fillna(-1)), 1e-8)
        assert whole.select("n", "r2").row(0) == near((fit._N, fit._r2), 1e-8)
        assert not absorb or whole["within_r2"].item() == near(fit._r2_within, 1e-8)


def without_singletons(frame, keys):
    while not (kept := frame.filter(pl.col(key).is_duplicated() for key in keys)).equals(frame):
        frame = kept
    return frame


@pytest.mark.parametrize("absorb", [["firm"], ["firm", "year"], ["firm", "shop", "year"]], ids=str)
@pytest.mark.parametrize("vcov", ["classical", "HC1", "HC3"])
@pytest.mark.parametrize("nulls", ["listwise", "level"])
@pytest.mark.parametrize("rows", [90, 10**6], ids=["in batches", "at once"])
def test_each_key_is_an_effect_and_singletons_are_dropped(
    ask, absorb, vcov, nulls, rows, small_batches
):
    frame = unbalanced().with_columns(
        pl.col("y") * 1.0, kind=pl.format("k{}", ROW % 3), rate=pl.col("year").sin().fill_null(2)
    )
    features, options = ["rate", "kind", *X], {"weights": "w", "nulls": nulls}
    complete = frame.drop_nulls(["y"] if nulls == "level" else ["y", *X, *absorb])
    levels = without_singletons(complete, absorb).with_columns(
        pl.format("v{}", k).alias(k) for k in absorb
    )
    expected = levels.regstats.coefficients("y", [*absorb, *features], vcov=vcov, **options)
    whole = levels.regstats.summary("y", [*absorb, *features], **options)
    small_batches(rows)
    found = ask(
        in_chunks(frame, 50), "coefficients", "y", features, absorb=absorb, vcov=vcov, **options
    )
    assert_same(found, expected.tail(found.height))
    assert (found["estimate"][0] is None) == ("year" in absorb)
    summary = ask(frame, "summary", "y", features, absorb=absorb, **options)
    figures = "n", "r2", "adj_r2", "sse", "f", "aic"
    assert_same(summary.select(figures), whole.select(figures))
    assert summary["n_dropped"].item() == frame.height - levels.height
    assert not set(absorb) & {*summary["features"][0], *summary["aliased"][0]}


@pytest.mark.parametrize("absorb", [["firm"], ["firm", "shop"]], ids=str)
@pytest.mark.parametrize("errors", [{}, {"cluster": "sector"}], ids=str)
def test_keys_that_explain_nearly_everything_cost_no_digits(ask, absorb, errors, small_batches):
    frame = unbalanced().drop_nulls().with_columns((pl.col("y", *X) * 1000).cast(pl.Int64))
    effect = (pl.col("firm") % 7 - 3) * 2**58 + pl.col("shop") * 10**7 * ("shop" in absorb)
    far = frame.with_columns(pl.col("y", "x0") + effect)
    expected = frame.regstats.coefficients("y", X, absorb=absorb, **errors)
    small_batches(100)
    assert_same(ask(far, "coefficients", "y", X, absorb=absorb, **errors), expected)


def test_a_chain_of_singletons_unravels():
    links = np.arange(41)
    chain = pl.DataFrame({"firm": 1000 + links // 2, "year": 1000 + (links + 1) // 2})
    core = unbalanced().drop_nulls()
    frame = pl.concat([core, linear(41, 2).hstack(chain)], how="diagonal")
    options = {"absorb": ["firm", "year"], "cluster": "firm"}
    assert_same(*(rows.regstats.coefficients("y", X, **options) for rows in (frame, core)))


@pytest.mark.parametrize("role", ["cluster", "absorb"])
@pytest.mark.parametrize("gap", [None, float("nan")])
def test_a_null_key_is_a_missing_value(ask, role, gap):
    frame = linear(200, 2).with_columns(k=pl.when(ROW > 50).then(ROW % 9 / 2).otherwise(gap))
    with pytest.warns(RowLossWarning, match="149 of 200 rows.*'k'"):
        found = ask(frame, "coefficients", "y", **{role: "k"})
    assert_same(found, ask(frame[51:], "coefficients", "y", **{role: "k"}))
    filled = ask(frame.fill_nan(None).fill_null(-1), "coefficients", "y", **{role: "k"})
    assert_same(ask(frame, "coefficients", "y", nulls="level", **{role: "k"}), filled)


def test_a_variance_that_is_zero_or_negative_is_null(ask):
    frame = pl.DataFrame({"t": [0, 0, 0, 1, 1, 1], "y": [1.0, 2, 3, 1, 2, 3.3]})
    found = ask(frame.with_columns(g="t"), "coefficients", "y", "t", cluster="g")
    assert found.drop("term").rows() == near([(2, *[None] * 5), (0.1, *[None] * 5)])
    checks = pl.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [1.0, -1, -1, 1.1]})
    assert ask(checks, "coefficients", "y", [], cluster=["a", "b"])["std_error"].item() is None


@pytest.mark.parametrize("lags", [0, 1, 7, 49, 500])
@pytest.mark.parametrize("per_time", [1, 4], ids=["a series", "a panel"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_newey_and_wests_errors_equal_statsmodels(ask, lags, per_time, weights):
    frame = linear(100 * per_time, 2).with_columns(pl.all().cum_sum(), w=1 + ROW % 3)
    frame = frame.with_columns(t=(ROW // 2 // per_time) ** 2, g=ROW % 2)
    options = {"vcov": "HAC", "time": "t", "lags": lags, "weights": weights, "group_by": "g"}
    found = ask(frame.sample(fraction=1, shuffle=True, seed=0), "coefficients", "y", X, **options)
    for (g,), rows in frame.group_by("g"):
        x, n = sm.add_constant(rows[X].to_numpy()), rows.height
        model = sm.WLS(rows["y"].to_numpy(), x, rows["w"].to_numpy() if weights else 1)
        time = rows["t"].rank("dense").to_numpy().astype(int) - 1
        kind = {"time": time, "maxlags": lags, "use_correction": "cluster"}
        fit = model.fit(cov_type="hac-groupsum", cov_kwds=kind, use_t=True)
        assert found.filter(g=g)["std_error"].to_list() == relative(list(fit.bse), 1e-8)
        assert found.filter(g=g)["p_value"].to_list() == relative(
            list(2 * stats.t.sf(np.abs(fit.tvalues), time.max())), 1e-8
        )
        if per_time == 1:
            plain = model.fit(cov_type="HAC", cov_kwds={"maxlags": lags}).bse
            assert list(fit.bse) == relative(list(plain * np.sqrt(n / (n - 3))), 1e-8)


def rejected(frame, **options):
    """The share of the runs, each a group, in which a true slope of 0 has p < 0.05."""
    terms = frame.regstats.coefficients("y", "x", group_by="run", **options).filter(term="x")
    return (terms["p_value"] < 0.05).mean()


def test_two_way_errors_reject_a_true_null_about_one_time_in_twenty():
    random, shape = np.random.default_rng(0), (500, 30, 50)
    run, firm, date = np.indices(shape).reshape(3, -1)
    x, y = (random.normal(size=shape) + random.normal(size=(500, 1, 50)) for _ in "xy")
    frame = pl.DataFrame({"run": run, "firm": firm, "date": date, "x": x.ravel(), "y": y.ravel()})
    assert 0.025 < rejected(frame, cluster=["firm", "date"]) < 0.085
    assert rejected(frame, cluster=pl.struct("firm", "date")) > 0.3


def test_singletons_do_not_shrink_clustered_errors():
    keys, random = np.r_[np.arange(200), 200 + np.arange(30) // 6], np.random.default_rng(0)
    x, y = random.normal(size=(2, 2000 * 230))
    frame = pl.DataFrame(
        {"run": np.arange(2000).repeat(230), "k": np.tile(keys, 2000), "x": x, "y": y}
    )
    assert 0.035 < rejected(frame, absorb="k", cluster="k") < 0.08


def test_a_second_key_with_too_many_values_is_refused_with_the_way_out():
    frame = linear(6000, 1).with_columns(few=ROW % 3, many=ROW // 2)
    with pytest.raises(LimitError, match=r"(?s)key 'many' has 3,000 levels.*most values first"):
        frame.regstats.coefficients("y", absorb=["few", "many"])
    assert frame.regstats.summary("y", absorb=["many", "few"])["df_model"].item() == 3002
