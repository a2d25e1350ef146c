"""The methods that compare features, against brute force, SciPy and scikit-learn."""

import math
from functools import cache
from itertools import combinations, pairwise, permutations

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from exact import assert_same, cells, near, relative
from reference import table
from samples import FEATURES, design, linear, mixed, seeds
from scipy import stats
from sklearn.metrics import r2_score

from polars_regstats import RowLossWarning


def least_squares(frame):
    """R² and the rank, without the intercept, of any set of features."""

    @cache
    def fit(features):
        x, y = design(frame, sorted(features)), frame["y"].to_numpy()
        slopes, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-11)
        return r2_score(y, x @ slopes), rank - 1

    return lambda features: fit(frozenset(features))


def brute_force(frame):
    fit = least_squares(frame)
    return lambda features: fit(features)[0]


def problem(seed):
    """Seven features; by the seed, with exact dependences, levels or too few rows."""
    frame = linear(6 if seed % 5 == 4 else 40, 7, seed)
    if seed % 2:
        frame = frame.with_columns(x3=pl.col("x0") - 2 * pl.col("x5"), x6=pl.col("x1"))
    if seed % 3 == 0:
        kind = pl.format("k{}", pl.col("x2").round().clip(-1, 1).abs() + (pl.col("x2") > 1))
        frame = frame.with_columns(x2=kind, x4=(kind == "k0.0") if seed % 2 else "x4")
    return frame, frame.columns[:-1], brute_force(frame)


def numeric_seeds(stop):
    return pytest.mark.parametrize("seed", [seed for seed in range(stop) if seed % 3])


def with_levels(seed):
    """Three numbers, and features of 3, 5, 8 and 12 levels; by the seed, some are nested."""
    random = np.random.default_rng(seed)
    codes = {count: random.integers(count, size=70) for count in (3, 5, 8, 12)}
    if seed % 2:
        codes[3] = codes[12] % 3
    effect = sum(random.normal(0, random.random(), count)[code] for count, code in codes.items())
    frame = linear(70, 3, seed).with_columns(
        *(pl.format("L{}", pl.Series(code)).alias(f"k{count}") for count, code in codes.items()),
        y=pl.col("y") / 2 + pl.Series(effect),
    )
    if seed % 4 == 3:
        frame = frame.with_columns(x1=pl.Series(codes[8]).sin())
    return frame, [name for name in frame.columns if name != "y"]


def criterion_of(frame, criterion):
    """The criterion of any set of features, but for a constant; less is better."""
    fit, n = least_squares(frame), frame.height

    def cost(features):
        r2, k = fit(features)
        price = {"adj_r2": -n * math.log(n - 1 - k), "aic": 2 * k, "bic": k * math.log(n)}
        return n * math.log(1 - r2) + price[criterion]

    return cost


@numeric_seeds(30)
def test_exhaustive_search_equals_brute_force(seed):
    frame, features, r2 = problem(seed)
    result = frame.regstats.subsets("y", features, method="exhaustive")
    for size, chosen, found in result.select("size", "features", "r2").rows():
        best = max(map(r2, combinations(features, size)))
        assert (len(chosen), found, r2(chosen)) == near((size, best, best))
    assert result["r2"][-1] == near(r2(features))
    assert result["chosen"].sum() == 1


@pytest.mark.parametrize("seed", seeds(4, 12))
@pytest.mark.parametrize("criterion", ["adj_r2", "aic", "bic"])
def test_exhaustive_search_finds_the_criterions_optimum_among_levels(seed, criterion):
    frame, features = with_levels(seed)
    cost = criterion_of(frame, criterion)
    result = frame.regstats.subsets("y", features, method="exhaustive", criterion=criterion)
    best = [min(map(cost, combinations(features, size))) for size in range(8)]
    assert cost(result.filter("chosen")["features"].item()) == near(min(best))
    if seed % 2 == 0:
        assert list(map(cost, result["features"])) == near(best)


