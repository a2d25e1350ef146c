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
            values, masks = zip(*map(_buffers, anchor.limbs(unnamed(column))), strict=True)
            columns.append(list(values))
            if masks[0] is not None:
                nulls[position] = masks[0]
        weighing = None if weights is None else _weights(weights)
        units = np.array(list(map(anchor.unit, dtypes)))
        return cls(columns, nulls, weighing, anchor.parts(dtypes), units)


def unnamed(series: pl.Series) -> pl.Series:
    """Drop the user's name for it, which the methods of a Series may read as a pattern."""
    return series.alias("c")


def _buffers(series: pl.Series) -> tuple[Array, Array | None]:
    """The values, and where they are null. `to_numpy` would copy them all to mark those."""
    if not series.has_nulls():
        return series.to_numpy(), None
    array = (series.cast(pl.UInt8) if series.dtype == pl.Boolean else series).to_arrow()
    validity, values = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=rows.stop, bitorder="little")
    return np.frombuffer(values, array.type.to_pandas_dtype(), rows.stop)[rows], valid[rows] == 0


def _weights(series: pl.Series) -> Array:
    """Weights as Float64, none negative."""
    values = unnamed(series)
    physical = values.to_physical() if values.dtype.is_temporal() else values
    weights = physical.cast(pl.Float64).to_numpy()
    if (weights < 0).any():
        raise DataError(negative_weights(series.name))
    return weights
