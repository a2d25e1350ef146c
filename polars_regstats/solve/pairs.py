"""What the statistics of pairs read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from polars_regstats.numeric.arrays import Array
from polars_regstats.state.pair_sums import PairSums


@dataclass(frozen=True)
class Correlations:
    """Arrays (groups, x, y); Student's t gives each `p_value` that is absent or NaN."""

    r: Array
    n: Array
    p_value: Array | None = None


class Tile(NamedTuple):
    """Some rows and some columns of a matrix."""

    x: slice
    y: slice


@dataclass(frozen=True)
class Pairs:
    """The sums of each tile; of a `symmetric` matrix, just those of its upper half."""

    tiles: Sequence[Tile]
    sums: Sequence[PairSums]
    symmetric: bool = False

    def read(self, quantity: Callable[[PairSums], Array]) -> Array:
        """One quantity for all the columns, (groups, x, y)."""
        first = quantity(self.sums[0])
        shape = (len(first), self.tiles[-1].x.stop, self.tiles[-1].y.stop)
        if len(self.tiles) == 1:
            return first if first.shape == shape else np.broadcast_to(first, shape)
        out = np.empty(shape, first.dtype)
        for (x, y), part in zip(
            self.tiles, chain([first], map(quantity, self.sums[1:])), strict=True
        ):
            out[:, x, y] = part
            if self.symmetric and x != y:
                out[:, y, x] = part.mT
        return out

    def pearson(self, min_samples: int) -> Correlations:
        """Pearson's r, and the rows behind it."""
        r = self.read(lambda sums: sums.pearson(min_samples))
        kind = np.int32 if max(sums.n.max(initial=0) for sums in self.sums) < 2**31 else np.int64
        return Correlations(r, self.read(lambda sums: sums.n.astype(kind)))
