"""Records of arrays that share a leading axis of groups."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_regstats.formulas import pearson_r

Array: TypeAlias = NDArray[Any]

# Eight megabytes of Float64: enough to hide the cost of a call, and it stays in the cache.
BLOCK_VALUES = 2**20


@dataclass
class Batched:
    """A record whose every field is an array with one entry per group."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def map(self, change: Callable[[Array], Array]) -> Self:
        """Change every field alike."""
        return type(self)(*map(change, vars(self).values()))

    def take(self, groups: Array | slice) -> Self:
        """Keep some of the groups."""
        return self.map(lambda field: field[groups])

    def put(self, groups: Array, other: Self) -> None:
        """Overwrite some of the groups."""
        for name, field in vars(other).items():
            getattr(self, name)[groups] = field

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Line up the groups of several records."""
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))


def buffer(series: pl.Series) -> Array:
    """The values as they lie in memory: with nulls, `to_numpy` would copy them to mark those."""
    if not series.has_nulls():
        return series.to_numpy()
    array = (series.cast(pl.UInt8) if series.dtype == pl.Boolean else series).to_arrow()
    # An Arrow array has two buffers: 0 marks the nulls, and 1 holds the values.
    values = np.frombuffer(array.buffers()[1], array.type.to_pandas_dtype())
    return values[array.offset :][: len(array)]


def padded(array: Array, *shape: int) -> Array:
    """Extend the leading axes with zeros, up to `shape`."""
    shape += array.shape[len(shape) :]  # the later axes keep their lengths
    if shape == array.shape:
        return array
    out = np.zeros(shape, array.dtype)
    out[tuple(map(slice, array.shape))] = array
    return out


def ratio(top: Array | float, bottom: Array) -> Array:
    """Divide, with 0 where the divisor is 0."""
    return np.asarray(top / nonzero(bottom))


def inner(a: Array, b: Array) -> float:
    """Σab over all their values."""
    return float(np.vdot(a, b))


def quotient(top: float, bottom: float) -> float:
    """The `ratio` of two numbers."""
    return top / bottom if bottom else 0.0


def nonzero(divisor: Array) -> Array:
    """A divisor that gives 0 where it is 0."""
    return divisor if divisor.all() else np.where(divisor == 0, np.inf, divisor)


def correlation(s_xy: Array, x_norm: Array, y_norm: Array) -> Array:
    """Pearson's r for arrays, with 0 where a column is constant."""
    return np.asarray(pearson_r(s_xy, nonzero(x_norm), nonzero(y_norm)))


def chunks(count: int, values_each: int) -> Iterator[slice]:
    """Cut `count` items into slices of about one block; at least one, even of none."""
    step = max(1, BLOCK_VALUES // max(1, values_each))
    return (slice(start, start + step) for start in range(0, max(count, 1), step))
