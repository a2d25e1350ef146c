"""What a search pays for a model: n·log(SSE) plus a penalty on its k terms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.tolerances import TIE
from polars_regstats.request.options import Criterion
from polars_regstats.solve.model import Model

# The most that a penalty multiplies a residual norm by, which keeps its rounding under `TIE`.
_MOST_FACTOR = 1e3


@dataclass(frozen=True)
class Penalty:
    """A criterion, for the rows and the candidates of each group; arrays are (groups, 1)."""

    criterion: Criterion
    n: Array
    features: Array  # those that vary
    terms: Array

    @classmethod
    def of(cls, model: Model, criterion: Criterion) -> Penalty:
        """Count the rows and the candidates."""
        widths = model.per_feature(model.design.offered())
        counts = model.factor.n, (widths > 0).sum(axis=1), widths.sum(axis=1)
        return cls(criterion, *(count[:, None].astype(float) for count in counts))

    def take(self, groups: Array) -> Penalty:
        """Keep some of the groups."""
        return Penalty(self.criterion, self.n[groups], self.features[groups], self.terms[groups])

    def residual(self, sse: Array, k: Array) -> Array:
        """The penalised residual norm, √SSE·exp(penalty/2n), which ranks the models of one size.

        A saturated model has no criterion, so it comes after all the others.
        """
        factor = np.fmin(np.exp(self._on_terms(k) / (2 * self.n)), _MOST_FACTOR)
        return np.asarray(np.sqrt(sse) * factor + 2 * _MOST_FACTOR * (k >= self.n - 1))

    def choose(self, sse: Array, k: Array, eligible: Array) -> Array:
        """Mark the best eligible model of each group, (groups, sizes); of equals, the smallest."""
        from scipy.special import gammaln

        n, p, size = self.n, self.features, np.arange(sse.shape[1])
        log_subsets = gammaln(p + 1) - gammaln(size + 1) - gammaln(np.maximum(p - size, 0) + 1)
        penalty = self._on_terms(k) + 2 * log_subsets * self._scarce
        # Where the candidates can use up the rows, a long search drives SSE to 0 on noise alone.
        too_long = self._scarce & (self.terms > n - 3) & (size > n / np.log(n))
        eligible = eligible & (k < n - 1) & ~too_long
        norm = np.sqrt(sse)

        def cost(norm: Array) -> Array:
            return np.where(norm > TIE, np.log(norm) + penalty / (2 * n), -np.inf)

        least = np.where(eligible, cost(norm), np.inf).min(axis=1, keepdims=True)
        best = eligible & (cost(norm - TIE) <= least)
        return np.asarray(best & (best.cumsum(axis=1) == 1))

    @property
    def _scarce(self) -> Array:
        """Where "auto" pays for the search. Elsewhere BIC admits under one noise feature."""
        plentiful = (self.n >= 10 * self.terms) & (self.features <= 2 * np.sqrt(self.n))
        return np.asarray(~plentiful & (self.criterion == "auto"))

    def _on_terms(self, k: Array) -> Array:
        n = self.n
        if self.criterion == "adj_r2":
            return np.asarray(n * np.log((n - 1) / np.maximum(n - 1 - k, 0)))
        if self.criterion == "aic":
            return 2.0 * k
        few_rows = np.where(self._scarce & (k > 0), n / np.maximum(n - k - 2, 0), 1)
        return np.asarray(k * np.log(n) * few_rows)
