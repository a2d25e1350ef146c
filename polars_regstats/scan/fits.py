"""The pass of a fit: each block of rows becomes a `Factor`, and each group's a `Model`.

- A *block* is some rows of one or more groups. Its `Prepared.matrix`, a *stack*, is √w·[1, X -
  anchor] as (groups, 1 + variables, rows); a *tile* is a stretch of those rows.
- The *variables* are the features and then the target. Each is measured from an *anchor*, one of
  its own values. Anchors are (groups, variables, parts), and the first `LIMBS` parts
  sum to the value.
- `chol` is a matrix R with RᵀR = XᵀWX, as (groups, height, width). Its columns are the ones, the
  variables, and then an indicator for each level.
- A *coded* variable has levels, and holds the positions of their indicators. A *gappy* one is
  numeric, and its gaps (null or NaN) count as a level.
- A block is *checked* once its values are to be searched for NaN and inf.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial, reduce

import numpy as np
import polars as pl

from polars_regstats.formulas import Formulas
from polars_regstats.numeric.anchor import LIMBS
from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.linalg import (
    cholesky,
    clear_overflow,
    factor_of_gram,
    householder,
    r_factor,
)
from polars_regstats.numeric.tolerances import LARGEST_VALUE
from polars_regstats.request.columns import Column
from polars_regstats.request.folds import warn_of_order
from polars_regstats.request.job import Job
from polars_regstats.scan.blocks import Block
from polars_regstats.scan.collinear import CollinearColumns
from polars_regstats.scan.indicators import Coding, beside_indicators, split_by_cell
from polars_regstats.scan.levels import Levels, TwoClasses
from polars_regstats.scan.passes import Reduction, Results, Source, StreamingPass
from polars_regstats.scan.prepared import Prepared, Products
from polars_regstats.scan.row_loss import RowLoss
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.folds import Folds
from polars_regstats.solve.model import Model, Spec
from polars_regstats.state.factor import Factor

_NUMBERS = Coding()  # for a fit whose variables are all numeric

# With fewer rows than this for each column, the rows are factored as they are, without XᵀWX.
_FEW_ROWS_A_COLUMN = 4


def factor(job: Job, tally: RowLoss | None = None) -> StreamingPass[Factor]:
    """The factor of each group. A caller with more parts to read keeps a `tally` of lost rows."""
    return Fitting(job, tally=tally).reading(lambda keys, _, state: (keys, state))


def model(job: Job) -> StreamingPass[Model]:
    """The model of each group."""
    return Fitting(job).reading(lambda keys, spec, state: (keys, Model(spec, state.mean_filled())))


def folds(job: Job) -> StreamingPass[Folds]:
    """The models with and without each fold of each group."""

    def split(keys: pl.DataFrame, spec: Spec, state: Factor) -> tuple[pl.DataFrame, Folds]:
        cells = Cells.of(keys, state)
        return cells.keys, Folds(spec, cells)

    return Fitting(job).reading(split)


def coding(job: Job, levels: Levels) -> Coding:
    """How a job's features become indicators."""
    coded = [position for position, column in enumerate(job.variables) if column.has_levels]
    gappy = set(range(len(job.columns))) - set(coded) if levels.keeps_missing else set()
    return Coding(coded, gappy, levels.gap)


