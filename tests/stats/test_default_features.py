"""By default a search takes categorical columns and keeps every row, but leaves an ID out."""

import numpy as np
import polars as pl
import pytest
from exact import assert_same
from reference import DATA
from samples import FEATURES, in_chunks, linear, mixed

from polars_regstats import DataError, LimitError
from polars_regstats.scan import passes

ROW = pl.row_index()
both_methods = pytest.mark.parametrize("method", ["subsets", "importance"])


def test_a_categorical_column_is_chosen(ask):
    random = np.random.default_rng(0)
    g, noise = random.choice(list("abc"), 500), random.normal(size=(2, 500))
    frame = pl.DataFrame({"g": g, "x": noise[0], "y": 5 * (g == "a") + noise[1]})
    assert ask(frame, "subsets", "y").filter("chosen")["features"].to_list() == [["g"]]
    assert ask(frame, "importance", "y")["feature"][0] == "g"


@both_methods
def test_the_defaults_are_levels_codes_and_gaps(ask, method):
    frame = mixed(gaps=0.2).select(*FEATURES, "y", code=pl.format("{}", "g"))
    named = frame.cast({"code": pl.Categorical})
    expected = ask(named, method, "y", [*FEATURES, "code"], nulls="level")
    assert_same(ask(frame.with_columns(day=ROW.cast(pl.Date)), method, "y"), expected)
    assert_same(ask(frame, method, "y", pl.all()), expected)


@both_methods
@pytest.mark.parametrize("features", [None, pl.all()], ids=["default", "selector"])
@pytest.mark.parametrize(("rows", "levels"), [(300, 290), (9000, 3000)])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_an_id_is_left_out_with_a_warning(ask, method, features, rows, levels, dtype):
    frame = linear(rows, 2)
    ids = pl.when(ROW > 3).then(pl.format("u{}", ROW % levels)).cast(dtype)
    with pytest.warns(UserWarning, match="nearly one for each row: 'id'"):
        found = ask(in_chunks(frame.select(ids.alias("id"), pl.all()), 70), method, "y", features)
    assert_same(found, ask(frame, method, "y"))


def test_an_id_that_shows_only_late_in_a_stream_is_left_out(monkeypatch, small_batches):
    small_batches(3000)
    monkeypatch.setattr(passes, "_FIRST_LOOK", 0)
    frame = linear(9000, 2)
    rows = frame.with_columns(id=pl.format("u{}", pl.when(ROW > 6000).then(ROW).otherwise(ROW % 3)))
    source = pl.scan_arrow_c_stream(rows.to_arrow().to_reader(1500))
    with pytest.warns(UserWarning, match="'id'"):
        found = source.regstats.importance("y", pl.all()).collect()
    assert_same(found, frame.regstats.importance("y"))


@pytest.mark.parametrize("named", ["id", pl.col("id"), pl.col("x0", "id")], ids=str)
def test_an_id_that_is_named_in_full_is_taken_or_refused(ask, named):
    frame = linear(3000, 1).with_columns(id=pl.format("u{}", ROW))
    assert "id" in ask(frame[:40], "importance", "y", named)["feature"]
    assert ask(frame[:40], "subsets", "y", keep=named)["r2"][0] == 1
    with pytest.raises(LimitError, match="feature 'id' has 3,000 levels"):
        ask(frame, "subsets", "y", named)


def test_numbers_read_as_text_are_not_taken_for_an_id(ask):
    frame = linear(50, 2).with_columns(pl.format("{}", "x0").replace("0", "NA"))
    with pytest.raises(DataError, match="'x0' is String, but most of its values are numbers"):
        ask(frame, "subsets", "y", pl.all())


@pytest.mark.reference
def test_a_search_among_the_loans_uses_all_of_them(ask):
    loans = pl.read_parquet(DATA / "selection" / "loans.parquet")
    with pytest.warns(UserWarning, match="'emp_title'"):
        best = ask(loans, "subsets", "interest_rate").filter("chosen").row(0, named=True)
    assert best["n"] == 10_000
    assert {"term", "verified_income"} < set(best["features"])
