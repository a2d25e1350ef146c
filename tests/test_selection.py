"""The methods that compare features, against brute force, SciPy and scikit-learn."""

import math
from functools import cache
from itertools import combinations, pairwise

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from exact import assert_same, cells, near, relative
from reference import table
from samples import FEATURES, linear, mixed
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from polars_regstats import RowLossWarning


def design(frame, features):
    columns = [
        frame[f].to_dummies() if frame.schema[f] == pl.String else frame[f] for f in features
    ]
    return np.column_stack([np.ones(frame.height), *(column.to_numpy() for column in columns)])


def brute_force(frame):
    """R² of any set of features."""

    @cache
    def r2(features):
        x, y = design(frame, sorted(features)), frame["y"].to_numpy()
        return r2_score(y, x @ np.linalg.lstsq(x, y, rcond=1e-11)[0])

    return lambda features: r2(frozenset(features))


def problem(seed):
    """Seven features; by the seed, with exact dependences, levels or too few rows."""
    frame = linear(6 if seed % 5 == 4 else 40, 7, seed)
    if seed % 2:
        frame = frame.with_columns(x3=pl.col("x0") - 2 * pl.col("x5"), x6=pl.col("x1"))
    if seed % 3 == 0:
        kind = pl.format("k{}", pl.col("x2").round().clip(-1, 1).abs() + (pl.col("x2") > 1))
        frame = frame.with_columns(x2=kind, x4=(kind == "k0.0") if seed % 2 else "x4")
    return frame, frame.columns[:-1], brute_force(frame)


@pytest.mark.parametrize("seed", range(20))
def test_exhaustive_search_equals_brute_force(seed):
    frame, features, r2 = problem(seed)
    result = frame.regstats.subsets("y", features, method="exhaustive")
    for size, chosen, found in result.select("size", "features", "r2").rows():
        best = max(map(r2, combinations(features, size)))
        assert (len(chosen), found, r2(chosen)) == near((size, best, best))
    assert result["r2"][-1] == near(r2(features))
    assert result["chosen"].sum() == 1


@pytest.mark.parametrize("seed", range(4))
def test_exhaustive_search_on_suppressors_in_groups(seed):
    frame = linear(90, 11, seed).with_columns(
        cs.starts_with("x") + 5 * pl.col("x0").reverse(), g=pl.row_index() % 2
    )
    result = frame.regstats.subsets("y", method="exhaustive", group_by="g", max_features=6)
    for g in (0, 1):
        r2 = brute_force(frame.filter(g=g))
        best = [max(map(r2, combinations(frame.columns[:11], size))) for size in range(7)]
        assert result.filter(g=g)["r2"].to_list() == near(best)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("method", ["forward", "backward"])
def test_each_step_is_the_best_one(seed, method):
    frame, features, r2 = problem(seed)
    path = list(map(set, frame.regstats.subsets("y", features, method=method)["features"]))
    assert (path[0], r2(path[-1])) == near((set(), r2(features)))
    for small, large in pairwise(path):
        assert len(large - small) == len(large) - len(small) == 1
        if method == "forward":
            assert r2(large) == near(max(r2(small | {f}) for f in features))
        else:
            assert r2(small) == near(max(r2(large - {f}) for f in large))


@pytest.mark.parametrize("method", ["forward", "backward", "exhaustive"])
def test_ties_go_to_the_earlier_feature(method):
    frame = linear(50, 1).select("y", first="x0", second=3 * pl.col("x0"))
    assert frame.regstats.subsets("y", method=method)["features"].to_list() == [[], ["first"]]


@pytest.mark.parametrize("criterion", ["adj_r2", "aic", "bic"])
def test_the_smallest_exact_fit_is_chosen(criterion):
    frame = linear(30).with_columns(y=0.3 * pl.col("x2") + 0.1)
    assert frame.regstats.subsets("y", criterion=criterion).filter("chosen")[
        "features"
    ].to_list() == [["x2"]]