@pytest.mark.parametrize("seed", range(0, 12, 2))
@pytest.mark.parametrize("method", ["forward", "backward"])
def test_each_step_among_levels_is_the_best_by_the_criterion(seed, method):
    frame, features = with_levels(seed)
    cost = criterion_of(frame, "aic")
    path = frame.regstats.subsets("y", features, method=method, criterion="aic")["features"]
    assert len(path) == 8
    for small, large in pairwise(map(set, path)):
        if method == "forward":
            assert cost(large) == near(min(cost(small | {f}) for f in set(features) - small))
        else:
            assert cost(small) == near(min(cost(large - {f}) for f in large))


@pytest.fixture(params=["beside", "within"])
def many_levels(request):
    """A weak x, and 100 levels of noise that are independent of it, or that determine it."""
    random = np.random.default_rng(0)
    level = random.permutation(300) % 100
    x = random.normal(size=300) if request.param == "beside" else random.normal(size=100)[level]
    frame = pl.DataFrame({"noise": level, "x": x, "y": 0.5 * x + random.normal(size=300)})
    return frame.with_columns(noise=pl.format("L{}", "noise"))


@pytest.mark.parametrize("method", ["forward", "backward", "exhaustive"])
@pytest.mark.parametrize("criterion", ["auto", "bic"])
def test_many_levels_hide_no_good_model(ask, many_levels, method, criterion):
    path = ask(many_levels, "subsets", "y", ["noise", "x"], method=method, criterion=criterion)
    assert path.filter("chosen")["features"].to_list() == [["x"]]


@pytest.mark.parametrize("many_levels", ["beside"], indirect=True)
def test_importance_charges_for_levels(ask, many_levels):
    shares = ask(many_levels, "importance", "y", ["noise", "x"])
    assert shares["shapley"][0] < shares["shapley"][1]
    assert shares["feature"].to_list() == ["x", "noise"]


@pytest.mark.parametrize(("rows", "count"), [(20, 40), (40, 60), (40, 35), (100, 60), (90, 130)])
@pytest.mark.parametrize("method", ["forward", "backward"])
def test_a_search_among_many_candidates_chooses_the_signal_and_not_noise(rows, count, method):
    values = np.random.default_rng(rows).normal(size=(8 * rows, count + 1))
    frame = pl.DataFrame(values).rename({"column_0": "y"}).with_columns(g=pl.row_index() % 8)
    planted = {f"column_{count}", f"column_{count - 1}"}

    def chosen(frame):
        path = frame.regstats.subsets("y", method=method, group_by="g")
        return list(map(set, path.filter("chosen")["features"]))

    assert sum(len(features) <= 2 for features in chosen(frame)) >= 7  # it is 98% or more
    found = chosen(frame.with_columns(pl.col("y") + 3 * pl.sum_horizontal(sorted(planted))))
    assert sum(planted <= features and len(features) <= 4 for features in found) >= 7


def test_the_default_criterion_is_bic_where_rows_are_plentiful(ask):
    frame = linear(6000, 12).with_columns(
        y=pl.row_index().sin() + pl.sum_horizontal(cs.starts_with("x")) / 40, g=pl.row_index() % 20
    )
    path = ask(frame, "subsets", "y", group_by="g")
    assert path.filter("chosen")["size"].n_unique() > 1
    assert path.select(pl.col("chosen") == (pl.col("bic") == pl.col("bic").min().over("g")))[
        "chosen"
    ].all()


def test_with_no_usable_model_nothing_is_chosen(ask):
    frame = linear(30, 2).with_columns(g=pl.row_index() % 3)
    frame = frame.with_columns(
        x0=pl.when(pl.col("g") > 0).then("x0"), y=pl.when(pl.col("g") == 1).then(7).otherwise("y")
    )
    path = ask(frame, "subsets", "y", group_by="g", nulls="listwise")
    assert path.filter("chosen")["g"].to_list() == [2]


@pytest.mark.parametrize("seed", seeds(1, 4))
def test_exhaustive_search_on_suppressors_in_groups(seed):
    frame = linear(90, 11, seed).with_columns(
        cs.starts_with("x") + 5 * pl.col("x0").reverse(), g=pl.row_index() % 2
    )
    result = frame.regstats.subsets("y", method="exhaustive", group_by="g", max_features=6)
    for g in (0, 1):
        r2 = brute_force(frame.filter(g=g))
        best = [max(map(r2, combinations(frame.columns[:11], size))) for size in range(7)]
        assert result.filter(g=g)["r2"].to_list() == near(best)


