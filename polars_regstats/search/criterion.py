"""The criterion that a search minimises: n·log(SSE) plus a penalty on the model's k terms.

Where rows are scarce, "auto" is Chen and Chen's extended BIC, which also penalises the number of
subsets searched. For a target of q + 1 classes, the fit and its terms count q times, and that once.

A *term* is one column of the design, so a feature with levels has several. A model's *size* counts
its features beyond those that must be kept. SSE is a share of SST, and `df_target` is q, or 1 for a
numeric target.
"""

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
    df_target: Array
    features: Array  # those that vary, and are not kept anyway
    terms: Array

    @classmethod
    def of(cls, model: Model, criterion: Criterion, keep: Array) -> Penalty:
        """Count the rows and the candidates."""
        # How many terms that vary each feature has, (groups, features).
        widths = model.per_feature(model.design.offered())
        features = (widths[:, ~keep] > 0).sum(axis=1)

        def column(count: Array) -> Array:
            return count[:, None].astype(float)

        return cls(
            criterion,
            n=column(model.factor.n),
            df_target=column(model.df_target),
            features=column(features),
            terms=column(widths.sum(axis=1)),
        )

    def take(self, groups: Array) -> Penalty:
        """Keep some of the groups."""
        counts = self.n, self.df_target, self.features, self.terms
        return Penalty(self.criterion, *(count[groups] for count in counts))

    def saturated(self, k: Array) -> Array:
        """Whether so many terms would fit any target exactly."""
        return np.asarray(k >= self.n - 1)

    def residual(self, sse: Array, k: Array) -> Array:
        """The penalised residual norm, √SSE·exp(penalty/2n), which ranks the models of one size.

        A saturated model has no criterion, so it comes after all the others.
        """
        factor = np.fmin(np.exp(self._on_terms(k) / (2 * self.n)), _MOST_FACTOR)
        # √SSE ≤ 1, so any other model scores at most `_MOST_FACTOR`, and twice that is beyond it.
        return np.asarray(np.sqrt(sse) * factor + 2 * _MOST_FACTOR * self.saturated(k))

    def choose(self, sse: Array, k: Array, eligible: Array) -> Array:
        """Mark the best eligible model of each group, (groups, sizes); of equals, the smallest."""
        from scipy.special import gammaln

        n = self.n
        p = self.features
        size = np.arange(sse.shape[1])
        # Chen and Chen's extended BIC adds 2·log C(p, size), for the subsets of that size.
        log_subsets = gammaln(p + 1) - gammaln(size + 1) - gammaln(np.maximum(p - size, 0) + 1)
        penalty = self._on_terms(k) + 2 * log_subsets * self._scarce / self.df_target
        # Where the candidates can use up the rows, a long search drives SSE to 0 on noise alone.
        too_long = self._scarce & (self.terms > n - 3) & (size > n / np.log(n))
        eligible = eligible & ~self.saturated(k) & ~too_long
        norm = np.sqrt(sse)

        def cost(norm: Array) -> Array:
            """The criterion over 2n; -inf for an exact fit."""
            return np.where(norm > TIE, np.log(norm) + penalty / (2 * n), -np.inf)

        least = np.where(eligible, cost(norm), np.inf).min(axis=1, keepdims=True)
        # A model ties if a residual norm smaller by `TIE` would make it the best.
        ties_least = cost(norm - TIE) <= least
        return first(eligible & ties_least)

    @property
    def _scarce(self) -> Array:
        """Where "auto" is the extended BIC. Elsewhere BIC admits under one noise feature."""
        # Rows are plentiful with ten for each term, and no more than 2√n features to choose from.
        plentiful = (self.n >= 10 * self.terms) & (self.features <= 2 * np.sqrt(self.n))
        return np.asarray(~plentiful & (self.criterion == "auto"))

    def _on_terms(self, k: Array) -> Array:
        """The penalty on k terms: n·log((n - 1)/(n - 1 - k)) for adjusted R², 2k, or k·log(n)."""
        n = self.n
        if self.criterion == "adj_r2":
            return np.asarray(n * np.log((n - 1) / np.maximum(n - 1 - k, 0)))
        if self.criterion in ("aic", "cv"):  # the two agree as the rows grow
            return 2.0 * k
        # BIC. Where rows are scarce, it has the small-sample factor n/(n - k - 2), as AICc does.
        correction = np.where(self._scarce & (k > 0), n / np.maximum(n - k - 2, 0), 1)
        return np.asarray(k * np.log(n) * correction)


def first(marked: Array) -> Array:
    """Just the first mark of each row."""
    return np.asarray(marked & (marked.cumsum(axis=1) == 1))
