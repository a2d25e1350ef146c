"""The second read that robust errors need: each row's score, summed by key.

An estimate's error is Σ uᵢεᵢ over the rows, where uᵢ is its entry of (XᵀX)⁻¹xᵢ. With the residual
eᵢ in place of εᵢ, uᵢeᵢ is the row's *score*. Here u has norm 1, and e is in norms of the target.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_regstats.errors import ColumnTypeError, hinted
from polars_regstats.numeric.arrays import Array, chunks, padded, ratio
from polars_regstats.numeric.keyed import KeySums, paired, renumbered, sums_by, unpaired
from polars_regstats.numeric.tolerances import ACCURACY, ARITHMETIC_NOISE
from polars_regstats.panel.effects import KeyIndex
from polars_regstats.panel.first_read import Panel
from polars_regstats.panel.passes import PanelPass
from polars_regstats.request import limits, text
from polars_regstats.request.columns import Column
from polars_regstats.scan.blocks import Block, RowKey
from polars_regstats.scan.fits import coding
from polars_regstats.scan.passes import Reduction, other_rows
from polars_regstats.scan.prepared import Prepared
from polars_regstats.scan.table import Table
from polars_regstats.solve.design import LeastSquares

_UNSEEN, _MANY = -1, -2  # in place of the cluster that a value of an absorbed key lies in


class Clusters(NamedTuple):
    """The clusters that have rows, and their summed scores. Times are sorted within each group."""

    group: Array
    scores: Array  # (clusters, estimates)


class Scores(NamedTuple):
    """What the second read finds."""

    squares: Array  # (groups, estimates): Σ score²; NaN if it rests on a row of leverage 1
    clusters: list[Clusters]  # for each key, and then for their combinations if there are two
    nested: Array  # (absorbed keys, groups): whether each of its values lies in one cluster


def scores(panel: Panel, fit: LeastSquares, directions: Array, power: int) -> Scores:
    """Read the rows again, for the estimates whose u are Q times some unit `directions`.

    Each e² is divided by (1 - leverage) to a `power`.
    """
    first, model = panel.first_read, panel.model
    job, levels = replace(first.job, on_row_loss="accept"), first.reductions[0].levels
    if len(job.panel.clusters) == 2:  # a batch holds the scores of all its rows
        limits.SCORES.check(min(int(model.factor.n.sum()), first.most_rows) * directions.shape[1])
    recipe = _Recipe(panel, fit, directions, power)
    indexes = [KeyIndex(job, key) for key in job.panel.clusters]

    def known() -> list[int]:
        return [levels.count, *map(len, panel.effects.indexes)]

    def row_keys(batch: dict[Column, pl.Series]) -> list[RowKey]:
        keys = [*panel.effects.row_keys(batch), *(index.row_key(batch) for index in indexes)]
        if known() != at_first:
            raise other_rows()
        return keys

    at_first = known()
    summarise = partial(recipe.of_block, len(job.panel.absorbed), len(indexes))
    table = partial(_Total, panel=panel, count=directions.shape[1], keys=len(indexes))
    reduction: Reduction[Any] = Reduction(
        columns=job.variables,
        keys=job.keys,
        summarise=summarise,
        of_factor=NotImplemented,
        size=lambda: 1,
        levels=levels,
    )
    again: PanelPass[_Total] = PanelPass(
        job, [reduction], lambda results: results[0], row_keys=row_keys, table=table
    )
    total = first.read_again(again, panel.groups, model.factor.rows)[1]
    if (_differs(fit, total.check) & model.explainable).any():
        raise other_rows()
    squares = np.where(total.blind > ACCURACY, np.nan, total.squares)
    if job.panel.time:
        _require_time_order(job.panel.time, indexes[0].keys.to_series(-1))
    clusters = _clusters(total.sums, indexes, panel.groups, in_order=job.panel.time is not None)
    return Scores(squares, clusters, _nested(total.homes, panel))


def _require_time_order(time: Column, values: pl.Series) -> None:
    """Refuse text whose alphabetical order may not be its order in time."""
    if isinstance(values.dtype, pl.Struct):
        for field in values.struct.unnest():
            _require_time_order(time, field)
    elif values.dtype in (pl.String, pl.Categorical):
        names = values.cast(pl.String).drop_nulls()
        if not text.sorts_as_times(names):
            problem = (
                f"`time` {time.label!r} is text, such as {names[0]!r}, whose order is in doubt"
            )
            parse = f"{time.code}.cast(pl.String).str.to_datetime(format)"
            hint = f"parse it, as by `{parse}`, or cast it to an Enum of the times in their order"
            raise ColumnTypeError(hinted(problem, hint))


def _clusters(
    sums: list[KeySums], indexes: list[KeyIndex], groups: pl.DataFrame, *, in_order: bool
) -> list[Clusters]:
    found = []
    for place, total in enumerate(sums):
        ids, values = total.totals()
        index = indexes[place % 2]  # a pair goes by its first key
        ids = unpaired(ids)[0] if place == 2 else ids
        if in_order:
            order = np.argsort(np.argsort(index.sorted()[1])[ids])
            ids, values = ids[order], values[order]
        found.append(Clusters(index.groups(groups)[ids], values[:, :-1]))
    return found


def _nested(homes: list[Array], panel: Panel) -> Array:
    indexes = panel.effects.indexes
    nested = np.zeros((len(indexes), len(panel.model)), bool)
    for place, home in enumerate(homes):
        key = place * len(indexes) // len(homes)
        strays = indexes[key].groups(panel.groups)[home == _MANY]
        nested[key] |= np.bincount(strays, minlength=len(panel.model)) == 0
    return nested


def _differs(fit: LeastSquares, check: Array) -> Array:
    """Where the second read's Σue and Σe² are not 0 and SSE, by more than rounding can explain."""
    in_e = ACCURACY + ARITHMETIC_NOISE * np.abs(fit.slopes()[0]).sum(axis=1)
    in_u = in_e * (1 + np.linalg.norm(fit.r_inverse(), axis=(1, 2)))
    has_other_sse = np.abs(np.sqrt(check[:, -1]) - np.sqrt(fit.sse)) > in_e
    has_other_slopes = np.abs(check[:, :-1]).max(axis=1, initial=0) > in_u
    return np.asarray((fit.sse > 0) & (has_other_sse | has_other_slopes))


