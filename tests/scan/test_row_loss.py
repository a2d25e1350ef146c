"""No method loses many rows to missing values in silence."""

import polars as pl
import polars.selectors as cs
import pytest
from samples import linear

from polars_regstats import Moments, RowLossWarning

LOSS = r"only 150 of 200 rows.* 'x1' \(50\)"
FITS = ["r2", "adj_r2", "cv_r2", "summary", "coefficients", "importance", "subsets"]


def gappy(features=2, lost=50):
    return linear(200, features).with_columns(x1=pl.when(pl.row_index() >= lost).then("x1"))


@pytest.mark.parametrize("width", [2, 9])
@pytest.mark.parametrize("features", [None, ["x0", "x1"], cs.all()], ids=str)
@pytest.mark.parametrize("keys", [None, (pl.row_index() % 3).alias("g")], ids=["whole", "grouped"])
def test_heavy_loss_warns_once_and_names_the_cause(ask, width, features, keys):
    with pytest.warns(RowLossWarning, match=LOSS) as caught:
        ask(gappy(width), "r2", "y", features, group_by=keys)
    assert len(caught) == 1


@pytest.mark.parametrize("method", [*FITS, "vif", "partial_corr"])
def test_every_method_on_complete_rows_warns_unless_told_to_drop_them(ask, method):
    arguments = ["y", ["x0", "x1"]] if method in FITS else [["x0", "x1"]]
    with pytest.warns(RowLossWarning, match=LOSS):
        ask(gappy(), method, *arguments, nulls=None)
    assert ask(gappy(), method, *arguments, nulls="listwise").height


@pytest.mark.parametrize("source", ["polars", "arrow", "parquet"])
def test_moments_warn_once_for_all_their_parts(source, tmp_path):
    for number, part in enumerate(gappy().iter_slices(20)):
        part.write_parquet(tmp_path / f"{number}.parquet")
    rows = {"polars": gappy(), "arrow": gappy().to_arrow().to_batches(20), "parquet": tmp_path}
    read = getattr(Moments, f"from_{source}")
    with pytest.warns(RowLossWarning, match=LOSS) as caught:
        read(rows[source])
    assert len(caught) == 1
    assert read(rows[source], nulls="listwise").summary("y")["n_dropped"][0] == 50


def test_a_tenth_of_the_rows_or_those_without_a_target_go_quietly(ask):
    assert ask(gappy(lost=20), "summary", "y")["n_dropped"][0] == 20
    assert ask(gappy(), "summary", "x1")["n_dropped"][0] == 50
    assert ask(gappy(), "r2", "x1").item() > 0


def test_one_target_that_costs_another_its_rows_is_named(ask):
    with pytest.warns(RowLossWarning, match=LOSS):
        ask(gappy(3), "partial_corr", ["x0", "x2"], target=["y", "x1"])


def test_rows_that_an_expression_loses_within_its_group_are_not_put_down_to_gaps(ask):
    frame = pl.select(date=pl.int_range(60) // 6, firm=pl.int_range(60) % 6)
    frame = frame.with_columns(x=pl.row_index().sin(), y=pl.row_index().cos())
    with pytest.warns(RowLossWarning, match="'x' sees only the rows of its own group"):
        ask(frame, "r2", "y", pl.col("x").shift().over("firm"), group_by="date")