class Fitting:
    """How the complete rows of each group become a factor; any inner keys follow the group's."""

    def __init__(
        self, job: Job, levels: Levels | None = None, tally: RowLoss | None = None
    ) -> None:
        numbers = sum(not column.has_levels for column in job.columns)
        self._job, self._tally, self._loss = job, tally, tally or RowLoss()
        self._levels = levels or Levels(numbers, job.targets, keeps_missing=job.nulls == "level")
        self.coding, self.watch = coding(job, self._levels), partial(self._loss.count, job)

    def reduction(self) -> Reduction[Factor]:
        """How an ordinary regression summarises each block: by `factor_of`."""
        job = self._job
        needs_a_look = self._random_folds or any(column.is_optional for column in job.columns)
        return Reduction(
            columns=job.variables,
            keys=job.cell_keys,
            summarise=partial(factor_of, coding=self.coding, watch=self.watch),
            of_factor=lambda factor: factor,
            size=lambda: self._width**2,
            levels=self._levels,
            first_look=self._first_look if needs_a_look else None,
        )

    def reading(
        self,
        then: Callable[[pl.DataFrame, Spec, Factor], tuple[pl.DataFrame, Source]],
        new_pass: Callable[..., StreamingPass[Source]] = StreamingPass,
        reduction: Reduction[Factor] | None = None,
    ) -> StreamingPass[Source]:
        """The pass, which ends with what `then` makes of the keys, the terms and the factor."""

        def combine(results: Results) -> tuple[pl.DataFrame, Source]:
            [(keys, state)] = results
            for target in self._job.targets:
                if target.is_binary:  # only now is it known which class is the second
                    # Moving the anchor of the target, the last variable, moves all its values.
                    state.anchor[:, -1, 0] += two_classes[target].offset
            return then(keys, self._spec(two_classes), state.widened(self._width))

        reading = new_pass(self._job, [reduction or self.reduction()], combine, self.review)
        two_classes = reading.binary  # filled as the rows are read, before `combine` runs
        return reading

    def _spec(self, two_classes: Mapping[Column, TwoClasses]) -> Spec:
        """The terms of the model, now that all the levels are known."""
        job, levels = self._job, self._levels
        by_position = {at: levels.of(job.variables[at]) for at in self.coding.coded}
        classes = by_position.pop(len(job.columns), ())  # the target follows the features
        target = job.targets[0] if job.targets else None
        if target and target.is_binary:
            target = two_classes[target].indicator()
        left_out = {at for at, column in enumerate(job.columns) if column in levels.left_out}
        formulas = Formulas(job.intercept, job.min_samples)
        return Spec(job.columns, target, formulas, by_position, levels.gaps, classes, left_out)

    @property
    def _width(self) -> int:
        return 1 + len(self._job.variables) + self._levels.count

    @property
    def _random_folds(self) -> int:
        return self._job.inner_key.random_folds if self._job.inner_key else 0

    def _first_look(self, rows: dict[Column, pl.Series]) -> None:
        """Leave out the IDs, and warn if random folds do not suit the order of the rows."""
        job = self._job
        self._levels.leave_out_ids(rows)
        if self._random_folds and job.row:
            order = rows[job.row].arg_sort()  # back to the order of the source
            keys = [rows[key].gather(order) for key in job.keys]
            warn_of_order(self._random_folds, rows[job.targets[0]].gather(order), keys)

    def review(self, state: Factor) -> None:
        """Once all the rows are read, warn of the columns and the rows that were left out."""
        self._levels.warn_of_ids(self._job.columns)
        if self._tally is None:
            self._loss.warn(int(state.n.sum()), self._job)


def factor_of(
    block: Block, coding: Coding = _NUMBERS, watch: Callable[[Block], None] = lambda _: None
) -> Factor:
    """The R with RᵀR = XᵀWX for each group of a block.

    `watch` is shown the block once all its gaps are known.
    """
    # NaN counts as a level, so it must be found first.
    if coding.gappy and not block.is_checked:
        block = block.checked()
    has_indicators = bool(coding.gaps(block) or coding.coded)
    # Levels need the whole matrix at once, so a long block goes in pieces that fit the cache.
    if has_indicators and len(pieces := block.pieces()) > 1:
        return reduce(Factor.merge, (factor_of(piece, coding, watch) for piece in pieces))
    if has_indicators:
        prepared = Prepared.whole(block, coding.gappy)
        chol = _with_levels(prepared, coding)
    elif block.shape[1] < _FEW_ROWS_A_COLUMN * (1 + len(block.numbers.columns)):
        prepared = Prepared.whole(block)
        chol = _of_few_rows(prepared)
    else:
        prepared = Prepared(block)
        if (found := _of_many_rows(prepared)) is None:
            # The sums show NaN or inf, so find those and begin again.
            return factor_of(block.checked(), watch=watch)
        chol = found
    return as_factor(prepared, chol, coding, watch)


