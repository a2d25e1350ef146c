"""The second read that White's standard errors need: Σ eᵢ²qᵢqᵢᵀ over the rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array, chunks
from polars_regstats.numeric.linalg import gram
from polars_regstats.numeric.tolerances import ACCURACY, ARITHMETIC_NOISE
from polars_regstats.request.job import Job
from polars_regstats.scan.accumulator import Accumulator, Reduction
from polars_regstats.scan.blocks import Block
from polars_regstats.scan.indicators import Coding, with_indicators
from polars_regstats.scan.levels import Levels
from polars_regstats.scan.prepared import Prepared
from polars_regstats.scan.reading import other_rows, read_again
from polars_regstats.scan.readings import coding
from polars_regstats.solve.regression import Basis, Meat, Regression

_ONE_READ = "use classical errors or `cluster`"


def meat(job: Job, regression: Regression, fit: Basis, power: int) -> Meat:
    """The meat of each group, with each e² over (1 - leverage) to a `power`."""
    size, units = 1 + fit.duals.shape[2], regression.unit_keys
    targets = tuple(filter(None, [regression.model.spec.target]))  # two classes are known by now
    job = replace(job, targets=targets, keys=job.cell_keys, absorb=None)

    def read(again: Job) -> Accumulator[Meat]:
        levels = Levels.of_spec(regression.model.spec, again)
        summarise = partial(_of_block, regression, fit, power, coding(again, levels))
        reduction = Reduction(
            again.variables, again.keys, summarise, NotImplemented, lambda: 2 * size**2, levels
        )
        reading = Accumulator(again, [reduction], lambda results: results[0])
        reading.number(units)
        return reading

    rows = pl.DataFrame([*units, pl.Series("rows", regression.units.rows)])
    total = Meat.zeros(len(regression.model), size)
    if regression.units.rows.any():
        by_unit = read_again(job, read, rows, _ONE_READ)[1]
        for field, part in zip(vars(total).values(), vars(by_unit).values(), strict=True):
            np.add.at(field, regression.group, part[: len(regression.group)])
    if (_differ(fit, total.check) & regression.model.explainable).any():
        raise other_rows(_ONE_READ)
    return total


def _differ(fit: Basis, check: Array) -> Array:
    """Where the second read's residuals are not the fit's, by more than rounding can explain."""
    in_e = ACCURACY + ARITHMETIC_NOISE * np.abs(fit.slopes).sum(axis=1)
    in_q = in_e * (1 + np.linalg.norm(fit.duals, axis=(1, 2)))
    has_other_sse = np.abs(np.sqrt(check[:, -1]) - np.sqrt(fit.sse)) > in_e
    return np.asarray((fit.sse > 0) & (has_other_sse | (np.abs(check[:, :-1]).max(axis=1) > in_q)))


def _of_block(regression: Regression, fit: Basis, power: int, code: Coding, block: Block) -> Meat:
    units, width = block.groups, regression.model.factor.width
    block = block.checked() if code.gappy else block
    prepared = Prepared.whole(block, code.gappy, anchor=regression.origin(units).anchor)
    codes, size = code.codes(prepared), 1 + fit.duals.shape[2]
    found = Meat.zeros(block.shape[0], size)
    for some in chunks(block.shape[1], 4 * block.shape[0] * width):
        rows = with_indicators(prepared.matrix[..., some].mT, codes[..., some], width)
        q, e = regression.scores(fit, rows, units)
        found.check += np.c_[(e[:, None] @ q)[:, 0], np.vecdot(e, e)]
        if power:
            left = 1 - np.vecdot(q, q)
            # A row with a leverage of 1 is fitted exactly, whatever its error.
            blind = left < ACCURACY
            e = np.where(blind, 0, e / left ** (power / 2))
            if blind.any():
                found.blind += (q * blind[..., None]).mT @ q
        q *= e[..., None]
        found.matrix += gram(q.mT)
    return found
