"""The pass of a fit: each block of rows becomes a `Factor`, and each group's a `Model`."""

from __future__ import annotations

from collections.abc import Callable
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
from polars_regstats.scan.levels import Levels
from polars_regstats.scan.passes import Reduction, Results, Source, StreamingPass
from polars_regstats.scan.prepared import Prepared, Products
from polars_regstats.scan.row_loss import RowLoss
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.folds import Folds
from polars_regstats.solve.model import Model, Spec
from polars_regstats.state.factor import Factor

_NUMBERS = Coding()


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
        job, summarise = self._job, partial(factor_of, coding=self.coding, watch=self.watch)
        reduction: Reduction[Factor] = Reduction(
            job.variables,
            job.cell_keys,
            summarise,
            lambda f: f,
            lambda: self._width**2,
            self._levels,
        )
        if job.random_folds or any(column.is_optional for column in job.columns):
            reduction.first_look = self._first_look
        return reduction

    def reading(
        self,
        then: Callable[[pl.DataFrame, Spec, Factor], tuple[pl.DataFrame, Source]],
        reduction: Reduction[Factor] | None = None,
    ) -> StreamingPass[Source]:
        """The pass, which ends with what `then` makes of the keys, the terms and the factor."""
        job, levels = self._job, self._levels

        def combine(results: Results) -> tuple[pl.DataFrame, Source]:
            [(keys, state)] = results
            named = {position: levels.of(job.variables[position]) for position in self.coding.coded}
            target, formulas = (
                next(iter(job.targets), None),
                Formulas(job.intercept, job.min_samples),
            )
            if target and target.is_binary:
                state.anchor[:, -1, 0] += binary[target].offset
                target = binary[target].indicator()
            classes = named.pop(len(job.columns), ())
            left_out = {at for at, column in enumerate(job.columns) if column in levels.left_out}
            spec = Spec(job.columns, target, formulas, named, levels.gaps, classes, left_out)
            return then(keys, spec, state.widened(self._width))

        reading = StreamingPass(job, [reduction or self.reduction()], combine, self._review)
        binary = reading.binary
        return reading

    @property
    def _width(self) -> int:
        return 1 + len(self._job.variables) + self._levels.count

    def _first_look(self, rows: dict[Column, pl.Series]) -> None:
        job = self._job
        self._levels.leave_out_ids(rows)
        if job.random_folds and job.row:
            order = rows[job.row].arg_sort()
            target, *keys = (rows[column].gather(order) for column in (*job.targets, *job.keys))
            warn_of_order(job.random_folds, target, keys)

    def _review(self, state: Factor) -> None:
        self._levels.warn_of_ids(self._job.columns)
        if self._tally is None:
            self._loss.warn(int(state.n.sum()), has_levels=not self._job.only_numbers)


def factor_of(
    block: Block, coding: Coding = _NUMBERS, watch: Callable[[Block], None] = lambda _: None
) -> Factor:
    """Factor a block; `watch` is shown it once all its gaps are known."""
    block = block.checked() if coding.gappy and not block.is_checked else block
    gaps = coding.gaps(block)
    if (coding.coded or gaps) and len(pieces := block.pieces()) > 1:
        return reduce(Factor.merge, (factor_of(piece, coding, watch) for piece in pieces))
    if coding.coded or gaps:
        prepared = Prepared.whole(block, coding.gappy)
        chol = _with_levels(prepared, coding)
    elif block.shape[1] < 4 * (1 + len(block.numbers.columns)):
        prepared = Prepared.whole(block)
        chol = _of_few_rows(prepared)
    else:
        prepared = Prepared(block)
        if (found := _of_many_rows(prepared)) is None:
            return factor_of(block.checked(), watch=watch)
        chol = found
    return as_factor(prepared, chol, coding, watch)


def as_factor(
    prepared: Prepared, chol: Array, coding: Coding, watch: Callable[[Block], None]
) -> Factor:
    """A block's R, with its counts."""
    block, gaps = prepared.block, coding.gaps(prepared.block)
    watch(block)
    weights, log_weight = prepared.weights, np.zeros(len(chol))
    if weights is not None:
        log_weight = np.log(weights + (weights == 0)).sum(axis=-1)
    counts = block.count(block.valid), prepared.n, prepared.cov_divisor, log_weight
    gap_column = np.zeros(prepared.infinite.shape, np.int16)
    gap_column[:, list(gaps)] = [1 + gap_column.shape[1] + gap for gap in gaps.values()]
    return Factor(*counts, prepared.infinite, prepared.anchor, chol, gap_column)


def _of_few_rows(prepared: Prepared) -> Array:
    rows = prepared.matrix.mT
    prepared.infinite |= clear_overflow(rows)[:, 1:]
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
    found = Products.of_tiles(copy(prepared), change=collinear.substitute)
    if found is None or found.unsafe.any():
        return None
    gram = found.gram
    collinear.steady(gram)
    chol, hard = cholesky(gram)
    return _by_householder(prepared, hard) if hard.any() else collinear.restored(chol)


def _by_householder(prepared: Prepared, groups: Array | slice) -> Array:
    """QR of some groups. A column on which that overflows is zeroed, and counts as infinite."""
    factors = []
    for tile in prepared.tiles():
        rows = (tile if len(tile) == 1 else tile[groups]).mT
        factors.append(householder(rows))
        if not (np.abs(factors[-1]) < LARGEST_VALUE).all():
            prepared.infinite[groups] |= clear_overflow(rows)[:, 1:]
            factors[-1] = householder(rows)
    return householder(np.concatenate(factors, axis=1))


def _with_levels(prepared: Prepared, coding: Coding) -> Array:
    means, cell_codes = split_by_cell(prepared, coding.codes(prepared))
    prepared.anchor[:, coding.coded, :LIMBS] = 0
    return beside_indicators(factor_of_stack(prepared.matrix), means, cell_codes)


def factor_of_stack(stack: Array) -> Array:
    """The R of a stack that is all at hand, and finite."""
    if stack.shape[2] < 4 * stack.shape[1]:
        return householder(stack.mT)
    found = Products.of(stack)
    return factor_of_gram(found.gram, found.unsafe, lambda hard: householder(stack[hard].mT))
