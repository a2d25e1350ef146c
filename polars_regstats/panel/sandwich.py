"""Robust variances, each a sum of products of the scores that `panel.scores` sums by key.

| errors | variance, before its factor for small samples |
|---|---|
| White's | Σ s² over the rows |
| clustered | Σ s² over the clusters; two-way, Vₐ + V_b - Vₐ_b |
| Newey and West's | Σ sₜ² + 2·Σₗ (1 - l/(L + 1))·Σ sₜsₜ₋ₗ over the sorted times |

A row's *score* s is its residual times its weight in an estimate. Each estimate is given by a
*direction*, a vector of norm 1 in the design's orthonormal basis. An *absorbed* key is a fixed
effect.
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
    """N - k. As in fixest, an absorbed key costs its values less one, or nothing if `nested`.

    `nested` is (absorbed keys, groups): whether each of the key's values lies in one cluster.
    """
    if not model.absorbed:
        return np.asarray(model.design.df_total - fit.rank)
    slopes = fit.kept[:, ~model.is_effect].sum(axis=1)
    effects = np.where(nested, 0, np.maximum(model.absorbed.levels - 1, 0)).sum(axis=0)
    return np.asarray(model.factor.n - 1 - effects - slopes)  # the 1 is the intercept


def robust_variance(
    panel: Panel, fit: LeastSquares, directions: Array, vcov: str, lags: int
) -> tuple[Array, Array]:
    """The sandwich variance of Qᵀe along some unit `directions`, and its degrees of freedom.

    Q is the design's orthonormal basis and e the errors. The variance is (groups, directions), in
    units of the total sum of squares.
    """
    model = panel.model
    groups = len(model)
    found = scores(panel, fit, directions, power=_LEVERAGE_POWER.get(vcov, 0))
    n = model.factor.n
    df = residual_df(model, fit)
    # `size` adds up the variance's terms without their signs, to judge what cancels.
    if not found.clusters:
        variance = size = found.squares
        correction = n / df if vcov == "HC1" else np.ones(groups)
    else:
        terms = [_squares(clusters, groups, lags) for clusters in found.clusters]
        if len(terms) == 1:
            variance = size = terms[0]
        else:
            by_first, by_second, by_both = terms
            variance = by_first + by_second - by_both
            size = by_first + (by_second + by_both)
        # The correction is G/(G - 1)·(n - 1)/(n - k), where G is the least number of clusters.
        counts = [np.bincount(clusters.group, minlength=groups) for clusters in found.clusters]
        count = np.min(counts, axis=0)
        n_less_k = residual_df(model, fit, found.nested)
        correction = count / (count - 1) * (n - 1) / n_less_k
        # G - 1 degrees of freedom, or none if the fit leaves none for its residuals.
        df = np.where((n_less_k > 0) & (fit.rank < model.design.df_total), count - 1, 0)
    # A variance that is negative, or is 0 whatever the errors are, says nothing about them.
    is_known = variance > np.maximum(TIE * size, (ACCURACY**2 * fit.sse / n)[:, None])
    variance = np.where(is_known, variance * correction[:, None], np.nan)
    return np.where(fit.sse[:, None] > 0, variance, 0), df  # an exact fit has no error


def _squares(clusters: Clusters, groups: int, lags: int) -> Array:
    """Each group's sum of the squared scores, and of their products up to some `lags` apart.

    With Bartlett's weights that is the sum of the squares of all moving sums of L + 1 scores, over
    L + 1. Those that run past the last time count too; the scores of a group sum to 0.
    """
    group, sums = clusters  # (clusters,) and (clusters, directions)
    if lags:
        group, sums = _moving_sums(group, sums, lags)
    if groups == 1:  # a plain sum of squares down each column
        return np.asarray(np.einsum("ce,ce->e", sums, sums)[None] / (lags + 1))
    return np.asarray(indicator_matrix(group, groups) @ sums**2 / (lags + 1))


def _moving_sums(group: Array, sums: Array, lags: int) -> tuple[Array, Array]:
    """The group and the value of each sum of up to `lags` + 1 consecutive scores.

    `sums` is (times, directions), sorted by group and then by time.
    """
    place = np.arange(len(group))
    start, stop = np.searchsorted(group, [group, group + 1])  # of each time's group
    # row t sums those before t
    cumulative = np.r_[np.zeros((1, sums.shape[1])), sums.cumsum(axis=0)]
    reach = min(lags, len(group))
    # The sums that end at each time, cut off at the start of its group.
    ending_here = cumulative[place + 1] - cumulative[np.maximum(place - reach, start)]
    overruns = (place + reach >= stop) & (place > start)  # a sum from here passes the last time
    starting_here = cumulative[stop[overruns]] - cumulative[place[overruns]]
    return np.r_[group, group[overruns]], np.r_[ending_here, starting_here]
