"""Absorb a key: pool the factor of the rows less their unit's means, and keep just those means.

This is the within transformation, in one exact pass. Where a unit has n₁ earlier rows and n₂ new
ones, whose means differ by δ, the pooled factor gains one more row, √(n₁n₂/(n₁ + n₂))·δ.

- A *unit* is one value of the first absorbed key (a fixed effect), within one group.
- A `Factor` holds, as `chol`, a matrix R with RᵀR = XᵀWX: (groups, height, width). X's columns are
  the ones, the variables, then the indicators of levels.
- The `Factor` of units has a unit in place of each group, and a single row, √Σw·[1, means].
- Each variable is measured from an *anchor*, one of its own values. Anchors are (groups or units,
  variables, parts); the first `LIMBS` parts sum to the value.
- A *code* says which of a feature's indicators is on in a row, or is -1 for none.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from polars_regstats.numeric.anchor import LIMBS, Anchor
from polars_regstats.numeric.arrays import Array, padded, ratio
from polars_regstats.numeric.keyed import Within, by_group, indicator_matrix, renumbered
from polars_regstats.numeric.linalg import norms, r_factor, semidefinite_cholesky
from polars_regstats.numeric.tolerances import ARITHMETIC_NOISE, LEAST_PIVOT
from polars_regstats.panel.effects import Effects, Tally, tallies
from polars_regstats.request import limits
from polars_regstats.scan.blocks import Block
from polars_regstats.scan.fits import as_factor, factor_of, factor_of_stack
from polars_regstats.scan.indicators import Coding
from polars_regstats.scan.prepared import Prepared
from polars_regstats.scan.table import Table, no_rows
from polars_regstats.state.factor import Factor


class Split(NamedTuple):
    """A block's rows, as what lies within its units and the means of those."""

    within: Factor  # for each group; its column of ones is 0
    ids: Array  # of the units
    group: Array  # the place of each unit's group in the block
    means: Factor  # for each unit, the one row √Σw·[1, means], from anchors of its own
    tallies: list[Tally]  # if there are several absorbed keys


def split_by_unit(
    coding: Coding, watch: Callable[[Block], None], absorbed: int, block: Block
) -> Split:
    """Split a block whose first keys are the `absorbed` ones; `watch` is as for `factor_of`."""
    ids, of_row = renumbered(block.key(0))  # of_row is (groups, rows): each row's place in ids
    # Where gaps count as a level, NaN must be found first.
    prepared = Prepared.whole(block.checked() if coding.gappy else block, coding.gappy, unit=of_row)
    codes = coding.codes(prepared)
    stack = prepared.matrix  # (groups, 1 + variables, rows), which is demeaned in place
    units = Within(of_row, len(ids), prepared.root)
    # The rows used in each unit. If `used` is None, every row has a weight of 1.
    n = units.weight if prepared.used is None else units.sum(prepared.used).astype(np.int64)
    means = np.ones((len(ids), stack.shape[1]))  # for each unit, [1, means]
    for position, column in enumerate(stack[:, 1:].swapaxes(0, 1)):
        if position in prepared.blank:  # it has gaps or infinite values, which were set to 0
            # It is not measured from each unit's own value. What is constant within each unit
            # must still become exactly 0, or it could pass for a term.
            norm_before = norms(column, axis=1)
            means[:, 1 + position] = units.demean_twice(column)
            varies = norms(column, axis=1) > ARITHMETIC_NOISE * norm_before
            column *= varies[:, None]  # zero it in the groups where only rounding is left
        elif position in coding.coded:  # a feature with levels keeps its place as zeros
            means[:, 1 + position] = 0
        else:
            means[:, 1 + position] = units.demean(column)
    stack[:, 0] = 0  # the ones, less their mean
    if len(codes):
        chol, shares = _beside_levels(stack, codes, units)
        means = np.c_[means, shares]
    else:
        chol = factor_of_stack(stack)
    # Codes are labels, not amounts, so they have no anchor.
    for anchor in (prepared.anchor, prepared.unit_anchor):
        anchor[:, coding.coded, :LIMBS] = 0
    within = as_factor(prepared, chol, coding, watch)
    weights = prepared.weights
    if weights is None:
        log_weight = np.zeros(len(ids))
    else:
        log_weight = units.sum(np.log(weights + (weights == 0)))  # a weight of 0 adds log 1
    by_unit = Factor(
        rows=n,
        n=n,
        cov_divisor=np.zeros(len(ids)),  # a fit does not read it
        log_weight=log_weight,
        infinite=within.infinite[units.group],
        anchor=prepared.unit_anchor,
        chol=(means * np.sqrt(units.weight)[:, None])[:, None],
        gap_column=within.gap_column[units.group],
    )
    counts = tallies(list(map(block.key, range(absorbed))), prepared.used) if absorbed > 1 else []
    return Split(within, ids, units.group, by_unit, counts)


