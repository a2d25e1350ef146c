"""Polars columns as NumPy arrays, without a copy where the memory allows it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from polars_regstats.errors import DataError, negative_weights
from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import Array


@dataclass(frozen=True)
class Numbers:
    """Columns of equal length, each as the limbs of `numeric.anchor`; most have just one."""

    columns: list[list[Array]]
    nulls: dict[int, Array] = field(default_factory=dict)  # by column; the values there are junk
    weights: Array | None = None  # NaN where missing
    anchor_parts: int = 1
    units: Array | float = 1.0  # broadcasts to (groups, columns)

    @classmethod
    def of(cls, series: Sequence[pl.Series], weights: pl.Series | None = None) -> Numbers:
        """Convert some columns."""
        columns, nulls, dtypes = [], {}, [column.dtype for column in series]
        for position, column in enumerate(series):
            limbs = anchor.limbs(column, dtypes[position])
            columns.append(list(map(_values, limbs)))
            if column.has_nulls():
                nulls[position] = _nulls(limbs[0])
        weighing = None if weights is None else _weights(weights)
        units = np.array(list(map(anchor.unit, dtypes)))
        return cls(columns, nulls, weighing, anchor.parts(dtypes), units)


def unnamed(series: pl.Series) -> pl.Series:
    """Drop the user's name for it, which the methods of a Series may read as a pattern."""
    return series.alias("c")


def _values(series: pl.Series) -> Array:
    """The buffer itself: with nulls, `to_numpy` would copy it to mark them."""
    if not series.has_nulls():
        return series.to_numpy()
    array = (series.cast(pl.UInt8) if series.dtype == pl.Boolean else series).to_arrow()
    values = np.frombuffer(array.buffers()[1], array.type.to_pandas_dtype())
    return values[array.offset :][: len(array)]


def _nulls(series: pl.Series) -> Array:
    array = series.to_arrow()
    bits = np.unpackbits(~np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset :][: len(array)].view(bool)


def _weights(series: pl.Series) -> Array:
    """Weights as Float64, none negative."""
    values = unnamed(series)
    physical = values.to_physical() if values.dtype.is_temporal() else values
    weights = physical.cast(pl.Float64).to_numpy()
    if (weights < 0).any():
        raise DataError(negative_weights(series.name))
    return weights
