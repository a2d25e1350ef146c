"""A seeded sample of the rows, in their order, from one pass in flat memory.

Each row draws a number, its *luck*, from its position. The sample has the rows with the least,
except that each class of the target is sure of a place for its own luckiest few.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array
from polars_regstats.request.columns import present
from polars_regstats.request.job import Job
from polars_regstats.scan.blocks import as_weights
from polars_regstats.scan.levels import MOST_NUMBERED_CLASSES, require_few_classes
from polars_regstats.scan.passes import Pass

_TARGET, _WEIGHT, _LUCK = pl.col("target"), pl.col("weight"), pl.col("luck")
_LEAST_BATCH = 2**16


class Sample(NamedTuple):
    """Rows that have a target and a weight."""

    features: list[pl.Series]
    target: pl.Series
    weights: Array | None
    rows_read: int


class Sampling(Pass[Sample]):
    """Keeps at most `size` rows; None keeps all."""

    def __init__(self, job: Job, size: int | None, seed: int) -> None:
        super().__init__(job)
        self._size, self._seed, self._rows_read = size, seed, 0
        self._parts: list[pl.DataFrame] = []
        self._may_enter = pl.lit(True)  # rules out the rows that can no longer be in the sample
        self._has_classes = True

    def read(self, batches: Iterable[list[pl.Series]]) -> None:
        """Take rows, and thin them whenever they are half as many again as the sample."""
        for series in batches:
            *variables, row = series
            weight = as_weights(variables.pop().alias(w.label)) if (w := self.job.weights) else 1.0
            names = [*map(str, range(len(variables) - 1)), "target"]
            rows = pl.DataFrame(dict(zip(names, variables, strict=True))).with_columns(
                weight=pl.lit(weight).fill_nan(0), row=row, luck=_luck(row.to_numpy(), self._seed)
            )
            self._rows_read += rows.height
            usable = present(_TARGET, rows.schema["target"]) & (_WEIGHT > 0)
            step = max(self._size or rows.height, _LEAST_BATCH)
            for start in range(0, rows.height or 1, step):
                self._parts.append(rows.slice(start, step).filter(usable, self._may_enter))
                if self._size and 2 * sum(map(len, self._parts)) > 3 * self._size:
                    self._parts = [self._thinned()]

    def finish(self) -> tuple[pl.DataFrame, Sample]:
        """Put the sample in order."""
        if not self._parts:
            self.read([[pl.Series(dtype=column.dtype) for column in self.job.inputs]])
        rows = self._thinned()
        *features, target, weight, _, _ = rows if rows["row"].is_sorted() else rows.sort("row")
        weights = weight.to_numpy() if self.job.weights else None
        return pl.DataFrame(), Sample(features, target, weights, self._rows_read)

    def _thinned(self) -> pl.DataFrame:
        """The sample of the rows so far."""
        rows, [target], size = pl.concat(self._parts), self.job.targets, self._size
        classes = rows["target"].unique(maintain_order=target.has_levels)
        if target.has_levels:
            require_few_classes(target, classes)
        elif len(classes) > MOST_NUMBERED_CLASSES:
            self._has_classes = False
        if size is None or rows.height <= size:
            return rows
        # A class is sure of a hundredth of the places, and all together of at most a quarter.
        places = max(1, size // max(100, 4 * len(classes)))
        is_sure = _LUCK.rank("ordinal").over(_TARGET) <= places if self._has_classes else False
        priority = pl.when(is_sure).then(0).otherwise(_LUCK)
        rows = rows[np.sort(rows.select(priority).to_series().to_numpy().argpartition(size)[:size])]
        bar = rows.select(priority.max()).item()
        self._may_enter = bar >= _LUCK
        if self._has_classes:
            rare = rows.group_by(_TARGET).agg(_LUCK.bottom_k(places).max(), n=pl.len())
            common = rare.filter(bar >= _LUCK, pl.col("n") >= places)["target"]
            self._may_enter |= ~_TARGET.is_in(common.implode())
        return rows


def _luck(row: Array, seed: int) -> Array:
    """Steele, Lea and Flood's SplitMix64; Polars' own hash may change between versions."""
    value = (row + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    value += np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        value ^= value >> np.uint64(shift)
        value *= np.uint64(factor)
    return np.asarray(value ^ (value >> np.uint64(31)))
