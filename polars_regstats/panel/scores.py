"""The second read that robust errors need: each row's score, summed by key.

An estimate's error is Σ uᵢεᵢ over the rows, where uᵢ is its entry of (XᵀX)⁻¹xᵢ. With the residual
eᵢ in place of εᵢ, uᵢeᵢ is the row's *score*. Here u has norm 1, and e is in norms of the target.

- Q is the design's orthonormal basis, with the intercept's column first. Each estimate has a
  *direction* d of norm 1, and its u is Qd.
- A *key* is a column of labels, which are given integer ids: a cluster, a time, or an *absorbed*
  key (a fixed effect). A *unit* is one value of the first absorbed key, within one group.
- A value of an absorbed key whose rows all lie in one cluster has that cluster as its *home*.
- A *block* holds some rows of some groups. Its values are measured from *anchors*, which are values
  of the same columns, and multiplied by √w.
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

    `directions` is (groups, estimates, 1 + terms). Each e² is divided by (1 - leverage) to a
    `power`: 1 for HC2, 2 for HC3, and otherwise 0.
    """
    first, model = panel.first_read, panel.model
    job, levels = replace(first.job, on_row_loss="accept"), first.reductions[0].levels
    if len(job.panel.clusters) == 2:  # a batch holds the scores of all its rows
        limits.SCORES.check(min(int(model.factor.n.sum()), first.most_rows) * directions.shape[1])
    row_map = _RowMap(panel, fit, directions, power)
    indexes = [KeyIndex(job, key) for key in job.panel.clusters]

    # How many levels and absorbed values have been seen. A new one means that the rows changed.
    def known() -> list[int]:
        return [levels.count, *map(len, panel.effects.indexes)]

    def row_keys(batch: dict[Column, pl.Series]) -> list[RowKey]:
        keys = [*panel.effects.row_keys(batch), *(index.row_key(batch) for index in indexes)]
        if known() != at_first:
            raise other_rows()
        return keys

    at_first = known()
    summarise = partial(row_map.of_block, len(job.panel.absorbed), len(indexes))
    table = partial(_Total, panel=panel, count=directions.shape[1], keys=len(indexes))
    reduction: Reduction[Any] = Reduction(
        columns=job.variables,
        keys=job.keys,
        summarise=summarise,
        of_factor=NotImplemented,  # scores need the rows themselves
        size=lambda: 1,
        levels=levels,
    )
    again: PanelPass[_Total] = PanelPass(
        job, [reduction], lambda results: results[0], row_keys=row_keys, table=table
    )
    _, total = first.read_again(again, panel.groups, model.factor.rows)
    if (_differs(fit, total.check) & model.explainable).any():
        raise other_rows()
    # An estimate that rests on an exactly fitted row has a variance that cannot be estimated.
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
    """The `sums` by the first key, any second key, and their pairs; `in_order` sorts by time."""
    found = []
    for place, total in enumerate(sums):
        ids, values = total.totals()
        is_of_pairs = place == 2
        index = indexes[0 if is_of_pairs else place]
        if is_of_pairs:  # a pair is in the same group as its first cluster
            ids, _ = unpaired(ids)
        if in_order:
            _, ids_by_time = index.sorted()
            rank_of_id = np.argsort(ids_by_time)
            order = np.argsort(rank_of_id[ids])
            ids, values = ids[order], values[order]
        # `values` is (clusters, estimates + 1). Its last column, Σe², is no score.
        found.append(Clusters(index.groups(groups)[ids], values[:, :-1]))
    return found


def _nested(homes: list[Array], panel: Panel) -> Array:
    """Whether each absorbed key is nested in some cluster key, as (absorbed keys, groups).

    `homes` has an array for each (absorbed key, cluster key), with the latter varying fastest.
    """
    indexes = panel.effects.indexes
    nested = np.zeros((len(indexes), len(panel.model)), bool)
    for place, home in enumerate(homes):
        key = place * len(indexes) // len(homes)  # the absorbed key
        # The group of each value that lies in several clusters. A group with none is nested.
        strays = indexes[key].groups(panel.groups)[home == _MANY]
        nested[key] |= np.bincount(strays, minlength=len(panel.model)) == 0
    return nested


def _differs(fit: LeastSquares, check: Array) -> Array:
    """Where the second read's Σue and Σe² are not 0 and SSE, by more than rounding can explain.

    `check` is (groups, estimates + 1): Σue for each estimate, and last Σe².
    """
    # What rounding may leave in e grows with the slopes, and in u also with ‖R⁻¹‖.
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


