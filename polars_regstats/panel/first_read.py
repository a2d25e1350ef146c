"""The first read of a fit that absorbs some keys, or whose rows will be read again for scores.

An *absorbed* key is a fixed effect, and a *unit* is one value of the first, within one group. A
*singleton* is a row that has a value of an absorbed key to itself; it is dropped. Each variable is
measured from an *anchor*, one of its own values.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_regstats.numeric.anchor import Anchor
from polars_regstats.numeric.arrays import padded
from polars_regstats.panel.absorbing import AbsorbingTable, pooled, split_by_unit
from polars_regstats.panel.effects import Effects, KeyIndex
from polars_regstats.panel.passes import PanelPass
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.scan.blocks import RowKey
from polars_regstats.scan.fits import Fitting
from polars_regstats.scan.levels import Levels
from polars_regstats.scan.passes import other_rows
from polars_regstats.scan.table import Table
from polars_regstats.solve.model import Absorbed, Model, Spec
from polars_regstats.state.factor import Factor


@dataclass(frozen=True)
class Panel:
    """Each group's model, and what it takes to meet its rows again."""

    model: Model
    groups: pl.DataFrame
    first_read: PanelPass[Any]
    effects: Effects
    units: Factor | None = None  # their means, anchored as their rows are to be

    @property
    def anchor(self) -> Anchor:
        """Of the model, for a target of two classes as the first read coded them."""
        anchor = self.model.factor.anchor.copy()
        for classes in self.first_read.binary.values():
            anchor[:, -1, 0] -= classes.offset  # the target is last, and part 0 is the lowest
        return anchor


def panel(job: Job, *, reads_again: bool = False) -> PanelPass[Panel]:
    """The model of each group, within any absorbed keys."""
    reading = _reading(job, Effects(job))
    # With several absorbed keys, dropping the singletons may take a second read.
    if reads_again or len(job.panel.absorbed) > 1:
        reading.keep_rows()
    return reading


def _reading(job: Job, effects: Effects, levels: Levels | None = None) -> PanelPass[Panel]:
    """The pass. `levels` is given only when it is repeated, to leave out the singletons."""
    clusters = [KeyIndex(job, key) for key in job.panel.clusters]

    def row_keys(batch: dict[Column, pl.Series]) -> list[RowKey]:
        # Here a cluster matters only where it is null, which drops the row.
        return [*effects.row_keys(batch), *(key.row_key(batch, numbers=False) for key in clusters)]

    def finish(groups: pl.DataFrame, spec: Spec, state: Factor) -> tuple[pl.DataFrame, Panel]:
        """Make the model of the rows that were read, or read them again without singletons."""
        reading = this()
        assert reading
        if not job.panel.absorbed:
            return groups, Panel(Model(spec, state.mean_filled()), groups, reading, effects)
        effects.units = effects.units.map(lambda field: padded(field, len(effects.indexes[0])))
        rows = effects.units.n  # of each unit
        if not effects.counts:  # the singletons are not yet known
            effects.drop_singletons()
        # A unit of one row has added nothing to the pooled factor, but any other singleton has.
        has_lost_rows = effects.counts[0] != rows
        if has_lost_rows[rows > 1].any():
            if levels:  # this is the repeat, which left them out, so the rows have changed
                raise other_rows()
            again = _reading(replace(job, on_row_loss="accept"), effects, reduction.levels)
            _, without_singletons = reading.read_again(again, groups, state.rows)
            return groups, replace(without_singletons, first_read=reading)
        model, units = _within_units(spec, state, effects, groups)
        return groups, Panel(model, groups, reading, effects, units)

    fitting = Fitting(job, levels)
    reduction = fitting.reduction()
    table: Callable[..., Table[Any]] = Table
    if absorbed := len(job.panel.absorbed):
        reduction.summarise = partial(split_by_unit, fitting.coding, fitting.watch, absorbed)
        table = partial(AbsorbingTable, effects=effects)
    found = fitting.reading(finish, partial(PanelPass, row_keys=row_keys, table=table), reduction)
    assert isinstance(found, PanelPass)
    this = weakref.ref(found)  # a cycle would keep a failed run alive
    return found


def _within_units(
    spec: Spec, within: Factor, effects: Effects, groups: pl.DataFrame
) -> tuple[Model, Factor]:
    """The model of what varies within the units that are left; and the means of all of them."""
    # For each absorbed key, the group of each of its values. Key 0's values are the units.
    group_of = [index.groups(groups) for index in effects.indexes]
    units = effects.units.widened(within.width, height=1)
    kept = effects.counts[0] > 0  # the units that have rows left
    factor, norm = pooled(within, units.take(kept), group_of[0][kept])
    # (absorbed keys, groups): how many values have rows left.
    levels = [
        np.bincount(group[count > 0], minlength=len(factor))
        for group, count in zip(group_of, effects.counts, strict=True)
    ]
    # A numeric feature's gaps hold its anchor, which must be one value throughout a group.
    if factor.gap_column.any():
        has_gaps = factor.gap_column[group_of[0], :, None] > 0  # (units, variables, 1)
        anchor = np.where(has_gaps, factor.anchor[group_of[0]], units.anchor)
        units = replace(units, anchor=anchor, chol=units.anchored(anchor))
    return Model(spec, factor, Absorbed(np.array(levels), norm)), units