@dataclass
class _BlockSums:
    """What a block adds to the `_Total`."""

    check: Array  # Σue and Σe², which are 0 and SSE if these are the rows that were fitted
    squares: Array  # Σ(ue)²
    blind: Array  # Σu² over the rows with a leverage of 1, whose errors cannot be seen
    sums: list[tuple[Array, Array]]  # for each cluster key: ids, and their Σue and Σe²
    pairs: list[tuple[Array, Array]]  # the same for each row, by its pair of clusters
    homes: list[tuple[Array, Array]]  # for each absorbed key and cluster key: see `_homes`


class _Recipe:
    """u, e and any Q are all linear in a row, so one product gives them."""

    def __init__(self, panel: Panel, fit: LeastSquares, directions: Array, power: int) -> None:
        self._panel, self._power, self._count = panel, power, directions.shape[1]
        first, model, r_inverse = panel.first_read, panel.model, fit.r_inverse()
        self._coding, self._anchor = coding(first.job, first.reductions[0].levels), panel.anchor
        # The first column of Q is the intercept's, and the others are the terms times R⁻¹.
        by_term = np.concatenate(
            [
                r_inverse @ directions[..., 1:].mT,
                -fit.slopes()[0, ..., None],
                *([r_inverse] if power else []),
            ],
            axis=2,
        )
        by_term = padded(by_term, len(model), len(model.position))
        by_term[:, -1, self._count] = 1
        by_term *= ratio(1, model.norm)[..., None]
        self._matrix = np.zeros((len(model), model.factor.width + 1, by_term.shape[2]))
        self._matrix[:, 1 + model.position] = by_term
        if panel.units is None:
            self._weight = (
                model.factor.weight if model.formulas.intercept else np.full(len(model), np.inf)
            )
            self._matrix[:, 0] = -(model.shift[:, None] @ by_term)[:, 0]
            self._matrix[:, 0, : self._count] += directions[..., 0] / np.sqrt(self._weight)[:, None]
        else:
            self._weight = panel.units.weight
            means = ratio(panel.units.chol[:, 0], panel.units.chol[:, 0, :1])
            group = panel.effects.indexes[0].groups(panel.groups)
            self._of_means = _row_products(means, self._matrix[:, :-1], group)

    def of_block(self, absorbed: int, keys: int, block: Block) -> _BlockSums:
        """The sums of a block whose keys are the `absorbed` ones and then those of the clusters."""
        groups, count = block.shape[0], self._count
        block, units = block.checked() if self._coding.gappy else block, self._panel.units
        unit = None if units is None else block.key(0)
        anchor = self._anchor[block.groups] if units is None else units.anchor
        prepared = Prepared.whole(block, self._coding.gappy, anchor=anchor, unit=unit)
        ids, used = [block.key(absorbed + key) for key in range(keys)], prepared.used
        squares, blind = np.zeros((2, groups, count))
        part = _BlockSums(np.zeros((groups, count + 1)), squares, blind, [], [], [])
        sums = [KeySums(count + 1) for _ in ids]
        for rows, values, leverage in self._values(prepared, unit):
            u, e = values[..., :count], values[..., count].copy()
            part.check += (e[:, None] @ values[..., : count + 1])[:, 0]
            if leverage is not None:
                # A row with a leverage of 1 is fitted exactly, whatever its error.
                is_blind = 1 - leverage < ACCURACY
                e = np.where(is_blind, 0, e / (1 - leverage) ** (self._power / 2))
                part.blind += (is_blind[:, None] @ u**2)[:, 0]
            if not keys:
                part.squares += ((e * e)[:, None] @ np.square(u, out=u))[:, 0]
                continue
            # Only the rows that are used may make a cluster count.
            some = np.s_[:] if used is None else used[:, rows].ravel()
            values, e = values.reshape(-1, count + 1)[some], e.ravel()[some]
            clusters = [key[:, rows].ravel()[some] for key in ids]
            for total, cluster in zip(sums, clusters, strict=True):
                total.add(*sums_by(cluster, values, e))
            if keys == 2:  # most pairs have one row, so these are summed later, all at once
                part.pairs.append((paired(*clusters), values * e[:, None]))
        part.sums = [total.totals() for total in sums]
        both = product(map(block.key, range(absorbed)), ids)
        part.homes = [_homes(value, cluster, used) for value, cluster in both]
        return part

    def _values(
        self, prepared: Prepared, unit: Array | None
    ) -> Iterator[tuple[slice, Array, Array | None]]:
        """For a few rows at a time: u and e as (groups, rows, columns), and any leverage."""
        block, codes, stack = prepared.block, self._coding.codes(prepared), prepared.matrix
        matrix, place = self._matrix[block.groups], np.arange(len(stack))[:, None]
        for rows in chunks(block.shape[1], 4 * len(stack) * matrix.shape[2]):
            root = stack[:, 0, rows, None]
            values = stack[..., rows].mT @ matrix[:, : stack.shape[1]]
            # The matrix has a last row of zeros, for the code of no indicator.
            effects = [
                matrix[place, np.where(c < 0, -1, stack.shape[1] + c.astype(int))]
                for c in codes[..., rows]
            ]
            if unit is not None:
                effects.append(-self._of_means[unit[:, rows]])
            for effect in effects:
                values += effect if prepared.used is None else effect * root
            leverage = None
            if self._power:
                q = values[..., self._count + 1 :]
                weight = (
                    self._weight[block.groups, None]
                    if unit is None
                    else self._weight[unit[:, rows]]
                )
                leverage = np.vecdot(q, q) + ratio(root[..., 0] ** 2, weight)
            yield rows, values, leverage


