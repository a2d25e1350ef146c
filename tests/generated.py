"""Seeded hard data with exact answers, in the shapes that `reference` gives."""

import exact
import numpy as np
import polars as pl
from samples import linear

X, Z, Y, ROW = pl.col("x"), pl.col("z"), pl.col("y"), pl.row_index()
NAN = float("nan")


def _whole(column):
    return (column * 20).cast(pl.Int64)


def _gap(column, period, filler=None):
    return pl.when(ROW % period != 1).then(column).otherwise(filler)


def _filip():
    """A smooth step, fitted by ten powers of a variable that lies far from 0."""
    random = np.random.default_rng(1)
    x = random.uniform(-9, -3, 80)
    y = 0.85 + 0.06 * (x + 6.5) / np.sqrt(0.5 + (x + 6.5) ** 2) + 0.003 * random.normal(size=80)
    return powers(x, 10).with_columns(y=y)


def _wampler(noise):
    """A quintic in small integers, whose columns are exact."""
    frame = powers(np.arange(24.0), 5)
    errors = np.random.default_rng(0).integers(-noise, noise, 24)
    return frame.with_columns(y=1 + pl.sum_horizontal(pl.all()) + errors)


def _longley():
    """Yearly series that all follow one trend, in units far apart."""
    random, year = np.random.default_rng(0), np.arange(16.0)
    series = {
        f"x{i}": scale * (20 + year + wobble * random.normal(size=16))
        for i, (scale, wobble) in enumerate([(3, 0.3), (1e4, 0.05), (90, 2), (4e3, 0.02)], 1)
    }
    y = 6e4 + 700 * year + 300 * random.normal(size=16)
    return pl.DataFrame(series | {"x5": 1990 + year, "y": y})


def _anova(offset):
    """Five levels whose means differ by tenths, beside an offset."""
    random, level = np.random.default_rng(0), np.arange(60) % 5
    y = offset + (level % 3 + random.integers(-2, 3, 60)) / 10
    return pl.DataFrame({"group": pl.Series(level).cast(pl.String).cast(pl.Categorical), "y": y})


def sets():
    """Sets that are hard in the ways that NIST's are."""
    frames = {
        "Filip-like": _filip(),
        "Wampler-like": _wampler(2000),
        "Wampler-like, mostly noise": _wampler(20_000_000),
        "Longley-like": _longley(),
        "Pontius-like": powers(1.5e5 * np.arange(1, 21), 2).with_columns(
            y=7e-7 * pl.col("x1") - 3e-15 * pl.col("x2") + 1e-4 * (ROW % 3)
        ),
        "NoInt-like": linear(20, 2) + 50,
        "SmLs-like at 1e6": _anova(1e6),
        "SmLs-like at 1e12": _anova(1e12),
    }
    for name, frame in frames.items():
        features, intercept = frame.drop("y").columns, name != "NoInt-like"
        fit = exact.fit(frame, "y", features, intercept=intercept)
        truth = {"r2": fit["r2"], "coef": [estimate for estimate, _ in fit["terms"].values()]}
        case = {"name": name, "frame": frame, "features": features, "intercept": intercept}
        kind = "anova" if "group" in features else "linear"
        yield name, case | {"kind": kind, "exact_float64": truth}


def _hard_frames():
    """A column named `rounded` is a sum of the others but for rounding, and so must be aliased."""
    base = linear(14, 2).rename({"x0": "x", "x1": "z"})
    weight = 0.5 + ROW % 4
    changes = {
        "a constant of 0.1": {"x": 0.1},
        "a target of 1/3": {"y": 1 / 3},
        "a constant where the target is present": {"x": _gap(0.7, 3, Z), "y": _gap(Y, 3)},
        "an offset of 1e3": {"x": X + 1e3, "y": Y - 1e3},
        "an offset of 1e12": {"x": X + 1e12, "y": Y - 1e12},
        "integers beside 2**62": {"x": _whole(X) + 2**62, "z": _whole(Z), "y": _whole(Y)},
        "units of 1e-170 and 1e160": {"x": X * 1e-170, "y": Y * 1e160},
        "an exact sum": {"x": _whole(X), "z": _whole(Z), "sum": _whole(X) + _whole(Z)},
        "a sum rounded beside an offset": {"x": X + 1e11, "rounded": X + 1e11 + Z},
        "nearly equal features": {"z": X + 1e-6 * Z},
        "nulls and NaN in each column": {"x": _gap(X, 7, NAN), "z": _gap(Z, 4), "y": _gap(Y, 9)},
        "NaN alone": {"z": _gap(Z, 4, NAN), "y": _gap(Y, 9, NAN)},
        "a spike in an incomplete row": {"x": _gap(X, 9, 1e15), "y": _gap(Y, 9)},
        "weights of 0, null and NaN": {"w": pl.Series([0.0, None, NAN, *np.arange(1, 12) / 2])},
        "weights, gaps and an offset": {"x": X + 1e10, "z": _gap(Z, 4), "w": weight},
    }
    yield from ((name, base.with_columns(**change)) for name, change in changes.items())
    yield "a sum rounded to Float32", base.cast(pl.Float32).with_columns(rounded=X + Z)
    yield "ten powers", _filip().rename({"x1": "x"})
    yield from ((f"{rows} rows", base.head(rows)) for rows in range(4))


def hard_cases():
    """Small frames of `x`, other features, `y` and perhaps weights `w`."""
    for name, frame in _hard_frames():
        features = [column for column in frame.columns if column not in ("y", "w")]
        weights = "w" if "w" in frame.columns else None
        fit = exact.fit(frame, "y", [f for f in features if f != "rounded"], weights)
        case = {"name": name, "frame": frame, "features": features, "weights": weights}
        r = exact.pearson(frame, "x", "y", weights)
        yield name, case | {"pearson_x_y": r, "r2": fit["r2"], "adj_r2": fit["adj_r2"]}


def powers(x, degree):
    """Columns x1, x2, ... by repeated products, which round alike on every platform."""
    columns = np.vander(x, degree + 1, increasing=True)
    return pl.DataFrame({f"x{i}": columns[:, i] for i in range(1, degree + 1)})
