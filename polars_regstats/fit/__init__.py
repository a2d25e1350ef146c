"""A fitted model: it predicts, is scored on other rows, and shows itself."""

from polars_regstats.fit.api import Fit

__all__ = ["Fit"]
