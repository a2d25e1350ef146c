"""A seeded sample of the rows, in their order, from one pass in flat memory.

Each row draws a random key from its position. The sample has the rows with the least keys, except
that each class of the target is sure of a place for its own first few.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_regstats.errors import DataError, hinted
from polars_regstats.numeric.arrays import Array
from polars_regstats.request.columns import present
from polars_regstats.request.job import Job
from polars_regstats.scan.blocks import as_weights
from polars_regstats.scan.index import Index
from polars_regstats.scan.levels import MOST_NUMBERED_CLASSES, require_few_classes
from polars_regstats.scan.passes import Pass
from polars_regstats.selection.coding import Codes

_TARGET, _WEIGHT, _KEY = pl.col("target"), pl.col("weight"), pl.col("random key")


class Sample(NamedTuple):
    """Rows that have a target and a weight."""

    features: list[pl.Series]
    target: pl.Series
    weights: Array | None
    clusters: Codes | None
    represents: Array | None  # the rows of the table that each stands for; None if all are alike
    rows_read: int


class Sampling(Pass[Sample]):
    """Keeps at most `size` rows; None keeps all."""

    def __init__(self, job: Job, size: int | None, seed: int) -> None:
        super().__init__(job)
        self._size, self._seed, self._rows_read = size, seed, 0
        self._parts: list[pl.DataFrame] = []
        self._bar: int | None = None  # a row with a larger key can enter only for its class
        # The rows of each class so far; None once numbers prove too many to be classes.
        self._classes: pl.DataFrame | None = pl.DataFrame(
            schema={"target": job.targets[0].dtype, "len": pl.Int64}
        )

    def read(self, batches: Iterable[list[pl.Series]]) -> None:
        """Take rows, and thin them whenever they are half as many again as the sample."""
        job = self.job
        names = [
            *map(str, range(len(job.columns))),
            "target",
            *["cluster"] * len(job.panel.clusters),
        ]
        for series in batches:
            # A batch has the features, the target, any cluster, any weight, and the row numbers.
            *variables, row = series
            weight = as_weights(variables.pop().alias(job.weights.label)) if job.weights else 1.0
            rows = pl.DataFrame(dict(zip(names, variables, strict=True)))
            keys = pl.Series("random key", _random_keys(row.to_numpy(), self._seed))
            rows = rows.with_columns(keys, weight=pl.lit(weight).fill_nan(0), row=row)
            self._rows_read += rows.height
            usable = present(_TARGET, rows.schema["target"]) & (_WEIGHT > 0)
            is_usable = rows.select(usable).to_series()
            self._count_classes(rows["target"].filter(is_usable))
            self._parts.append(self._chosen(rows, is_usable))
            if self._size and 2 * sum(map(len, self._parts)) > 3 * self._size:
                self._parts = [self._chosen(pl.concat(self._parts))]

    def finish(self) -> tuple[pl.DataFrame, Sample]:
        """The keys of the groups, of which there are none; and the final sample, in order."""
        if not self._parts:
            # No batch came. An empty one gives the columns their types.
            self.read([[pl.Series(dtype=column.dtype) for column in self.job.inputs]])
        rows = self._chosen(pl.concat(self._parts))
        rows = rows if rows["row"].is_sorted() else rows.sort("row")
        features = rows.get_columns()[: len(self.job.columns)]
        weights = rows["weight"].to_numpy() if self.job.weights else None
        clusters = self._numbered(rows["cluster"]) if self.job.panel.clusters else None
        sample = Sample(
            features, rows["target"], weights, clusters, self._represents(rows), self._rows_read
        )
        return pl.DataFrame(), sample

    def _count_classes(self, y: pl.Series) -> None:
        [target] = self.job.targets
        if self._classes is None:
            return
        # The first rows are enough to show that most numeric targets are no classes.
        if not target.has_levels and y.head(1000).n_unique() > MOST_NUMBERED_CLASSES:
            self._classes = None
            return
        counts = (
            y.to_frame().group_by("target", maintain_order=True).agg(len=pl.len().cast(pl.Int64))
        )
        self._classes = (
            pl.concat([self._classes, counts]).group_by("target", maintain_order=True).sum()
        )
        if target.has_levels:
            require_few_classes(target, self._classes["target"])
        elif self._classes.height > MOST_NUMBERED_CLASSES:
            self._classes = None

    @property
    def _sure_places(self) -> int:
        """A class is sure of a hundredth of the places, and all together of at most a quarter."""
        assert self._size
        assert self._classes is not None
        return max(1, self._size // max(100, 4 * self._classes.height))

    def _chosen(self, rows: pl.DataFrame, is_usable: pl.Series | None = None) -> pl.DataFrame:
        """Those of some rows that may be in the sample. Only they are gathered."""
        size = self._size
        if size is None or (rows.height <= size and self._bar is None):
            # Nothing has had to be left out so far.
            return rows if is_usable is None else rows.filter(is_usable)
        draws = rows.select(_TARGET, _KEY).with_row_index("place")
        draws = draws if is_usable is None else draws.filter(is_usable)
        priority = draws["random key"].to_numpy()
        bar = np.iinfo(np.uint64).max if self._bar is None else self._bar
        if len(priority) > size:
            # The `size`-th least key so far. No larger one can be among the least at the end.
            bar = self._bar = min(bar, int(np.partition(priority, size - 1)[size - 1]))
        is_in = priority <= bar
        if self._classes is not None:
            # The least few keys of each class get priority 0, ahead of all the others.
            is_sure = draws.select(_KEY.le(_KEY.bottom_k(self._sure_places).max().over(_TARGET)))
            priority = np.where(is_sure.to_series().to_numpy(), 0, priority)
            is_in |= priority == 0
        places = np.flatnonzero(is_in)
        if len(places) > size:
            places = np.sort(places[priority[places].argpartition(size)[:size]])
        return rows[draws["place"].gather(places)]

    def _represents(self, rows: pl.DataFrame) -> Array | None:
        """For each row, its class's rows in the table over those in the sample."""
        # No class was favoured: there are none, or the sample is the whole table.
        if self._classes is None or self._classes["len"].sum() == rows.height:
            return None
        joined = rows.select(_TARGET).join(self._classes, on="target", maintain_order="left")
        return joined.select(pl.col("len") / pl.len().over(_TARGET)).to_series().to_numpy()

    def _numbered(self, keys: pl.Series) -> Codes:
        """A row that lacks a key is a cluster by itself."""
        ids = Index([keys.dtype]).ids([keys]).astype(np.intp)
        gaps = keys.is_null().to_numpy()
        # Each gap gets a new id, above any that a key can have.
        ids[gaps] = len(ids) + np.arange(gaps.sum())
        clusters = Codes.of(ids)
        if len(clusters) == 1:
            problem = f"`cluster` {self.job.panel.clusters[0].label!r} has only one value"
            raise DataError(
                hinted(problem, "leave it out, or pass a key that tells entities apart")
            )
        return clusters


def _random_keys(row: Array, seed: int) -> Array:
    """Steele, Lea and Flood's SplitMix64; Polars' own hash may change between versions."""
    value = (row + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    value += np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        value ^= value >> np.uint64(shift)
        value *= np.uint64(factor)
    return np.asarray(value ^ (value >> np.uint64(31)))