@pytest.mark.parametrize("criterion", ["adj_r2", "aic", "bic"])
def test_the_criterion_chooses(criterion):
    result = (
        linear(60, 3)
        .with_columns(noise=pl.row_index().sin(), more=pl.row_index().cos())
        .regstats.subsets("y", criterion=criterion)
    )
    best = result[criterion].arg_max() if criterion == "adj_r2" else result[criterion].arg_min()
    assert result["chosen"].arg_true().to_list() == [best]


@pytest.mark.parametrize("seed", range(10))
def test_importance_equals_its_definition(seed):
    frame, features, r2 = problem(seed)
    for feature, *found in frame.regstats.importance("y", features).rows():
        others = [f for f in features if f != feature]
        shapley = sum(
            (r2([*some, feature]) - r2(some)) / math.comb(6, size) / 7
            for size in range(7)
            for some in combinations(others, size)
        )
        assert found == near([r2([feature]), r2(features) - r2(others), shapley, 0])


def test_sampled_importance_is_near_the_exact_and_seeded():
    frame = linear(300, 12)
    padded = frame.with_columns(**{f"pad{i}": i for i in range(10)})
    sampled = padded.regstats.importance("y")
    both = frame.regstats.importance("y").join(sampled, on="feature")
    assert (
        (both["shapley"] - both["shapley_right"]).abs() < 4 * both["shapley_std_error_right"]
    ).all()
    assert both["shapley_std_error_right"].max() < 0.01
    assert sampled["shapley"].sum() == near(frame.regstats.r2("y").item())
    assert_same(padded.regstats.importance("y"), sampled, 1e-12)
    assert (padded.regstats.importance("y", seed=1)["shapley"] - sampled["shapley"]).max() > 1e-6


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("folds", [3, 240, "g"])
def test_cross_validation_equals_scikit_learn(ask, weights, folds):
    frame = mixed()
    rows = frame.with_columns(fold="g" if folds == "g" else pl.row_index() % folds).drop_nulls()
    w = rows["w"].to_numpy() if weights else np.ones(rows.height)
    y, split = rows["y"].to_numpy(), PredefinedSplit(rows["fold"])
    guess = cross_val_predict(
        LinearRegression(), design(rows, FEATURES), y, cv=split, params={"sample_weight": w}
    )
    found = ask(frame, "cv_r2", "y", FEATURES, folds=folds, weights=weights).item()
    assert found == near(r2_score(y, guess, sample_weight=w))


def test_a_term_aliased_in_a_training_fold_contributes_nothing(ask):
    frame = linear(40, 1).with_columns(rare=(pl.row_index() == 0) * 5.0)
    x, y = frame.select("x0", "rare").to_numpy(), frame["y"].to_numpy()
    guess = cross_val_predict(LinearRegression(), x, y, cv=PredefinedSplit(np.arange(40) % 5))
    assert ask(frame, "cv_r2", "y").item() == near(r2_score(y, guess))


def test_screen_equals_scipy(ask):
    frame = mixed().with_columns(flat=1, noise=pl.row_index().sin())
    result = ask(frame, "screen", "y", ["flat", "noise", *FEATURES])
    for feature, n, r, r2, _, p_value, _ in result.filter(pl.col("feature") != "flat").rows():
        rows = frame.select(feature, "y").drop_nulls()
        if feature == "kind":
            test = (None, stats.f_oneway(*(part["y"] for part in rows.partition_by("kind"))).pvalue)
        else:
            test = tuple(stats.pearsonr(*rows))
        assert (n, r2, r, p_value) == relative((rows.height, brute_force(rows)([feature]), *test))
    assert result["adj_r2"].is_sorted(descending=True)
    assert result.filter(feature="flat").row(0)[2:] == (None, 0, 0, None, None)
    tested = result.drop_nulls("p_value")
    assert tested["q_value"].to_list() == relative(stats.false_discovery_control(tested["p_value"]))


def test_weighted_screen_equals_single_fits(ask):
    frame = mixed()
    for row in ask(frame, "screen", "y", FEATURES, weights="w").rows(named=True):
        fit = frame.regstats.summary("y", row["feature"], weights="w")
        assert (row["n"], row["adj_r2"], row["p_value"]) == relative(
            fit.select("n", "adj_r2", "p_value").row(0)
        )


