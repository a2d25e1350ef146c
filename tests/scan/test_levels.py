"""Categorical features, against statsmodels."""

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from exact import near, relative
from samples import in_chunks, linear, mixed


@pytest.mark.parametrize(
    "dtype", [pl.String, pl.Categorical, pl.Enum(["C", "a", "unused", "b", "d"])], ids=str
)
@pytest.mark.parametrize("intercept", [True, False])
def test_weighted_treatment_coding(ask, dtype, intercept, small_batches):
    # Sorted, the reference level first appears in the last batches.
    frame = (
        mixed()
        .sort("kind", descending=True)
        .with_columns(pl.col("w") + 1, other=pl.format("g{}", "g"))
    )
    frame[3, "kind"] = None
    model = smf.wls(
        f"y ~ {int(intercept)} + kind + other + x0",
        rows := frame.drop_nulls(["y", "x0", "kind"]).to_pandas(),
        weights=rows["w"],
    ).fit()
    frame = in_chunks(frame.cast({"kind": dtype}), 20)
    found = ask(
        frame, "coefficients", "y", ["kind", "other", "x0"], weights="w", intercept=intercept
    )
    assert found["term"].to_list() == [
        t.replace("T.", "").replace("Intercept", "(intercept)") for t in model.params.index
    ]
    assert found["estimate"].to_list() == relative(model.params.to_list())
    assert found["std_error"].to_list() == relative(model.bse.to_list())


def test_an_enum_sets_the_reference_level(ask):
    frame = mixed().cast({"kind": pl.Enum(["d", "b", "a", "C"])})
    assert ask(frame, "coefficients", "y", "kind")["term"][1:].to_list() == [
        "kind[b]",
        "kind[a]",
        "kind[C]",
    ]


def test_a_level_seen_only_in_incomplete_rows_is_unused(ask):
    frame = mixed().with_columns(y=pl.when(pl.col("kind") != "C").then("y"))
    assert ask(frame, "coefficients", "y", "kind")["term"][1:].to_list() == ["kind[b]", "kind[d]"]


def test_nested_and_single_levels_are_aliased(ask):
    frame = mixed().with_columns(
        coarse=pl.col("kind").replace({"a": "C", "d": "b"}), one=pl.lit("same")
    )
    summary = ask(frame, "summary", "y", ["one", "coarse", "kind"]).row(0, named=True)
    assert (summary["df_model"], summary["aliased"]) == (3, ["one", "kind[d]"])
    assert summary["r2"] == near(frame.regstats.r2("y", "kind").item())


@pytest.mark.parametrize(("method", "levels"), [("adj_r2", 300), ("screen", 5000)])
def test_many_levels_give_the_analysis_of_variance(ask, method, levels):
    level = np.random.default_rng(0).integers(levels, size=100_000)
    frame = linear(100_000, 1).with_columns(
        pl.col("y") + pl.Series(level % 5), level=pl.Series(level)
    )
    within = frame.select((pl.col("y") - pl.col("y").mean().over("level")).pow(2).sum()).item()
    expected = 1 - within / (100_000 - levels) / frame["y"].var()
    assert ask(frame, method, "y", pl.format("L{}", "level"))["adj_r2"][0] == near(expected)
