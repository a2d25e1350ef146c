"""Lay the figures out: Markdown tables, and the chart of the ratios."""

import platform
from importlib.metadata import version

import altair as alt
import polars as pl
from threadpoolctl import threadpool_info

PACKAGES = [
    "polars",
    "numpy",
    "scipy",
    "pandas",
    "scikit-learn",
    "statsmodels",
    "duckdb",
    "polars-ds",
    "polars-ols",
    "polars-qr",
    "polars-statistics",
    "polars-reg",
    "pyfixest",
    "fastcan",
    "feature-engine",
    "lightgbm",
]


def setting():
    kernels = {library.get("architecture") for library in threadpool_info()} - {None}
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    machine = f"{pl.thread_pool_size()} threads, OpenBLAS kernel {', '.join(kernels)}"
    return f"{machine}; Python {platform.python_version()}, {versions}."


def line(values):
    """A row of a Markdown table, with three digits for a figure."""

    def cell(value):
        if isinstance(value, float):
            return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return "" if value is None else str(value)

    return f"| {' | '.join(map(cell, values))} |"


def chart(rows):
    """Each job that has a target, against the fastest library that does the same job."""
    name = pl.format("{}, {} ({})", "work", "shape", "fastest peer").alias("job")
    figures = pl.DataFrame(rows, infer_schema_length=None).drop_nulls(["ratio", "target"])
    is_yardstick = pl.col("fastest peer").str.contains("^(bare|our|decoding|the sum) ")
    figures = figures.filter(pl.col("work") != "summary", ~is_yardstick)
    base = alt.Chart(figures.select(name, "ratio")).encode(
        y=alt.Y("job:N", sort=None, title=None, axis=alt.Axis(labelLimit=420))
    )
    x = alt.X(
        "ratio:Q",
        scale=alt.Scale(type="log"),
        title="times as fast as the peer",
    )
    bars = base.mark_bar(color="#4c78a8").encode(x=x, x2=alt.datum(1))
    return bars.properties(width=380, height=alt.Step(15))