@numeric_seeds(15)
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
    fit, df_total = least_squares(frame), frame.height - 1

    def adj_r2(some):
        return 1 - (1 - r2(some)) * df_total / (df_total - fit(some)[1])

    def shapley(value, feature, others):
        return sum(
            (value([*some, feature]) - value(some)) / math.comb(6, size) / 7
            for size in range(7)
            for some in combinations(others, size)
        )

    for feature, *found in frame.regstats.importance("y", features).rows():
        others = [f for f in features if f != feature]
        adjusted = shapley(adj_r2, feature, others) if fit(features)[1] < df_total else None
        first, last = r2([feature]), r2(features) - r2(others)
        assert found == near([first, last, shapley(r2, feature, others), 0, adjusted])


def test_sampled_importance_is_near_the_exact_and_seeded():
    frame = linear(300, 12)
    padded = frame.with_columns(**{f"pad{i}": i for i in range(10)})
    sampled = padded.regstats.importance("y")
    both = frame.regstats.importance("y").join(sampled, on="feature")
    assert (
        (both["shapley"] - both["shapley_right"]).abs() < 4 * both["shapley_std_error_right"]
    ).all()
    assert both["shapley_std_error_right"].max() < 0.01
    assert (
        (both["adj_shapley"] - both["adj_shapley_right"]).abs()
        < 4 * both["shapley_std_error_right"]
    ).all()
    assert sampled["adj_shapley"].sum() == near(frame.regstats.adj_r2("y").item())
    assert sampled["shapley"].sum() == near(frame.regstats.r2("y").item())
    assert_same(padded.regstats.importance("y"), sampled, 1e-12)
    assert (padded.regstats.importance("y", seed=1)["shapley"] - sampled["shapley"]).max() > 1e-6


def test_the_shares_of_many_correlated_features_hardly_depend_on_the_seed():
    random = np.random.default_rng(0)
    x = 3 * random.normal(size=(2000, 1)) + random.normal(size=(2000, 40))
    frame = pl.DataFrame(x).with_columns(y=x.mean(axis=1) + random.normal(size=2000))
    shares = [frame.regstats.importance("y", seed=s).sort("feature")["shapley"] for s in range(4)]
    assert np.ptp(shares, axis=0).max() < 0.05 * np.mean(shares)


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


def test_screen_takes_levels_by_default_and_gives_an_id_nulls(ask):
    frame = mixed().with_columns(
        postcode=pl.format("0213{}", "g"),
        size=pl.col("kind").cast(pl.Enum(list("abCd"))),
        id=pl.format("u{}", pl.row_index()),
        name=pl.format("u{}", pl.row_index() % 230),
        day=pl.date(2026, 1, 1),
    )
    found = ask(frame, "screen", "y")
    named = ask(frame, "screen", "y", cs.exclude("id", "name", "day"))
    assert {"kind", "postcode", "size"} < set(named["feature"])
    assert_same(found.head(-2), named)
    assert found.tail(2).drop("n").rows() == [(name, *[None] * 5) for name in ("id", "name")]


