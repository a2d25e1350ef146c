"""Whether a step of the search gains more than chance would, and enough to matter.

Its F test is counted in effective rows. That the rows are uneven, or lie in the user's clusters,
always counts. That they are alike in other groups or in their order is what stands between a step
that *may help*, as it would where the same entities come again, and one that is *proven*.

- *step*: what one shape would add to a model.
- *gain*: a fall in SSE, where the target's SST is 1.
- *shape*: a few terms, made from a column, that enter a model together; such as a line or a curve.
- *feature*: as an integer, a column's position among the candidates.
- *doubt*: the design effect that weighs most against a step.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_regstats.formulas import f_statistic
from polars_regstats.numeric.arrays import Array, inner
from polars_regstats.request.folds import is_sorted
from polars_regstats.selection import design_effects
from polars_regstats.selection.additive import AdditiveModel, Step
from polars_regstats.selection.coding import Codes
from polars_regstats.selection.design_effects import DesignEffect, Grouping, StepRows
from polars_regstats.selection.features import Feature, repeat
from polars_regstats.selection.shapes import LEAST_GROUPS, Shape
from polars_regstats.selection.targets import Target

_LEAST_GAIN = 1e-9  # of the SST; near an exact fit, rounding would gain a share of what is left
_OF_WHAT_IS_LEFT, _OF_WHAT_IS_EXPLAINED = 0.001, 0.01
_MOST_GROUPINGS = 32
_FEW_SINGLES = 0.1  # the share of some combinations that occur just once
_SMOOTH = 0.9  # the correlation of a drifting target with its previous row is over this
_COLUMNS_STUDIED = 8  # of a target of classes
_MANY_GROUPS = 200  # so many leave a true feature enough evidence, even if they are no entities


def net_gain(gain: Array, terms: Array, sse: float, df_resid: int, price: float = 2) -> Array:
    """A fall in SSE, less a `price` in residual variances for each term; 2 is Mallows' Cp."""
    df_after = df_resid - terms
    variance = np.maximum(sse - gain, 0) / df_after
    # A step that adds no term, or leaves no degree of freedom, can never be the best.
    return np.where((df_after > 0) & (terms > 0), gain - price * terms * variance, -np.inf)


def schwarz(n: int) -> float:
    """The price of a term in BIC. Shapes are ranked at it, so that the simpler goes first."""
    return max(2.0, math.log(n))


def matters(gain: Array, terms: Array, model: AdditiveModel) -> Array:
    """Whether some falls in SSE, less what chance gives, are too large to neglect."""
    least = min(_OF_WHAT_IS_LEFT * model.sse, _OF_WHAT_IS_EXPLAINED * (1 - model.sse))
    beyond_chance = net_gain(gain, terms, model.sse, model.df_resid, price=1)
    return np.asarray(beyond_chance > max(least, _LEAST_GAIN))


def p_value(share: Array, terms: Array, df_resid: int, target: Target) -> Array:
    """The F test of some terms that explain a `share` of the SSE, were the rows independent."""
    return _upper_tail(share, terms, df_resid - terms, target.df)


def _upper_tail(
    share: Array,
    terms: Array,
    df_after: Array,
    df_target: int,
    factor: float = 1,
    share_of_df: float = 1,
) -> Array:
    """The p-value of F over a design `factor`, with a `share_of_df` of its residual df."""
    from scipy.special import fdtrc

    f = f_statistic(share, terms, np.maximum(1 - share, 0), df_after) / factor
    # A target of classes has `df_target` columns, which multiplies both degrees of freedom.
    tail = fdtrc(terms * df_target, np.maximum(df_after * share_of_df, 1) * df_target, f)
    # With no term, or no degree of freedom left, there is no evidence.
    return np.where((terms > 0) & (df_after > 0), np.nan_to_num(tail, nan=1), 1.0)


class Test(NamedTuple):
    """The p-values of a step, and the design effect that weighs most in each.

    `firm_doubt` goes with `may_help`, and `doubt` with `proven`.
    """

    may_help: float
    proven: float
    firm_doubt: DesignEffect
    doubt: DesignEffect