def _beside_levels(stack: Array, codes: Array, units: Within) -> tuple[Array, Array]:
    """The factor of the demeaned numbers X and indicators D; and each unit's means of the latter.

    D is never built. With T the weight of each unit at each level, its demeaned inner products are
    DᵀD - Tᵀ(T/Σw), of which R is the factor. Then X = DB + Z, where Z is orthogonal to D, and the
    factor of both has the rows [RB, R] and those of Z. Z is computed row by row, as QR would.

    `stack` is X, the numeric columns, as (groups, columns, rows); it is overwritten by Z. `codes`
    is (features, groups, rows). The means are (units, levels).
    """
    groups, width, rows = stack.shape
    levels = int(codes.max()) + 1
    limits.KEYS.check(units.count * levels)
    levels = max(levels, 1)  # if no indicator is on, carry one column of zeros
    root = np.ones((groups, rows)) if units.root is None else units.root  # √w
    level = codes.clip(0).reshape(len(codes), -1).astype(np.intp)  # (features, all the rows)
    places = level + levels * np.arange(groups).repeat(rows)  # each group has its own indicators
    has_level = codes >= 0
    weights = (root * has_level).reshape(len(codes), -1)  # D's entries: √w, or 0 for no level
    indicators = indicator_matrix(places.T, groups * levels, weights.T)  # Dᵀ

    def cross_table(key: Array, key_weights: Array, keys: int) -> Array:
        """The weight at each value of a `key` and each level: (keys, levels)."""
        table = np.zeros(keys * levels)
        np.add.at(table, (key * levels + level).ravel(), (key_weights * weights).ravel())
        return table.reshape(keys, levels)

    shares = cross_table(units.of_row.ravel(), root.ravel(), units.count)  # T
    shares = ratio(shares, units.weight[:, None])  # T/Σw
    between = by_group(shares * np.sqrt(units.weight)[:, None], units.group, groups)
    gram = -between.mT @ between  # -Tᵀ(T/Σw), as (groups, levels, levels)
    for feature_places, feature_weights in zip(places, weights, strict=True):  # add DᵀD
        gram += cross_table(feature_places, feature_weights, groups * levels).reshape(gram.shape)
    # Σ(√w)² is the total weight
    r = semidefinite_cholesky(gram, LEAST_PIVOT * np.vecdot(root, root))

    # R⁻¹, with a column of zeros for each aliased level (one that the earlier ones determine).
    # Its pivot is 0, so a 1 stands in for that while R is inverted.
    is_aliased = r.diagonal(axis1=1, axis2=2) == 0
    inverse = np.linalg.inv(r + np.eye(levels) * is_aliased[:, None]) * ~is_aliased[:, None]
    along = np.zeros((groups, levels, width))  # RB
    for position in np.flatnonzero(stack.any(axis=(0, 2))):  # a column of zeros has B = 0
        column = stack[:, position]
        for _ in range(2):  # the second round removes what rounding left of the first
            # Regress the column x on D: Rb = R⁻ᵀDᵀx, and the fitted values are Db, demeaned.
            step = inverse.mT @ (indicators @ column.ravel()).reshape(groups, levels, 1)
            fitted = (indicators.T @ (inverse @ step).ravel()).reshape(groups, rows)
            units.demean(fitted)
            column -= fitted
            along[..., position] += step[..., 0]
    chol = factor_of_stack(stack)
    chol = padded(chol, groups, chol.shape[1], width + levels)  # Z is 0 in the columns of D
    return np.concatenate([chol, np.concatenate([along, r], axis=2)], axis=1), shares


