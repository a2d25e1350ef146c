"""Targets that are classes, against their indicators, scikit-learn, SciPy and statsmodels."""

import math
import pickle
from functools import cache
from itertools import pairwise, permutations
from statistics import fmean

import numpy as np
import polars as pl
import pytest
from exact import assert_same, near, relative
from polars.exceptions import InvalidOperationError
from reference import DATA
from samples import CALLS, FEATURES, NUMBERS, design, in_chunks, mixed
from scipy import stats
from scipy.stats.contingency import association, crosstab
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import (
    PredefinedSplit,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from statsmodels.multivariate.manova import MANOVA

from polars_regstats import ColumnTypeError, LimitError

pytestmark = pytest.mark.filterwarnings("ignore::polars_regstats.RowLossWarning")


def binary(dtype=pl.String, first="yes"):
    """The same rows with classes, and with the indicator of "yes"; sorted, so one comes late."""
    flags = mixed().with_columns(pl.col("y") > 1).sort("y", descending=first == "yes")
    names = pl.when("y").then(pl.lit("yes")).when(~pl.col("y")).then(pl.lit("no"))
    return flags.with_columns(y=names.cast(dtype)), flags


def many(gaps=0.03):
    frame = mixed(300, gaps=gaps)
    return frame.with_columns(y=pl.format("c{}", (pl.col("y") / 1.5).floor().clip(-1, 2).cast(int)))


@pytest.mark.parametrize("first", ["yes", "no"])
@pytest.mark.parametrize("method", [m for m in CALLS if m not in ("pairs", "vif")])
def test_two_classes_are_the_indicator_of_the_second(ask, method, first, small_batches):
    classes, flags = (frame[::3] for frame in binary(first=first))
    arguments, options = CALLS[method], {"group_by": pl.col("g") > 0}
    if len(arguments) == 1:
        arguments, options["target"] = [NUMBERS], "y"
    options |= {"folds": pl.col("w") > 1} if method == "cv_r2" else {}
    found = ask(in_chunks(classes, 9), method, *arguments, **options)
    assert_same(found, ask(flags, method, *arguments, **options))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["no", "maybe", "yes"])])
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("coefficients", {"vcov": "HC1", "nulls": "level"}),
        ("coefficients", {"cluster": "g"}),
        ("summary", {"intercept": False}),
        ("r2", {"kernel": "expr"}),
        ("screen", {"nulls": "level", "weights": "w"}),
        ("screen", {"nulls": "listwise"}),
        ("subsets", {"criterion": "cv"}),
        ("subsets", {"method": "lasso"}),
    ],
    ids=str,
)
def test_two_classes_of_any_type_under_any_option(ask, dtype, method, options):
    features = NUMBERS if "kernel" in options else FEATURES
    assert_same(*(ask(frame, method, "y", features, **options) for frame in binary(dtype)))


def test_an_enums_order_says_which_class_is_second(each_kernel):
    classes, flags = binary(pl.Enum(["yes", "no"]))
    found, expected = (
        each_kernel(f, "pearson", NUMBERS, target="y")["y"] for f in (classes, flags)
    )
    assert found.to_list() == near((-expected).to_list())


@pytest.mark.parametrize("names", [["3G", "4G"], ["1", "x"], ["36 months", "60 months"]])
def test_every_kernel_has_one_rule_for_what_are_classes(each_kernel, names):
    flags = binary()[1]
    classes = flags.with_columns(pl.col("y").replace_strict([False, True], names))
    assert_same(each_kernel(classes, "r2", "y", NUMBERS), flags.regstats.r2("y", NUMBERS))
    with pytest.raises(pl.exceptions.PolarsError, match="target 'y' is String"):
        each_kernel(flags.with_columns(y=pl.format("{}.5", pl.col("y") * 1)), "r2", "y", NUMBERS)


def test_a_fit_of_two_classes_scores_other_rows():
    classes, flags = binary()
    fit, plain = (frame.regstats.fit("y", FEATURES) for frame in (classes, flags))
    fit = pickle.loads(pickle.dumps(fit))
    assert_same(classes.drop("y").select(fit.predict()), flags.select(plain.predict()))
    assert_same(fit.score(classes.reverse()), plain.score(flags))
    assert fit.score(classes.filter(y="no"))["rmse"].item() == near(
        plain.score(flags.filter(y=False))["rmse"].item()
    )
    with pytest.raises(InvalidOperationError, match="a class beside the fitted ones"):
        fit.score(classes.with_columns(pl.col("y").replace("no", "No")))


