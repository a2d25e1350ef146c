"""The rows of each class of a target, within each group."""

from __future__ import annotations

import math

import numpy as np

from polars_regstats.numeric.arrays import Array
from polars_regstats.request import limits
from polars_regstats.solve.cells import Cells


class Classes:
    """The cells of each group's classes; one may hold the rows that have none."""

    def __init__(self, cells: Cells) -> None:
        self.cells, self.names = cells, cells.names.drop_nulls().unique().sort()
        self.known = cells.names.is_not_null().to_numpy()
        self.place = cells.place

    def table(self, by_cell: Array) -> Array:
        """Lay values out as (groups, classes, ...), with 0 where a group lacks a class."""
        shape = self.cells.groups, max(len(self.names), 1), *by_cell.shape[1:]
        limits.STATE.check(math.prod(shape))
        out = np.zeros(shape, by_cell.dtype)
        out[self.cells.group[self.known], self.place[self.known]] = by_cell[self.known]
        return out
