"""Sums of rows by an integer key."""

from __future__ import annotations

from typing import Any

import numpy as np

from polars_regstats.numeric.arrays import BLOCK_VALUES, Array


def renumbered(ids: Array) -> tuple[Array, Array]:
    """The distinct ids in rising order, and the place of each id among them."""
    top = int(ids.max(initial=-1)) + 1
    if top > 16 * ids.size:
        return np.unique(ids, return_inverse=True)
    seen = np.zeros(top, bool)
    seen[ids] = True
    return np.flatnonzero(seen), ids if seen.all() else (seen.cumsum() - 1)[ids]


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
    """Running sums by id, in memory that grows with the distinct ids and not with their range."""

    def __init__(self, width: int) -> None:
        self._parts = [(np.zeros(0, np.int64), np.zeros((0, width)))]
        self._waiting = 0  # the numbers that have yet to be merged into the first part

    @property
    def distinct_size(self) -> int:
        """How many numbers the sums take, at least."""
        return int(self._parts[0][1].size)

    def add(self, ids: Array, sums: Array) -> None:
        """Add the sums of some distinct ids, in rising order."""
        self._parts.append((ids, sums))
        self._waiting += sums.size
        if self._waiting > self.distinct_size + 16 * BLOCK_VALUES:
            self.totals()

    def totals(self) -> tuple[Array, Array]:
        """The distinct ids in rising order, and the sums of each."""
        parts = [part for part in self._parts if len(part[0])] or self._parts[:1]
        self._parts, self._waiting = [], 0
        if len(parts) > 1:
            parts = [tuple(map(np.concatenate, zip(*parts, strict=True)))]  # type: ignore[list-item]
            parts = [sums_by(*parts[0])]
        self._parts = parts
        return parts[0]
