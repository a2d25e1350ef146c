"""Seeded frames and cases for the tests, and the verdicts on a frame."""

import numpy as np
import polars as pl
import pytest


def slow(*cases):
    """Cases of a test that only the long run takes."""
    return [
        pytest.param(*(case if isinstance(case, tuple) else [case]), marks=pytest.mark.slow)
        for case in cases
    ]


def seeds(quick, every):
    """The first few seeds, and the rest for the long run."""
    return [*range(quick), *slow(*range(quick, every))]


def linear(rows=200, features=4, seed=0, gaps=0.0):
    """Correlated features x0, x1, ..., and a target y that depends on them."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, features)) + 0.7 * random.normal(size=(rows, 1))
    y = x @ random.normal(size=features) + random.normal(size=rows)
    values = np.c_[x, y]
    values[random.random(values.shape) < gaps] = np.nan
    names = [*(f"x{i}" for i in range(features)), "y"]
    return pl.DataFrame(dict(zip(names, values.T, strict=True)), nan_to_null=True)


def mixed(rows=240, seed=0, gaps=0.03):
    """`linear` with three features, and a `kind` of four levels, a key `g` and weights `w`."""
    random = np.random.default_rng(seed + 1)
    kind = random.integers(4, size=rows)
    return linear(rows, 3, seed, gaps).with_columns(
        y=pl.col("y") + pl.Series(kind % 3),
        kind=pl.Series(np.array(["b", "a", "d", "C"])[kind]),
        g=pl.Series(random.integers(3, size=rows)),
        w=pl.Series(random.integers(0, 6, size=rows) / 2),
    )


def design(frame, features):
    """A column of ones, the numbers, and an indicator for every level."""
    columns = [
        frame[f].to_dummies() if frame.schema[f] == pl.String else frame[f] for f in features
    ]
    return np.column_stack([np.ones(frame.height), *(column.to_numpy() for column in columns)])


def in_chunks(frame, rows):
    return pl.concat(frame.iter_slices(rows), rechunk=False) if frame.height else frame


NUMBERS = ["x0", "x1", "x2"]
FEATURES = ["x0", "kind", "x1", "x2"]

# Every statistic of a frame, with arguments that suit `mixed`.
CALLS = {
    **dict.fromkeys(["pearson", "cov", "partial_corr", "pairs"], ([*NUMBERS, "y"],)),
    **dict.fromkeys(["spearman", "kendall"], ([*NUMBERS, "y"],)),
    **dict.fromkeys(["r2", "adj_r2", "cv_r2", "summary", "coefficients"], ("y", FEATURES)),
    **dict.fromkeys(["screen", "importance", "subsets"], ("y", FEATURES)),
    **dict.fromkeys(["vif", "prune"], (FEATURES,)),
}


def verdicts(columns, **options):
    """The rows of `select_features` for the target y, by feature."""
    found = pl.DataFrame(columns).regstats.select_features("y", **options)
    return {row["feature"]: row for row in found.to_dicts()}
