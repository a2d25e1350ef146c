"""Ordinary tables, with integers, gaps, levels, weights and groups, against exact arithmetic."""

import math
from itertools import product

import exact
import numpy as np
import polars as pl
import pytest
from exact import cells, near, relative
from scipy import stats

pytestmark = pytest.mark.filterwarnings("ignore::polars_regstats.RowLossWarning")

NUMBERS = ["rooms", "area", "year", "garden"]
FEATURES = ["rooms", "street", "area", "heating", "year", "garden"]


def houses(rows=150):
    """Gaps are null in `rooms`, `street` and `y`, and NaN in `area`; one town lacks a street."""
    random = np.random.default_rng(0)
    rooms, street, town = (
        random.integers(low, high, rows) for low, high in ((1, 8), (0, 4), (0, 3))
    )
    street[(town == 1) & (street == 0)] = 2
    area = np.round(18 * rooms + random.uniform(0, 60, rows), 1)
    frame = pl.DataFrame(
        {
            "rooms": pl.Series(rooms, dtype=pl.UInt8),
            "street": np.array(["Oak", "elm", "ash", "yew"])[street],
            "area": area,
            "heating": pl.Series(random.choice(["oil", "gas"], rows), dtype=pl.Categorical),
            "year": random.integers(1900, 2020, rows) + 3 * street,
            "garden": random.random(rows) < 0.4,
            "y": (900 * area + 8000 * street + random.normal(5e4, 3e4, rows)).astype(int),
            "w": random.choice([0, 0.25, 1, 1, 1, 2, 3, 7, 0.1], rows),
            "town": town,
        }
    )
    return frame.with_columns(
        pl.when(pl.Series(random.random(rows) > 0.05)).then(name).otherwise(gap)
        for name, gap in {
            "rooms": None,
            "street": None,
            "area": math.nan,
            "y": None,
            "w": None,
        }.items()
    )


HOUSES = houses()


@pytest.fixture(params=[None, "w"], ids=["unweighted", "weighted"])
def weights(request):
    return request.param


@pytest.fixture(params=[None, "town"], ids=["whole", "grouped"])
def by_group(request, weights):
    """Ask a question; give the rows of each group, and its part of the answer."""

    def answer(route, method, *args, **options):
        result = route(HOUSES, method, *args, weights=weights, group_by=request.param, **options)
        if not request.param:
            return [(HOUSES, result)]
        parts = (frame.partition_by("town") for frame in (HOUSES.sort("town"), result))
        return list(zip(*parts, strict=True))

    return answer


each_model = pytest.mark.parametrize(
    ("features", "intercept"),
    [
        pytest.param(NUMBERS, True, id="numbers"),
        pytest.param(FEATURES, True, id="levels"),
        pytest.param(NUMBERS, False, id="numbers, no intercept"),
        pytest.param(FEATURES, False, id="levels, no intercept"),
    ],
)


@each_model
def test_the_summary_equals_exact_arithmetic(ask, by_group, weights, features, intercept):
    for rows, found in by_group(ask, "summary", "y", features, intercept=intercept):
        fit = exact.fit(rows, "y", features, weights, intercept)
        n, p, df, sst, sse = (fit[name] for name in ("n", "rank", "df_resid", "sst", "sse"))
        f = float((sst - sse) / p / (sse / df))
        w = exact.counted(rows, [*features, "y"], weights)[-1]
        deviance = n * (math.log(2 * math.pi * sse / n) + 1) - sum(map(math.log, w))
        expected = {
            **{name: fit[name] for name in ("n", "r2", "adj_r2", "sst", "sse", "df_resid")},
            "n_dropped": rows.height - n,
            "ssr": sst - sse,
            "sigma": math.sqrt(sse / df),
            "df_model": p,
            "f": f,
            "p_value": stats.f.sf(f, p, df),
            "aic": deviance + 2 * (p + intercept + 1),
            "bic": deviance + math.log(n) * (p + intercept + 1),
            "features": features,
            "aliased": [],
            "status": "ok",
        }
        assert found.select(*expected).row(0, named=True) == relative(expected)


@each_model
def test_coefficients_equal_exact_arithmetic(ask, by_group, weights, features, intercept):
    options = {"intercept": intercept, "confidence": 0.9}
    for rows, found in by_group(ask, "coefficients", "y", features, **options):
        fit = exact.fit(rows, "y", features, weights, intercept)
        df, expected = fit["df_resid"], []
        for term, (estimate, variance) in fit["terms"].items():
            error = math.sqrt(variance * fit["sse"] / df)
            t, interval = estimate / error, stats.t.interval(0.9, df, float(estimate), error)
            expected.append((term, estimate, error, t, 2 * stats.t.sf(abs(t), df), *interval))
        columns = ["term", "estimate", "std_error", "t", "p_value", "ci_low", "ci_high"]
        assert found.select(columns).rows() == relative(expected)


@pytest.mark.parametrize("intercept", [True, False])
def test_each_kernel_gives_the_exact_r2(each_kernel, by_group, weights, intercept):
    for method in ("r2", "adj_r2"):
        for rows, found in by_group(each_kernel, method, "y", NUMBERS, intercept=intercept):
            truth = exact.fit(rows, "y", NUMBERS, weights, intercept)
            assert found[method].item() == near(truth[method])


@pytest.mark.parametrize("nulls", ["pairwise", "listwise"])
def test_each_kernel_gives_the_exact_matrices(each_kernel, by_group, weights, nulls):
    names = ["rooms", "area", "y"]
    for method in ("pearson", "cov"):
        for rows, found in by_group(each_kernel, method, names, nulls=nulls):
            used = rows.fill_nan(None).drop_nulls(names) if nulls == "listwise" else rows
            truth = getattr(exact, method)
            assert cells(found) == relative(
                [truth(used, a, b, weights) for a, b in product(names, names)]
            )


@pytest.mark.parametrize("features", [NUMBERS, FEATURES], ids=["numbers", "levels"])
def test_vif_equals_exact_arithmetic(ask, by_group, weights, features):
    for rows, found in by_group(ask, "vif", features):
        assert dict(found.select("feature", "vif").rows()) == relative(
            exact.vif(rows, features, weights)
        )


def test_partial_correlations_equal_exact_arithmetic(ask, by_group, weights):
    for rows, found in by_group(ask, "partial_corr", NUMBERS):
        assert cells(found) == near(
            [exact.partial_corr(rows, a, b, NUMBERS, weights) for a, b in product(NUMBERS, NUMBERS)]
        )


def test_a_target_is_partially_correlated_given_the_other_columns(ask, by_group, weights):
    for rows, found in by_group(ask, "partial_corr", NUMBERS, target="y"):
        assert cells(found) == near(
            [exact.partial_corr(rows, name, "y", NUMBERS, weights) for name in NUMBERS]
        )
