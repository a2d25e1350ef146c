"""Correlation, R² and feature selection for Polars. Importing this registers `.regstats`."""

from importlib import import_module
from typing import TYPE_CHECKING

import polars as pl

from polars_regstats.errors import ColumnTypeError, DataError, LimitError, RowLossWarning
from polars_regstats.expr import ExprRegStats
from polars_regstats.frame import RegStats

if TYPE_CHECKING:
    from polars_regstats.fit import Fit
    from polars_regstats.moments import Moments

__version__ = "0.4.0"
__all__ = [
    "ColumnTypeError",
    "DataError",
    "ExprRegStats",
    "Fit",
    "LimitError",
    "Moments",
    "RegStats",
    "RowLossWarning",
]

pl.api.register_dataframe_namespace("regstats")(RegStats)
pl.api.register_lazyframe_namespace("regstats")(RegStats)
pl.api.register_expr_namespace("regstats")(ExprRegStats)


def __getattr__(name: str) -> object:
    """Import `Fit` and `Moments`, and NumPy with them, on first use."""
    if name not in ("Fit", "Moments"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{name.lower()}"), name)
