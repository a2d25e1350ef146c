"""Merge summaries one at a time, matching their columns by label and their groups by key."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.moments.stored import Stored
from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import chunks
from polars_regstats.request.columns import Column
from polars_regstats.scan.fits import factor_of
from polars_regstats.scan.index import Index
from polars_regstats.scan.table import Table
from polars_regstats.scan.workers import ignoring_float_errors
from polars_regstats.state.factor import Factor


class Merger:
    """A running total, laid out as its first part is."""

    def __init__(self, first: Stored) -> None:
        self._layout = first
        self._index = Index([key.dtype for key in first.keys])
        size = first.factor.width**2
        self._table: Table[Factor] = Table(factor_of, len(first.columns), lambda: size)
        self.add(first)

    @ignoring_float_errors
    def add(self, part: Stored) -> None:
        """Merge one more part in."""
        layout = self._layout
        columns = _positions("columns", layout.columns, part.columns)
        keys = _positions("keys", layout.keys, part.keys)
        if part.weights != layout.weights:
            raise _differ("weights", f"{layout.weights!r} and {part.weights!r}")
        self._layout = layout = replace(
            layout,
            columns=tuple(map(_common, layout.columns, (part.columns[i] for i in columns))),
            keys=tuple(map(_common_key, layout.keys, (part.keys[i] for i in keys))),
        )
        types = dict(zip(self._index.keys.columns, (key.dtype for key in layout.keys), strict=True))
        self._index.keys = self._index.keys.cast(pl.Schema(types))
        values = [
            part.groups.to_series(i).cast(t) for i, t in zip(keys, types.values(), strict=True)
        ]
        ids = self._index.ids(values) if keys else np.arange(1)
        size = part.factor.width**2
        for chunk in chunks(len(ids), size):
            self._table.merge_block(
                ids[chunk], part.factor.take(chunk).select(columns), len(self._index)
            )

    def total(self) -> Stored:
        """The summary of all the parts."""
        groups, order = self._index.sorted()
        return replace(self._layout, groups=groups, factor=self._table.state(order))


def merged(parts: Iterable[Stored]) -> Stored:
    """The summary of all the parts' rows."""
    parts = iter(parts)
    first = next(parts, None)
    if first is None:
        raise ValueError(hinted("there are no Moments to merge", "pass at least one"))
    merger = Merger(first)
    for part in parts:
        merger.add(part)
    return merger.total()


def _positions(what: str, wanted: Sequence[Column], given: Sequence[Column]) -> list[int]:
    positions = {column.label: position for position, column in enumerate(given)}
    unshared = sorted(positions.keys() ^ {column.label for column in wanted})
    if unshared:
        raise _differ(what, f"only one side has {', '.join(map(repr, unshared))}")
    return [positions[column.label] for column in wanted]


def _common(mine: Column, theirs: Column) -> Column:
    """Plain numbers mix, at the coarser precision; other types set the unit, and must agree."""
    if _unit(mine) != _unit(theirs):
        _require_same_type(mine, theirs)
    return max(mine, theirs, key=lambda column: column.rounding)


def _common_key(mine: Column, theirs: Column) -> Column:
    """Integers of any width mix, in a type that holds both; other keys must agree."""
    if mine.dtype != theirs.dtype and mine.dtype.is_integer() and theirs.dtype.is_integer():
        both = (pl.DataFrame(schema={"key": key.dtype}) for key in (mine, theirs))
        wider = pl.concat(both, how="vertical_relaxed").schema["key"]
        if wider.is_integer():
            return replace(mine, dtype=wider)
    _require_same_type(mine, theirs)
    return mine


def _unit(column: Column) -> object:
    """What its physical values count. Zoned times are all UTC, while naive ones are in no zone."""
    dtype = column.dtype
    if not dtype.is_temporal():
        return anchor.unit(dtype)
    return type(dtype), getattr(dtype, "time_unit", None), bool(getattr(dtype, "time_zone", None))


def _require_same_type(mine: Column, theirs: Column) -> None:
    if mine.dtype != theirs.dtype:
        raise _differ("types", f"{mine.label!r} is {mine.dtype} and {theirs.dtype}")


def _differ(what: str, how: str) -> ValueError:
    problem = f"cannot merge Moments with different {what}: {how}"
    return ValueError(hinted(problem, "make every part with the same arguments and types"))