class _RowMap:
    """Maps a row of data to its u, its e and its row of Q. All are linear, so one product does.

    `_matrix` is (groups, inputs, outputs), and `_count` is the number of estimates.

    - inputs: the 1, the variables, the indicators of levels, and a row of zeros for "no level"
    - outputs: u for each estimate, then e, then (only if leverage is needed) Q without its
      intercept
    """

    def __init__(self, panel: Panel, fit: LeastSquares, directions: Array, power: int) -> None:
        self._panel, self._power, self._count = panel, power, directions.shape[1]
        first, model, r_inverse = panel.first_read, panel.model, fit.r_inverse()
        self._coding, self._anchor = coding(first.job, first.reductions[0].levels), panel.anchor
        # With z the standardised terms, Q = [1/√Σw, zR⁻¹]. The coefficients of z in each output,
        # (groups, terms, outputs), are R⁻¹d for u, -β for e = y - zβ, and R⁻¹ for Q.
        by_term = np.concatenate(
            [
                r_inverse @ directions[..., 1:].mT,
                -fit.slopes()[0, ..., None],
                *([r_inverse] if power else []),
            ],
            axis=2,
        )
        # Add a last row for the target y, which enters only e.
        by_term = padded(by_term, len(model), len(model.position))
        by_term[:, -1, self._count] = 1
        by_term *= ratio(1, model.norm)[..., None]  # for columns in their own scale
        self._matrix = np.zeros((len(model), model.factor.width + 1, by_term.shape[2]))
        self._matrix[:, 1 + model.position] = by_term  # input 0 is the 1

        if panel.units is None:
            # Σw of each group. Without an intercept, inf makes its part of u and of leverage 0.
            self._weight = (
                model.factor.weight if model.formulas.intercept else np.full(len(model), np.inf)
            )
            # The 1 carries the constants: less the means, which centres z, and d₀/√Σw in u.
            self._matrix[:, 0] = -(model.shift[:, None] @ by_term)[:, 0]
            self._matrix[:, 0, : self._count] += directions[..., 0] / np.sqrt(self._weight)[:, None]
        else:
            # Each row is centred on its unit instead. A unit's factor is one row, √Σw·[1, means].
            self._weight = panel.units.weight
            means = ratio(panel.units.chol[:, 0], panel.units.chol[:, 0, :1])
            group = panel.effects.indexes[0].groups(panel.groups)
            # The outputs at each unit's means, (units, outputs), to subtract from those of its
            # rows.
            self._of_means = _row_products(means, self._matrix[:, :-1], group)

    def of_block(self, absorbed: int, keys: int, block: Block) -> _BlockSums:
        """The sums of a block whose keys are the `absorbed` ones and then those of the clusters.

        `absorbed` and `keys` say how many there are of each.
        """
        groups, count = block.shape[0], self._count
        if self._coding.gappy:  # NaN counts as a level, so it must be found first
            block = block.checked()
        units = self._panel.units
        unit = None if units is None else block.key(0)
        anchor = self._anchor[block.groups] if units is None else units.anchor
        prepared = Prepared.whole(block, self._coding.gappy, anchor=anchor, unit=unit)
        ids, used = [block.key(absorbed + key) for key in range(keys)], prepared.used
        squares, blind = np.zeros((2, groups, count))
        check = np.zeros((groups, count + 1))
        part = _BlockSums(check, squares, blind, sums=[], pairs=[], homes=[])
        sums = [KeySums(count + 1) for _ in ids]
        for rows, values, leverage in self._values(prepared, unit):
            # (groups, rows, estimates), (groups, rows)
            u, e = values[..., :count], values[..., count].copy()
            part.check += (e[:, None] @ values[..., : count + 1])[:, 0]  # Σe·[u, e]
            if leverage is not None:
                # A row with a leverage of 1 is fitted exactly, whatever its error.
                is_blind = 1 - leverage < ACCURACY
                e = np.where(is_blind, 0, e / (1 - leverage) ** (self._power / 2))
                part.blind += (is_blind[:, None] @ u**2)[:, 0]
            if not keys:  # White's errors, in which each row stands alone
                part.squares += ((e * e)[:, None] @ np.square(u, out=u))[:, 0]
                continue
            # Only the rows that are used may make a cluster count.
            some = np.s_[:] if used is None else used[:, rows].ravel()
            values, e = values.reshape(-1, count + 1)[some], e.ravel()[some]
            clusters = [key[:, rows].ravel()[some] for key in ids]
            for total, cluster in zip(sums, clusters, strict=True):
                total.add(*sums_by(cluster, values, e))  # Σe·[u, e] in each cluster
            if keys == 2:  # most pairs have one row, so these are summed later, all at once
                part.pairs.append((paired(*clusters), values * e[:, None]))
        part.sums = [total.totals() for total in sums]
        both = product(map(block.key, range(absorbed)), ids)
        part.homes = [_homes(value, cluster, used) for value, cluster in both]
        return part

    def _values(
        self, prepared: Prepared, unit: Array | None
    ) -> Iterator[tuple[slice, Array, Array | None]]:
        """For a few rows at a time: which they are, their outputs, and any leverage.

        The outputs are (groups, rows, outputs). The leverage, (groups, rows), is h = ‖q‖² + w/Σw,
        where q is the row of Q without the intercept, and Σw is over the row's unit or group.
        """
        # `stack` is √w·[1, variables], as (groups, 1 + variables, rows). `codes` is (features,
        # groups, rows): which indicator is on, or -1 for none.
        block, codes, stack = prepared.block, self._coding.codes(prepared), prepared.matrix
        matrix, group = self._matrix[block.groups], np.arange(len(stack))[:, None]
        first_indicator = stack.shape[1]  # among the inputs
        # with room for temporaries
        for rows in chunks(block.shape[1], 4 * len(stack) * matrix.shape[2]):
            root = stack[:, 0, rows, None]  # √w, and 0 in a row that is not used
            values = stack[..., rows].mT @ matrix[:, :first_indicator]
            # An indicator that is on adds its row of the matrix; -1 picks the last row, of zeros.
            effects = [
                matrix[group, np.where(c < 0, -1, first_indicator + c.astype(int))]
                for c in codes[..., rows]
            ]
            if unit is not None:  # centre each row on its unit's means
                effects.append(-self._of_means[unit[:, rows]])
            # These still lack √w. `used` is None only with no weights and no unused row: √w is 1.
            for effect in effects:
                values += effect if prepared.used is None else effect * root
            leverage = None
            if self._power:
                q = values[..., self._count + 1 :]  # the outputs after u and e
                weight = (
                    self._weight[block.groups, None]
                    if unit is None
                    else self._weight[unit[:, rows]]
                )
                leverage = np.vecdot(q, q) + ratio(root[..., 0] ** 2, weight)
            yield rows, values, leverage


