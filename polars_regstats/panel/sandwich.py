"""Robust variances, each a sum of products of the scores that `scan.scores` sums by key.

| errors | variance, before its factor for small samples |
|---|---|
| White's | Σ s² over the rows |
| clustered | Σ s² over the clusters; two-way, Vₐ + V_b - Vₐ_b |
| Newey and West's | Σ sₜ² + 2·Σₗ (1 - l/(L + 1))·Σ sₜsₜ₋ₗ over the sorted times |
"""

from __future__ import annotations

import numpy as np

from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.keyed import indicator_matrix
from polars_regstats.numeric.tolerances import ACCURACY, TIE
from polars_regstats.panel.first_read import Panel
from polars_regstats.panel.scores import Clusters, scores
from polars_regstats.solve.design import LeastSquares
from polars_regstats.solve.model import Model

_LEVERAGE_POWER = {"HC2": 1, "HC3": 2}


def residual_df(model: Model, fit: LeastSquares, nested: Array | bool = False) -> Array:
    """N - k. As in fixest, an absorbed key costs its values less one, or nothing if `nested`."""
    if not model.absorbed:
        return np.asarray(model.design.df_total - fit.rank)
    slopes = fit.kept[:, ~model.is_effect].sum(axis=1)
    effects = np.where(nested, 0, np.maximum(model.absorbed.levels - 1, 0)).sum(axis=0)
    return np.asarray(model.factor.n - 1 - effects - slopes)


def robust_variance(
    panel: Panel, fit: LeastSquares, directions: Array, vcov: str, lags: int
) -> tuple[Array, Array]:
    """The variance of Qᵀe along some unit `directions`, in SSTs; and its degrees of freedom."""
    model, groups = panel.model, len(panel.model)
    found = scores(panel, fit, directions, _LEVERAGE_POWER.get(vcov, 0))
    n, df = model.factor.n, residual_df(model, fit)
    if not found.clusters:
        variance = size = found.squares
        factor = n / df if vcov == "HC1" else np.ones(groups)
    else:
        first, *others = (_squares(clusters, groups, lags) for clusters in found.clusters)
        variance = first + others[0] - others[1] if others else first
        size = first + sum(others)
        count = np.min([np.bincount(c.group, minlength=groups) for c in found.clusters], axis=0)
        left = residual_df(model, fit, found.nested)
        factor = count / (count - 1) * (n - 1) / left
        df = np.where((left > 0) & (fit.rank < model.design.df_total), count - 1, 0)
    # A variance that is negative, or is 0 whatever the errors are, says nothing about them.
    is_known = variance > np.maximum(TIE * size, (ACCURACY**2 * fit.sse / n)[:, None])
    variance = np.where(is_known, variance * factor[:, None], np.nan)
    return np.where(fit.sse[:, None] > 0, variance, 0), df


def _squares(clusters: Clusters, groups: int, lags: int) -> Array:
    """Each group's sum of the squared scores, and of their products up to some `lags` apart.

    With Bartlett's weights that is the sum of the squares of all moving sums of L + 1 scores, over
    L + 1. Those that run past the last time count too; the scores of a group sum to 0.
    """
    group, sums = clusters
    if lags:
        ends, place = np.searchsorted(group, [group, group + 1]), np.arange(len(group))
        running = np.r_[np.zeros((1, sums.shape[1])), sums.cumsum(axis=0)]
        reach = min(lags, len(group))
        up_to = running[place + 1] - running[np.maximum(place - reach, ends[0])]
        is_last = (place + reach >= ends[1]) & (place > ends[0])
        onwards = running[ends[1][is_last]] - running[place[is_last]]
        group, sums = np.r_[group, group[is_last]], np.r_[up_to, onwards]
    if groups == 1:
        return np.asarray(np.einsum("ce,ce->e", sums, sums)[None] / (lags + 1))
    return np.asarray(indicator_matrix(group, groups) @ sums**2 / (lags + 1))
