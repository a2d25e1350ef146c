"""Measure each column from one of its own values, its *anchor*.

An offset such as epoch seconds then cancels exactly, and a constant column is exactly 0. An anchor
may be an integer too long for Float64, so it is kept as up to three *limbs* that sum to it, lowest
first, and these are subtracted one by one. A fourth part is the unit of a Decimal's digits.
Everything measured from an anchor is a plain Float64 in the column's own units.

An array of anchors is (..., parts). `[..., 0]` is the lowest limb, and for most types the only
part. `[..., LIMBS]`, where it exists, is the *unit*: what 1 in a limb is worth, such as 0.01 for a
Decimal of scale 2. So an anchor's value is unit·Σ limbs.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array, buffer, padded, ratio

Anchor: TypeAlias = Array  # whose last axis is the parts

LIMBS = 3
_LIMB = 2**43
_SHORT = (pl.Boolean, pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32)
_AS_THEY_ARE = (pl.Float64, pl.Float32, *_SHORT)
_LONG = (pl.Int128, pl.UInt128, pl.Decimal)


def parts(dtypes: Iterable[pl.DataType]) -> int:
    """How many parts the anchors of columns of these types need: 1, 2 or 4."""
    kinds = {type(dtype) for dtype in dtypes}
    if kinds.intersection(_LONG):
        return LIMBS + 1  # three limbs, and the unit
    fit_a_float = kinds <= {*_AS_THEY_ARE, pl.Float16, pl.Date}
    return 1 if fit_a_float else 2  # 64-bit integers and times may need two limbs


def unit(dtype: pl.DataType) -> float:
    """What one step of a type's physical value is worth."""
    return 10.0**-dtype.scale if isinstance(dtype, pl.Decimal) else 1.0


def limbs(series: pl.Series, dtype: pl.DataType) -> list[pl.Series]:
    """Split a column into limbs, lowest first, each exact in Float64, that sum to its values.

    Most columns need only one. A long integer is split into its digits in base 2⁴³, each times its
    place value.
    """
    if isinstance(dtype, _AS_THEY_ARE):
        return [series]
    series = series.alias("c")  # the methods of a Series may read a user's name as a pattern
    if isinstance(dtype, pl.Float16):
        return [series.cast(pl.Float32)]
    series = series if dtype.is_integer() else series.to_physical()
    if isinstance(dtype, _LONG):
        shorter = series.cast(pl.Int64, strict=False)
        if shorter.null_count() == series.null_count():  # every value fits
            series = shorter
    series = series.rechunk()
    if _fits_a_float(series):
        return [series]
    base = pl.Series([_LIMB], dtype=series.dtype)
    count = min(parts([series.dtype]), LIMBS)
    digits = []
    for _ in range(count - 1):
        digits.append(series % base)
        series = series // base
    digits.append(series)
    return [digit.cast(pl.Float64) * float(_LIMB**place) for place, digit in enumerate(digits)]


def difference(left: Anchor, right: Anchor) -> Array:
    """Subtract two anchors of one column, highest limb first so that their offset cancels."""
    count = min(left.shape[-1], LIMBS)
    total = sum(left[..., i] - right[..., i] for i in reversed(range(count)))
    # The units are equal, except that an anchor of no rows has the unit 0.
    return np.asarray(total * np.maximum(unit_of(left), unit_of(right)))


def difference_across(left: Anchor, right: Anchor) -> Array:
    """Subtract the anchors of two columns, whose limbs need not line up: largest first."""
    # Put the limbs of left and of -right side by side, in left's unit; add them, largest first.
    scale = unit_of(right) / unit_of(left)
    both = np.concatenate([left[..., :LIMBS], -right[..., :LIMBS] * scale[..., None]], axis=-1)
    ordered = np.take_along_axis(both, np.argsort(-np.abs(both), axis=-1), axis=-1)
    return np.asarray(ordered.cumsum(axis=-1)[..., -1] * unit_of(left))


def value(anchor: Anchor) -> Array:
    """An anchor as the nearest Float64."""
    return difference(anchor, np.zeros_like(anchor))


def moved(anchor: Anchor, step: Array) -> Anchor:
    """Add about `step` to an anchor. A long integer stays whole, so that it subtracts exactly."""
    found = anchor.copy()
    step = ratio(step, unit_of(anchor))  # from the column's units to those of the limbs
    # The last axis is the parts. Only the lowest limb, part 0, moves.
    has_several_limbs = anchor.shape[-1] > 1
    lowest_limb_is_whole = anchor[..., 0] % 1 == 0
    may_be_long_integer = has_several_limbs & lowest_limb_is_whole
    found[..., 0] += np.where(may_be_long_integer, step.round(), step)
    return found


def origins(anchor: Anchor) -> tuple[pl.Series, Array]:
    """Anchors (groups, parts) as exact whole physical values, and the fractions beyond those.

    Those of UInt128 wrap around, which a difference in Int128 undoes.
    """
    whole = np.floor(anchor[:, :LIMBS])
    totals = [sum(map(int, limbs)) for limbs in whole]
    # Reduce modulo 2¹²⁸ into the range of Int128, [-2¹²⁷, 2¹²⁷).
    wrapped = [(total + 2**127) % 2**128 - 2**127 for total in totals]
    fractions = anchor[:, 0] - whole[:, 0]  # only the lowest limb can have a fraction
    return pl.Series(wrapped, dtype=pl.Int128), fractions


def unit_of(anchor: Anchor) -> Array:
    """The unit of an anchor; 0 in the state of no rows, if its type has one."""
    return anchor[..., LIMBS] if anchor.shape[-1] > LIMBS else np.ones(())


def complete(anchor: Anchor, dtypes: Iterable[pl.DataType]) -> Anchor:
    """Pad anchors (groups, columns, parts) to all four parts, so that any two can be merged."""
    whole = padded(anchor[..., :LIMBS], *anchor.shape[:2], LIMBS + 1)
    whole[..., LIMBS] = list(map(unit, dtypes))
    return whole


def _fits_a_float(integers: pl.Series) -> bool:
    """Whether Float64 holds all these integers, and their differences, exactly."""
    if isinstance(integers.dtype, _LONG):
        return False
    # NumPy is faster at this. The arbitrary value under a null can at worst cause a needless split.
    values = buffer(integers)
    # Float64 is exact up to 2⁵³, and a difference may be twice as large as a value.
    return max(-int(values.min(initial=0)), int(values.max(initial=0))) < 2**52
