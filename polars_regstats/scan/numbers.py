"""Polars columns as NumPy arrays, without a copy where the memory allows it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_regstats.errors import DataError, negative_weights
from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import Array, buffer


class RowKey(NamedTuple):
    """A key that is no group's, such as a cluster: its number in each row, and where it is null."""

    ids: Array | None
    missing: Array | None


@dataclass(frozen=True)
class Numbers:
    """Columns of equal length, each as the limbs of `numeric.anchor`; most have just one."""

    columns: list[list[Array]]
    nulls: dict[int, Array] = field(default_factory=dict)  # by column; the values there are junk
    weights: Array | None = None  # NaN where missing
    anchor_parts: int = 1
    units: Array | float = 1.0  # broadcasts to (groups, columns)
    keys: Sequence[Array | None] = ()  # their nulls come after those of the columns

    @classmethod
    def of(
        cls,
        series: Sequence[pl.Series],
        weights: pl.Series | None = None,
        keys: Sequence[RowKey] = (),
    ) -> Numbers:
        """Convert some columns, their weights, and any keys of their rows."""
        limbs, dtypes = [anchor.limbs(c, c.dtype) for c in series], [c.dtype for c in series]
        gaps = [_nulls(low) if low.has_nulls() else None for low, *_ in limbs]
        gaps += [key.missing for key in keys]
        return cls(
            columns=[list(map(buffer, column)) for column in limbs],
            nulls={position: rows for position, rows in enumerate(gaps) if rows is not None},
            weights=None if weights is None else _weights(weights),
            anchor_parts=anchor.parts(dtypes),
            units=np.array(list(map(anchor.unit, dtypes))),
            keys=[key.ids for key in keys],
        )


def unnamed(series: pl.Series) -> pl.Series:
    """Drop the user's name for it, which the methods of a Series may read as a pattern."""
    return series.alias("c")


def missing_rows(key: pl.Series) -> Array | None:
    """Where a column is null; None if nowhere."""
    return unnamed(key).is_null().to_numpy() if key.has_nulls() else None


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