def _row_products(rows: Array, matrices: Array, group: Array) -> Array:
    """Each row times the matrix of its group."""
    if len(matrices) == 1:
        return np.asarray(rows @ matrices[0])
    parts = chunks(len(rows), matrices[:1].size)
    return np.concatenate([(rows[some, None] @ matrices[group[some]])[:, 0] for some in parts])


def _homes(value: Array, cluster: Array, used: Array | None) -> tuple[Array, Array]:
    """The values of an absorbed key, and the cluster that each lies in, or `_MANY`."""
    value, cluster = (key.ravel() if used is None else key[used] for key in (value, cluster))
    values, places = renumbered(value)
    home = np.zeros(len(values), int)
    home[places] = cluster
    home[places[home[places] != cluster]] = _MANY
    return values, home


class _Total(Table[Any]):
    """The sums of all the blocks."""

    def __init__(self, *table: Any, panel: Panel, count: int, keys: int) -> None:
        super().__init__(*table)
        groups = len(panel.model)
        self.check = np.zeros((groups, count + 1))
        self.squares, self.blind = np.zeros((2, groups, count))
        self.by_key = [KeySums(count + 1) for _ in range(keys)]
        self.by_pair = KeySums(count + 1, blocks=16)  # for two-way clusters
        self.sums = [*self.by_key, self.by_pair] if keys == 2 else self.by_key
        self.homes = [np.full(len(i), _UNSEEN) for i in panel.effects.indexes for _ in range(keys)]

    def merge_block(self, ids: Array, part: _BlockSums, groups: int) -> None:
        """Add a block's sums, and note the absorbed values that lie in more than one cluster."""
        self.check[ids] += part.check
        self.squares[ids] += part.squares
        self.blind[ids] += part.blind
        for total, sums in zip(self.by_key, part.sums, strict=True):
            total.add(*sums)
        for pairs in part.pairs:
            self.by_pair.add(*pairs)
        limits.SCORES.check(sum(total.size for total in self.sums))
        for homes, (values, home) in zip(self.homes, part.homes, strict=True):
            homes[values] = np.where(
                (homes[values] == _UNSEEN) | (homes[values] == home), home, _MANY
            )

    def unsorted(self, groups: int) -> _Total:
        return self

    def state(self, order: Array) -> _Total:
        return self
