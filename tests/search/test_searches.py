"""Nested cross-validation, kept features, the lasso and wide searches, against brute force."""

import io
from itertools import combinations, pairwise

import numpy as np
import polars as pl
import pytest
from exact import assert_same, near
from reference import table
from samples import FEATURES, linear, mixed, seeds
from sklearn.linear_model import LassoCV, lars_path
from sklearn.preprocessing import StandardScaler
from test_selection import brute_force, with_levels

from polars_regstats import LimitError, progress
from polars_regstats.solve import cells

every_method = pytest.mark.parametrize("method", ["forward", "backward", "exhaustive", "lasso"])


def frame_of(x, y):
    return pl.DataFrame(x, [f"x{i}" for i in range(x.shape[1])], orient="row").with_columns(y=y)


def chosen(path):
    return path.filter("chosen")["features"].item().to_list()


def by_numpy(x, y, test, size):
    """The held-out SSE of a greedy search that is written out in full."""
    ones, members = np.ones((len(y), 1)), []

    def errors(columns):
        design = np.c_[ones, x[:, columns]]
        return y - design @ np.linalg.lstsq(design[~test], y[~test])[0]

    for _ in range(size):
        rest = set(range(x.shape[1])) - set(members)
        members.append(min(rest, key=lambda j: np.sum(errors([*members, j])[~test] ** 2)))
    return np.sum(errors(members)[test] ** 2)


@pytest.mark.parametrize(("rows", "count"), [(60, 6), (40, 50)])
@pytest.mark.parametrize("stacks", [False, True])
def test_nested_figures_equal_a_greedy_search_in_each_fold(ask, rows, count, stacks, monkeypatch):
    monkeypatch.setattr(cells, "_WIDE", 0 if stacks else 10**6)
    frame = linear(rows, count).with_columns(pl.col("x0") + 1e4, fold=pl.row_index() % 3)
    path = ask(frame, "subsets", "y", criterion="cv", folds="fold", max_features=5)
    x, y, fold = frame[:, :count].to_numpy(), frame["y"].to_numpy(), frame["fold"].to_numpy()
    sse = [sum(by_numpy(x, y, fold == k, size) for k in range(3)) for size in range(6)]
    assert path["cv_r2"].to_list() == near(list(1 - np.array(sse) / (rows * y.var())))
    assert path["chosen"].arg_true().to_list() == [np.argmin(sse)]


@every_method
@pytest.mark.parametrize("seed", seeds(2, 4))
def test_nested_figures_equal_a_refit_with_levels_gaps_and_weights(method, seed):
    frame, features = with_levels(seed)
    frame = frame.with_columns(
        pl.col("x2", "k5").shift(4), fold=pl.row_index() * 7 % 4, w=1 + pl.row_index() % 3
    )
    options = {"nulls": "level", "weights": "w"}
    search = options | {"method": method, "keep": ["x0"] * (seed % 2)}
    path = frame.regstats.subsets("y", features, criterion="cv", folds="fold", **search)
    sse = np.zeros(path.height)
    for test in frame.partition_by("fold"):
        train = frame.filter(pl.col("fold") != test["fold"][0])
        models = train.regstats.subsets("y", features, criterion="aic", **search)["features"]
        for size in range(path.height):
            fit = train.regstats.fit("y", list(models[min(size, len(models) - 1)]), **options)
            sse[size] += test.select(fit.residuals().pow(2).dot("w")).item()
    sst = frame.regstats.summary("y", [], weights="w")["sst"].item()
    assert path["cv_r2"].to_list() == near(list(1 - sse / sst))


