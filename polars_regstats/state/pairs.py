"""What the statistics of pairs read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from polars_regstats.state.arrays import Array
from polars_regstats.state.pair_sums import PairSums


@dataclass(frozen=True)
class Correlations:
    """Arrays (groups, x, y); `p_value` only where Student's t does not give it."""

    r: Array
    n: Array
    p_value: Array | None = None


@dataclass(frozen=True)
class Pairs:
    """Sums for successive panels of the x columns."""

    panels: Sequence[PairSums]

    def read(self, quantity: Callable[[PairSums], Array]) -> Array:
        """One quantity for all the columns, (groups, x, y)."""
        parts = []
        for panel in self.panels:
            part = quantity(panel)
            parts.append(
                part if part.shape == panel.r.shape else np.broadcast_to(part, panel.r.shape)
            )
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def pearson(self, min_samples: int) -> Correlations:
        """Pearson's r, and the rows behind it."""
        r = self.read(lambda sums: sums.pearson(min_samples))
        return Correlations(r, self.read(lambda sums: sums.n))
