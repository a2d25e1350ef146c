"""The reported hard cases, NIST's sets and generated ones of both kinds, by every route."""

import math

import exact
import generated
import numpy as np
import polars as pl
import pytest
from exact import near, relative
from reference import cases, hard_cases, nist
from samples import in_chunks

from polars_regstats import Moments

pytestmark = pytest.mark.filterwarnings("ignore::polars_regstats.RowLossWarning")

# The expression kernel must answer every case that is not named here.
FAR_OR_EXTREME = {
    "epoch seconds",
    "epoch nanoseconds as integers",
    "values a few ulps apart",
    "huge values",
    "tiny values",
    "an offset of 1e12",
    "integers beside 2**62",
    "units of 1e-170 and 1e160",
    "a sum rounded beside an offset",
    "weights, gaps and an offset",
}
MAY_DECLINE_R = FAR_OR_EXTREME | {
    "outlier in a row that is dropped",
    "a spike in an incomplete row",
}
MAY_DECLINE_FIT = FAR_OR_EXTREME | {
    "a feature is the sum of two others",
    "every dummy present",
    "cubic in the calendar year",
    "Filip",
    "an exact sum",
    "a sum rounded to Float32",
    "nearly equal features",
    "ten powers",
    "Filip-like",
}


def _sharing(reference, others):
    """Make a decorator that runs a test on the cases, from both sources, that suit it."""
    sources = [list(reference), list(others)]
    return lambda suits=lambda _: True: cases(
        "case", *([named for named in source if suits(named[1])] for source in sources)
    )


each_hard_case = _sharing(hard_cases(), generated.hard_cases())
each_set = _sharing(nist(), generated.sets())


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


def assert_right(route, found, case):
    """The expression kernel may decline the cases named for it, but no kernel may be wrong."""
    excuses = [MAY_DECLINE_R] * 2 + [MAY_DECLINE_FIT] * 2
    wanted = [
        None if route.kernel == "expr" and mine is None and case["name"] in excused else theirs
        for mine, theirs, excused in zip(found, expected(case), excuses, strict=True)
    ]
    assert found == near(wanted)


def beside_an_easy_group(frame):
    random = np.random.default_rng(0)
    easy = pl.DataFrame({name: random.integers(0, 100, 40) for name in frame.columns})
    easy = easy.select(
        pl.col(n).cast(pl.String if t == pl.Categorical else t).cast(t)
        for n, t in frame.schema.items()
    )
    both = pl.concat([easy.with_columns(g=1), frame.with_columns(g=0)])
    return both.sample(fraction=1, shuffle=True, seed=0)


@each_hard_case()
def test_alone(each_kernel, case):
    assert_right(each_kernel, answers(each_kernel, case["frame"], case), case)


@each_hard_case(lambda case: case["frame"].height)
def test_grouped(each_kernel, case):
    frame = beside_an_easy_group(case["frame"])
    assert_right(each_kernel, answers(each_kernel, frame, case, group_by="g"), case)
    assert each_kernel(frame, "r2", "y", case["features"], group_by="g")["r2"][1] is not None


@each_hard_case()
def test_padded_to_be_wide(ask, case):
    pads = {f"pad{i}": pl.lit(i / 7) for i in range(45)}
    frame = case["frame"].with_columns(**pads)
    assert answers(ask, frame, case, [*case["features"], *pads]) == near(expected(case))


@each_hard_case()
def test_in_many_batches(each_kernel, case, small_batches):
    frame = in_chunks(case["frame"], 2)
    assert_right(each_kernel, answers(each_kernel, frame, case), case)


@each_hard_case()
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


@each_hard_case(lambda case: case["frame"].height and not case["weights"])
def test_as_the_last_expanding_window(case):
    y, options = pl.col("y").regstats, {"window_size": None, "min_samples": 2}
    result = case["frame"].select(
        r=y.rolling_pearson("x", **options), r2=y.rolling_r2(*case["features"], **options)
    )
    assert list(result.row(-1)) == near(expected(case)[1:3])


@each_hard_case()
def test_as_merged_moments(case):
    frame = case["frame"]
    parts = list(frame.iter_slices(2)) or [frame]
    state = Moments.merge(part.regstats.moments(weights=case["weights"]) for part in parts)
    found = [state.pearson()["y"][0], state.r2("y").item(), state.adj_r2("y").item()]
    listwise = frame.fill_nan(None).drop_nulls()
    r = exact.pearson(listwise, "x", "y", case["weights"])
    assert found == near([r, case["r2"], case["adj_r2"]])


@each_set()
@pytest.mark.parametrize("layout", ["whole", "grouped", "batches"])
def test_nist_r2_and_coefficients(always_right, case, layout, request):
    frame, options = case["frame"], {"intercept": case["intercept"]}
    if layout == "grouped":
        frame, options["group_by"] = beside_an_easy_group(frame), "g"
    if layout == "batches":
        request.getfixturevalue("small_batches")
    truth = case["exact_float64"]
    r2 = always_right(frame, "r2", "y", case["features"], **options)["r2"][0]
    assert r2 == relative(float(truth["r2"]), 1e-9 if case["name"].startswith("Filip") else 1e-10)
    if "coef" in truth:
        found = frame.regstats.coefficients("y", case["features"], **options)["estimate"]
        wanted = list(map(float, truth["coef"]))
        digits = {"Filip": 7, "Filip-like": 6}.get(case["name"], 5)
        assert found[: len(wanted)].to_list() == relative(wanted, 10.0**-digits)


@each_set(lambda case: case["kind"] == "linear")
def test_nist_natively(case):
    options = {"intercept": case["intercept"], "kernel": "expr"}
    r2 = case["frame"].regstats.r2("y", **options).item()
    declined = r2 is None and case["name"] in MAY_DECLINE_FIT
    assert declined or r2 == near(float(case["exact_float64"]["r2"]))


@each_set()
def test_nist_repeated_and_shuffled(ask, case):
    height = case["frame"].height
    rows = np.random.default_rng(0).permutation(300_000 // height * height + height) % height
    r2 = ask(case["frame"][rows], "r2", "y", case["features"], intercept=case["intercept"]).item()
    assert r2 == relative(float(case["exact_float64"]["r2"]), 1e-8)


@each_set(lambda case: case["name"].startswith("Filip"))
def test_filip_keeps_its_digits_in_every_method(case):
    frame, truth = case["frame"], relative(float(case["exact_float64"]["r2"]), 1e-9)
    assert Moments.merge(p.regstats.moments() for p in frame.iter_slices(5)).r2("y").item() == truth
    assert frame.regstats.importance("y")["shapley"].sum() == truth
    for method in ("forward", "backward", "exhaustive"):
        assert frame.regstats.subsets("y", method=method)["r2"][-1] == truth
    assert frame.select(pl.col("y").regstats.r2(case["features"])).item() == truth


@each_set(lambda case: case["name"].startswith("Filip"))
def test_filip_keeps_a_term_whose_residual_is_under_1e_7(ask, case):
    *earlier, last = case["features"]
    left = exact.fit(case["frame"], last, earlier)
    assert math.sqrt(left["sse"] / left["sst"]) < 1e-7
    assert ask(case["frame"], "summary", "y").select("df_model", "aliased").row(0) == (10, [])
