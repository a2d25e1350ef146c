"""`select_features` on tables whose answer was planted."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from reference import DATA
from samples import seeds, verdicts

N = 3000


def table(random, rows=N, noise=6, **columns):
    return pl.DataFrame({f"n{i}": random.normal(size=rows) for i in range(noise)} | columns)


def useful(frame, **options):
    found = verdicts(frame, **options)
    return {name: row["shape"] for name, row in found.items() if row["verdict"] == "useful"}


def assert_found(names, planted):
    """By design, one search in twenty also calls a column of noise useful."""
    assert names >= planted
    assert len(names - planted) <= 1


@pytest.fixture(params=seeds(1, 3))
def random(request):
    return np.random.default_rng(request.param)


def test_a_line_a_bowl_and_levels(random):
    a, b, error = random.normal(size=(3, N))
    code, kind = random.integers(12, size=(2, N))
    y = a + b**2 + code % 2 + (kind == 4) + error
    frame = table(random, a=a, b=b, code=code, kind="k" + pl.Series(kind).cast(pl.String), y=y)
    assert useful(frame) == {"a": "line", "b": "curve", "code": "levels", "kind": "levels"}


@pytest.mark.parametrize(
    ("value", "count"), [(999_999.0, 1), (-9999.0, 150), (1e300, 3), (np.inf, 2)]
)
@pytest.mark.parametrize("rows", [200, N])
def test_a_sentinel_hides_nothing(random, value, count, rows):
    x, error = random.normal(size=(2, rows))
    y = x + error / 2
    x[: max(1, count * rows // N)] = value
    found = verdicts(table(random, rows, x=x, y=y))["x"]
    assert found["kept"]
    assert found["r2_alone"] > 0.6


def test_a_sentinel_in_the_target_hides_nothing(random):
    x, error = random.normal(size=(2, N))
    assert useful(table(random, x=x, y=np.r_[1e9, (x + error)[1:]])).keys() == {"x"}


@pytest.mark.parametrize("kind", ["null", "NaN", "text"])
def test_telling_gaps(random, kind):
    lacks, (x, error) = random.random(N) < 0.2, random.normal(size=(2, N))
    values = pl.Series(np.where(lacks, np.nan, x), nan_to_null=kind != "NaN")
    values = (values > 0).cast(pl.String) + "!" if kind == "text" else values
    frame = table(random, x=values, y=lacks + error)
    assert useful(frame) == {"x": "gaps"}
    assert verdicts(frame)["x"]["n"] == N


@pytest.mark.parametrize(
    ("start", "as_text"),
    [
        (date(2020, 1, 1), None),
        (datetime(2020, 1, 1), None),
        (date(2020, 1, 1), "%F"),
        (datetime(2020, 1, 1), "%F %T%.3f"),
        (datetime(2020, 1, 1), "%FT%T+02:00"),
    ],
    ids=str,
)
def test_weekends_in_a_date(random, start, as_text):
    frame = table(random, days=random.integers(900, size=N), error=random.normal(size=N))
    frame = frame.with_columns(when=pl.lit(start) + pl.duration(days="days"))
    frame = frame.with_columns(y=(pl.col("when").dt.weekday() > 5) + pl.col("error"))
    if as_text:
        frame = frame.with_columns(pl.col("when").dt.to_string(as_text))
    assert useful(frame.drop("days", "error")) == {"when": "levels"}


@pytest.mark.parametrize("pattern", ["2020-01-01 order {}", "{}-13-13"])
def test_text_that_only_begins_like_a_date_is_an_identifier(random, pattern):
    frame = table(random, y=random.normal(size=N))
    frame = frame.with_columns(code=pl.format(pattern, pl.row_index() + 1000))
    assert verdicts(frame)["code"]["verdict"] == "identifier"


@pytest.mark.parametrize("kind", ["product", "exclusive or", "classes"])
@pytest.mark.parametrize("rows", [600, N])
def test_a_pair_that_matters_only_together(random, kind, rows):
    a, b, error = random.normal(size=(3, rows))
    a, b = (a > 0, b > 0) if kind == "exclusive or" else (a, b)
    y = (a ^ b if kind == "exclusive or" else a * b) + error / 2
    y = np.where(y > 0, "yes", "no") if kind == "classes" else y
    found = verdicts(table(random, rows, noise=18, a=a, b=b, y=y))
    assert_found({name for name, row in found.items() if row["verdict"] == "useful"}, {"a", "b"})
    assert (found["a"]["interacts_with"], found["b"]["interacts_with"]) == (["b"], ["a"])
    assert found["b"]["shape"] == "interaction"
    assert found["a"]["r2_gain"] + found["b"]["r2_gain"] > 0.2


@pytest.mark.parametrize("power", [1, 2])
def test_one_of_two_near_copies_is_redundant(random, power):
    x, z, blur, error = random.normal(size=(4, N))
    found = verdicts(table(random, x=x, copy=x + blur / 50, z=z, y=x**power + z + error))
    first, second = sorted(["x", "copy"], key=lambda name: not found[name]["kept"])
    assert found[first]["verdict"] == "useful"
    assert (found[second]["verdict"], found[second]["duplicate_of"]) == ("redundant", first)


def test_noise_is_no_copy_of_a_feature_whose_gaps_it_shares():
    x, noise, error = np.random.default_rng(0).normal(size=(3, 1000))
    y = x + error
    x[:2] = noise[:2] = np.nan
    y[:2] = 0
    found = pl.DataFrame({"x": x, "noise": noise, "y": y}).regstats.select_features("y")
    assert found.select("feature", "verdict").rows() == [("x", "useful"), ("noise", "no signal")]


def test_the_difference_of_two_near_copies_is_found(random):
    x, gap, error = random.normal(size=(3, N))
    assert set(useful(table(random, x=x, later=x + gap / 30, y=x + gap + error))) == {"x", "later"}


def test_a_leak_is_named_and_hides_no_other_feature(random):
    x, error = random.normal(size=(2, N))
    found = verdicts(table(random, x=x, leak=3 * (x + error) + 7, y=x + error))
    assert [row["verdict"] for row in found.values()][:2] == ["too good", "useful"]
    assert (found["leak"]["kept"], found["leak"]["adj_r2"]) == (True, None)
    assert found["x"]["adj_r2"] == pytest.approx(0.5, abs=0.05)


def test_columns_that_cannot_help_say_why(random):
    x, error = random.normal(size=(2, N))
    frame = table(random, noise=0, x=x, y=x + error).sort("y").with_row_index("row")
    frame = frame.with_columns(
        name=pl.format("user {}x", "row"),
        shuffled=pl.col("row").shuffle(0) + 10**9,
        one=1.5,
        word=pl.lit("a"),
        empty=None,
        gaps=pl.lit(None, pl.Date),
        lists=pl.concat_list("x"),
        raw=pl.lit(b"a"),
    )
    assert {name: row["verdict"] for name, row in verdicts(frame).items()} == {
        "x": "useful",
        **dict.fromkeys(["row", "name", "shuffled"], "identifier"),
        **dict.fromkeys(["one", "word", "empty", "gaps"], "constant"),
        **dict.fromkeys(["lists", "raw"], "unsupported"),
    }


def test_integer_labels_whose_order_means_nothing(random):
    label, (a, b) = random.integers(3, size=N), random.normal(size=(2, N))
    frame = table(random, middle=a + (label == 1), last=b + (label == 2), y=label)
    assert set(useful(frame)) == {"middle", "last"}


def test_counts_with_a_weak_trend(random):
    a, b = random.normal(size=(2, N))
    assert set(useful(table(random, a=a, b=b, y=random.poisson(np.exp(2 + a / 4 + b / 25))))) == {
        "a",
        "b",
    }


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Int8, pl.Categorical], ids=str)
def test_a_class_of_a_hundred_rows_in_a_million(ask, dtype):
    random = np.random.default_rng(0)
    is_rare = np.arange(10**6) % 10_000 == 77
    y = pl.Series(is_rare).cast(pl.String if dtype == pl.Categorical else dtype).cast(dtype)
    frame = table(random, 10**6, noise=2, x=random.normal(size=10**6) + 1.5 * is_rare, y=y)
    found = ask(frame, "select_features", "y").filter("kept")
    assert found.select("feature", "n").rows() == [("x", 100_000)]


def test_many_rare_levels_are_merged(random):
    code = random.zipf(1.3, size=20_000)
    y = (code % 2) + random.normal(size=len(code))
    frame = table(random, len(code), town="town " + pl.Series(code).cast(pl.String), y=y)
    assert frame["town"].n_unique() > 2000
    assert useful(frame) == {"town": "levels"}


@pytest.mark.parametrize(("rows", "columns"), [(80, 700), (1000, 400)])
def test_a_table_too_wide_to_hold_at_once(random, rows, columns):
    a, b, error = random.normal(size=(3, rows))
    frame = table(random, rows, noise=columns, a=a, b=b, y=4 * a + b + error / 2)
    assert set(useful(frame)) == {"a", "b"}  # b shows only against the residuals


@pytest.mark.parametrize("by", ["y", "kind", "label", ["kind", "y"]], ids=str)
def test_sorting_a_table_loses_no_feature(random, by):
    (a, b, error), kind = random.normal(size=(3, N)), random.choice(list("pqrs"), N)
    frame = table(random, a=a, b=b, kind=kind, y=2 * a + b / 3 + 3 * (kind == "q") + error)
    if by == "label":
        frame, by = frame.with_columns(y=pl.format("c{}", pl.col("y") > 1)), "y"
    assert_found(set(useful(frame.sort(by))), {"a", "b", "kind"})


@pytest.mark.reference
def test_the_working_day_matters_to_the_bikeshare_through_the_hour():
    bikes = pl.read_parquet(DATA / "selection" / "bikeshare.parquet").rename({"bikers": "y"})
    found = verdicts(bikes)["workingday"]
    assert (found["verdict"], found["shape"]) == ("useful", "interaction")
    assert "hr" in found["interacts_with"]