def test_two_classes_in_expressions():
    y = pl.col("y").regstats
    asked = {
        "r": y.pearson("x0"),
        "rho": y.spearman("x0"),
        "score": y.r2_score("x1"),
        "left": y.residuals("x0", "x1").over("g"),
        "slope": y.rolling_slope("x0", window_size=200, min_samples=5),
    }
    assert_same(*(frame.select(**asked) for frame in binary()))


@pytest.mark.parametrize(
    ("method", "options"),
    [("fit", {}), ("summary", {}), ("coefficients", {}), ("r2", {"intercept": False})],
    ids=str,
)
def test_a_single_fit_refuses_more_classes_with_advice(ask, method, options):
    with pytest.raises(ColumnTypeError, match=r"(?s)over two classes.*== 'c.*`screen`"):
        ask(many(), method, "y", NUMBERS, **options)


@pytest.mark.parametrize("method", ["r2", "screen", "subsets"])
@pytest.mark.parametrize(
    "values", [["1.5", "2.5"], ["1", "2", "3", "NA"], list(map(str, range(3000)))]
)
def test_numbers_read_as_text_are_no_classes(ask, method, values):
    frame = pl.DataFrame({"y": values * 4}).with_columns(x=pl.row_index().sin())
    with pytest.raises(ColumnTypeError, match=r"(?s)most of its values are numbers.*Float64"):
        ask(frame, method, "y")


@pytest.mark.parametrize("method", ["screen", "subsets"])
def test_an_id_is_no_target(ask, method):
    frame = mixed(3000).with_columns(y=pl.format("user-{}", pl.row_index()))
    with pytest.raises(LimitError, match="target 'y' has 3,000 classes"):
        ask(frame, method, "y", NUMBERS)


def indicators(frame, weights=None):
    """Each class's indicator over the root of its share, and the root of each row's weight."""
    w = frame[weights].to_numpy() if weights else np.ones(frame.height)
    y = frame["y"].to_dummies().to_numpy()
    return y / np.sqrt(w @ y / w.sum()), np.sqrt(w)[:, None]


def by_refit(frame, features, weights=None):
    """R² from its definition, the terms p and the classes less one."""
    y, root = indicators(frame, weights)

    def left(names):
        x = design(frame, names) * root
        residuals = y * root - x @ np.linalg.lstsq(x, y * root)[0]
        return np.sum(residuals**2), np.linalg.matrix_rank(x) - 1

    sse, p = left(list(features))
    return 1 - sse / left([])[0], p, y.shape[1] - 1


def test_r2_is_pillais_trace_over_the_classes_less_one(ask):
    frame = many(0)
    x, y = design(frame, NUMBERS), frame["y"].to_dummies().to_numpy()[:, 1:] * 1.0
    tests = MANOVA(y, x).mv_test([("all", np.eye(4)[1:])]).results["all"]["stat"]
    r2 = tests.loc["Pillai's trace", "Value"] / 3
    assert ask(frame, "r2", "y", NUMBERS).item() == near(r2)
    assert ask(frame, "adj_r2", "y", NUMBERS).item() == near(1 - (1 - r2) * 299 / 296)
    assert frame.select(pl.col("y").regstats.r2(NUMBERS)).item() == near(r2)


def test_r2_of_a_categorical_feature_is_cramers_v_squared(ask):
    frame = many(0)
    v = association(crosstab(frame["kind"].to_list(), frame["y"].to_list()).count)
    assert ask(frame, "r2", "y", "kind").item() == near(v**2)
    assert ask(frame, "screen", "y", "kind")["r2"].item() == near(v**2)


@pytest.mark.parametrize("weights", [None, "w"])
def test_each_group_has_its_own_classes(ask, weights, small_batches):
    frame = many(0).with_columns(pl.col("w") + 0.5, g=pl.row_index() % 4)
    frame = frame.filter(pl.col("y").rank("dense") <= pl.col("g") + 1).sort("y")
    found = ask(frame, "r2", "y", FEATURES, group_by="g", weights=weights)["r2"]
    expected = [by_refit(frame.filter(g=g), FEATURES, weights)[0] for g in (1, 2, 3)]
    assert found.to_list() == near([None, *expected])