def test_screen_goes_on_past_a_default_column_with_too_many_levels(ask):
    frame = linear(400_000, 1).with_columns(id=pl.format("u{}", pl.row_index() // 3))
    found = ask(frame, "screen", "y")
    assert_same(found.head(1), ask(frame, "screen", "y", "x0"))
    assert found.row(1) == ("id", *[None] * 6)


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


@pytest.mark.parametrize("rows", [3, 4, 6, 9])
def test_rank_p_values_of_a_few_rows_are_exact(ask, rows):
    frame = linear(rows, 4, rows).with_columns(twin=pl.col("y").exp())
    orders = np.array(list(permutations(range(rows))), np.int8)
    first, second = np.triu_indices(rows, 1)
    null_distributions = {
        "spearman": 1 - 6 * np.square(orders - np.arange(rows)).sum(axis=1) / (rows**3 - rows),
        "kendall": np.sign(orders[:, second] - orders[:, first]).mean(axis=1),
    }
    for method, null in null_distributions.items():
        found = ask(frame, "pairs", method=method)
        assert found["p_value"][0] == near(2 / math.factorial(rows))
        expected = [np.mean(np.abs(null) > abs(r) - 1e-9) for r in found["r"]]
        assert found["p_value"].to_list() == near(expected)


@pytest.mark.parametrize("rows", [8, 12, 33, 34])
@pytest.mark.parametrize("digits", [0, 9])
def test_other_rank_p_values_are_scipys(ask, rows, digits):
    frame = linear(rows, 1).select(pl.all().round(digits))
    found = ask(frame, "pairs", method="kendall")["p_value"].item()
    assert found == relative(stats.kendalltau(*frame).pvalue)
    if rows > 9 or digits == 0:
        found = ask(frame, "pairs", method="spearman")["p_value"].item()
        assert found == relative(stats.spearmanr(*frame).pvalue)


def test_a_perfect_rank_correlation_is_no_rarer_than_its_orders(ask):
    frame = pl.DataFrame({"a": range(10), "b": range(10)})
    assert ask(frame, "pairs", method="spearman")["p_value"][0] == relative(2 / math.factorial(10))


@pytest.mark.parametrize("method", ["spearman", "kendall"])
def test_ranks_take_an_enum_in_its_order(ask, method):
    order = ["d", "b", "C", "a"]
    frame = mixed().select("y", pl.col("kind").shift().cast(pl.Enum(order)))
    coded = frame.with_columns(pl.col("kind").cast(pl.String).replace_strict(order, range(4)))
    assert_same(ask(frame, method, ["y", "kind"]), ask(coded, method))
    assert_same(ask(frame, method, target="kind"), ask(coded, method, target="kind"))
    assert_same(ask(frame, "pairs", pl.all(), method=method), ask(coded, "pairs", method=method))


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


@pytest.mark.slow
@pytest.mark.reference
def test_all_of_ames_goes_through_every_method():
    ames, target = table("ames"), "SalePrice"
    numbers = len(ames.select(cs.numeric()).columns)
    for method in ("pearson", "cov", "spearman", "kendall"):
        assert getattr(ames.regstats, method)().shape == (numbers, numbers + 1)
    assert ames.regstats.pairs().height == math.comb(numbers, 2)
    screened = ames.regstats.screen(target)
    assert screened["feature"][:2].to_list() == ["Overall Qual", "Neighborhood"]
    assert screened.height == ames.width - 1
    with pytest.warns(RowLossWarning, match="only 0 of 2,930"):
        assert not ames.regstats.subsets(target, screened["feature"][:15], nulls=None)[
            "chosen"
        ].any()
    with pytest.warns(RowLossWarning, match="'Lot Frontage'"):
        assert ames.regstats.partial_corr().shape == (numbers, numbers + 1)
    for method in ("r2", "adj_r2", "cv_r2", "summary", "coefficients", "importance", "subsets"):
        with pytest.warns(RowLossWarning, match="'Lot Frontage'"):
            assert not getattr(ames.regstats, method)(target, cs.numeric(), nulls=None).is_empty()
    # Every row lacks something, so only a filled table has a fit on all its columns.
    assert ames.regstats.summary(target, cs.all(), nulls="listwise")["status"][0] == "too few rows"
    filled = ames.with_columns(cs.string().fill_null("none"), cs.numeric().fill_null(0))
    r2 = brute_force(
        filled.select(cs.numeric() / cs.numeric().max(), cs.string()).rename({target: "y"})
    )(set(ames.columns) - {target})
    assert filled.regstats.r2(target, cs.all()).item() == near(r2)
    assert filled.regstats.subsets(target, cs.all())["r2"][-1] == near(r2)
    assert 0 < filled.regstats.cv_r2(target, cs.all()).item() < r2
    kept = filled.regstats.vif(cs.exclude(target)).filter(~pl.col("aliased"))["feature"]
    assert filled.regstats.r2(target, kept).item() == near(r2)
