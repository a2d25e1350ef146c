"""A fitted model predicts and scores other rows, as statsmodels and exact arithmetic do."""

import pickle
import subprocess
import sys
from datetime import datetime, timedelta
from decimal import Decimal

import exact
import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import statsmodels.formula.api as smf
from exact import assert_same, near
from polars.exceptions import ColumnNotFoundError, StructFieldNotFoundError
from samples import FEATURES, NUMBERS, linear, mixed
from sklearn.metrics import r2_score, root_mean_squared_error

from polars_regstats import ColumnTypeError, RowLossWarning

ROWS = mixed(600, gaps=0.01).with_columns(pl.col("w") + 0.5, total=pl.col("x0") + pl.col("x1"))
TRAIN, TEST = ROWS[:400], ROWS[400:].select(pl.all().name.keep()).select(ROWS.columns[::-1])


def predicted(model, frame):
    return frame.select(model.predict())["prediction"].to_list()


@pytest.mark.filterwarnings("ignore:.*rank")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("keys", [None, "g", ["g", (pl.col("w") > 1).alias("heavy")]])
@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
def test_predictions_residuals_and_scores_equal_statsmodels(intercept, weights, keys, engine):
    options = {"group_by": keys, "weights": weights, "intercept": intercept}
    model = TRAIN.lazy().regstats.fit("y", [*FEATURES, "total"], **options)
    found = TEST.lazy().with_columns(model.predict(), model.residuals()).collect(engine=engine)
    assert (
        found["prediction"]
        .is_null()
        .equals(TEST.select(pl.any_horizontal(cs.starts_with("x").is_null())).to_series())
    )
    key = pl.struct(keys or pl.lit(0))
    cells = TRAIN.select(key.unique().sort()).to_series()
    scores = model.score(TEST.lazy()).collect(engine=engine)
    assert_same(scores, model.score(TEST))
    for cell, score in zip(cells, scores.select("n", "r2", "rmse").rows(), strict=True):
        train, test = (f.filter(key == cell).drop_nulls().to_pandas() for f in (TRAIN, found))
        formula = f"y ~ {int(intercept)} + kind + x0 + x1 + x2"
        guess = (
            smf.wls(formula, train, weights=train[weights] if weights else 1).fit().predict(test)
        )
        assert test["prediction"].to_list() == near(guess.to_list())
        assert test["residual"].to_list() == near((test["y"] - guess).to_list())
        arguments = {"y_true": test["y"], "y_pred": guess, "sample_weight": test.get(weights)}
        assert score == near(
            (len(test), r2_score(**arguments), root_mean_squared_error(**arguments))
        )


@pytest.mark.parametrize("keys", [None, "g"])
def test_a_fit_answers_as_the_frame_does_and_pickles(keys):
    model = pickle.loads(pickle.dumps(TRAIN.regstats.fit("y", FEATURES, group_by=keys)))
    assert_same(model.summary(), TRAIN.regstats.summary("y", FEATURES, group_by=keys))
    wanted = TRAIN.regstats.coefficients("y", FEATURES, group_by=keys, confidence=0.9)
    assert_same(model.coefficients(confidence=0.9), wanted)
    assert_same(model.score(TRAIN).select("n", "r2"), model.summary().select("n", "r2"))
    small, large = (len(pickle.dumps(linear(n).regstats.fit("y"))) for n in (50, 50_000))
    assert small == large


START = datetime(2026, 1, 1)
FAR = {
    "Int64": lambda k: pl.Series([18 * 10**17 + i for i in k]),
    "epoch seconds": lambda k: pl.Series([1.8e9 + i / 4 for i in k]),
    "Datetime": lambda k: pl.Series(
        [START + timedelta(microseconds=i) for i in k]
    ).dt.cast_time_unit("ns"),
    "Decimal": lambda k: pl.Series([Decimal(10**22 + i) / 100 for i in k], dtype=pl.Decimal(38, 2)),
}


