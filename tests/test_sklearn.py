"""The selector, by scikit-learn's own checks and in its pipelines."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import FEATURES, linear, mixed
from sklearn.datasets import load_wine
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from polars_regstats import DataError
from polars_regstats.sklearn import SubsetSelector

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

    assert support(y) == support(names) == support(pd.Series(names, dtype="category"))
    assert support(y) == support(y * 0.5, classes=True) != support(y, classes=False)
    with pytest.warns(UserWarning, match="looks like class labels"):
        assert support(y, criterion="cv") == support(y, criterion="cv", classes=False)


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
