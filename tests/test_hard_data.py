"""The reported hard cases and NIST's sets, by every route."""

import numpy as np
import polars as pl
import pytest
from exact import near, relative
from reference import cases, hard_cases, nist
from samples import in_chunks

from polars_regstats import Moments


def answers(ask, frame, case, features=None, **options):
    options["weights"] = case["weights"]
    features = features or case["features"]
    return [
        ask(frame, "pearson", features, target="y", **options)["y"][0],
        ask(frame, "pearson", [*features, "y"], **options)["y"][0],
        ask(frame, "r2", "y", features, **options)["r2"][0],
        ask(frame, "adj_r2", "y", features, **options)["adj_r2"][0],
    ]


def expected(case):
    return [case["pearson_x_y"], case["pearson_x_y"], case["r2"], case["adj_r2"]]


def assert_right(route, found, wanted, tolerance=1e-9):
    """The expression kernel may decline, but no kernel may be wrong."""
    if route.kernel == "expr":
        wanted = [
            None if mine is None else theirs for mine, theirs in zip(found, wanted, strict=True)
        ]
    assert found == near(wanted, tolerance)


def beside_an_easy_group(frame):
    random = np.random.default_rng(0)
    easy = pl.DataFrame({name: random.integers(0, 100, 40) for name in frame.columns})
    easy = easy.select(
        pl.col(n).cast(pl.String if t == pl.Categorical else t).cast(t)
        for n, t in frame.schema.items()
    )
    both = pl.concat([easy.with_columns(g=1), frame.with_columns(g=0)])
    return both.sample(fraction=1, shuffle=True, seed=0)


@cases("case", hard_cases())
def test_alone(each_kernel, case):
    assert_right(each_kernel, answers(each_kernel, case["frame"], case), expected(case))


@cases("case", (c for c in hard_cases() if c[1]["frame"].height))
def test_grouped(each_kernel, case):
    frame = beside_an_easy_group(case["frame"])
    assert_right(each_kernel, answers(each_kernel, frame, case, group_by="g"), expected(case))
    assert each_kernel(frame, "r2", "y", case["features"], group_by="g")["r2"][1] is not None


@cases("case", hard_cases())
def test_padded_to_be_wide(ask, case):
    pads = {f"pad{i}": pl.lit(i / 7) for i in range(45)}
    frame = case["frame"].with_columns(**pads)
    assert answers(ask, frame, case, [*case["features"], *pads]) == near(expected(case))


@cases("case", hard_cases())
def test_in_many_batches(each_kernel, case, small_batches):
    frame = in_chunks(case["frame"], 2)
    assert_right(each_kernel, answers(each_kernel, frame, case), expected(case))


@cases("case", hard_cases())
@pytest.mark.parametrize("grouped", [False, True])
def test_as_expressions(case, grouped):
    y, options = pl.col("y").regstats, {"weights": case["weights"]}
    exprs = {
        "r": y.pearson("x", **options),
        "r2": y.r2(*case["features"], **options),
        "adj_r2": y.adj_r2(*case["features"], **options),
    }
    if grouped and case["frame"].height:
        result = beside_an_easy_group(case["frame"]).group_by("g").agg(**exprs).sort("g").drop("g")
    else:
        result = case["frame"].select(**exprs)
    assert list(result.row(0)) == near(expected(case)[1:])


@cases("case", (c for c in hard_cases() if c[1]["frame"].height and not c[1]["weights"]))
def test_as_the_last_expanding_window(case):
    y, options = pl.col("y").regstats, {"window_size": None, "min_samples": 2}
    result = case["frame"].select(
        r=y.rolling_pearson("x", **options), r2=y.rolling_r2(*case["features"], **options)
    )
    assert list(result.row(-1)) == near(expected(case)[1:3])


@cases("case", hard_cases())
def test_as_merged_moments(case):
    frame = case["frame"]
    parts = list(frame.iter_slices(2)) or [frame]
    state = Moments.merge(part.regstats.moments(weights=case["weights"]) for part in parts)
    found = [state.pearson()["y"][0], state.r2("y").item(), state.adj_r2("y").item()]
    assert found == near(expected(case)[1:])


@cases("case", nist())
@pytest.mark.parametrize("layout", ["whole", "grouped", "batches"])
def test_nist_r2_and_coefficients(always_right, case, layout, request):
    frame, options = case["frame"], {"intercept": case["intercept"]}
    if layout == "grouped":
        frame, options["group_by"] = beside_an_easy_group(frame), "g"
    if layout == "batches":
        request.getfixturevalue("small_batches")
    truth = case["exact_float64"]
    r2 = always_right(frame, "r2", "y", case["features"], **options)["r2"][0]
    assert r2 == relative(float(truth["r2"]), 1e-10)
    if "coef" in truth:
        found = frame.regstats.coefficients("y", case["features"], **options)["estimate"]
        wanted = list(map(float, truth["coef"]))
        digits = 7 if case["name"] == "Filip" else 5
        assert found[: len(wanted)].to_list() == relative(wanted, 10.0**-digits)


@cases("case", (c for c in nist() if c[1]["kind"] == "linear"))
def test_nist_natively(case):
    options = {"intercept": case["intercept"], "kernel": "expr"}
    r2 = case["frame"].regstats.r2("y", **options).item()
    assert r2 is None or r2 == near(float(case["exact_float64"]["r2"]))


@cases("case", nist())
def test_nist_repeated_and_shuffled(ask, case):
    height = case["frame"].height
    rows = np.random.default_rng(0).permutation(300_000 // height * height + height) % height
    r2 = ask(case["frame"][rows], "r2", "y", case["features"], intercept=case["intercept"]).item()
    assert r2 == relative(float(case["exact_float64"]["r2"]), 1e-8)


@cases("case", (c for c in nist() if c[0] == "Filip"))
def test_filip_keeps_its_digits_in_every_method(case):
    frame, truth = case["frame"], relative(float(case["exact_float64"]["r2"]), 1e-10)
    assert Moments.merge(p.regstats.moments() for p in frame.iter_slices(5)).r2("y").item() == truth
    assert frame.regstats.importance("y")["shapley"].sum() == truth
    for method in ("forward", "backward", "exhaustive"):
        assert frame.regstats.subsets("y", method=method)["r2"][-1] == truth
    assert frame.select(pl.col("y").regstats.r2(case["features"])).item() == truth
