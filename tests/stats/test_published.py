"""Published answers, for data that a formula or a few lines define.

The certified values, and the data behind them, are from NIST's Statistical Reference Datasets
(public domain). The quartet is from Anscombe 1973, and its R² from R 4.5.3's `lm`.
"""

import numpy as np
import polars as pl
import pytest
from exact import near, relative
from generated import powers

LONGLEY = pl.DataFrame(
    [
        (60323, 83.0, 234289, 2356, 1590, 107608, 1947),
        (61122, 88.5, 259426, 2325, 1456, 108632, 1948),
        (60171, 88.2, 258054, 3682, 1616, 109773, 1949),
        (61187, 89.5, 284599, 3351, 1650, 110929, 1950),
        (63221, 96.2, 328975, 2099, 3099, 112075, 1951),
        (63639, 98.1, 346999, 1932, 3594, 113270, 1952),
        (64989, 99.0, 365385, 1870, 3547, 115094, 1953),
        (63761, 100.0, 363112, 3578, 3350, 116219, 1954),
        (66019, 101.2, 397469, 2904, 3048, 117388, 1955),
        (67857, 104.6, 419180, 2822, 2857, 118734, 1956),
        (68169, 108.4, 442769, 2936, 2798, 120445, 1957),
        (66513, 110.8, 444546, 4681, 2637, 121950, 1958),
        (68655, 112.6, 482704, 3813, 2552, 123366, 1959),
        (69564, 114.2, 502601, 3931, 2514, 125368, 1960),
        (69331, 115.7, 518173, 4806, 2572, 127852, 1961),
        (70551, 116.9, 554894, 4007, 2827, 130081, 1962),
    ],
    schema=["y", "deflator", "gnp", "unemployed", "armed_forces", "population", "year"],
    orient="row",
)

CERTIFIED = {
    "NoInt1": (
        pl.DataFrame({"x": range(60, 71), "y": range(130, 141)}),
        False,
        {"r2": 0.999365492298663, "sigma": 3.56753034006338, "f": 15750.25, "df_resid": 10},
        [(2.07438016528926, 0.0165289256198347)],
    ),
    "NoInt2": (
        pl.DataFrame({"x": [4, 5, 6], "y": [3, 4, 4]}),
        False,
        {
            "r2": 0.993348115299335,
            "sigma": 0.369274472937998,
            "f": 298.6666666666667,
            "df_resid": 2,
        },
        [(0.727272727272727, 0.0420827318078432)],
    ),
    "Longley": (
        LONGLEY,
        True,
        {"r2": 0.995479004577296, "sigma": 304.854073561965, "f": 330.285339234588, "df_resid": 9},
        [
            (-3482258.63459582, 890420.383607373),
            (15.0618722713733, 84.9149257747669),
            (-0.0358191792925910, 0.0334910077722432),
            (-2.02022980381683, 0.488399681651699),
            (-1.03322686717359, 0.214274163161675),
            (-0.0511041056535807, 0.226073200069370),
            (1829.15146461355, 455.478499142212),
        ],
    ),
}

QUARTET = {
    "I": [8.04, 6.95, 7.58, 8.81, 8.33, 9.96, 7.24, 4.26, 10.84, 4.82, 5.68],
    "II": [9.14, 8.14, 8.74, 8.77, 9.26, 8.1, 6.13, 3.1, 9.13, 7.26, 4.74],
    "III": [7.46, 6.77, 12.74, 7.11, 7.81, 8.84, 6.08, 5.39, 8.15, 6.42, 5.73],
    "IV": [6.58, 5.76, 7.71, 8.84, 8.47, 7.04, 5.25, 12.5, 5.56, 7.91, 6.89],
}


@pytest.mark.parametrize("name", CERTIFIED)
def test_a_regression_has_its_certified_values(ask, name):
    frame, intercept, summary, terms = CERTIFIED[name]
    found = ask(frame, "summary", "y", intercept=intercept).select(*summary)
    assert found.row(0, named=True) == relative(summary, 1e-11)
    found = ask(frame, "coefficients", "y", intercept=intercept).select("estimate", "std_error")
    assert found.rows() == relative(terms, 1e-10)


@pytest.mark.parametrize("name", CERTIFIED)
def test_each_kernel_gives_the_certified_r2(each_kernel, name):
    frame, intercept, summary, _ = CERTIFIED[name]
    assert each_kernel(frame, "r2", "y", intercept=intercept).item() == near(summary["r2"])


@pytest.mark.parametrize(
    ("base", "ssr"), [(1, 18814317208116.7), (10, 6602.91858365167)], ids=["Wampler1", "Wampler2"]
)
def test_an_exact_quintic_gives_back_its_coefficients(ask, base, ssr):
    y = [sum(x**k * base ** (5 - k) for k in range(6)) / base**5 for x in range(21)]
    frame = powers(np.arange(21.0), 5).with_columns(y=pl.Series(y))
    found = ask(frame, "summary", "y").select("r2", "ssr", "df_model").row(0)
    assert found == relative((1, ssr, 5), 1e-13)
    estimates = ask(frame, "coefficients", "y")["estimate"].to_list()
    assert estimates == relative([base**-k for k in range(6)], 1e-8)


# Rounding the data to Float64 leaves about 10 digits of SmLs04, and 4 of SmLs07.
@pytest.mark.parametrize(
    ("offset", "tolerance"),
    [(1, 1e-13), (10**6, 1e-9), (10**12, 1e-3)],
    ids=["SmLs01", "SmLs04", "SmLs07"],
)
def test_an_analysis_of_variance_has_its_certified_values(ask, offset, tolerance):
    rows = [
        (f"level {level}", (10 * offset + tenths + step) / 10)
        for level, tenths in enumerate([4, *[3, 5] * 4])
        for step in [0, *[-1, 1] * 10]
    ]
    frame = pl.DataFrame(rows, schema=["group", "y"], orient="row")
    certified = {"r2": 0.482758620689655, "ssr": 1.68, "sse": 1.8, "sigma": 0.1, "f": 21}
    found = ask(frame, "summary", "y", "group")
    assert found.select(*certified).row(0, named=True) == relative(certified, tolerance)
    assert found.select("df_model", "df_resid").row(0) == (8, 180)


def test_anscombes_four_sets_have_nearly_one_fit(each_kernel):
    x = [10, 8, 13, 9, 11, 14, 6, 4, 12, 7, 5] * 3 + [8] * 7 + [19] + [8] * 3
    frame = pl.DataFrame(QUARTET).unpivot(variable_name="set", value_name="y")
    frame = frame.with_columns(x=pl.Series(x))
    r2 = [0.66654245950877489, 0.66624203372748425, 0.66632404106655907, 0.66670725689846533]
    assert each_kernel(frame, "r2", "y", group_by="set")["r2"].to_list() == near(r2, 1e-13)
    r = each_kernel(frame, "pearson", target="y", group_by="set")["y"]
    assert r.to_list() == near(np.sqrt(r2), 1e-13)
    lines = frame.regstats.coefficients("y", group_by="set")["estimate"]
    assert lines.to_list() == near([3, 0.5] * 4, 0.005)
