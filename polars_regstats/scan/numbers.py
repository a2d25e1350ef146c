"""Polars columns as NumPy arrays, with NaN for missing and no digit of an integer lost."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_regstats.errors import DataError, negative_weights
from polars_regstats.numeric.arrays import Array

# An integer too long for Float64 is split into *limbs* that sum to it, lowest first. Limbs are
# subtracted one by one, so the difference of two nearby integers is exact.
MOST_LIMBS = 3
_LIMB = 2**43
_EXACT = 2**52
_SHORT = (pl.Boolean, pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32, pl.Date)
_LONG = (pl.Int128, pl.UInt128, pl.Decimal)


@dataclass(frozen=True)
class Numbers:
    """Columns of equal length; `upper` holds the higher limbs of those that have any."""

    columns: list[Array]
    upper: dict[int, list[Array]]
    limbs: int
    weights: Array | None = None
    has_nulls: bool = False  # only a hint: NaN is missing too

    @classmethod
    def of(cls, series: Sequence[pl.Series], weights: pl.Series | None = None) -> Numbers:
        """Convert, without a copy where the memory allows it."""
        split = [split_limbs(unnamed(column)) for column in series]
        return cls(
            columns=[limbs[0] for limbs in split],
            upper={position: limbs[1:] for position, limbs in enumerate(split) if limbs[1:]},
            limbs=limb_count(column.dtype for column in series),
            weights=None if weights is None else _weights(weights),
            has_nulls=any(column.has_nulls() for column in series),
        )


def unnamed(series: pl.Series) -> pl.Series:
    """Drop the user's name for it, which the methods of a Series may read as a pattern."""
    return series.alias("c")


def limb_count(dtypes: Iterable[pl.DataType]) -> int:
    """The limbs that the longest of these types can need."""
    kinds = {type(dtype) for dtype in dtypes}
    if kinds.intersection(_LONG):
        return MOST_LIMBS
    return 1 if all(kind in _SHORT or kind.is_float() for kind in kinds) else 2


def difference(left: Array, right: Array) -> Array:
    """Subtract numbers whose last axis is limbs, highest first so that an offset cancels."""
    total = left[..., -1] - right[..., -1]
    for limb in reversed(range(left.shape[-1] - 1)):
        total = total + (left[..., limb] - right[..., limb])
    return np.asarray(total)


def split_limbs(series: pl.Series) -> list[Array]:
    """One column as arrays that sum to its physical values."""
    dtype = series.dtype
    if dtype.is_float():
        return [_floats(series.cast(pl.Float32) if isinstance(dtype, pl.Float16) else series)]
    if dtype.is_temporal() or dtype.is_decimal():
        series = series.to_physical()
    if isinstance(dtype, _LONG):
        shorter = series.cast(pl.Int64, strict=False)  # which converts several times faster
        series = shorter if shorter.null_count() == series.null_count() else series
    if isinstance(dtype, _SHORT) or _is_exact(series):
        return [_floats(series.cast(pl.Float64)) if series.has_nulls() else series.to_numpy()]
    limbs, base = [], pl.Series([_LIMB], dtype=series.dtype)
    for place in range(limb_count([series.dtype]) - 1):
        limbs.append(_floats((series % base).cast(pl.Float64)) * float(_LIMB**place))
        series = series // base
    return [*limbs, _floats(series.cast(pl.Float64)) * float(_LIMB ** len(limbs))]


def _floats(series: pl.Series) -> Array:
    if series.has_nulls():
        # Several times faster than leaving the nulls to `to_numpy`.
        series = series.zip_with(series.is_not_null(), pl.Series([np.nan], dtype=series.dtype))
    return series.to_numpy()


def _is_exact(integers: pl.Series) -> bool:
    return all(abs(end or 0) < _EXACT for end in (integers.min(), integers.max()))  # type: ignore[arg-type,operator]


def _weights(series: pl.Series) -> Array:
    """Weights as Float64, none negative."""
    values = unnamed(series)
    physical = values.to_physical() if values.dtype.is_temporal() else values
    weights = _floats(physical.cast(pl.Float64))
    if (weights < 0).any():
        raise DataError(negative_weights(series.name))
    return weights