def test_pairs_are_cut_in_each_group(ask):
    frame = mixed().drop("w").with_columns(flat=1)
    every = ask(frame, "pairs", group_by="g")
    assert every.height == 30
    assert every.equals(every.sort("g", -pl.col("r").abs(), nulls_last=True, maintain_order=True))
    best = every.filter(pl.int_range(pl.len()).over("g") < 2)
    assert_same(ask(frame, "pairs", group_by="g", top_k=2), best, 1e-12)
    strong = every.filter(pl.col("r").abs() >= 0.3)
    assert_same(ask(frame, "pairs", group_by="g", min_abs_r=0.3), strong, 1e-12)


@pytest.mark.parametrize(
    ("method", "peer"), [("spearman", stats.spearmanr), ("kendall", stats.kendalltau)]
)
def test_ranks_are_taken_within_each_pairs_rows(ask, method, peer):
    frame = linear(120, 3, gaps=0.2).select(pl.all().round(1))
    pairs = [frame.select(a=a, b=b).drop_nulls() for a in frame.columns for b in frame.columns]
    assert cells(ask(frame, method)) == near([peer(*pair).statistic for pair in pairs])
    assert ask(frame, method, target="y")["y"].to_list() == near(
        ask(frame, method)["y"][:3].to_list()
    )


def test_partial_correlation_never_controls_for_another_target(ask):
    frame = linear()
    found = ask(frame, "partial_corr", ["x0", "x1"], target=["y", "x2"])
    for target in ("y", "x2"):
        precision = np.linalg.inv(frame.select("x0", "x1", target).corr().to_numpy())
        expected = -precision[:2, 2] / np.sqrt(np.diag(precision)[:2] * precision[2, 2])
        assert found[target].to_list() == near(expected)


def test_what_the_controls_determine_has_no_partial_correlation(ask):
    frame = linear(50, 3).with_columns(total=pl.col("x0") + pl.col("x1"))
    result = ask(frame, "partial_corr")
    without = frame.drop("total").regstats.partial_corr()
    assert result["y"].to_list() == near([None, None, without["y"][2], 1, None])
    assert result["total"][:2].to_list() == [1, 1]


def test_vif_marks_what_the_others_determine(ask):
    frame = linear(50, 3).select("x0", "x1", "x2", total=pl.col("x0") + pl.col("x1"), flat=2)
    free = 1 / (1 - frame.regstats.r2("x2").item())
    result = ask(frame, "vif")
    assert result["vif"].to_list() == near([math.inf, math.inf, free, math.inf, None])
    assert result["aliased"].to_list() == [False, False, False, True, True]


@pytest.mark.reference
def test_all_of_ames_goes_through_every_method():
    ames, target = table("ames"), "SalePrice"
    numbers = len(ames.select(cs.numeric()).columns)
    for method in ("pearson", "cov", "spearman", "kendall", "partial_corr"):
        assert getattr(ames.regstats, method)().shape == (numbers, numbers + 1)
    assert ames.regstats.pairs().height == math.comb(numbers, 2)
    assert ames.regstats.screen(target, cs.all())["feature"][0] == "Overall Qual"
    for method in ("r2", "adj_r2", "cv_r2", "summary", "coefficients", "importance", "subsets"):
        with pytest.warns(RowLossWarning, match="'Lot Frontage'"):
            assert not getattr(ames.regstats, method)(target).is_empty()
    # Every row lacks something, so only a filled table has a fit on all its columns.
    assert ames.regstats.summary(target, cs.all())["status"][0] == "too few rows"
    filled = ames.with_columns(cs.string().fill_null("none"), cs.numeric().fill_null(0))
    r2 = brute_force(
        filled.select(cs.numeric() / cs.numeric().max(), cs.string()).rename({target: "y"})
    )(set(ames.columns) - {target})
    assert filled.regstats.r2(target, cs.all()).item() == near(r2)
    assert filled.regstats.subsets(target, cs.all())["r2"][-1] == near(r2)
    assert 0 < filled.regstats.cv_r2(target, cs.all()).item() < r2
    kept = filled.regstats.vif(cs.exclude(target)).filter(~pl.col("aliased"))["feature"]
    assert filled.regstats.r2(target, kept).item() == near(r2)
