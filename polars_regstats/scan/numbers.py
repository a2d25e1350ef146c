"""Polars columns as NumPy arrays, without a copy where the memory allows it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from polars_regstats.errors import DataError, negative_weights
from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import Array, buffer
from polars_regstats.scan.workers import Workers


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
            columns.append(list(map(buffer, limbs)))
            if column.has_nulls():
                nulls[position] = _nulls(limbs[0])
        weighing = None if weights is None else _weights(weights)
        units = np.array(list(map(anchor.unit, dtypes)))
        return cls(columns, nulls, weighing, anchor.parts(dtypes), units)

    def take(self, rows: Array, workers: Workers) -> Numbers:
        """Reorder the rows, a whole column at a time, which reads each cache line just once."""
        weights = [] if self.weights is None else [self.weights]
        arrays = [*chain(*self.columns), *self.nulls.values(), *weights]
        taken = iter(workers.map(partial(np.take, indices=rows, mode="clip"), arrays))
        columns = [[next(taken) for _ in limbs] for limbs in self.columns]
        nulls = {position: next(taken) for position in self.nulls}
        return replace(self, columns=columns, nulls=nulls, weights=next(taken, None))


def unnamed(series: pl.Series) -> pl.Series:
    """Drop the user's name for it, which the methods of a Series may read as a pattern."""
    return series.alias("c")


def _nulls(series: pl.Series) -> Array:
    array = series.to_arrow()
    first, skipped = divmod(array.offset, 8)
    valid = np.frombuffer(array.buffers()[0], np.uint8)[first:][: (skipped + len(array) + 7) // 8]
    return np.unpackbits(~valid, bitorder="little")[skipped:][: len(array)].view(bool)


def _weights(series: pl.Series) -> Array:
    """Weights as Float64, none negative."""
    values = unnamed(series)
    physical = values.to_physical() if values.dtype.is_temporal() else values
    weights = physical.cast(pl.Float64).to_numpy()
    if (weights < 0).any():
        raise DataError(negative_weights(series.name))
    return weights
