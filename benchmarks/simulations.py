"""Seeded tables whose answer is known: how often noise is called useful, and a signal is found.

Each table has a target `y`. The columns n0, n1, ... are noise, and `x` is a true feature.
"""

import re
from functools import partial

import numpy as np
import polars as pl
from scipy.signal import lfilter

RUNS = 100


def table(noise, y, **columns):
    return pl.DataFrame({f"n{i}": column for i, column in enumerate(noise)} | columns | {"y": y})


def alike(draw, rows=1000, columns=15):
    """A target and noise that are all drawn in one way."""

    def make(random):
        y, *noise = draw(random, (columns + 1, rows))
        return table(noise, y)

    return make


def walks(rows, blur=0):
    def make(random):
        y, *noise = random.normal(size=(7, rows)).cumsum(axis=1)
        return table(noise, y + blur * random.normal(size=rows))

    return make


def panel(entities, times, order, *, of_dates=False, whole=False, trait=0):
    """Ten noise traits of each entity, or of each date, which has an effect of its own on y."""

    def make(random):
        entity, time = np.divmod(np.arange(entities * times), times)
        key = time if of_dates else entity
        effect, x, *noise = random.normal(size=(12, key.max() + 1))[:, key]
        y = effect + trait * x + random.normal(size=len(key))
        noise = (np.array(noise) * 10).round().astype(int) if whole else noise
        rows = table(noise, y, **({"x": x} if trait else {}))
        by = {"entity": entity, "time": time, "shuffled": random.random(len(key))}[order]
        return rows[np.argsort(by, kind="stable")]

    return make


def seasonal(random):
    """Two years of days, with their date, a lag and a cause, beside ten random walks."""
    day, x = np.arange(730), random.normal(size=730)
    seasons = 2 * np.sin(2 * np.pi * day / 365) + 2 * (day % 7 > 4)
    y = pl.Series(lfilter([1], [1, -0.7], random.normal(size=730)) + seasons + x / 2)
    walks = random.normal(size=(10, 730)).cumsum(axis=1)
    return table(walks, y, x=x, date=pl.Series(day).cast(pl.Date), lag=y.shift())


def oversampled(random, *, shuffled=True):
    """The rows of a 5% class, repeated to balance it."""
    y = random.random(2000) < 0.05
    rows = np.r_[np.flatnonzero(~y), random.choice(np.flatnonzero(y), (~y).sum())]
    return table(random.normal(size=(20, len(y))), y)[
        random.permutation(rows) if shuffled else rows
    ]


def weighted(spread):
    def make(random):
        y, w, *noise = random.normal(size=(22, 2000))
        levels = pl.Series(random.integers(150, size=2000)).cast(pl.String) + " k"
        return table(noise, y, w=np.exp(spread * w), names="k" + levels)

    return make


def lag(coefficients, rows):
    def make(random):
        s = lfilter([1], [1, *-np.array(coefficients)], random.normal(size=rows + 1))
        return table(random.normal(size=(5, rows)), s[1:], x=s[:-1])

    return make


def sorted_feature(random):
    x = np.linspace(0, 10, 100)
    return table(random.normal(size=(5, 100)), 2 * x + 1.5 * random.normal(size=100), x=x)


ORDERS = ["entity", "time", "shuffled"]
NOISE = {
    "normals": alike(lambda random, shape: random.normal(size=shape)),
    "normals, 60 rows": alike(lambda random, shape: random.normal(size=shape), 60),
    "heavy tails": alike(lambda random, shape: random.standard_t(1.5, size=shape)),
    "rare flags": alike(lambda random, shape: random.random(shape) < 0.02),
    "counts": alike(lambda random, shape: random.geometric(0.2, size=shape)),
    "walks, 100 rows": walks(100),
    "walks": walks(2000),
    "walks, the target blurred": walks(20_000, 10),
    "walks, the target much blurred": walks(2000, 30),
    **{f"traits of entities, by {order}": panel(100, 50, order) for order in ORDERS},
    **{f"traits of dates, by {order}": panel(80, 250, order, of_dates=True) for order in ORDERS},
    "traits of 25 entities": panel(25, 40, "shuffled"),
    "traits that are whole numbers": panel(100, 50, "shuffled", whole=True),
    "traits of entities of 4 rows": panel(500, 4, "time"),
    "oversampled rows": oversampled,
    "oversampled rows, appended": partial(oversampled, shuffled=False),
    "uneven weights": weighted(1),
    "very uneven weights": weighted(2),
}
SIGNALS = {
    "a lag": lag([0.8], 5000),
    "a lag, 100 rows": lag([0.8], 100),
    "a lag of a slow series": lag([0.97], 400),
    "one lag of two": lag([1.4, -0.5], 1000),
    "a cause, beside seasons and walks": seasonal,
    "a sorted feature": sorted_feature,
    **{f"a trait, by {order}": panel(100, 50, order, trait=1) for order in ORDERS},
}


def useful(make, runs):
    """For each run, the columns that were called useful."""
    for seed in range(runs):
        rows = make(np.random.default_rng(seed))
        found = rows.regstats.select_features("y", weights="w" if "w" in rows.columns else None)
        yield set(found.filter(verdict="useful")["feature"])


def run(only=""):
    """Yield a row for each kind of table."""
    for name, make in (NOISE | SIGNALS).items():
        if re.search(only, name):
            found = list(useful(make, RUNS))
            yield {
                "table": name,
                "runs with useful noise": sum(
                    any(name[0] == "n" for name in names) for names in found
                ),
                "runs that find x": sum("x" in names for names in found)
                if name in SIGNALS
                else None,
            }
