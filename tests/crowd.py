"""Run many queries at once, and check their answers; a hang is the caller's to catch."""

import sys
from concurrent.futures import ThreadPoolExecutor

import polars as pl
from exact import assert_same
from samples import CALLS, in_chunks, mixed
from threadpoolctl import threadpool_info

import polars_regstats  # noqa: F401


def blas_threads():
    return {library["filepath"]: library["num_threads"] for library in threadpool_info()}


def queries(frame):
    """Every method, a second read, every kind of column, and the expressions."""
    y, hard = pl.col("y").regstats, (pl.col("x0") * 1000).cast(pl.Int64) + 2**60
    return [
        *(getattr(frame.regstats, name)(*args, group_by="g") for name, args in CALLS.items()),
        frame.regstats.r2("y", [hard, "x1"], group_by="kind", weights="w"),
        frame.regstats.pearson([hard, "y"]),
        frame.regstats.summary("y"),
        frame.sort("x0").regstats.r2("y"),
        frame.group_by("g").agg(y.r2(hard, "x1", weights="w"), r=y.pearson("x0")).sort("g"),
        frame.select(y.rolling_r2("x0", hard, window_size=9, min_samples=5).over("g")).tail(9),
    ]


def large_queries(frame):
    """Enough rows for the worker threads."""
    features = [(pl.col("x0") * 1000).cast(pl.Int64) + 2**60, "x1", pl.col("x2") > 0]
    return [
        frame.regstats.summary("y", features, weights="w", group_by="kind"),
        frame.regstats.pearson([*features, "y"], weights="w", kernel="blas"),
        frame.regstats.spearman([*features, "y"]),
        frame.select(pl.col("y").regstats.r2(features, weights="w")),
    ]


copies = int(sys.argv[1])  # of each small query
small, large = in_chunks(mixed(), 50).lazy(), in_chunks(mixed(125_000 * copies), 70_000).lazy()
plans = queries(small) + large_queries(large)
expected = [plan.collect() for plan in plans]
before = blas_threads()

crowd = [plan for _ in range(copies) for plan in queries(small)] + large_queries(large) * 2
answers = expected[:-4] * copies + expected[-4:] * 2
for engine in ("streaming", "in-memory"):
    for found, wanted in zip(pl.collect_all(crowd, engine=engine), answers, strict=True):
        assert_same(found, wanted)
with ThreadPoolExecutor(8) as pool:
    for found, wanted in zip(pool.map(pl.LazyFrame.collect, crowd), answers, strict=True):
        assert_same(found, wanted)
assert blas_threads() == before