@pytest.mark.parametrize("stacks", [False, True])
def test_a_group_stops_where_it_would_alone(ask, stacks, monkeypatch):
    monkeypatch.setattr(cells, "_WIDE", 0 if stacks else 10**6)
    frame = linear(400, 60).with_columns(g=pl.row_index() % 2, fold=pl.row_index() // 2 % 4)
    frame = frame.with_columns(y=pl.when(g=0).then("y").otherwise(pl.row_index().pow(2).sin()))
    frame = frame.filter((pl.col("g") == 0) | (pl.col("fold") > 0))
    options = {"criterion": "cv", "folds": "fold", "group_by": "g"}
    alone = [ask(frame.filter(g=g), "subsets", "y", **options) for g in (0, 1)]
    assert alone[1].height < 30 < alone[0].height
    assert_same(ask(frame, "subsets", "y", **options), pl.concat(alone))


def test_the_last_size_is_cv_r2_with_the_same_folds(ask):
    path = ask(mixed(gaps=0), "subsets", "y", FEATURES, criterion="cv", folds=7, seed=3)
    whole = ask(mixed(gaps=0), "cv_r2", "y", FEATURES, folds=7, seed=3)
    assert path["cv_r2"][-1] == near(whole.item())


def test_one_fold_chooses_nothing():
    path = linear().with_columns(fold=0).regstats.subsets("y", criterion="cv", folds="fold")
    assert (path["chosen"].any(), path["cv_r2"].null_count()) == (False, path.height)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["forward", "lasso"])
def test_wide_noise_scores_nothing(method):
    values = np.random.default_rng(0).normal(size=(2000, 5001))
    frame = frame_of(values[:, 1:], values[:, 0])
    path = frame.regstats.subsets("y", method=method, criterion="cv")
    assert path["cv_r2"].max() < 0.02
    assert len(chosen(path)) <= 2
    assert path.height < 25


@pytest.mark.parametrize("criterion", ["auto", "cv"])
def test_a_copy_of_each_planted_signal_is_found(criterion):
    random = np.random.default_rng(1)
    x, signals = random.normal(size=(600, 1500)), random.normal(size=(600, 10))
    x[:, :50] = signals.repeat(5, axis=1) + 0.2 * x[:, :50]
    frame = frame_of(x, signals.sum(axis=1) + 2 * random.normal(size=600))
    found = [
        int(name[1:]) // 5 for name in chosen(frame.regstats.subsets("y", criterion=criterion))
    ]
    assert set(range(10)) <= set(found)
    assert len(found) <= 13


def test_a_wide_search_sees_what_a_near_copy_adds():
    random = np.random.default_rng(2)
    x, hidden = random.normal(size=(200, 600)), random.normal(size=200)
    x[:, 599], x[:, 300] = x[:, 5] + 1e-7 * hidden, 3 * x[:, 5]
    path = frame_of(x, 4 * x[:, 5] - hidden).regstats.subsets("y")
    assert chosen(path) == ["x5", "x599"]


@every_method
@pytest.mark.parametrize("keep", [["x4"], ["x1", "x5"]])
def test_every_model_has_the_kept_features(ask, method, keep):
    frame = linear(50, 6)
    r2, free = brute_force(frame), [f"x{i}" for i in range(5) if f"x{i}" not in keep]
    path = ask(frame, "subsets", "y", [f"x{i}" for i in range(5)], keep=keep, method=method)
    models = list(map(set, path["features"]))
    assert path["size"].to_list() == list(range(len(keep), len(keep) + len(free) + 1))
    assert all(model >= set(keep) for model in models)
    assert path["r2"].to_list() == near(list(map(r2, models)))
    for count, (small, large) in enumerate(pairwise(models), 1):
        rivals = {
            "forward": (large, [small | {f} for f in free]),
            "backward": (small, [large - {f} for f in large - set(keep)]),
            "exhaustive": (large, [[*keep, *some] for some in combinations(free, count)]),
        }
        if method in rivals:
            assert r2(rivals[method][0]) == near(max(map(r2, rivals[method][1])))


@every_method
def test_a_kept_feature_stays_though_it_adds_nothing(method):
    frame = linear(40, 3).with_columns(flat=1, twin=2 * pl.col("x0"))
    path = frame.regstats.subsets("y", keep=["flat", "x0", "twin"], method=method, max_features=4)
    assert path["size"].to_list() == [3, 4]
    assert path["r2"][0] == near(frame.regstats.r2("y", "x0").item())


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("count", [12, 90])
def test_the_lasso_takes_features_as_they_first_enter_its_path(seed, count):
    frame = linear(120, count, seed).with_columns(pl.col("x1") * 1e6, pl.col("y") / 1e9)
    x, y = np.split(StandardScaler().fit_transform(frame.to_numpy()), [-1], axis=1)
    order = np.argsort((lars_path(x, y[:, 0], method="lasso")[2] != 0).argmax(axis=1))
    path = frame.regstats.subsets("y", method="lasso")
    assert [set(model) for model in path["features"]] == [
        {f"x{j}" for j in order[:size]} for size in range(count + 1)
    ]
    assert path["r2"][5] == near(brute_force(frame)(path["features"][5]))


