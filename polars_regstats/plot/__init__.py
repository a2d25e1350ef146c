"""Altair charts of the statistics. Users' names are only ever values in a chart's data."""

from polars_regstats.errors import needing

with needing("plot", "plots need Altair"):
    import altair  # noqa: F401

from polars_regstats.plot.api import Plot

__all__ = ["Plot"]