@pytest.mark.parametrize("kind", FAR)
@pytest.mark.parametrize("keys", [None, "g"])
@pytest.mark.parametrize("nulls", [None, "level"])
def test_a_prediction_keeps_its_digits_beside_an_offset(kind, keys, nulls):
    steps = [i * i % 37 for i in range(40)]
    plain = pl.DataFrame(
        {"x": steps, "y": [3 * k + i % 7 for i, k in enumerate(steps)], "g": [0, 1] * 20}
    )
    gap = pl.when((pl.row_index() % 9 > 0) | (nulls is None)).then("x")
    far = plain.with_columns(x=FAR[kind](steps), y=pl.col("y") + 2**61).with_columns(gap)
    filled = plain.with_columns(gap).with_columns(
        pl.col("x").fill_null(0), m=pl.col("x").is_null().cast(int)
    )
    model = far.regstats.fit("y", "x", group_by=keys, nulls=nulls)
    found = far.with_columns(model.residuals())
    for rows, same in zip(
        *(f.partition_by(keys) if keys else [f] for f in (found, filled)), strict=True
    ):
        terms = [
            float(value or 0) for value, _ in exact.fit(same, "y", ["x", "m"])["terms"].values()
        ] + [0]
        residual = same["y"] - terms[0] - terms[1] * same["x"] - terms[2] * same["m"]
        assert rows["residual"].to_list() == near(residual.to_list())
    low = far.with_columns(pl.col("y") - 2**61)
    guess = low.select(low.regstats.fit("y", "x", group_by=keys, nulls=nulls).predict()).to_series()
    assert guess.to_list() == near((plain["y"] - found["residual"]).to_list())


def test_what_the_training_rows_lack():
    train = mixed(gaps=0).filter((pl.col("g") < 2) | (pl.row_index() == mixed()["g"].arg_max()))
    new = pl.DataFrame(
        {
            "g": [0, 0, 0, 2, 7, None],
            "kind": ["new", None, "a", "a", "a", "a"],
            "x0": [1, 1, None, 1, 1, 1],
        }
    )
    options = {"group_by": "g", "weights": pl.col("w") + 1}
    strict = train.regstats.fit("y", ["kind", "x0"], **options)
    own = train.filter(g=0)
    means = [
        np.average(predicted(strict, own.with_columns(**change)), weights=own["w"] + 1)
        for change in ({"x0": 1}, {"kind": pl.lit("a")})
    ]
    assert predicted(strict, new) == near([means[0], *[None] * 5])
    lenient = train.regstats.fit("y", ["kind", "x0"], nulls="level", **options)
    assert predicted(lenient, new) == near([means[0], *means, None, None, None])


def test_a_null_key_is_a_group_and_a_fraction_is_no_integer_key():
    train = TRAIN.with_columns(pl.col("g").replace(2, None))
    model, alone = (
        train.regstats.fit("y", "x0", group_by="g"),
        TRAIN.regstats.fit("y", "x0", group_by="g"),
    )
    new = pl.DataFrame({"g": [None, 1.0, 1.5], "x0": [1.0] * 3})
    assert predicted(model, new) == near(predicted(alone, new.fill_null(2)))
    assert predicted(model, new)[2] is None


def test_expressions_and_odd_names_apply_to_rows_of_another_layout():
    train = TRAIN.select("y", *NUMBERS, pl.col("kind").cast(pl.Categorical).alias("^k$"))
    features = [cs.float().abs().log(), "^k$"]
    model = train.regstats.fit("y", features)
    new = TEST.select(pl.col("kind").cast(pl.Enum(list("abCd"))).alias("^k$"), *NUMBERS[::-1])
    logs = pl.col(NUMBERS).abs().log()
    plain = TRAIN.with_columns(logs).regstats.fit("y", [*NUMBERS, "kind"])
    assert predicted(model, new) == near(predicted(plain, TEST.with_columns(logs)))


@pytest.mark.parametrize("keys", [None, "g"])
def test_the_model_of_an_intercept_alone_predicts_the_mean(ask, keys):
    mean = pl.col("y").mean().over(keys or pl.lit(0))
    assert predicted(TRAIN.regstats.fit("y", [], group_by=keys), TRAIN) == near(
        TRAIN.select(mean)["y"].to_list()
    )
    truth = smf.ols("y ~ 1", TRAIN.to_pandas()).fit()
    assert ask(TRAIN, "coefficients", "y", []).row(0)[1:3] == near((*truth.params, *truth.bse))
    summary = ask(TRAIN, "summary", "y", []).select("r2", "adj_r2", "df_model", "features", "aic")
    assert summary.row(0) == near((0, 0, 0, [], truth.aic + 2))
    assert ask(TRAIN, "r2", "y", []).item() == ask(TRAIN, "r2", "y", [], kernel="expr").item() == 0
    assert -0.05 < ask(TRAIN, "cv_r2", "y", []).item() < 0