def as_factor(
    prepared: Prepared, chol: Array, coding: Coding, watch: Callable[[Block], None]
) -> Factor:
    """A block's R, with its counts."""
    block = prepared.block
    watch(block)
    log_weight = np.zeros(len(chol))
    if (weights := prepared.weights) is not None:
        # Σ log w over the used rows
        log_weight = np.log(np.where(weights == 0, 1, weights)).sum(axis=-1)
    # R has the ones, then the variables, then the indicators.
    gap_column = np.zeros(prepared.infinite.shape, np.int16)
    for position, indicator in coding.gaps(block).items():
        gap_column[:, position] = 1 + len(block.numbers.columns) + indicator
    return Factor(
        rows=block.count(block.valid),
        n=prepared.n,
        cov_divisor=prepared.cov_divisor,
        log_weight=log_weight,
        infinite=prepared.infinite,
        anchor=prepared.anchor,
        chol=chol,
        gap_column=gap_column,
    )


def _of_few_rows(prepared: Prepared) -> Array:
    """The rows have their own inner products, so they can serve as R until they are merged."""
    rows = prepared.matrix.mT  # (groups, rows, 1 + variables)
    prepared.infinite |= clear_overflow(rows)[:, 1:]  # column 0 is the ones
    return rows if prepared.block.will_merge else r_factor(rows)


def _of_many_rows(prepared: Prepared) -> Array | None:
    """R by Cholesky's method on XᵀWX; None if the block must first be checked for NaN and inf."""
    if (chol := _beside_collinear(prepared)) is not None:
        return chol
    if (found := Products.of_tiles(prepared)) is None:
        return None
    return factor_of_gram(found.gram, found.unsafe, partial(_by_householder, prepared))


def _beside_collinear(prepared: Prepared) -> Array | None:
    """The same, with nearly dependent columns replaced for a while; None if there are none."""
    if (collinear := CollinearColumns.of(prepared)) is None:
        return None
    # The change is made in place, so use a copy, lest the cached matrix be left changed.
    found = Products.of_tiles(copy(prepared), change=collinear.substitute)
    if found is None or found.unsafe.any():
        return None
    gram = found.gram
    collinear.steady(gram)
    chol, hard = cholesky(gram)  # hard: still too ill conditioned
    return _by_householder(prepared, hard) if hard.any() else collinear.restored(chol)


def _by_householder(prepared: Prepared, groups: Array | slice) -> Array:
    """QR of some groups. A column on which that overflows is zeroed, and counts as infinite.

    Each tile is factored, and then their factors, one above the other.
    """
    factors = []
    for tile in prepared.tiles():
        rows = (tile if len(tile) == 1 else tile[groups]).mT  # a lone group needs no copy
        factors.append(householder(rows))
        if not (np.abs(factors[-1]) < LARGEST_VALUE).all():
            prepared.infinite[groups] |= clear_overflow(rows)[:, 1:]
            factors[-1] = householder(rows)
    return householder(np.concatenate(factors, axis=1))


def _with_levels(prepared: Prepared, coding: Coding) -> Array:
    """Factor the deviations from the means of the cells, and then add a row for each mean.

    A *cell* is the rows that have the same levels, so the indicators are constant within it.
    """
    means, cell_codes = split_by_cell(prepared, coding.codes(prepared))
    prepared.anchor[:, coding.coded, :LIMBS] = 0  # codes are labels, so they have no anchor
    return beside_indicators(factor_of_stack(prepared.matrix), means, cell_codes)


def factor_of_stack(stack: Array) -> Array:
    """The R of a stack that is all at hand, and finite."""
    _, columns, rows = stack.shape
    if rows < _FEW_ROWS_A_COLUMN * columns:
        return householder(stack.mT)
    found = Products.of(stack)
    return factor_of_gram(found.gram, found.unsafe, lambda hard: householder(stack[hard].mT))
