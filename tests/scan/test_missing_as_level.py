"""`nulls="level"` equals filling each gap beside an indicator for it."""

import numpy as np
import polars as pl
import pytest
from exact import assert_same, near
from samples import FEATURES, NUMBERS, in_chunks, mixed

from polars_regstats import RowLossWarning
from polars_regstats.numeric import anchor

ROW = pl.row_index()
ROWS = mixed(400, gaps=0).with_columns(
    pl.when(ROW % 5 > 0, ROW > 40).then("x0"),
    pl.when(ROW % 7 > 0).then("x1").otherwise(float("nan")),
    pl.when(ROW % 9 > 0).then("kind"),
    pl.when(ROW % 50 > 0).then(pl.col("y") + (ROW % 5 == 0)),
    fold=ROW % 3,
)
FILLED = ROWS.fill_nan(None).with_columns(
    pl.col("x0", "x1").fill_null(0),
    pl.col("x0", "x1").is_null().name.suffix("[missing]"),
    pl.col("kind").fill_null("missing"),
)
TERMS = {"x0": ["x0", "x0[missing]"], "kind": ["kind"], "x1": ["x1", "x1[missing]"], "x2": ["x2"]}
ALL = [term for terms in TERMS.values() for term in terms]
OPTIONS = [{}, {"group_by": "g", "weights": "w"}]


@pytest.mark.parametrize("method", ["r2", "adj_r2", "coefficients", "summary", "cv_r2"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("cut", [False, True])
def test_fits(ask, method, options, cut, request):
    options = options | ({"folds": "fold"} if method == "cv_r2" else {})
    wanted = ask(FILLED, method, "y", ALL, **options).drop("features", strict=False)
    if cut:
        request.getfixturevalue("small_batches")
    found = ask(in_chunks(ROWS, 30), method, "y", FEATURES, nulls="level", **options)
    assert_same(found.drop("features", strict=False), wanted)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("errors", [{}, {"vcov": "HC3"}, {"cluster": "g"}], ids=str)
def test_two_numbers_with_the_same_gaps_share_one_term(ask, intercept, errors):
    rows = ROWS.with_columns(x1=pl.when(pl.col("x0").is_not_null()).then(pl.col("x2") + 5))
    filled = rows.with_columns(
        pl.col("x0", "x1").fill_null(0), pl.col("x0", "x1").is_null().name.suffix("[missing]")
    )
    options = errors | {"intercept": intercept}
    found = ask(rows, "coefficients", "y", ["x0", "x1"], nulls="level", **options)
    assert_same(found, ask(filled, "coefficients", "y", TERMS["x0"] + TERMS["x1"], **options))
    assert found["estimate"][-1] is None


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Int128])
def test_an_offset_beside_late_values_costs_nothing(ask, small_batches, dtype):
    small_batches(30)
    whole = ROWS.with_columns((pl.col("x0") * 50).cast(pl.Int64))
    far = whole.with_columns(pl.col("x0").cast(dtype) + 2**60 * (pl.col("g") - 1))
    for method in ("adj_r2", "cv_r2", "screen"):
        found, wanted = (
            ask(f, method, "y", NUMBERS, nulls="level", group_by="g") for f in (far, whole)
        )
        assert_same(found, wanted)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_screen(ask, options):
    rows = ROWS.with_columns(none=pl.lit(None, pl.Float64))
    found = ask(rows, "screen", "y", [*FEATURES, "none"], nulls="level", **options)
    names = ("n", "r2", "adj_r2", "p_value")
    for feature, terms in (TERMS | {"none": []}).items():
        wanted = ask(FILLED, "summary", "y", terms, **options)
        assert_same(found.filter(feature=feature).select(names), wanted.select(names))


def test_the_terms_of_a_feature_enter_and_leave_together(ask):
    def r2(features):
        return FILLED.regstats.r2("y", [term for name in features for term in TERMS[name]]).item()

    for features, found in (
        ask(ROWS, "subsets", "y", FEATURES, nulls="level").select("features", "r2").rows()
    ):
        assert found == near(r2(features))
    for name, alone, unique in ask(ROWS, "importance", "y", FEATURES, nulls="level")[:, :3].rows():
        assert (alone, unique) == near((r2([name]), r2(FEATURES) - r2(set(FEATURES) - {name})))
    inflation = ask(ROWS, "vif", FEATURES, nulls="level")
    assert inflation["df"].to_list() == [2, 4, 2, 1]
    assert inflation["vif"][3] == near(FILLED.regstats.vif(ALL)["vif"][-1])


def test_a_first_gap_in_a_held_out_fold_gets_the_mean_effect(ask):
    rows = mixed(30, gaps=0).with_columns(pl.when(ROW > 0).then("x0"), fold=ROW % 3)
    scored = pl.concat(
        test.with_columns(
            rows.filter(pl.col("fold") != fold).regstats.fit("y", "x0", nulls="level").predict()
        )
        for (fold,), test in rows.group_by("fold")
    )
    wanted = scored.select(pl.col("y").regstats.r2_score("prediction")).item()
    assert ask(rows, "cv_r2", "y", "x0", folds="fold", nulls="level").item() == near(wanted)


def test_only_fits_offer_it(ask):
    with pytest.warns(RowLossWarning, match="nulls='level'"):
        ask(ROWS, "r2", "y", NUMBERS)
    for call in ("pearson", "partial_corr", "moments"):
        with pytest.raises(ValueError, match="`nulls` must be one of"):
            getattr(ROWS.regstats, call)(nulls="level")
    with pytest.raises(ValueError, match="kernel='expr' takes no nulls='level'"):
        ask(ROWS, "r2", "y", NUMBERS, nulls="level", kernel="expr")


def test_a_filled_integer_subtracts_exactly_from_one_that_is_cut_into_limbs():
    filled = anchor.moved(np.array([-5.0, 0]), np.array(1 / 3))
    plain, cut = np.array([-7.0, 0]), np.array([2.0**43 - 7, -(2.0**43)])
    assert anchor.difference(filled, cut) == anchor.difference(filled, plain)


def test_a_long_integer_beside_a_small_float_changes_nothing():
    rows = ROWS.with_columns(pl.col("x0") * 1e-7 * (ROW % 4 == 0), x2=ROW.cast(pl.Int64) % 11)
    options = {"features": ["x0", "x2"], "nulls": "level"}
    both = rows, rows.cast({"x2": pl.Float64})
    for method in ("coefficients", "cv_r2", "importance"):
        assert_same(*(getattr(f.regstats, method)("y", **options) for f in both))
    assert_same(*(f.select(f.regstats.fit("y", **options).predict()) for f in both))