def _row_products(rows: Array, matrices: Array, group: Array) -> Array:
    """Each row times the matrix of its group.

    (rows, inputs) and (groups, inputs, outputs) give (rows, outputs).
    """
    if len(matrices) == 1:
        return np.asarray(rows @ matrices[0])
    parts = chunks(len(rows), matrices[:1].size)
    return np.concatenate([(rows[some, None] @ matrices[group[some]])[:, 0] for some in parts])


def _homes(value: Array, cluster: Array, used: Array | None) -> tuple[Array, Array]:
    """The values of an absorbed key, and the cluster that each lies in, or `_MANY`."""
    value, cluster = (key.ravel() if used is None else key[used] for key in (value, cluster))
    values, places = renumbered(value)
    home = np.zeros(len(values), int)
    # Give each value the cluster of one of its rows, and then see if any other row disagrees.
    home[places] = cluster
    is_elsewhere = home[places] != cluster
    home[places[is_elsewhere]] = _MANY
    return values, home


class _Total(Table[Any]):
    """The sums of all the blocks, with the fields of `_BlockSums`.

    There are `count` estimates and `keys` cluster keys. A width of `count + 1` holds Σue for each
    estimate, and then Σe².
    """

    def __init__(self, *table: Any, panel: Panel, count: int, keys: int) -> None:
        super().__init__(*table)
        groups = len(panel.model)
        self.check = np.zeros((groups, count + 1))
        self.squares, self.blind = np.zeros((2, groups, count))
        self.by_key = [KeySums(count + 1) for _ in range(keys)]
        self.by_pair = KeySums(count + 1, blocks=16)  # for two-way clusters
        self.sums = [*self.by_key, self.by_pair] if keys == 2 else self.by_key
        # For each absorbed key and cluster key: the home of each absorbed value.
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
            earlier = homes[values]
            agrees = (earlier == _UNSEEN) | (earlier == home)
            homes[values] = np.where(agrees, home, _MANY)

    def unsorted(self, groups: int) -> _Total:
        return self

    def state(self, order: Array) -> _Total:
        return self
