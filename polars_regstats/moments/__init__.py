"""Scan once, then merge, store and ask."""

from polars_regstats.moments.api import Moments

__all__ = ["Moments"]
