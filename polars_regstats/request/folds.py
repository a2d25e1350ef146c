"""Deal the rows into folds, by arithmetic that is the same on every route and Polars version."""

from __future__ import annotations

from hashlib import sha256

import polars as pl

_PRIME = 2**31 - 1


def row_number(column: pl.Expr) -> pl.Expr:
    """Count the rows of any column from 0, as UInt64; `pl.row_index` stops at 2³²."""
    return column.is_null().is_not_null().cast(pl.UInt64).cum_sum() - 1


def random_folds(count: int, seed: int, row: pl.Expr) -> pl.Expr:
    """The fold of each `row`, i: (i + shift) mod `count`, with a new shift for every `count` rows.

    Each run of `count` rows has one in every fold, so the sizes differ by one at most. The shift
    of run j is (a·j + b)² modulo a prime, which follows no period of the data.
    """
    digest = sha256(str(seed).encode()).digest()
    a, b = (1 + int.from_bytes(part) % (_PRIME - 1) for part in (digest[:8], digest[8:16]))
    shift = ((row // count * a + b) % _PRIME).pow(2) % _PRIME
    return (row + shift) % count