def test_a_stored_state_fits_too():
    rows = TRAIN.drop_nulls().with_columns(day=pl.row_index().cast(pl.Date))
    options = {"group_by": "g", "weights": "w"}
    stored = rows.regstats.moments(["y", *NUMBERS, "day"], **options).fit("y", ["x1", "day"])
    direct = rows.regstats.fit("y", ["x1", "day"], **options)
    assert predicted(stored, rows) == near(predicted(direct, rows))
    assert_same(stored.score(rows[:99]), direct.score(rows[:99]))


@pytest.mark.parametrize("keys", [None, "g"])
def test_a_plan_that_predicts_streams_and_runs_without_this_package(tmp_path, keys):
    model = TRAIN.regstats.fit("y", FEATURES, group_by=keys, nulls="level")
    TEST.write_parquet(tmp_path / "new.parquet")
    query = pl.scan_parquet(tmp_path / "new.parquet").with_columns(model.predict())
    assert model.predict().meta.is_row_separable(schema=TEST.schema)
    query.serialize(tmp_path / "plan")
    code = (
        "import sys; sys.modules['polars_regstats'] = sys.modules['numpy'] = None;"
        "import polars as pl; pl.LazyFrame.deserialize('plan').sink_parquet('out.parquet')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert_same(pl.read_parquet(tmp_path / "out.parquet"), TEST.with_columns(model.predict()))


@pytest.mark.parametrize(
    ("name", "dtype"), [("x0", pl.String), ("kind", pl.Int64), ("g", pl.String), ("x1", pl.Date)]
)
def test_rows_that_lack_an_input_or_have_another_kind_are_refused(name, dtype):
    model = TRAIN.regstats.fit("y", FEATURES, group_by="g")
    changed = TEST.with_columns(pl.col("g").cast(dtype).alias(name))
    with pytest.raises(ColumnTypeError, match=f"'{name}' is {dtype} here, but was fitted as"):
        model.score(changed.lazy())
    with pytest.raises(StructFieldNotFoundError, match=f"^column '{name}' has another type here"):
        changed.select(model.predict())
    for use in (model.score, lambda frame: frame.select(model.predict())):
        with pytest.raises(ColumnNotFoundError, match=name):
            use(TEST.drop(name))


@pytest.mark.parametrize(
    "expr", [pl.col("x0") - pl.col("x0").mean(), pl.col("x0").shift()], ids=str
)
def test_an_expression_that_is_not_row_wise_is_refused(expr):
    for arguments, keys in ((("y", expr), None), ((expr, "y"), "g"), (("y", "x1"), expr > 0)):
        with pytest.raises(ValueError, match="'x0' may look at other rows"):
            TRAIN.regstats.fit(*arguments, group_by=keys)


def test_a_score_on_few_of_the_rows_warns():
    with pytest.warns(RowLossWarning, match="only .* rows.*'prediction'"):
        TRAIN.regstats.fit("y", "x0").score(TEST.with_columns(pl.col("x0").shift(80)))


def test_a_fit_shows_its_figures_and_names_as_text():
    frame = TRAIN.rename({"x0": "<b>&"})
    model = frame.regstats.fit("y", ["<b>&", "kind"])
    estimate, r2 = model.coefficients()["estimate"][1], model.summary()["r2"][0]
    assert all(text in repr(model) for text in ("<b>&", f"{estimate:.4g}", f"R² = {r2:.4g}"))
    assert f"<td>&lt;b&gt;&amp;</td><td>{estimate:.4g}</td>" in model._repr_html_()
    grouped = repr(ROWS.with_columns(g=pl.row_index() % 30).regstats.fit("y", "x0", group_by="g"))
    assert "in 30 groups" in grouped
    assert "and 10 more" in grouped
    for keys, text in [(None, "R² = null"), ("g", "in 0 groups")]:
        empty = ROWS.clear().regstats.fit("y", FEATURES, group_by=keys)
        assert text in repr(empty)
        assert predicted(empty, TEST[:2]) == [None, None]
