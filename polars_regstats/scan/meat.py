"""The second read that White's standard errors need: Σ eᵢ²qᵢqᵢᵀ over the rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import chunks
from polars_regstats.numeric.linalg import gram
from polars_regstats.numeric.tolerances import ACCURACY
from polars_regstats.request.job import Job
from polars_regstats.scan.accumulator import Accumulator, Reduction
from polars_regstats.scan.blocks import Block
from polars_regstats.scan.indicators import Coding, with_indicators
from polars_regstats.scan.levels import Levels
from polars_regstats.scan.prepared import Prepared
from polars_regstats.scan.reading import read_again
from polars_regstats.scan.readings import coding
from polars_regstats.solve.regression import Basis, Meat, Regression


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
    total = Meat(*np.zeros((2, len(regression.model), size, size)))
    if regression.units.rows.any():
        by_unit = read_again(job, read, rows, "use classical errors or `cluster`")[1]
        for field, part in zip(vars(total).values(), vars(by_unit).values(), strict=True):
            np.add.at(field, regression.group, part[: len(regression.group)])
    return total


def _of_block(regression: Regression, fit: Basis, power: int, code: Coding, block: Block) -> Meat:
    units, width = block.groups, regression.model.factor.width
    block = block.checked() if code.gappy else block
    prepared = Prepared.whole(block, code.gappy, anchor=regression.origin(units).anchor)
    codes, size = code.codes(prepared), 1 + fit.duals.shape[2]
    found = Meat(*np.zeros((2, block.shape[0], size, size)))
    for some in chunks(block.shape[1], 4 * block.shape[0] * width):
        rows = with_indicators(prepared.matrix[..., some].mT, codes[..., some], width)
        q, e = regression.scores(fit, rows, units)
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
