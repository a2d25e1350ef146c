"""Altair charts of the statistics. Users' names are only ever values in a chart's data."""

from polars_regstats.errors import hinted

try:
    import altair  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        hinted("plots need Altair", "install the `plot` extra of polars-regstats, or `altair`")
    ) from error

from polars_regstats.plot.api import Plot

__all__ = ["Plot"]
