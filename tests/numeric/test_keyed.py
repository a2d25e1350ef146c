"""Rows by an integer key, against Polars and NumPy."""

import numpy as np
import polars as pl
import pytest

from polars_regstats.numeric.keyed import Within, by_group, paired, renumbered, sums_by

RANDOM = np.random.default_rng(0)
KEY, OTHER = RANDOM.integers(7, size=(2, 90))
VALUES, WEIGHTS = RANDOM.normal(size=(90, 2)), RANDOM.uniform(1, 3, size=90)


@pytest.mark.parametrize(
    "ids", [KEY, 3 * KEY, 10**6 * KEY, paired(KEY, OTHER)], ids=["dense", "gaps", "sparse", "pairs"]
)
def test_ids_are_renumbered_in_rising_order(ids):
    for found, expected in zip(renumbered(ids), np.unique(ids, return_inverse=True), strict=True):
        assert found.tolist() == expected.tolist()


def test_rows_are_summed_and_laid_out_by_key():
    table = by_group(VALUES, KEY, 8)
    for key, total in zip(*sums_by(KEY, VALUES, WEIGHTS), strict=True):
        own = key == KEY
        assert total == pytest.approx(WEIGHTS[own] @ VALUES[own], rel=1e-12)
        assert table[key, : own.sum()].tolist() == VALUES[own].tolist()
        assert not table[key, own.sum() :].any()


def test_the_within_transformation_subtracts_weighted_means():
    frame, root = pl.DataFrame({"k": KEY, "x": VALUES[:, 0], "w": WEIGHTS}), np.sqrt(WEIGHTS)
    expected = frame.select(pl.col("x") - (pl.col("x").dot("w") / pl.sum("w")).over("k"))["x"]
    column = (VALUES[:, 0] * root)[None]
    Within(KEY[None], 7, root[None]).demean(column)
    assert column[0] / root == pytest.approx(expected.to_numpy(), abs=1e-12)
