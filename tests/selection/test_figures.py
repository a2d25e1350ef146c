"""The figures of `select_features` are the table's own, whatever its values and its levels."""

from datetime import datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from exact import assert_same
from samples import seeds, verdicts

from polars_regstats import DataError

N = 2000


@pytest.fixture
def random():
    return np.random.default_rng(0)


def names(codes):
    return "k" + pl.Series(codes).cast(pl.String) + " x"


@pytest.mark.parametrize("seed", seeds(6, 40))
def test_the_figures_of_lines_and_levels_are_those_of_screen_and_adj_r2(seed):
    random, n = np.random.default_rng(seed), 4000
    a, b, c, error = random.normal(size=(4, n)) + random.normal(size=n) / 2
    few, many, more = random.integers(9, size=n), *random.zipf([[1.4], [1.2]], (2, n)) % 300
    effects = random.normal(size=(3, 300))
    y = a + b / 2 + c / 3 + effects[0, few] + effects[1, many] + effects[2, more] + 2 * error
    frame = pl.DataFrame(
        {
            "a": a * 1e-9 + 1,
            "b": np.where(random.random(n) < 0.1, np.nan, b),
            "c": c > 0,
            "few": names(few).set(pl.Series(few == 0), None),
            "many": names(many),
            "more": names(more),
            "noise": random.exponential(size=n),
            "w": random.uniform(0.2, 2, n),
            "y": [y, np.exp(y / 4), names((y // 4).clip(-1, 1))][seed % 3],
        }
    )
    options = {"weights": "w" if seed % 2 else None}
    found = frame.regstats.select_features("y", pl.exclude("w"), **options)
    alone = dict(frame.regstats.screen("y", nulls="level", **options)["feature", "adj_r2"].rows())
    is_alike = pl.col("shape").is_in(["line", "levels"]) & (
        pl.col("interacts_with").list.len() == 0
    )
    assert found.filter(is_alike).height >= 3
    for feature, r2 in found.filter(is_alike)["feature", "r2_alone"].rows():
        assert r2 == pytest.approx(alone[feature], abs=1e-6)
    first = found.filter((is_alike & pl.col("kept")).cum_min())
    for count in range(1, first.height + 1):
        joint = frame.regstats.adj_r2("y", first["feature"][:count], nulls="level", **options)
        assert first["adj_r2"][count - 1] == pytest.approx(joint.item(), abs=1e-6)
    assert found["r2_gain"][0] == pytest.approx(found["r2_alone"][0], abs=1e-9)


def test_a_flag_that_makes_nearly_all_the_variance_comes_first(random):
    (x, error), flag = random.normal(size=(2, 20_000)), np.arange(20_000) % 667 == 1
    frame = pl.DataFrame({"x": x, "flag": flag, "y": x + 1000 * flag + error})
    found = verdicts(frame)
    for name in ("flag", "x"):
        assert found[name]["kept"]
        assert found[name]["r2_alone"] == pytest.approx(
            frame.regstats.adj_r2("y", name).item(), abs=1e-3
        )
    assert [name for name, row in verdicts(frame, max_features=1).items() if row["kept"]] == [
        "flag"
    ]


def test_a_value_that_much_of_the_target_shares_is_not_clipped(random):
    x, flag = random.uniform(0, 50, N), random.random(N) < 0.3
    y = np.where(flag, 1000, x + random.uniform(0, 50, N))
    assert verdicts({"x": x, "flag": flag, "y": y})["flag"]["r2_alone"] > 0.995


@pytest.mark.parametrize("form", [names, pl.Series])
def test_a_thousand_levels(random, form):
    g = random.integers(0, 1000, 50_000)
    y = random.normal(size=1000)[g] + random.normal(size=len(g)) / 2
    found = verdicts({"g": form(g), "y": y})["g"]
    expected = pl.DataFrame({"g": names(g), "y": y}).regstats.screen("y")["adj_r2"].item()
    assert (found["verdict"], found["r2_alone"]) == ("useful", pytest.approx(expected))
    assert found["reason"] == "it has 1,000 levels, and helps only for those seen here"


def test_a_weak_feature_is_found_beside_a_key_that_explains_nearly_all(random):
    g, (x, error) = random.integers(0, 200, N), random.normal(size=(2, N))
    found = verdicts(
        {"g": names(g), "x": x / 4, "y": 9 * random.normal(size=200)[g] + x / 4 + error}
    )
    assert found["x"]["verdict"] == "useful"


@pytest.mark.parametrize("whole", [False, True])
def test_codes_for_unknown_each_have_their_own_mean(random, whole):
    code = random.choice(4, 20_000, p=[0.85, 0.05, 0.05, 0.05])
    x = np.where(code, 999_996 + code, random.uniform(0, 100, len(code)))
    y = np.array([0, 6, -7, 3])[code] + random.normal(size=len(code))
    found = verdicts({"x": x.round() if whole else x, "y": y})["x"]
    assert (found["verdict"], found["r2_alone"]) == ("useful", pytest.approx(0.82, abs=0.01))


@pytest.mark.parametrize("seed", seeds(3, 20))
def test_both_parts_of_a_ratio_with_wild_values_are_kept(seed):
    random = np.random.default_rng(seed)
    ev, ebitda = random.lognormal(size=1000), 1 + random.normal(size=1000)
    found = verdicts({"ev": ev, "ebitda": ebitda, "y": ev / ebitda})
    assert [row["verdict"] for row in found.values()] == ["useful"] * 2


def leak(kind, random):
    score, label = random.normal(size=N), random.integers(100, size=N)
    return {
        "a logarithm": (score, np.exp(score)),
        "a threshold": (score, score > 1.5),
        "a threshold on text": (-score, np.where(score > 2.5, "yes", "no")),
        "grades": (score, names(np.digitize(score, [-1, 0, 1]) * 7 % 4)),
        "bands": (names((score * 10) // 1), score),
        "renamed classes": (names(label * 7), names(label)),
        "a receipt": (
            pl.Series(np.where(score > 0, np.cumsum(score > 0), np.nan)).fill_nan(None).cast(int),
            score > 0,
        ),
        "a receipt as text": (names(np.arange(N)).set(pl.Series(score < 0), None), score > 0),
    }[kind]


@pytest.mark.parametrize(
    "kind",
    [
        "a logarithm",
        "a threshold",
        "a threshold on text",
        "grades",
        "bands",
        "renamed classes",
        "a receipt",
        "a receipt as text",
    ],
)
def test_a_leak_is_too_good(random, kind):
    x, y = leak(kind, random)
    found = verdicts({"noise": random.normal(size=N), "x": x, "y": y})["x"]
    assert (found["verdict"], found["kept"]) == ("too good", True)
    assert "drop it if" in found["reason"]


def test_years_are_a_measure_but_a_row_counter_is_not(random):
    y = np.arange(120) + 13 * random.normal(size=120)
    assert verdicts({"year": np.arange(1900, 2020), "y": y})["year"]["verdict"] == "useful"
    frame = pl.DataFrame({"row": np.arange(120), "y": y})
    found, r2 = verdicts(frame)["row"], frame.regstats.adj_r2("y").item()
    assert (found["verdict"], found["r2_alone"]) == ("identifier", pytest.approx(r2))
    assert found["reason"].startswith(f"it counts the rows, yet explains {r2:.0%}")
    assert verdicts(frame, keep="row")["row"]["verdict"] == "useful"


@pytest.fixture
def dated(random):
    frame = pl.DataFrame({"at": random.integers(900 * 86_400, size=N), "e": random.normal(size=N)})
    when = pl.lit(datetime(2024, 1, 1)) + pl.duration(seconds="at")
    return frame.select(when=when, y=(when.dt.weekday() > 5) + (when.dt.hour() > 12) + pl.col("e"))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical], ids=str)
@pytest.mark.parametrize(
    "layout",
    ["%d/%m/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %-d, %Y", "%F %T", "%m/%d/%Y %I:%M:%S %p"],
)
def test_dates_as_text_give_the_result_of_the_parsed_column(dated, layout, dtype):
    dated[0, "when"] = None
    written = dated.with_columns(pl.col("when").dt.to_string(layout).fill_null("NA").cast(dtype))
    parsed = dated if "%T" in layout or "%S" in layout else dated.cast({"when": pl.Date})
    found = written.regstats.select_features("y")
    assert_same(found, parsed.regstats.select_features("y"))
    assert found["verdict"].item() == "useful"


@pytest.mark.parametrize(
    ("dates", "cause"),
    [
        (["01/02/2024", "01/03/2024"], "order of day and month"),
        (["2024-01-31"] * 2 + ["2024-02-01", "soon"], "'soon'"),
    ],
)
def test_dates_as_text_that_can_be_read_in_two_ways_or_none_are_refused(dates, cause):
    with pytest.raises(DataError, match=f"'when' holds dates as text.*{cause}"):
        verdicts({"when": dates * 20, "y": np.arange(20 * len(dates))})


def test_whole_numbers_as_text_are_numbers_unless_they_have_leading_zeros(ask, random):
    x = random.integers(10**6, size=12_000)
    frame = pl.DataFrame({"x": x, "y": x / 10**6 + random.normal(size=len(x))})
    as_text = frame.cast({"x": pl.String})
    assert_same(ask(as_text, "select_features", "y"), frame.regstats.select_features("y"))
    assert verdicts(as_text.with_columns(pl.col("x").str.zfill(7)))["x"]["verdict"] == "identifier"


FLAGS = {
    "inf": lambda flag: np.where(flag, np.inf, 0),
    "a long integer": lambda flag: flag - 2**62,
    "a Decimal": lambda flag: [Decimal(10**20 + int(f)) for f in flag],
    "seconds": lambda flag: [f"2024-01-01T10:00:0{f}" for f in flag],
}


@pytest.mark.parametrize("kind", FLAGS)
def test_two_values_are_never_taken_for_one(random, kind):
    flag = random.integers(2, size=N)
    frame = pl.DataFrame({"flag": flag, "y": flag + random.normal(size=N)})
    found = verdicts({"x": FLAGS[kind](flag), "y": frame["y"]})["x"]
    expected = frame.regstats.adj_r2("y").item()
    assert (found["verdict"], found["r2_alone"]) == ("useful", pytest.approx(expected))


@pytest.mark.parametrize("kind", ["a rare class", "counts"])
def test_a_sample_that_favours_rare_values_is_weighted_back(random, kind):
    x = random.normal(size=400_000)
    y = (
        random.poisson(np.exp(x / 2 - 1))
        if kind == "counts"
        else x + 2 * random.normal(size=len(x)) > 6.5
    )
    frame = {"x": x, "y": y}
    sampled, whole = (verdicts(frame, max_rows=rows)["x"]["r2_alone"] for rows in (40_000, None))
    assert sampled == pytest.approx(whole, rel=0.15)


@pytest.mark.slow
def test_millions_of_rows_of_levels_need_no_sample(random):
    codes = random.integers(60, size=(5, 4_300_000))
    columns = {
        f"x{i}": names(np.arange(60)).cast(pl.Categorical).gather(c) for i, c in enumerate(codes)
    }
    found = verdicts(
        columns | {"y": codes[0] % 2 + random.normal(size=codes.shape[1])}, max_rows=None
    )
    assert found["x0"]["r2_alone"] == pytest.approx(0.2, abs=0.002)


def test_levels_of_one_row_count_in_the_figures(random):
    code = random.integers(2000, size=N)
    frame = pl.DataFrame(
        {"a": names(code), "y": random.normal(size=2000)[code] + random.normal(size=N) / 2}
    )
    assert verdicts(frame)["a"]["r2_alone"] == pytest.approx(frame.regstats.adj_r2("y", "a").item())


def test_a_counter_with_a_curved_trend_says_so(random):
    t = np.arange(300)
    assert (
        "counts the rows"
        in verdicts({"t": t, "y": ((t - 150) / 60) ** 2 + random.normal(size=300)})["t"]["reason"]
    )
