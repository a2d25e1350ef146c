"""What each group's fit leaves of each of its rows."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

import numpy as np
import polars as pl

from polars_regstats.columnwise.groups import Groups, flattened, floats, for_each_target, on_groups
from polars_regstats.numeric.arrays import Array
from polars_regstats.request.columns import Column
from polars_regstats.request.options import IntoColumn, IntoColumns
from polars_regstats.scan.blocks import Block, blocks_of
from polars_regstats.scan.workers import Workers
from polars_regstats.solve.effects import predictive_slopes
from polars_regstats.solve.model import Model


def residuals(
    target: pl.Expr, features: Iterable[IntoColumns], weights: IntoColumn | None
) -> pl.Expr:
    """The target less its fitted value; as in R, a row of weight 0 has one too."""
    items = flattened(features)

    def plan(y: Column) -> pl.Expr:
        return on_groups(y, items, _compute, weights=weights, per_row=floats, levels=True)

    return for_each_target(target, items, plan, fit=True)


def _compute(groups: Groups) -> pl.Series:
    out, coded = np.empty(groups.runs.lengths.sum()), groups.coding.coded

    def fill(model: Model, slopes: Array, ids: Array, block: Block) -> None:
        rows = np.ones((1 + len(block.numbers.columns), *block.shape))
        block.measure(model.factor.anchor[ids], slice(None), rows[1:])
        codes = [block.take(block.numbers.columns[place][0]) for place in coded]
        values = model.residuals(slopes, np.moveaxis(rows, 0, -1), ids, codes)[..., 0]
        # Padding repeats a group's last row, so writing it again does no harm.
        out[block.rows] = np.where(model.usable[ids, None] & np.isfinite(values), values, np.nan)

    for model, runs in groups.models(2):
        slopes = predictive_slopes(model)
        with Workers() as workers:
            for ids, block in blocks_of(runs, groups.numbers, 0):
                workers.submit(partial(fill, model, slopes, ids, block))
    out[Block.of_all(groups.numbers).incomplete[0]] = np.nan
    if groups.numbers.weights is not None:
        out[np.isnan(groups.numbers.weights)] = np.nan
    return pl.Series(out, nan_to_null=True)
