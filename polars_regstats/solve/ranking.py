"""Order values so that rounding never decides: the last digit of a threaded sum varies by run."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.tolerances import TIE


def falling(group: Array, values: Array) -> Array:
    """The order by group and then by falling value; NaN goes last, and ties keep their order."""
    values = np.nan_to_num(values, nan=-np.inf)
    order = np.lexsort((-values, group))
    # Rounding the values would part two that straddle a step, so compare neighbours instead.
    apart = (np.diff(values[order]) < -TIE) | (np.diff(group[order]) != 0)
    tied = np.flatnonzero(~(np.r_[True, apart] & np.r_[apart, True]))
    tier = np.r_[0, np.cumsum(apart)][tied]
    order[tied] = order[tied][np.lexsort((order[tied], tier))]
    return order


def by_falling(frame: pl.DataFrame, value: pl.Expr) -> pl.DataFrame:
    """Sort each `group` of a frame by a falling value."""
    return frame[falling(frame["group"].to_numpy(), frame.select(value).to_series().to_numpy())]