class Evidence:
    """Tests steps, knowing in which ways the rows of one table may be alike."""

    def __init__(
        self, features: Mapping[int, Feature], y: pl.Series, clusters: Codes | None
    ) -> None:
        self._features, self._y = features, y
        self.clusters = None if clusters is None else Grouping(clusters, len(clusters))
        self._by_feature: dict[int, Grouping] = {}
        self._groupings: list[Grouping] = []
        self._is_series = False

    def study(self, likeliest_first: Sequence[int], target: Target) -> None:
        """See whether the target drifts, and look for entities among the likeliest features.

        A column that is constant within each entity has them as its groups, so no ID is needed.
        If it has few values, several such columns have them as their combinations.
        """
        columns = target.rows[:, :_COLUMNS_STUDIED]
        self._is_series = not design_effects.is_white(design_effects.transform(columns.T))
        features = [self._features[place] for place in likeliest_first]
        places = [feature.place for feature in features if feature.has_groups]
        found = [self._grouping(place) for place in places[:_MOST_GROUPINGS]]
        found += self._combinations([feature for feature in features if feature.repeats])
        self._groupings = design_effects.most_alike(found, columns)

    def _combinations(self, features: Sequence[Feature]) -> Iterator[Grouping]:
        """Of the first 2, 4, 8, ... features, where far fewer occur than could.

        Features that are merely correlated have few combinations too, but many that occur once.
        """
        for count in (2, 4, 8, 16, 32):
            some = features[:count]
            if 2 * len(some) <= count:  # no more features than the last time
                return
            codes = Codes.of_hashes(*(feature.groups.of_row for feature in some))
            if not repeat(codes.counts):  # more features would only split the groups further
                return
            is_sparse = LEAST_GROUPS <= len(codes) < math.prod(f.distinct for f in some) / 2
            few_occur_once = np.mean(codes.counts == 1) < _FEW_SINGLES
            if is_sparse and (few_occur_once or len(codes) >= _MANY_GROUPS):
                yield Grouping(codes, len(codes))

    def test(self, model: AdditiveModel, step: Step) -> Test:
        """Test a step that was tried on a model."""
        terms = model.terms
        share = min(step.gain / model.sse, 1.0) if model.sse else 0.0  # the partial R²
        fitted, own, before = model.rows_of(step)
        rows = StepRows(fitted, own, before, terms.root, share, step.terms)
        leverage = terms.leverage(step.shape) if step.terms > 1 else None
        uneven = design_effects.of_uneven_rows(rows, leverage)
        # The user's clusters count in both p-values; the `others` only in `proven`.
        firm = [self.clusters.effect(rows, "clusters")] if self.clusters else []
        others = [grouping.effect(rows, "groups") for grouping in self._groupings_for(step.shape)]
        order = design_effects.of_order(rows, is_series=self._is_series)
        if order.factor > 1 and not self._is_sorted_by(step.shape, rows):
            others.append(order)

        def tested(alike: DesignEffect) -> tuple[float, DesignEffect]:
            """The p-value if the rows are uneven and also `alike`; and the larger of the two."""
            df = np.array(step.terms), np.array(model.df_resid - step.terms)
            factor = uneven.factor * alike.factor
            share_of_df = min(uneven.rows, alike.rows) / rows.n
            tail = _upper_tail(np.array(share), *df, model.target.df, factor, share_of_df)
            return float(tail), max(uneven, alike)

        independent = rows.effect(before=1, after=1, cause="rows")
        # Each is the largest p-value over the ways in which the rows may be alike.
        may_help, firm_doubt = max(map(tested, [independent, *firm]))
        proven, doubt = max([(may_help, firm_doubt), *map(tested, others)])
        return Test(may_help, proven, firm_doubt, doubt)

    def drifts(self, target: Target) -> bool:
        """Whether neighbouring rows have much the same target, as in a series."""
        is_smooth = inner(target.rows[1:], target.rows[:-1]) > _SMOOTH
        # A target of few values is smooth whenever the table is grouped by it.
        return is_smooth and self._y.n_unique() >= LEAST_GROUPS

    def _grouping(self, place: int) -> Grouping:
        if place not in self._by_feature:
            feature = self._features[place]
            self._by_feature[place] = Grouping(feature.groups, feature.distinct, place)
        return self._by_feature[place]

    def _groupings_for(self, shape: Shape) -> list[Grouping]:
        """Those by which a shape is tested: the most alike, and its feature's own.

        Levels are there to tell their own groups apart, and the hours of a day all come again. The
        same dates do not.
        """
        feature = self._features[shape.features[0]]
        if shape.kind == "interaction":
            # A pair has no groups of its own.
            return self._groupings
        others = [grouping for grouping in self._groupings if grouping.feature != feature.place]
        own = [self._grouping(feature.place)] if feature.has_groups else []
        if shape.kind != "levels":
            return others + own
        if shape.calendar:
            # Groups that are hardly finer than the part of a date are much the same as its levels.
            return [grouping for grouping in others + own if grouping.count > 2 * len(shape.codes)]
        return others + own if feature.values.dtype.is_temporal() else others

    def _is_sorted_by(self, shape: Shape, rows: StepRows) -> bool:
        """Whether the rows are alike merely because they were sorted, by the feature or the target.

        A series that always rises is sorted too, but its features are smooth as well.
        """
        is_of_values = shape.kind != "interaction" and not shape.calendar
        if is_of_values and self._features[shape.features[0]].sorts_the_rows:
            return True
        return self._is_sorted_by_target and design_effects.is_rough(rows.fitted)

    @cached_property
    def _is_sorted_by_target(self) -> bool:
        return bool(self._y.to_frame("y").select(is_sorted(pl.col("y"), self._y.dtype)).item())