@pytest.mark.parametrize("weights", [None, "w"])
def test_cv_r2_of_classes_equals_a_refit_in_each_fold(ask, weights):
    frame = many(0).with_columns(pl.col("w") + 0.5, fold=pl.row_index() % 3)
    frame[0, "y"] = "rare"  # which one set of training rows lacks
    y, root = indicators(frame, weights)
    options = {"cv": PredefinedSplit(frame["fold"]), "params": {"sample_weight": root[:, 0] ** 2}}
    guess = cross_val_predict(LinearRegression(), design(frame, FEATURES), y, **options)
    expected = 1 - np.sum(((y - guess) * root) ** 2) / (4 * np.sum(root**2))
    options = {"folds": "fold", "weights": weights}
    assert ask(frame, "cv_r2", "y", FEATURES, **options).item() == near(expected)
    path = ask(frame, "subsets", "y", FEATURES, criterion="cv", **options)
    assert path["cv_r2"][-1] == near(expected)


@pytest.mark.parametrize("classes", [4, 30])
def test_importance_of_classes_equals_its_definition(ask, classes):
    frame = mixed(300, gaps=0).with_columns(
        y=pl.format("c{}", pl.col("y").rank() // (301 / classes))
    )
    r2 = cache(lambda names: by_refit(frame, names)[0])

    def gain(name, before):
        return r2(frozenset([*before, name])) - r2(frozenset(before))

    for name, *found in ask(frame, "importance", "y", FEATURES)[:, :4].rows():
        share = fmean(gain(name, order[: order.index(name)]) for order in permutations(FEATURES))
        assert found == near([gain(name, []), gain(name, set(FEATURES) - {name}), share])
    padded = frame.select("y", *FEATURES, **{f"pad{i}": i for i in range(20)})
    assert ask(padded, "importance", "y")["shapley"].sum() == near(r2(frozenset(FEATURES)))


def test_screening_classes_equals_f_classif(ask):
    frame = many(0)
    found = ask(frame, "screen", "y", NUMBERS).sort("feature")
    f, p_value = f_classif(frame[NUMBERS].to_numpy(), frame["y"].to_numpy())
    assert found["p_value"].to_list() == relative(list(p_value))
    assert found["r2"].to_list() == near(list(f / (3 * f + frame.height - 4)))
    assert found["r"].null_count() == 3


@pytest.mark.parametrize("nulls", ["pairwise", "listwise", "level"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_screening_classes_equals_a_refit_of_each_feature(ask, nulls, weights):
    frame = many().with_columns(pl.col("kind").shift(9), pl.col("w") + 0.5)
    frame = frame.filter((pl.col("g") > 0) | (pl.col("y") != "c2"))
    found = ask(frame, "screen", "y", FEATURES, nulls=nulls, weights=weights, group_by="g")
    assert found.height == 12
    for g, feature, n, _, r2, adj_r2, p_value, _ in found.rows():
        needed = {"pairwise": [feature], "listwise": FEATURES, "level": []}[nulls]
        rows = frame.filter(g=g).drop_nulls(["y", *needed])
        rows = rows.with_columns(pl.col(NUMBERS).fill_null(0), gap=pl.col(feature).is_null() * 1)
        value, p, q = by_refit(rows, [feature, "gap"], weights)
        assert (n, r2, adj_r2) == near(
            (rows.height, value, 1 - (1 - value) * (n - 1) / (n - p - 1))
        )
        share, df = (q * value, (q, n - q - 1)) if p == 1 else (value, (q * p, q * (n - p - 1)))
        assert p_value == relative(stats.f.sf(share / df[0] / ((1 - share) / df[1]), *df))


def test_screening_classes_on_hard_columns(ask):
    frame = many(0).with_columns(
        long=(pl.col("x0") * 1000).cast(pl.Int64) + 2**62,
        short=(pl.col("x0") * 1000).cast(pl.Int64),
        huge=(pl.col("x0") * 1000).cast(pl.Int64) * 1e290,
        flat=0.1,
        endless=1 / pl.row_index(),
        leak=pl.col("y").rank("dense") / 7,
        copy=pl.col("y"),
        empty=pl.lit(None, pl.Float64),
    )
    found = {row[0]: row[3:6] for row in ask(frame, "screen", "y").rows()}
    assert found["long"] == near(found["short"]) == found["huge"]
    assert (found["leak"][::2], found["copy"]) == (near((1 / 3, 0)), (1, 1, 0))
    assert (found["flat"], found["endless"], found["empty"]) == ((0, 0, None), *[(None,) * 3] * 2)


@pytest.mark.parametrize("weights", [None, "w"])
def test_each_forward_step_is_the_best_for_the_classes(ask, weights):
    frame = many().with_columns(pl.col("w") + 0.5, twin=pl.col("x0") - pl.col("x1"))
    frame = frame.filter((pl.col("g") > 0) | (pl.col("y") != "c2"))
    features, options = (
        [*FEATURES, "twin"],
        {"group_by": "g", "criterion": "bic", "nulls": "listwise"},
    )
    paths = ask(frame, "subsets", "y", features, weights=weights, **options)
    for (g,), path in paths.group_by("g"):
        rows = frame.filter(g=g).drop_nulls()

        def bic(some, rows=rows):
            r2, p, q = by_refit(rows, some, weights)
            return q * (rows.height * math.log(1 - r2) + p * math.log(rows.height))

        models = list(map(set, path["features"]))
        assert path["r2"].to_list() == near([by_refit(rows, m, weights)[0] for m in models])
        assert (path["bic"] - path["bic"][0]).to_list() == near(list(map(bic, models)))
        assert path["chosen"].arg_true().to_list() == [path["bic"].arg_min()]
        for small, large in pairwise(models):
            # Any two of x0, x1 and twin span the third.
            rivals = [small | {f} for f in set(features) - small]
            assert bic(large) == near(min(bic(m) for m in rivals if not m >= {"x0", "x1", "twin"}))


@pytest.mark.parametrize("method", ["forward", "backward", "exhaustive", "lasso"])
@pytest.mark.parametrize("criterion", ["auto", "cv"])
def test_one_class_told_apart_does_not_end_a_search(ask, method, criterion):
    random = np.random.default_rng(0)
    c, noise = random.integers(0, 10, 3000), random.normal(size=(2, 3000))
    frame = pl.DataFrame({"y": c, "flag": c == 0, "good": c + 0.2 * noise[0], "noise": noise[1]})
    frame = frame.with_columns(y=pl.format("c{}", "y"))
    path = ask(frame, "subsets", "y", method=method, criterion=criterion).filter("chosen")
    expected = [(["flag", "good"], by_refit(frame, ["flag", "good"])[0])]
    assert path.select("features", "r2").rows() == near(expected)


def test_a_copy_of_the_classes_is_an_exact_fit(ask):
    path = ask(many(0).with_columns(leak="y"), "subsets", "y")
    assert path.filter("chosen").select("features", "r2").rows() == [(["leak"], 1)]


@pytest.mark.reference
def test_the_choice_among_the_leaves_tells_the_species_apart():
    leaves = pl.read_parquet(DATA / "selection" / "leaves.parquet")
    features = leaves.regstats.subsets("species").filter("chosen")["features"].item().to_list()
    x, y = leaves[features].to_dummies(pl.selectors.string()), leaves["species"]
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    assert cross_val_score(LinearDiscriminantAnalysis(), x.to_numpy(), y, cv=folds).mean() > 0.9


@pytest.mark.parametrize("method", ["screen", "subsets"])
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_too_few_rows_of_classes_give_no_test(ask, method, rows):
    frame = many(0).unique("y", maintain_order=True).head(rows)
    found = ask(frame, method, "y", FEATURES)
    assert found["p_value" if method == "screen" else "bic"].tail(-2).is_null().all()


def test_on_digits_a_search_beats_the_best_ten_alone():
    x, y = load_digits(return_X_y=True)
    frame = pl.DataFrame(x).with_columns(digit=pl.Series(y).cast(pl.String).cast(pl.Categorical))
    searched = frame.regstats.subsets("digit", max_features=10)["features"][-1]
    screened = frame.regstats.screen("digit")["feature"][:10]
    first, second = (
        cross_val_score(LinearDiscriminantAnalysis(), frame[list(names)].to_numpy(), y).mean()
        for names in (searched, screened)
    )
    assert first >= second > 0.7
