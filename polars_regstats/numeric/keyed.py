"""Sums of rows by an integer key."""

from __future__ import annotations

from typing import Any

import numpy as np

from polars_regstats.numeric.arrays import BLOCK_VALUES, Array


def renumbered(ids: Array) -> tuple[Array, Array]:
    """The distinct ids in rising order, and the place of each id among them."""
    top = int(ids.max(initial=-1)) + 1
    if top <= 2**32:
        return _renumbered(ids, top)
    second = ids & 2**32 - 1  # these are `paired`, so their range can be made far smaller
    width = int(second.max()) + 1
    distinct, places = _renumbered((ids >> 32) * width + second, ((top >> 32) + 1) * width)
    return paired(*np.divmod(distinct, width)), places


def paired(first: Array, second: Array) -> Array:
    """One id for two, each under 2³¹."""
    return np.asarray(first.astype(np.int64) << 32 | second)


def _renumbered(ids: Array, top: int) -> tuple[Array, Array]:
    if top > 16 * ids.size:
        return np.unique(ids, return_inverse=True)
    seen = np.zeros(top, bool)
    seen[ids] = True
    return np.flatnonzero(seen), ids if seen.all() else (seen.cumsum() - 1).take(ids)


def indicator_matrix(ids: Array, count: int, weights: Array | None = None) -> Any:
    """A sparse matrix (count, rows) that holds each row's weight, or 1, at its id.

    Its product with some rows is their sum by id. Each row may have several ids, (rows, several).
    """
    from scipy.sparse import csc_array

    several = ids.shape[1] if ids.ndim > 1 else 1
    values = np.ones(ids.size) if weights is None else weights.ravel()
    starts = np.arange(0, ids.size + 1, several, dtype=ids.dtype)
    return csc_array((values, ids.ravel(), starts), shape=(count, len(ids)))


def sums_by(ids: Array, rows: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """The distinct ids, and the weighted sum of the rows (ids, columns) of each."""
    distinct, places = renumbered(ids)
    return distinct, indicator_matrix(places, len(distinct), weights) @ rows


def by_group(rows: Array, group: Array, groups: int) -> Array:
    """Lay rows out as (groups, rows, columns), with rows of zeros where a group has fewer."""
    if groups == 1:
        return rows[None]
    order, counts = np.argsort(group, kind="stable"), np.bincount(group, minlength=groups)
    out = np.zeros((groups, counts.max(initial=0), rows.shape[1]))
    out[group[order], np.arange(len(order)) - (counts.cumsum() - counts).repeat(counts)] = rows[
        order
    ]
    return out


class KeySums:
    """Running sums by id. Rows wait until they outnumber the sums by some `blocks`."""

    def __init__(self, width: int, blocks: int = 2) -> None:
        self._totals = np.zeros(0, np.int64), np.zeros((0, width))
        self._waiting: list[tuple[Array, Array]] = []
        self._blocks = blocks

    @property
    def size(self) -> int:
        """How many numbers the sums take, at least."""
        return int(self._totals[1].size)

    def add(self, ids: Array, rows: Array) -> None:
        """Add some rows."""
        self._waiting.append((ids, rows))
        if sum(rows.size for _, rows in self._waiting) > self.size + self._blocks * BLOCK_VALUES:
            self.totals()

    def totals(self) -> tuple[Array, Array]:
        """The distinct ids in rising order, and the sums of each."""
        if self._waiting:
            ids, rows = map(np.concatenate, zip(self._totals, *self._waiting, strict=True))
            self._waiting = []
            self._totals = sums_by(ids, rows)
        return self._totals
