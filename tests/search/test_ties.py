"""Values that are equal but for rounding keep the order of their columns, on every run."""

from itertools import combinations

import numpy as np
import polars as pl
import pytest
from samples import in_chunks, linear

from polars_regstats.stats.report import argsort_descending

COPIES = ["e", "d", "c", "b", "a"]


@pytest.fixture(params=range(4))
def copies(request, small_batches):
    """One feature in five units, with the rows in a seeded order."""
    units = {name: pl.col("x0") * (0.7 - i) + i / 3 for i, name in enumerate(COPIES)}
    frame = linear(90, 1).select(**units, y=pl.col("y") + pl.col("x0"))
    return in_chunks(frame.sample(fraction=1, shuffle=True, seed=request.param), 13)


@pytest.mark.parametrize("method", ["screen", "importance"])
def test_tied_features_keep_their_order(ask, copies, method):
    assert ask(copies, method, "y")["feature"].to_list() == COPIES


def test_tied_pairs_keep_their_order_and_are_cut_alike(ask, copies):
    perfect = list(combinations(COPIES, 2))
    assert ask(copies, "pairs").select("a", "b").rows() == perfect + [(a, "y") for a in COPIES]
    assert ask(copies, "pairs", top_k=3).select("a", "b").rows() == perfect[:3]
    assert ask(copies, "pairs", min_abs_r=1).select("a", "b").rows() == perfect


@pytest.mark.parametrize("method", ["forward", "backward", "exhaustive"])
def test_the_first_of_tied_models_is_chosen(ask, copies, method):
    path = ask(copies, "subsets", "y", method=method)
    assert path.filter("chosen")["features"].to_list() == [["e"]]


def test_a_tie_holds_wherever_the_values_lie():
    values = np.random.default_rng(0).random(50_000).repeat(2)
    values[1::2] += 3e-16
    order = argsort_descending(np.zeros(len(values), int), values)
    assert (order[::2] == 2 * np.argsort(-values[::2])).all()
    assert (order[1::2] == order[::2] + 1).all()
