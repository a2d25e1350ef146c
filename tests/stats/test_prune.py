"""`prune`, against a plain loop over NumPy's correlations and inverses."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from exact import assert_same, near
from reference import table
from samples import linear, mixed

from polars_regstats import DataError, RowLossWarning


def redundant(seed, gaps=0.0):
    """Twelve features that are noisy mixtures of four."""
    random, frame = np.random.default_rng(seed), linear(150, 4, seed, gaps)
    for i in range(4, 12):
        a, b = (pl.nth(int(j)) for j in random.integers(4, size=2))
        noise = pl.Series(random.normal(0, random.random(), 150))
        frame = frame.with_columns((-a + random.random() ** 3 * b + noise).alias(f"x{i}"))
    return frame


def kept(result):
    return result.filter("kept")["feature"].to_list()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("target", [None, "y"])
def test_a_feature_is_kept_unless_a_kept_one_is_too_like_it(ask, seed, target):
    frame = redundant(seed, gaps=0.05)
    r, order = frame.to_pandas().corr(), frame.columns
    if target:
        n = frame.drop_nulls("y").count().to_pandas().iloc[0]
        order = ((1 - r["y"] ** 2) * (n - 1) / (n - 2)).drop("y").sort_values().index
    rows, members = [], []
    for name in order:
        nearest = max(members, key=lambda other: abs(r[name][other]), default=name)
        if members and abs(r[name][nearest]) > 0.8:
            rows.append((name, False, nearest, near(r[name][nearest])))
        else:
            rows.append((name, True, None, None))
            members.append(name)
    found = ask(frame, "prune", target=target, max_abs_r=0.8)
    assert found.rows() == rows
    assert 3 < len(members) < 12
    assert frame.regstats.pairs(members)["r"].abs().max() <= 0.8


@pytest.mark.parametrize(
    "target", ["y", pl.col("y").bin_quantiles(3, labels=["a", "b", "c"])], ids=["y", "classes"]
)
def test_with_a_target_the_order_of_the_columns_does_not_matter(ask, target):
    frame = redundant(1).with_columns(target)
    options = {"target": "y", "max_vif": 4}
    assert_same(ask(frame[:, ::-1], "prune", **options), ask(frame, "prune", **options))


@pytest.mark.parametrize("seed", range(6))
def test_the_highest_vif_goes_first(ask, seed):
    frame = redundant(seed).drop("y").with_columns(g=pl.row_index() % 2)
    found = ask(frame, "prune", max_abs_r=1, max_vif=3, group_by="g")
    for g in (0, 1):
        rows = frame.filter(g=g).drop("g")
        while (vif := np.diag(np.linalg.inv(rows.corr().to_numpy()))).max() > 3:
            rows = rows.drop(rows.columns[np.flatnonzero(vif > vif.max() - 1e-9)[-1]])
        assert kept(found.filter(g=g)) == rows.columns


def test_constants_sums_and_nested_levels_go(ask):
    frame = mixed(gaps=0).select(
        "x0",
        "x1",
        "kind",
        flat=2,
        empty=pl.lit(None, pl.Float64),
        total=pl.col("x0") + pl.col("x1"),
        finer=pl.format("{}{}", "kind", "g"),
        coarser=pl.format("{}!", pl.col("kind") > "b"),
    )
    assert kept(ask(frame, "prune", pl.all(), max_abs_r=1)) == frame.drop("flat", "empty").columns
    found = ask(frame.drop("empty"), "prune", pl.all(), max_abs_r=1, max_vif=10)
    assert kept(found) == ["x0", "x1", "kind"]
    assert found["duplicate_of"].null_count() == found.height
    assert kept(ask(frame, "prune", ["kind", "finer"])) == ["kind", "finer"]


def test_two_shared_rows_make_no_duplicate():
    frame = pl.DataFrame({"a": [1, 5, 2, 7, None, None], "b": [None, None, 4, 1, 3, 9]})
    assert kept(frame.regstats.prune()) == ["a", "b"]


def test_a_nearly_empty_column_displaces_no_full_one(ask):
    frame = linear(60, 3).with_columns(few=pl.when(pl.row_index() < 3).then("y"))
    assert kept(ask(frame, "prune", target="y"))[:3] == kept(ask(frame[:, :4], "prune", target="y"))


def test_without_vifs_nothing_is_said_to_be_kept(ask):
    frame = linear(60, 3).with_columns(flat=1, empty=pl.lit(None, pl.String))
    found = ask(frame, "prune", pl.all(), max_vif=5, nulls="level", min_samples=61)
    assert found["kept"].to_list() == [None] * 4 + [False, None]


@pytest.mark.parametrize("options", [{}, {"max_vif": 5}, {"target": "y"}], ids=str)
def test_an_infinite_value_is_named_and_the_hint_mends_it(ask, options):
    frame = linear(60, 1).with_columns(a=1 / pl.row_index()).with_columns(b=2 * pl.col("a"))
    with pytest.raises(DataError, match="infinite values in 'a', 'b'") as error:
        ask(frame, "prune", **options)
    as_gaps = str(error.value).split("`")[1]
    mended = frame.with_columns(eval(as_gaps), eval(as_gaps.replace("'a'", "'b'")))
    assert ask(mended, "prune", "a", "b", **options)["kept"].to_list() == [True, False]


def test_moments_prune_as_their_rows_do():
    options = {"target": "y", "max_abs_r": 0.85, "max_vif": 3}
    frame = redundant(2)
    assert_same(frame.regstats.moments().prune(**options), frame.regstats.prune(**options))


@pytest.mark.parametrize(
    "options", [{"max_abs_r": 90}, {"max_vif": 0.5}, {"max_vif": 5, "nulls": "pairwise"}], ids=str
)
def test_bad_bounds_are_refused(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        linear().lazy().regstats.prune(**options)


@pytest.mark.reference
def test_on_ames_the_living_area_stays():
    ames = table("ames")
    assert "Gr Liv Area" in kept(ames.regstats.prune(target="SalePrice", max_abs_r=0.8))
    with pytest.warns(RowLossWarning):
        ames.regstats.prune(target="SalePrice", max_vif=10)
    names = kept(ames.regstats.prune(cs.all(), target="SalePrice", max_vif=10, nulls="level"))
    assert ames.regstats.vif(names, nulls="level")["vif"].max() <= 10


@pytest.mark.parametrize(("role", "named"), [("target", "in 'z'"), ("weights", "weights 'z'")])
def test_an_infinite_target_or_weight_is_named(role, named):
    with pytest.raises(DataError, match=named):
        linear(60, 2).with_columns(z=1 / pl.row_index()).regstats.prune(**{role: "z"})
