"""Drop the features that others make redundant."""

from __future__ import annotations

from functools import partial

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.tolerances import TIE
from polars_regstats.request.job import Job
from polars_regstats.request.options import check_above, check_share
from polars_regstats.scan import screening
from polars_regstats.solve.inflation import deflated
from polars_regstats.stats.report import BOOLEAN, FLOAT, TEXT, Statistic, tidy
from polars_regstats.stats.screen import screen


def prune(job: Job, max_abs_r: float, max_vif: float | None) -> Statistic[screening.Redundancy]:
    """A row for each feature, in the order that they were judged."""
    check_share("max_abs_r", max_abs_r, ends=True)
    if max_vif is not None:
        check_above("max_vif", max_vif, 1)
    labels = pl.Series([column.label for column in job.columns], dtype=TEXT)
    numbers = np.flatnonzero([not column.has_levels for column in job.columns])

    def solve(source: screening.Redundancy) -> pl.DataFrame:
        shape = source.groups, len(labels)
        order = np.broadcast_to(np.arange(len(labels)), shape)
        if source.alone:
            # On a few rows, chance alone would put a feature first, and others would go for it.
            is_sparse = (2 * pl.col("n") < pl.col("n").max().over("group")).fill_null(True)
            ranked = (
                screen(job)
                .solve(source.alone)
                .sort("group", is_sparse, maintain_order=True)["feature"]
            )
            order = ranked.cast(pl.Enum(labels)).to_physical().to_numpy().reshape(shape).astype(int)
        kept, twin, r = np.ones(shape, bool), np.full(shape, np.nan), np.full(shape, np.nan)
        if len(numbers):
            matrix = source.numbers.pearson(job.min_samples).r
            varies = source.numbers.read(lambda sums: sums.x_norm != 0).diagonal(0, 1, 2)
            among = np.argsort(np.argsort(order, axis=1)[:, numbers], axis=1)
            kept[:, numbers], nearest, r[:, numbers] = _thinned(matrix, varies, among, max_abs_r)
            twin[:, numbers] = numbers[nearest]
        if source.model is not None and max_vif is not None:
            kept = deflated(source.model, kept, order, max_vif)
            kept = np.where(kept & ~source.model.usable[:, None], np.nan, kept)
        columns = {"kept": kept, "twin": np.where(np.isnan(r), np.nan, twin), "r": r}
        in_order = {name: np.take_along_axis(values, order, 1) for name, values in columns.items()}
        frame = tidy(shape, in_order | {"feature": labels.gather(order.ravel())})
        return frame.with_columns(duplicate_of=labels.gather(frame["twin"].cast(pl.UInt32)))

    solved = {"feature": TEXT, "kept": BOOLEAN, "duplicate_of": TEXT, "r": FLOAT}
    return Statistic(partial(screening.redundancy, joint=max_vif is not None), solve, solved)


def _thinned(matrix: Array, varies: Array, order: Array, most: float) -> tuple[Array, Array, Array]:
    """Which numbers are kept; and for each duplicate, the nearest kept before it and their r."""
    groups, kept = np.arange(len(matrix)), np.zeros(varies.shape, bool)
    nearest, r = np.zeros(varies.shape, int), np.full(varies.shape, np.nan)
    for place, number in enumerate(order.T):
        earlier = order[:, : place + 1]  # and itself, not yet kept, so that there is always one
        with_earlier = matrix[groups[:, None], number[:, None], earlier]
        strength = np.nan_to_num(np.abs(with_earlier)) * kept[groups[:, None], earlier]
        top = (strength >= strength.max(axis=1, keepdims=True) - TIE).argmax(axis=1)
        is_duplicate = strength[groups, top] > most + TIE
        kept[groups, number] = varies[groups, number] & ~is_duplicate
        nearest[groups, number] = earlier[groups, top]
        r[groups, number] = np.where(is_duplicate, with_earlier[groups, top], np.nan)
    return kept, nearest, r