@pytest.mark.parametrize("seed", [19, *range(8)])
def test_the_lasso_goes_on_where_correlations_tie(ask, seed):
    random = np.random.default_rng(seed)
    x = np.column_stack([random.permutation([0.0, 1.0] * 32) for _ in range(8)])
    frame = frame_of(x, random.integers(0, 3, 64) + 2 * x[:, 0] + 2 * x[:, 1])
    path = ask(frame, "subsets", "y", method="lasso")
    assert_same(ask(frame.reverse(), "subsets", "y", method="lasso"), path)
    assert {"x0", "x1"} <= set(chosen(path))
    assert path["r2"][-1] == near(frame.regstats.r2("y").item())


@every_method
def test_added_has_what_the_model_before_lacks(ask, method):
    path = ask(linear(30, 8), "subsets", "y", method=method, keep="x3")
    models = [set(), *map(set, path["features"])]
    assert list(map(set, path["added"])) == [large - small for small, large in pairwise(models)]


def test_an_exhaustive_search_pads_no_model_with_a_copy():
    frame = linear(60, 2).with_columns(
        g=pl.row_index() % 2, kind=pl.format("k{}", pl.row_index() % 3)
    )
    frame = frame.with_columns(
        twin=pl.when(g=0).then(-pl.col("x0")).otherwise(pl.row_index().sin())
    )
    path = frame.regstats.subsets("y", pl.all(), method="exhaustive", group_by="g").filter(g=0)
    assert path["size"].to_list() == [0, 1, 2, 3]
    assert path["features"][-1].to_list() == ["x0", "x1", "kind"]


def test_keep_takes_the_label_of_an_expression():
    path = linear().regstats.subsets("y", [pl.col("x0").pow(2).alias("sq"), "x1"], keep="sq")
    assert path["features"].to_list() == [["sq"], ["sq", "x1"]]
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="'nope' in `keep`"):
        linear().regstats.subsets("y", keep="nope")


def test_moments_take_the_new_options():
    options = {"method": "lasso", "keep": "x2"}
    stored = linear().regstats.moments()
    assert_same(stored.subsets("y", **options), linear().regstats.subsets("y", **options))
    with pytest.raises(ValueError, match="`criterion` must be one of"):
        stored.subsets("y", criterion="cv")


def test_bad_options_of_a_search_are_refused():
    with pytest.raises(ValueError, match=r"(?s)`folds` is given.*criterion='cv'"):
        linear().regstats.subsets("y", folds=10)
    with pytest.raises(ValueError, match="`keep` has 2 features, but max_features=1"):
        linear().regstats.subsets("y", keep=["x0", "x1"], max_features=1)
    with pytest.raises(ValueError, match="also named as a feature"):
        linear().regstats.subsets("y", keep="y")
    with pytest.raises(LimitError, match="501 features"):
        linear(5, 501).regstats.subsets("y", method="backward")


@every_method
@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_search_shows_a_bar_on_a_terminal(method, is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_BAR", 0)
    linear().regstats.subsets("y", method=method)
    assert ("step" in stream.getvalue()) == is_terminal


@pytest.mark.slow
@pytest.mark.reference
def test_on_ames_a_few_features_predict_nearly_as_well_as_the_lasso():
    ames, behind = table("ames").drop("Order", "PID"), []
    x = ames.drop("SalePrice").to_dummies(pl.selectors.string()).to_numpy().astype(float)
    y = ames["SalePrice"].to_numpy()
    for seed in range(6):
        train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [2200])
        z = np.nan_to_num(StandardScaler().fit(x[train]).transform(x))
        lasso = LassoCV(cv=5, max_iter=5000).fit(z[train], y[train])
        features = chosen(ames[train].regstats.subsets("SalePrice", pl.all(), nulls="level"))
        fit = ames[train].regstats.fit("SalePrice", features, nulls="level")
        behind.append(lasso.score(z[test], y[test]) - fit.score(ames[test])["r2"].item())
        assert len(features) < np.count_nonzero(lasso.coef_) / 2
    assert np.mean(behind) < 0.015
