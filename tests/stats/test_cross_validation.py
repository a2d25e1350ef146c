"""`cv_r2`: its folds, and what it predicts for levels that the training rows lack."""

import re
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from exact import near
from reference import table
from samples import FEATURES, design, in_chunks, linear, mixed
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from polars_regstats.request.folds import random_folds

FOLDS = [1, 2, 3, 4, 0, 1, 2, 3, 4, 0, 4, 0, 1, 2, 3]


def dealt(rows, count, seed=0):
    return pl.DataFrame({"i": range(rows)}).select(fold=random_folds(count, seed, pl.col("i")))[
        "fold"
    ]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("folds", [3, 240, "g"])
def test_it_equals_scikit_learn(ask, weights, folds):
    frame = mixed()
    fold = {3: dealt(240, 3, seed=7), 240: pl.row_index(), "g": "g"}[folds]
    rows = frame.with_columns(fold=fold).drop_nulls()
    w = rows["w"].to_numpy() if weights else np.ones(rows.height)
    y, split = rows["y"].to_numpy(), PredefinedSplit(rows["fold"])
    guess = cross_val_predict(
        LinearRegression(), design(rows, FEATURES), y, cv=split, params={"sample_weight": w}
    )
    options = {"folds": folds, "seed": 7, "weights": weights, "nulls": "listwise"}
    found = ask(in_chunks(frame, 17), "cv_r2", "y", FEATURES, **options).item()
    assert found == near(r2_score(y, guess, sample_weight=w))


def test_a_term_aliased_in_a_training_fold_contributes_nothing(ask):
    frame = linear(40, 1).with_columns(rare=(pl.row_index() == 0) * 5.0)
    x, y = frame.select("x0", "rare").to_numpy(), frame["y"].to_numpy()
    guess = cross_val_predict(LinearRegression(), x, y, cv=PredefinedSplit(dealt(40, 5)))
    assert ask(frame, "cv_r2", "y").item() == near(r2_score(y, guess))


@pytest.mark.parametrize("count", [2, 5, 10])
def test_folds_are_of_equal_size_and_follow_no_period(count):
    folds = dealt(60_001, count).to_numpy().astype(int)
    assert np.ptp(np.bincount(folds)) == 1
    for period in range(2, 61):
        cells = np.bincount(np.arange(len(folds)) % period * count + folds)
        expected = len(folds) / period / count
        assert np.abs(cells - expected).max() < 5 * expected**0.5, period


def test_the_seed_alone_picks_the_folds():
    assert dealt(15, 5).to_list() == FOLDS  # the same on every version of Polars
    assert dealt(15, 5, seed=1).to_list() != FOLDS


def test_folds_go_on_past_two_to_the_32_rows():
    rows = pl.select(row=pl.int_range(2**33, 2**33 + 4000, dtype=pl.UInt64))
    folds = rows.select(random_folds(4, 0, pl.col("row")))["row"]
    assert folds.value_counts()["count"].to_list() == [1000] * 4


@pytest.mark.parametrize("method", ["cv_r2", "select_features"])
def test_numbering_the_rows_does_not_split_the_stream(tmp_path, method):
    """Polars buffers whatever it has read on one side of a multiplexer and not on the other."""
    pl.DataFrame({"x": [1.0, 2.0], "y": [2.0, 3.0]}).write_parquet(tmp_path / "rows.parquet")
    query = getattr(pl.scan_parquet(tmp_path / "rows.parquet").regstats, method)("y")
    graph = query.show_graph(engine="streaming", plan_stage="physical", raw_output=True)
    assert "multi-scan" in graph
    assert "multiplexer" not in graph


def test_the_row_index_is_not_among_the_columns_of_a_selector(ask):
    frame = pl.DataFrame({"a": [1, 5, 2, 8, 3, 9, 4, 7, 6, 0]}).with_columns(y=pl.col("a") * 2.0)
    assert ask(frame, "cv_r2", "y", pl.sum_horizontal(pl.exclude("y"))).item() == near(1)


def test_a_weekly_pattern_is_learned(ask):
    frame = pl.DataFrame({"day": ["Mon", "Tue", "Wed", "Thu", "Fri"] * 4, "y": [1, 2, 3, 4, 5] * 4})
    assert ask(frame, "cv_r2", "y", "day").item() == near(1)


