"""Every value that R computed on the public data sets."""

import numpy as np
import polars as pl
import pytest
from exact import cells, near, relative
from reference import cases, from_r, model_frame, table
from scipy.stats import kendalltau

pytestmark = pytest.mark.filterwarnings("ignore::polars_regstats.RowLossWarning")

R_NULLS = {"pairwise": "pairwise", "complete": "listwise"}


def options(model):
    return {"weights": model["weights"], "intercept": model["intercept"]}


def flat(matrix):
    return [value for row in matrix for value in row]


@cases("case", from_r("cor"))
def test_pearson(each_kernel, case):
    name, r = case
    for use, nulls in R_NULLS.items():
        result = each_kernel(table(name), "pearson", r["columns"], nulls=nulls)
        assert cells(result) == near(flat(r["pearson"][use]))


@cases("case", (c for c in from_r("cor", "cor_ranks") if "kendall" in c[1][1]))
@pytest.mark.parametrize("method", ["spearman", "kendall"])
def test_rank_correlations(ask, case, method):
    name, r = case
    for use, nulls in R_NULLS.items():
        assert cells(ask(table(name), method, r["columns"], nulls=nulls)) == near(
            flat(r[method][use])
        )


@cases("case", from_r("cor_test"))
def test_pairs(ask, case):
    name, r = case
    frame, columns = table(name), [r["a"], r["b"]]
    _, _, n, *pearson = ask(frame, "pairs", columns).row(0)
    assert n == r["n"]
    assert pearson == relative([r["r"], r["p"], *r["ci95"]], 1e-8)
    for method, key in (("spearman", "spearman"), ("kendall", "kendall_tau_b")):
        expected = (r[key], r[f"{method}_p_asymptotic"], None, None)
        untied = all(column.is_unique().all() for column in frame.select(columns).drop_nulls())
        if method == "kendall" and untied and n <= 33:  # ours is exact, and R's is not
            expected = (r[key], kendalltau(*frame[columns], method="exact").pvalue, None, None)
        assert ask(frame, "pairs", columns, method=method).row(0)[3:] == relative(expected, 1e-8)


@cases("case", from_r("pcor"))
def test_partial_correlation(ask, case):
    name, r = case
    assert cells(ask(table(name), "partial_corr", r["columns"])) == near(flat(r["estimate"]))


@cases("case", from_r("lm"))
def test_r2_and_adjusted_r2(each_kernel, case):
    name, model = case
    frame = model_frame(name, model)
    for method in ("r2", "adj_r2"):
        if each_kernel.kernel == "expr" and model["factors"]:
            with pytest.raises(TypeError, match="kernel='expr' takes numbers"):
                each_kernel(frame, method, model["y"], model["x"])
            continue
        declines = each_kernel.kernel == "expr" and model["aliased"] not in ([], ["const"])
        value = each_kernel(frame, method, model["y"], model["x"], **options(model)).item()
        assert value == near(None if declines else model[method])


def assert_summary(row, model):
    ours = ("n", "df_model", "df_resid", "r2", "adj_r2", "sigma", "sse", "f", "aic", "bic")
    theirs = ("n", "f_df1", "df_resid", "r2", "adj_r2", "sigma", "rss", "f", "aic", "bic")
    assert [row[name] for name in ours] == relative([model[name] for name in theirs])
    assert row["p_value"] == relative(model["f_p"], 1e-8)
    assert (row["aliased"], row["status"]) == (model["aliased"], "ok")


@cases("case", from_r("lm"))
def test_summary_and_coefficients(ask, case):
    name, model = case
    frame, r = model_frame(name, model), model["coefficients"]
    assert_summary(
        ask(frame, "summary", model["y"], model["x"], **options(model)).row(0, named=True), model
    )
    result = ask(frame, "coefficients", model["y"], model["x"], **options(model))
    assert result.filter(pl.col("estimate").is_null())["term"].to_list() == model["aliased"]
    result = result.drop_nulls()
    terms = result["term"].str.replace_all(r"[\[\]]", "").replace("(intercept)", "(Intercept)")
    assert terms.to_list() == [term.replace("`", "") for term in r["term"]]
    for column, key in zip(
        result.columns[1:], ("estimate", "se", "t", "p", "ci95_low", "ci95_high"), strict=True
    ):
        assert result[column].to_list() == relative(r[key], 1e-8 if key == "p" else 1e-9), key


@cases("case", from_r("by_group"))
def test_fits_by_group(each_kernel, case):
    name, r = case
    model = next(iter(r["groups"].values()))
    for method in ("r2", "adj_r2"):
        result = each_kernel(table(name), method, model["y"], model["x"], group_by=r["by"])
        expected = {key: group[method] for key, group in r["groups"].items()}
        assert {str(key): value for key, value in result.rows()} == near(expected)


@cases("case", from_r("by_group"))
def test_summary_by_group(ask, case):
    name, r = case
    model = next(iter(r["groups"].values()))
    result = ask(table(name), "summary", model["y"], model["x"], group_by=r["by"])
    assert result.height == len(r["groups"])
    for row in result.rows(named=True):
        assert_summary(row, r["groups"][str(row[r["by"]])])


@cases("case", (c for c in from_r("lm") if "vif" in c[1][1] and c[1][1]["intercept"]))
def test_vif(ask, case):
    name, model = case
    frame = model_frame(name, model).drop_nulls(model["y"])
    result = ask(frame, "vif", model["x"], weights=model["weights"])
    assert result["vif"].to_list() == relative(
        model["vif"].get("gvif") or model["vif"]["vif"], 1e-8
    )
    assert result["df"].to_list() == model["vif"].get("df", [1] * result.height)


@cases("case", from_r("best_subset"))
def test_best_subsets(ask, case):
    name, r = case
    result = ask(table(name), "subsets", r["y"], r["x"], method="exhaustive", criterion="bic")[1:]
    label = dict(zip(r["candidates"], r["x"], strict=True))
    assert result["features"].to_list() == [[label[t] for t in best["terms"]] for best in r["best"]]
    for column, key in (("r2", "r2"), ("adj_r2", "adj_r2"), ("aic", "lm_aic"), ("bic", "lm_bic")):
        assert result[column].to_list() == relative([best[key] for best in r["best"]], 1e-8)
    assert result["chosen"].arg_true().to_list() == [np.argmin([b["lm_bic"] for b in r["best"]])]


@cases("case", from_r("lmg"))
def test_importance(ask, case):
    name, r = case
    result = ask(
        model_frame(name, r), "importance", r["y"], r["x"], weights=r["weights"], nulls="listwise"
    )
    for column, key in (("shapley", "lmg"), ("r2_alone", "first"), ("r2_unique", "last")):
        expected = dict(zip(r["x"], r[key], strict=True))
        assert dict(result.select("feature", column).rows()) == near(expected)
