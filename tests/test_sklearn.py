"""The selector, by scikit-learn's own checks and in its pipelines."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import FEATURES, linear, mixed
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from polars_regstats import DataError
from polars_regstats.sklearn import FeatureSelector, SubsetSelector

every_form = pytest.mark.parametrize("form", ["clone", "to_pandas", "to_numpy"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"criterion": "cv", "method": "lasso"}], ids=str)
def test_it_passes_scikit_learns_checks(options):
    results = check_estimator(SubsetSelector(**options))
    assert sum(result["status"] == "passed" for result in results) > 40


@every_form
def test_it_keeps_what_subsets_chooses(form):
    frame = linear(80, 3).with_columns(x3=pl.row_index().sin(), x4=pl.row_index().cos())
    x, y = (getattr(part, form)() for part in (frame.drop("y"), frame["y"]))
    selector = SubsetSelector(criterion="cv", keep="x4").fit(x, y)
    path = frame.regstats.subsets("y", criterion="cv", keep="x4")
    names = path.filter("chosen")["features"].item().to_list()
    assert list(selector.get_feature_names_out()) == names != frame.drop("y").columns
    assert np.array_equal(selector.transform(x), frame[names].to_numpy())


@pytest.mark.parametrize(("form", "output"), [("clone", "polars"), ("to_pandas", "pandas")])
def test_a_frame_keeps_its_levels_its_gaps_and_its_names(form, output):
    frame = mixed().drop_nulls("y").with_columns(pl.col("kind").replace("a", None))
    x = getattr(frame.drop("y").rename({"x0": "y"}), form)()
    options = {"nulls": "level", "weights": "w", "criterion": "cv", "folds": "g"}
    selector = SubsetSelector(**options).set_output(transform=output).fit(x, frame["y"])
    expected = frame.regstats.subsets("y", FEATURES, **options)
    assert selector.path_["cv_r2"].to_list() == pytest.approx(expected["cv_r2"].to_list())
    assert "kind" in selector.transform(x).columns


def test_integer_labels_are_classes():
    x, y = load_wine(return_X_y=True)
    names = np.array(["c", "a", "b"])[y]

    def support(y, **options):
        return list(SubsetSelector(max_features=4, **options).fit(x, y).support_)

    assert support(y * 0.5, classes=True) == support(names) != support(y, classes=False)
    assert support(names) == support(pd.Series(names, dtype="category"))
    assert sum(support(y)) == 4


@pytest.mark.parametrize("criterion", ["auto", "cv"])
def test_whole_numbers_keep_what_either_reading_chooses(criterion):
    random = np.random.default_rng(0)
    for _ in range(5):
        x = random.normal(size=(400, 10))
        y = random.poisson(np.exp(1.2 + 0.15 * x[:, :3].sum(axis=1)))
        x[:, 9] += 3 * (y == 3)  # which only the classes see
        both, *each = (
            SubsetSelector(classes=classes, criterion=criterion).fit(x, y).support_
            for classes in (None, True, False)
        )
        assert list(both) == list(np.any(each, axis=0))
        assert both[[0, 1, 2, 9]].all()


@pytest.mark.parametrize("form", ["clone", "to_pandas"])
@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_a_frame_keeps_its_types_in_and_out(form, output):
    frame = mixed(gaps=0).select(
        "x0", "kind", "y", t=(pl.row_index().cast(pl.Int64) % 7 * 10**11).cast(pl.Datetime("us"))
    )
    x, y = frame.drop("y"), frame["y"] + frame["t"].dt.day()
    found = SubsetSelector().set_output(transform=output).fit_transform(getattr(x, form)(), y)
    is_polars = output == "polars" or (output, form) == ("default", "clone")
    assert (found if is_polars else pl.from_pandas(found)).equals(x)
    assert pl.DataFrame(found).schema == x.schema


def test_a_category_is_levels_under_a_name_that_is_a_number():
    k, noise = np.arange(300) % 3, np.random.default_rng(0).normal(size=(2, 300))
    table = pd.DataFrame({5: noise[0], 7: pd.Categorical(k)})
    kept = SubsetSelector().fit_transform(table, noise[1] + 3 * (k == 1))
    assert kept.equals(table[[7]])


@pytest.mark.parametrize(
    "form",
    [
        lambda k: pd.Series(k * 10, dtype="category"),
        pd.Categorical,
        lambda k: pd.cut(k, 3),
        lambda k: np.array([np.nan, *np.array(list("abc"))[k[1:]].tolist()], object),
        lambda k: k - 1.0,
    ],
    ids=["category", "Categorical", "intervals", "objects", "signs"],
)
def test_labels_of_any_form_are_levels(form):
    k, (signal, noise) = np.arange(300) % 3, np.random.default_rng(0).normal(size=(2, 300))
    signal += 3 * (k == 1)  # which no line through the labels can see
    assert list(SubsetSelector().fit(np.c_[signal, noise], form(k)).support_) == [True, False]
    table = pd.DataFrame({"k": pd.Categorical(form(k)), "noise": noise})
    assert list(SubsetSelector().fit(table, signal).support_) == [True, False]


def test_a_count_of_the_rows_is_no_label():
    x = np.arange(40)[:, None] + np.random.default_rng(0).normal(size=(40, 1))
    assert SubsetSelector().fit(x, np.arange(40)).support_.all()


def test_no_usable_model_is_an_error():
    with pytest.raises(DataError, match="`y` must vary"):
        SubsetSelector().fit(linear().drop("y"), np.ones(200))


@pytest.mark.slow
@every_form
def test_it_runs_in_a_parallel_grid_search(form):
    frame = linear(120, 6)
    pipeline = make_pipeline(SubsetSelector(), LinearRegression())
    grid = {"subsetselector__max_features": [1, 5]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise")
    search.fit(getattr(frame.drop("y"), form)(), frame["y"].to_numpy())
    assert search.best_params_ == {"subsetselector__max_features": 5}


@pytest.mark.filterwarnings("ignore")
def test_the_feature_selector_passes_scikit_learns_checks():
    repeats = {"check_sample_weight_equivalence_on_dense_data": "a weight is no count of rows"}
    results = check_estimator(FeatureSelector(), expected_failed_checks=repeats)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("form", ["clone", "to_pandas"])
def test_the_feature_selector_keeps_what_select_features_keeps(form):
    frame = mixed(600).with_columns(y=pl.col("y") + pl.col("x0") ** 2, id=pl.row_index())
    selector = FeatureSelector(weights="w").fit(getattr(frame.drop("y"), form)(), frame["y"])
    verdicts = frame.regstats.select_features("y", weights="w")
    assert selector.verdicts_["feature", "verdict"].equals(verdicts["feature", "verdict"])
    assert set(selector.get_feature_names_out()) == set(verdicts.filter("kept")["feature"])
    assert {"x0", "kind"} <= set(selector.transform(getattr(frame.drop("y"), form)()).columns)


every_selector = pytest.mark.parametrize("selector", [FeatureSelector, SubsetSelector])


@every_selector
def test_keeping_nothing_keeps_the_rows(selector):
    x, y = pl.DataFrame({"flat": [1.0] * 60, "other": range(60)}), np.sin(np.arange(60))
    assert selector().fit_transform(x[["flat"]], y).shape == (60, 0)
    both = make_column_transformer((selector(), ["flat"]), remainder="passthrough")
    assert both.fit_transform(x, y).shape == (60, 1)


@every_selector
def test_other_forms_of_a_table_give_the_same_choice(selector):
    frame = mixed(400, gaps=0)
    x, y = frame.drop("y"), frame["y"]
    expected = selector().fit_transform(x, y)
    assert "kind" in expected.columns
    assert pl.DataFrame(selector().fit_transform(x.to_arrow(), y.to_arrow())).equals(expected)

    def support(x, y):
        return selector().fit(x, y).support_.tolist()

    numbers, is_high = x.drop("kind").to_numpy(), (y > 1).to_numpy()
    long = numbers.astype(np.longdouble), y.to_numpy().astype(np.longdouble)
    assert support(*long) == support(numbers, y) != [False] * 5
    assert support(numbers, np.where(is_high, "1", "0")) == support(numbers, is_high)
    masked = np.ma.masked_equal(np.r_[-9999, y[1:]], -9999)
    assert support(numbers, masked) == support(numbers[1:], y[1:])
    as_pandas = selector().set_output(transform="pandas").fit_transform(x.to_arrow(), y)
    assert as_pandas.equals(expected.to_pandas())


def test_weights_and_groups_are_routed_to_the_feature_selector():
    frame = mixed(600, gaps=0).with_columns(firm=pl.row_index() // 10)
    x, y, by_row = (
        frame.drop("y", "w", "firm", "kind"),
        frame["y"],
        {"sample_weight": frame["w"], "groups": frame["firm"]},
    )
    with config_context(enable_metadata_routing=True):
        selector = FeatureSelector().set_fit_request(sample_weight=True, groups=True)
        model = LinearRegression().set_fit_request(sample_weight=False)
        make_pipeline(selector, model).fit(x, y, **by_row)
    expected = frame.drop("kind").regstats.select_features("y", weights="w", cluster="firm")
    assert selector.verdicts_.equals(expected)
    with pytest.raises(ValueError, match="600 rows, but `groups` has 2"):
        FeatureSelector().fit(x, y, groups=[1, 2])


def test_the_feature_selector_warns_when_it_hands_on_a_leak():
    frame = linear(100, 2).with_columns(twice=2 * pl.col("y"))
    with pytest.warns(UserWarning, match="'twice' alone all but determines `y`"):
        FeatureSelector().fit(frame.drop("y"), frame["y"])