@pytest.mark.reference
def test_a_panel_sorted_by_year_is_validated_whole_and_by_firm(ask):
    panel = table("grunfeld").filter(pl.col("firm") != "American Steel").sort("year", "firm")
    assert ask(panel, "cv_r2", "invest", ["value", "capital", "firm"]).item() == near(0.93, 0.02)
    with pytest.warns(UserWarning, match="folds are random"):
        by_firm = ask(panel, "cv_r2", "invest", "capital", group_by="firm")
    assert not by_firm["cv_r2"].has_nulls()


@pytest.mark.parametrize("kind", ["number", "classes"])
@pytest.mark.parametrize("keys", [None, "g"])
def test_random_folds_on_ordered_rows_warn_and_the_hinted_folds_choose_no_noise(ask, kind, keys):
    random = np.random.default_rng(0)
    y = pl.Series(np.convolve(random.normal(size=2059), np.ones(60), "valid"))
    y = y if kind == "number" else y.bin_quantiles(3, labels=list("abc"))
    frame = pl.DataFrame(random.normal(size=(2000, 20)).cumsum(axis=0)).with_columns(y=y)
    frame = frame.with_columns(g=pl.row_index() % 2) if keys else frame
    options = {"criterion": "cv", "group_by": keys}
    with pytest.warns(UserWarning, match="neighbouring rows have much the same target") as caught:
        ask(frame, "subsets", "y", **options)
    [code] = re.findall("`folds=(.*?)`", str(caught[0].message))
    path = ask(frame, "subsets", "y", folds=eval(code), **options)
    assert path.filter("chosen")["size"].max() <= 2
    for harmless in (frame.sample(fraction=1, shuffle=True, seed=0), frame.sort("y")):
        ask(harmless, "cv_r2", "y", group_by=keys)


@pytest.mark.parametrize("rare", ["a", "mm", "z"])
def test_an_unseen_level_gets_the_weighted_mean_effect(ask, rare):
    g, y = np.array([rare] + ["m"] * 10 + ["n"] * 10), np.array([0] + [0, 1] * 5 + [10, 11] * 5)
    w, fold = 1 + np.arange(21) % 4, np.arange(21) % 5
    guess = []
    for level, own in zip(g, fold, strict=True):
        training = (fold != own) & ((g == level) | (level == rare))
        guess.append(np.average(y[training], weights=w[training]))
    frame = pl.DataFrame({"g": g, "y": y, "w": w, "fold": fold})
    found = ask(frame, "cv_r2", "y", "g", weights="w", folds="fold").item()
    assert found == near(r2_score(y, guess, sample_weight=w))


def test_an_unseen_town_gets_the_mean_of_its_region(ask):
    random = np.random.default_rng(0)
    town, fold = np.r_[random.integers(9, size=50), 9:15], np.arange(56) % 4
    y, region = 5 * (town % 3) + np.sin(town) + random.normal(size=56), town % 3
    guess = []
    for row in range(56):
        training = fold != fold[row]
        known = training & (town == town[row])
        guess.append(y[known if known.any() else training & (region == region[row])].mean())
    frame = pl.DataFrame({"region": region, "town": town, "y": y, "fold": fold})
    frame = frame.with_columns(region=pl.format("r{}", "region"), town=pl.format("t{}", "town"))
    found = ask(frame, "cv_r2", "y", ["region", "town"], folds="fold").item()
    assert found == near(r2_score(y, guess))


@pytest.mark.parametrize("features", list(permutations(["a", "b", "c", "x"]))[::5])
def test_spelling_changes_nothing_however_the_levels_are_confounded(features):
    random = np.random.default_rng(1)
    codes = {name: random.integers(9, size=24) for name in "abc"}
    numbers = {"x": np.sin(codes["a"]), "y": random.normal(size=24)}

    def spelled():
        names = {name: random.permutation(list("pqrstuvwx"))[code] for name, code in codes.items()}
        return pl.DataFrame(names | numbers).regstats.cv_r2("y", features).item()

    assert [spelled() for _ in range(4)] == near([spelled()] * 4, 1e-8)
