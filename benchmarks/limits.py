"""The time and the peak of jobs at the stated limits, or of awkward shapes, in fresh processes."""

import re
import time
import warnings

import polars as pl

from benchmarks.data import synthetic, with_gaps
from benchmarks.memory import apart, watched
from polars_regstats import LimitError

X, Y, ROW = pl.selectors.starts_with("x"), pl.col("y").regstats, pl.row_index()


def _table(rows, columns, groups=0, levels=0, gaps=0):
    frame = synthetic(rows, columns).with_columns(g=ROW % max(groups, 1))
    frame = frame.with_columns(x0=pl.format("L{}", ROW.hash() % levels)) if levels else frame
    return with_gaps(frame, gaps) if gaps else frame


def _ask(method, /, *arguments, **options):
    return lambda frame: getattr(frame.regstats, method)(*arguments, **options)


def _with_copy(frame):
    return frame.with_columns(x4000="x3").regstats.r2("y", X)


R2, PEARSON = _ask("r2", "y", X, group_by="g"), _ask("pearson", X, group_by="g")
# The arguments of `_table`, and the job.
JOBS = {
    "12,000 columns: pearson": ((300, 12_001), _ask("pearson", X)),
    "12,000 columns with gaps: pearson": ((300, 12_001, 0, 0, 0.02), _ask("pearson", X)),
    "12,000 columns: the top pairs": ((300, 12_001), _ask("pairs", X, top_k=100)),
    "12,001 columns, over": ((300, 12_002), _ask("pearson", X)),
    "20 million pairs listed": ((300, 6325), _ask("pairs", X)),
    "20 million pairs, over": ((300, 6327), _ask("pairs", X)),
    "5,000 terms: r2": ((6000, 5001), _ask("r2", "y", X)),
    "5,000 terms, one a copy: r2": ((6000, 5001), _with_copy),
    "5,000 terms: vif": ((6000, 5001), _ask("vif", X)),
    "5,000 terms: cv_r2": ((16_000, 5001), _ask("cv_r2", "y", X)),
    '5,000 terms: subsets, "cv"': (
        (2000, 5001),
        _ask("subsets", "y", X, criterion="cv", max_features=20),
    ),
    "5,001 terms, over": ((6000, 5002), _ask("r2", "y", X)),
    "select_features, 100,000 x 2,000": ((100_000, 2001), _ask("select_features", "y", X)),
    "2,000 levels: subsets": ((50_000, 6, 0, 2000), _ask("subsets", "y", X)),
    "2,001 levels, over": ((50_000, 6, 0, 2001), _ask("r2", "y", X)),
    "groups times terms squared: r2": ((4_000_000, 21, 554_000), R2),
    "groups times terms squared, over": ((4_000_000, 21, 555_000), R2),
    "groups at once: fit": ((4_000_000, 21, 277_000), _ask("fit", "y", X, group_by="g")),
    "groups at once, over": ((4_000_000, 21, 278_000), _ask("fit", "y", X, group_by="g")),
    "a million clusters": ((4_000_000, 21, 1_000_000), _ask("coefficients", "y", X, cluster="g")),
    "absorbed keys times terms": ((6_000_000, 21, 3_000_000), _ask("summary", "y", X, absorb="g")),
    "groups times pairs: pearson": ((2_000_000, 21, 671_000), PEARSON),
    "groups times pairs, over": ((2_000_000, 21, 672_000), PEARSON),
    "groups times pairs with gaps": ((2_000_000, 21, 167_000, 0, 0.02), PEARSON),
    "groups times pairs with gaps, over": ((2_000_000, 21, 168_000, 0, 0.02), PEARSON),
    "r2 in 200,000 groups of 20 features": ((4_000_000, 21, 200_000), R2),
    "r2 in 1,000 groups with 500 levels": ((200_000, 3, 1000, 500), R2),
    "r2 in agg, 100,000 groups of 100 features": (
        (400_000, 101, 100_000),
        lambda f: f.group_by("g").agg(Y.r2(X)),
    ),
    "expanding rolling_r2, 2M x 30": (
        (2_000_000, 31),
        lambda f: f.select(Y.rolling_r2(X, window_size=None)),
    ),
    "backward search, 100 x 300": ((100, 301), _ask("subsets", "y", X, method="backward")),
    "cv_r2, 5,000 x 2,000": ((5000, 2001), _ask("cv_r2", "y", X)),
    "spearman in 10,000 groups": ((1_000_000, 4, 10_000), _ask("spearman", group_by="g")),
    "kendall in 10,000 groups": ((1_000_000, 4, 10_000), _ask("kendall", group_by="g")),
    "spearman with gaps, 200 x 300": ((200, 301, 0, 0, 0.05), _ask("spearman", X)),
}


def _run(name):
    shape, job = JOBS[name]
    frame, outcome = _table(*shape), ["done"]

    def attempt(frame):
        try:
            job(frame)
        except LimitError:
            outcome[0] = "refused"

    warnings.simplefilter("ignore")
    time.sleep(1)  # for the allocators to hand back what making the table took
    seconds, samples = watched(attempt, frame)
    return {
        "outcome": outcome[0],
        "seconds": seconds,
        "input MiB": round(samples[0]),
        "peak MiB": round(max(samples)),
    }


def limits(only):
    """Yield a row for each job."""
    for name in JOBS:
        if re.search(only, name):
            yield {"work": name} | apart(_run, name)
