"""Where a feature and its target each have two values, `screen` gives Fisher's exact test."""

import numpy as np
import polars as pl
import pytest
from exact import relative
from scipy import stats
from scipy.stats.contingency import crosstab

from polars_regstats.stats.p_values import fisher_exact

FORMS = {
    "Boolean": lambda flag: flag,
    "integers": lambda flag: flag.cast(pl.Int8),
    "floats": lambda flag: flag.cast(pl.Float64),
    "1 and 2": lambda flag: -flag.cast(pl.Int64) + 2,
    "text": lambda flag: flag.replace_strict({False: "no", True: "yes"}, default=None),
}


@pytest.mark.parametrize("feature", FORMS)
@pytest.mark.parametrize("target", FORMS)
def test_flags_of_any_form_equal_scipy(ask, feature, target):
    random = np.random.default_rng(0)
    flags = pl.DataFrame(random.random((400, 7)) < [0.03, 0.1, 0.3, 0.5, 0.8, 0.97, 0.2])
    flags = flags.rename({"column_6": "y"}).with_columns(column_1=pl.col("column_1") | pl.col("y"))
    flags = flags.with_columns(
        pl.when(pl.row_index() % 9 > 0).then("column_2"), g=pl.row_index() % 2
    )
    frame = flags.with_columns(FORMS[feature](pl.exclude("y", "g")), FORMS[target](pl.col("y")))
    found = ask(frame, "screen", "y", group_by="g").select("g", "feature", "p_value")
    for g, name, p_value in found.rows():
        table = crosstab(*flags.filter(g=g).select(name, "y").drop_nulls().to_numpy().T).count
        assert p_value == relative(stats.fisher_exact(table).pvalue)


def test_every_small_table_equals_scipy():
    tables = [
        t for t in np.ndindex(5, 5, 5, 5) if np.all(np.dot(t, np.eye(4) + np.eye(4)[[1, 3, 0, 2]]))
    ]
    a, b, c, d = np.array(tables).T
    phi = (a * d - b * c) / np.sqrt((a + b) * (c + d) * (a + c) * (b + d))
    expected = [stats.fisher_exact(np.reshape(table, (2, 2))).pvalue for table in tables]
    assert list(fisher_exact(a + b + c + d, a + b, a + c, phi)) == relative(expected)


def test_rare_flags_make_no_discovery(ask):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(random.random((5000, 200)) < 0.002)
    frame = frame.with_columns(y=random.random(5000) < 0.01)
    assert ask(frame, "screen", "y")["q_value"].min() > 0.05


def test_other_values_and_weights_keep_the_f_test(ask):
    row = pl.int_range(60)
    frame = pl.select(three=row % 3, halves=row % 2 / 2, flag=row % 7 > 2, y=row % 5 > 2, w=row + 1)
    for features, weights in ((["three", "halves"], None), (["flag"], "w")):
        for name, p_value in ask(frame, "screen", "y", features, weights=weights)[
            "feature", "p_value"
        ].rows():
            fit = frame.regstats.summary("y", name, weights=weights)
            assert p_value == relative(fit["p_value"].item())
