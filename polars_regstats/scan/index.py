"""Number the groups, or the levels, as they appear.

A key's *id* is its row in `Index.keys`, which a join finds. Small integer keys have a faster way:
each row gets a *code*, with its keys as the digits, and an array holds the id of each code. The
*layout* is the range of each digit.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array

_CODED = (pl.Date, pl.Enum, pl.Categorical, pl.Boolean)
_FEW_ROWS = 2**12


class Index:
    """Numbers the distinct rows of some key columns, in the order that they appear."""

    def __init__(self, dtypes: Sequence[pl.DataType]) -> None:
        self.keys = pl.DataFrame(schema={f"k{i}": dtype for i, dtype in enumerate(dtypes)})
        # For small integer keys: the id of each code, or -1, and what those codes were made from.
        self._by_code = np.zeros(0, np.int32)
        self._layout: object = None

    def __len__(self) -> int:
        return self.keys.height if self.keys.width else 1

    def ids(self, columns: Sequence[pl.Series]) -> Array:
        """The number of each row's key; null is a key like any other."""
        rows = pl.DataFrame(dict(zip(self.keys.columns, columns, strict=True)))
        coded = _small_codes(rows)
        if coded is None:
            return self._joined(rows)
        layout, codes = coded
        if (rows.schema, layout) != self._layout:  # the old codes meant other keys, so start again
            self._layout = rows.schema, layout
            self._by_code = np.full(_count_codes(layout), -1, np.int32)
        ids = self._by_code.take(codes, mode="clip")
        if ids.min() < 0:  # -1 marks a code that has no id yet
            # Just the first row of each new code needs looking up.
            new_rows = np.flatnonzero(ids < 0)[::-1]  # reversed, as the last write wins
            first_row = np.full(len(self._by_code), -1)
            first_row[codes[new_rows]] = new_rows
            firsts = np.sort(first_row[first_row >= 0])
            self._by_code[codes[firsts]] = self._joined(rows[firsts])
            ids = self._by_code.take(codes, mode="clip")
        return ids

    def sorted(self) -> tuple[pl.DataFrame, Array]:
        """The keys in the order of a result, and their numbers."""
        if not self.keys.width:  # without keys, all the rows are one group
            return self.keys, np.arange(1)
        ordered = self.keys.with_row_index("id").sort(self.keys.columns, nulls_last=True)
        return ordered.drop("id"), ordered["id"].to_numpy()

    def _joined(self, rows: pl.DataFrame) -> Array:
        """Each row's id, by a join to the known keys, to which any new ones are added."""
        ids = self._look_up(rows) if self.keys.height else None
        if ids is None or ids.has_nulls():
            fresh = rows if ids is None else rows.filter(ids.is_null())
            self.keys = pl.concat([self.keys, fresh.unique(maintain_order=True)], rechunk=True)
            ids = self._look_up(rows)
        return ids.to_numpy()

    def _look_up(self, rows: pl.DataFrame) -> pl.Series:
        """Each row's id; null if its key is new."""
        known = self.keys.with_row_index("id")
        on = self.keys.columns
        return rows.join(known, on=on, how="left", nulls_equal=True, maintain_order="left")["id"]


def _count_codes(layout: list[range]) -> int:
    """How many combinations of values the keys' ranges allow."""
    return math.prod(values.stop - values.start for values in layout)


def _small_codes(rows: pl.DataFrame) -> tuple[list[range], Array] | None:
    """A range that holds each key's values, and a code for each row, with the keys as its digits.

    None unless the keys are integers of a small range, and the rows are enough to repay a table.
    """
    if rows.height <= _FEW_ROWS:
        return None
    layout: list[range] = []
    codes: Array | None = None
    for key in rows:
        if key.has_nulls() or not (key.dtype.is_integer() or isinstance(key.dtype, _CODED)):
            return None
        if isinstance(key.dtype, pl.Int128 | pl.UInt128):  # NumPy has no such types
            return None
        # UInt64 may wrap, which keeps its values distinct.
        values = (key if key.dtype.is_integer() else key.to_physical()).to_numpy()
        values = values.astype(np.int64, copy=False)
        least, most = int(values.min()), int(values.max())
        # Round the range out to a power of 2, so that the next batch is likely to have the same.
        step = 1 << (most - least).bit_length()
        start = least // step * step
        size = step if most < start + step else 2 * step
        layout.append(range(start, start + size))
        if _count_codes(layout) > 2 * rows.height:  # too large a table for so few rows
            return None
        values = values - start if start else values
        codes = values if codes is None else codes * size + values
    return None if codes is None else (layout, codes)