class AbsorbingTable(Table[Factor]):
    """The pooled factor of each group, and the means of each unit."""

    def __init__(self, *table: Any, effects: Effects) -> None:
        super().__init__(*table)
        self._effects = effects
        effects.units = self._empty()

    def merge_block(self, ids: Array, part: Split, groups: int) -> None:  # type: ignore[override]
        """Merge each unit's means with its earlier ones, and pool what lies between the two.

        The inner products within a unit are W = W₁ + W₂ + n₁n₂/(n₁ + n₂)·δδᵀ.
        """
        effects = self._effects
        within = part.within
        count = len(effects.indexes[0])
        limits.KEYS.check(count * max(effects.units.width, part.means.width))
        if part.tallies:
            effects.add(part.tallies)
        # With no units yet, take the shapes of the fields from this block.
        units = effects.units if len(effects.units) else part.means.take(slice(0))
        units = units.map(lambda field: padded(field, count))  # make room for new units
        effects.units = units
        if units.n[part.ids].any():  # some of these units have earlier rows
            # For each unit, two rows √Σw·[1, means], from a common anchor.
            both = Factor.stacked([units.take(part.ids), part.means])
            earlier_means, new_means = both.chol[:, 0], both.chol[:, 1]
            means, between = _rotated(earlier_means, new_means)
            merged = replace(both, chol=means[:, None])
            # Measure everything from one anchor for each group, and pool the δ rows with `within`.
            anchor = common_anchor(merged, part.group, len(within))
            # (units, width): the one row of each.
            between = replace(both, chol=between[:, None]).anchored(anchor[part.group])[:, 0]
            within_rows = within.widened(both.width).anchored(anchor)
            between_rows = by_group(between, part.group, len(within))
            gap_column = np.maximum(within.gap_column, both.gap_column.max(axis=0))
            chol = r_factor(np.concatenate([within_rows, between_rows], axis=1))
            within = replace(within, anchor=anchor, chol=chol, gap_column=gap_column)
        else:
            merged = part.means
        units.put(part.ids, merged)
        super().merge_block(ids, within, groups)

    def _merging(self, ids: Array, block: Block) -> tuple[Callable[[], Any], Callable[[Any], None]]:
        """Workers only summarise: the table of units is shared, so one thread merges."""
        summarise = partial(self._summarise, block)
        merge = partial(self.merge_block, ids, groups=len(self._seen))
        return summarise, merge

    def _empty(self) -> Factor:
        return factor_of(no_rows(self._columns)).take(slice(0))


def _rotated(first: Array, second: Array) -> tuple[Array, Array]:
    """Turn two rows of means into that of both, and √(n₁n₂/(n₁ + n₂))·δ, by a Givens rotation.

    Each is (units, width), and holds √n·[1, means], so its column 0 is √n. With weights, n is Σw.
    """
    root = np.hypot(first[:, :1], second[:, :1])  # √(n₁ + n₂)
    cos, sin = ratio(first[:, :1], root), ratio(second[:, :1], root)
    between = cos * second - sin * first
    exceeds_rounding = np.abs(between) > ARITHMETIC_NOISE * np.abs(cos * second)
    between *= exceeds_rounding  # so that equal means leave exactly 0
    return cos * first + sin * second, between


def common_anchor(units: Factor, group: Array, groups: int) -> Anchor:
    """For each group and variable, the anchor of some unit that has a value of it.

    `group` is the group of each unit. The result is (groups, variables, parts).
    """
    anchor = np.zeros((groups, *units.anchor.shape[1:]))
    # A fallback, for a variable that no unit has: the anchor of any unit of the group.
    anchor[group] = units.anchor
    # Row 0, a unit's only row, holds its means. There `present` is 0 if it never has the variable.
    presence = units.present()[:, 0]
    has_value = np.broadcast_to(presence != 0, units.anchor.shape[:2])  # (units, variables)
    unit, variable = np.nonzero(has_value)
    anchor[group[unit], variable] = units.anchor[unit, variable]  # of several, any will do
    return anchor


def pooled(within: Factor, units: Factor, group: Array) -> tuple[Factor, Array]:
    """Each group's factor within some of its units, and the whole norm of each of its columns.

    The first row has the group's weight and its share of each level. It leaves the variables at
    their anchors, so that what lies between the units adds nothing to their rounding.
    """
    groups, variables = within.anchor.shape[:2]
    anchor = common_anchor(units, group, groups)
    units = units.widened(within.width, height=1)
    rows = units.anchored(anchor[group])[:, 0]  # √Σw·[1, means] for each unit
    inner = within.anchored(anchor)
    sums = indicator_matrix(group, groups, rows[:, 0]) @ rows  # Σw·[1, means] for each group
    means = ratio(sums, sums[:, :1])  # column 0 is Σw
    # The norm between the units, √Σw(unit's mean - group's mean)², scaled so as not to overflow.
    rows -= rows[:, :1] * means[group]
    scale = np.abs(rows).max(axis=0, initial=0)
    between = np.sqrt(indicator_matrix(group, groups) @ ratio(rows, scale) ** 2) * scale
    means[:, 1 : 1 + variables] = 0  # keep only the 1 and the shares of the levels
    first = means * np.sqrt(sums[:, :1])
    factor = replace(
        within,
        n=np.bincount(group, units.n, groups).astype(np.int64),
        log_weight=np.bincount(group, units.log_weight, groups),
        anchor=anchor,
        chol=np.concatenate([first[:, None], inner], axis=1),
    )
    # Total² = between² + within², for each column after the ones.
    return factor, np.hypot(between, norms(inner, axis=1))[:, 1:]
