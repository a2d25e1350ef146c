"""Turn a `Factor` into a standardised regression design, and its results back into data units.

A *term* is one column of the design: a numeric feature, or the indicator of a level. Its `owner` is
its feature. A *gap* is a missing value. The factor's `chol` is its matrix R, (groups, height,
width), whose columns are the ones, the variables, and then the indicators. A `position` does not
count the ones, so it is column 1 + position of R. An *anchor* is the value that was subtracted from
a variable, and *noise* is a bound on a column's rounding.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from polars_regstats.formulas import Formulas
from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import Array, nonzero, padded, ratio
from polars_regstats.numeric.linalg import norms
from polars_regstats.numeric.tolerances import ARITHMETIC_NOISE
from polars_regstats.request.columns import Column
from polars_regstats.solve.aliasing import noise
from polars_regstats.solve.design import Design, LeastSquares, sum_by_owner
from polars_regstats.state.factor import Factor


class Level(NamedTuple):
    """One level of a feature, and the position of its indicator among all indicators."""

    name: str | None
    indicator: int


@dataclass(frozen=True)
class Spec:
    """What is fitted: the factor's variables are the features, then the target if there is one."""

    features: Sequence[Column]
    target: Column | None
    formulas: Formulas
    levels: Mapping[int, Sequence[Level]]  # by feature, the reference first
    gaps: Mapping[int, int] = field(default_factory=dict)  # each numeric feature's gap indicator
    classes: Sequence[Level] = ()  # of a target that has levels
    left_out: Container[int] = ()  # features that had too many levels, and so have no terms

    @property
    def target_positions(self) -> list[int]:
        """The target's columns in the factor, not counting the column of ones.

        Of two classes, only the second's indicator is needed. Without a target, 0 is a placeholder.
        """
        if self.classes:
            classes = self.classes if len(self.classes) > 2 else self.classes[-1:]
            first_indicator = len(self.features) + 1  # after the features and the target
            return [first_indicator + level.indicator for level in classes]
        return [len(self.features) if self.target else 0]

    def terms(self) -> tuple[list[str], Array, Array]:
        """Each term's name, its feature, and its column in the factor, not counting the ones.

        A numeric feature has one term, and a second if its gaps are a level. Any other feature has
        a term for each level.
        """
        names: list[str] = []
        owner: list[int] = []
        position: list[int] = []
        variables = len(self.features) + (self.target is not None)
        for feature, column in enumerate(self.features):
            if column.has_levels:
                levels = self.levels.get(feature, ())
            else:
                names.append(column.label)
                owner.append(feature)
                position.append(feature)
                levels = [Level(None, self.gaps[feature])] if feature in self.gaps else []
            for name, indicator in levels:
                names.append(f"{column.label}[{'missing' if name is None else name}]")
                owner.append(feature)
                position.append(variables + indicator)
        return names, np.array(owner, int), np.array(position, int)


class Absorbed(NamedTuple):
    """The totals from before fixed effects were absorbed, which a within model needs for its R²."""

    levels: Array  # (absorbed keys, groups): how many values each has
    norm: Array  # of each of the factor's columns after the ones, about its group's mean


class Candidates:
    """A design whose terms belong to some features, among which a search may choose."""

    def __init__(self, design: Design, owner: Array, features: int, explainable: Array) -> None:
        self.design, self.features = design, features
        self.owner = owner  # the feature of each term, in rising order
        self.explainable = explainable  # the groups that have an R²

    def __len__(self) -> int:
        return len(self.design)

    def per_feature(self, by_term: Array) -> Array:
        """Sum the last axis over the terms of each feature."""
        return sum_by_owner(by_term, self.owner, self.features)


class Model(Candidates):
    """The design of each group of a factor, and the way back to the data's units.

    Arrays have a column for each term and then one for the target, which is 0 if there is none.

    A target of k > 2 classes has k columns: their indicators, each divided by the root of its
    class's share. Their sums of squares add up to (k - 1)·Σw, and R² is Pillai's trace over k - 1.
    """

    def __init__(self, spec: Spec, factor: Factor, absorbed: Absorbed | None = None) -> None:
        self.spec = spec
        self.formulas = spec.formulas
        self.absorbed = absorbed
        self.names, self.owner, term_positions = spec.terms()
        terms = len(term_positions)
        self.position = np.append(term_positions, spec.target_positions)
        # R needs the column of ones, and then positions 0 to the greatest.
        factor = factor.widened(2 + int(self.position.max()))
        self.factor = factor
        variables = factor.anchor.shape[1]
        self.is_indicator = term_positions >= variables
        self.is_effect = np.array([spec.features[at].is_effect for at in self.owner], bool)
        self.finite = np.asarray(
            ~factor.infinite.any(axis=1) & np.isfinite(factor.chol).all(axis=(1, 2))
        )

        # Centre the columns; without an intercept, measure them from 0. Each has three norms:
        # `norm` as it is fitted, `anchored` as it was computed, and `uncentred` as it was stored.
        anchors = padded(anchor.value(factor.anchor), len(factor), factor.width - 1)
        origin = anchors[:, self.position]
        matrix, offset = factor.centred(self.position)  # `offset` is the mean less the anchor
        root_weight = np.sqrt(factor.weight)[:, None]
        self.mean = origin + offset
        self._offset = offset
        if spec.formulas.intercept:
            self.shift = offset  # what is subtracted from each anchored column
            norm = norms(matrix, axis=1)
            # Σw(x - a)² = Σw(x - x̄)² + Σw·(x̄ - a)², for a the anchor and then for a = 0.
            anchored = np.hypot(norm, root_weight * offset)
            about_mean = absorbed.norm[:, self.position] if absorbed else norm
            uncentred = np.hypot(about_mean, root_weight * self.mean)
        else:
            self.shift = -origin
            # Add the anchor back: x = (x - a) + a·1, where the ones are R's first column.
            ones = factor.chol[..., :1]
            matrix = factor.chol[..., 1 + self.position] + ones * origin[:, None, :]
            norm = anchored = uncentred = norms(matrix, axis=1)

        # Scale each `live` column, one that varies and is in the model, to norm 1; zero the rest.
        self.listed = self._listed(anchored[:, :terms] > 0)
        # An indicator has no anchor, so centring a constant one leaves rounding, not 0.
        live = (norm > ARITHMETIC_NOISE * anchored) & self.finite[:, None]
        live[:, :terms] &= self.listed
        live[:, terms:] &= spec.target is not None
        self.norm: Array = np.where(live, norm, 0)  # what each column is divided by
        self.df_target = np.ones(len(factor), int)
        self.target_norm = self.norm[:, -1]
        if len(spec.classes) > 2:
            # An indicator's `anchored` norm is √Σw over its class. Dividing by that and by √(k - 1)
            # makes the centred sums of squares of the k classes add up to 1.
            classes_seen = live[:, terms:].sum(axis=1)
            self.df_target = np.maximum(classes_seen - 1, 1)
            self.target_norm = root_weight[:, 0] * (classes_seen > 1)
            scale = anchored[:, terms:] * np.sqrt(self.df_target)[:, None]
            self.norm[:, terms:] = np.where(live[:, terms:], scale, 0)
        matrix /= nonzero(self.norm)[:, None, :]
        matrix[~self.finite] = 0

        # Bound the rounding in each scaled column. The target has one bound, its largest.
        column_noise = np.where(live, noise(self._rounding(), uncentred / norm, anchored / norm), 0)
        design_noise = np.c_[column_noise[:, :terms], column_noise[:, terms:].max(axis=1)]
        # Each value of the first absorbed key has an intercept, which costs a degree of freedom.
        intercepts = absorbed.levels[0] if absorbed else spec.formulas.intercept
        design = Design(matrix, design_noise, df_total=np.maximum(factor.n - intercepts, 0))
        explainable = self.usable & (self.target_norm > 0)
        super().__init__(design, self.owner, len(spec.features), explainable)

    @property
    def labels(self) -> list[str]:
        """The names of the features."""
        return [feature.label for feature in self.spec.features]

    @property
    def usable(self) -> Array:
        """Which groups have enough rows, all finite."""
        return np.asarray(self.finite & (self.factor.n >= self.formulas.min_samples))

    def totals(self) -> dict[str, Array]:
        """The columns of the fit frame that no choice of features changes."""
        return {
            "n": self.factor.n,
            "norm": self.target_norm,
            "finite": self.finite,
            "log_weight": self.factor.log_weight,
        }

    def fit_frame(self, fit: LeastSquares) -> dict[str, Array]:
        """The columns that `Formulas` reads."""
        columns = self.totals() | {"rank": fit.rank, "ssr": fit.ssr, "sse": fit.sse}
        if self.absorbed:
            # Report the fit with an indicator for each key. By Frisch-Waugh-Lovell it has the same
            # residuals as this within model, so only SST and the rank differ.
            total_norm = self.absorbed.norm[:, self.position[-1]]
            within_norm = self.target_norm
            sse = fit.sse * ratio(within_norm, total_norm) ** 2
            # The first key's values count as indicators, less one for the overall intercept.
            rank = fit.rank + np.maximum(self.absorbed.levels[0] - 1, 0)
            columns |= {"rank": rank, "ssr": 1 - sse, "sse": sse, "norm": total_norm}
            within_ssr = fit.ssr
            if self.is_effect.any():
                # Further keys are terms of this model. The within R² is of what they all leave.
                sse_of_keys = self.design.fit(self.is_effect).sse
                within_ssr = sse_of_keys - fit.sse
                within_norm = within_norm * np.sqrt(sse_of_keys)
            columns |= {"within_ssr": within_ssr, "within_sse": fit.sse, "within_norm": within_norm}
        elif len(self.owner) == 1:
            # With one term, the standardised slope is r. Slopes are (targets, groups, terms).
            columns |= {"r": fit.slopes()[0, :, 0], "x_norm": self.norm[:, 0]}
        return columns

    def effects(self, slopes: Array, groups: Array | slice = np.s_[:]) -> tuple[Array, Array]:
        """Each term's slope per unit of that term, and each feature's mean effect, Σ βⱼx̄ⱼ.

        The standardised `slopes` are (targets, groups, terms), and the target stays standardised.
        A level or a gap that never occurs in a group is given its feature's mean effect.
        """
        terms = len(self.owner)
        scaled = ratio(slopes[:, groups], self.norm[groups, :terms])
        means = self._offset[groups, :terms]
        mean_effect = self.per_feature(scaled * means)
        # An indicator's mean is its level's share of the weight, so 0 if the level never occurs.
        unseen = self.is_indicator & (means == 0)
        return np.where(unseen, mean_effect[..., self.owner], scaled), mean_effect

    def residuals(
        self,
        slopes: Array,
        rows: Array,
        groups: Array | slice = np.s_[:],
        codes: Sequence[Array] = (),
    ) -> Array:
        """The residuals of other rows, which are laid out and anchored as this factor's R is.

        They are (groups, rows, targets). In place of indicators, unweighted rows may have their
        positions, as `codes` by feature.
        """
        terms = len(self.owner)
        width = rows.shape[-1]
        norm = self.norm[groups]
        shift = self.shift[groups]
        # A coefficient for each column of the factor. The first, of the ones, is the intercept.
        coefficients = np.zeros((len(slopes), len(norm), self.factor.width))
        per_unit = ratio(slopes[:, groups], norm[:, :terms])
        coefficients[..., 0] = -np.vecdot(per_unit, shift[:, :terms])  # -Σ βⱼ·shiftⱼ
        effects, _ = self.effects(slopes, groups)
        coefficients[..., 1 + self.position[:terms]] = effects
        coefficients = np.moveaxis(coefficients, 0, 2)  # (groups, columns, targets)

        predicted = rows @ coefficients[:, :width]
        for code in codes:
            # Add the coefficient of each row's level; the indicators follow the columns of `rows`.
            # A null's code is arbitrary, so keep it within bounds.
            columns = (width + code.astype(int)).clip(0, self.factor.width - 1)
            predicted += np.take_along_axis(coefficients, columns[..., None], axis=1)
        predicted *= norm[:, None, terms:]  # back to the target's units
        # The target less its shift. Column 0 of `rows` is the ones.
        actual = rows[..., 1 + self.position[terms:]] - rows[..., :1] * shift[:, None, terms:]
        return np.asarray(actual - predicted)

    def _rounding(self) -> Array:
        """The relative rounding of each term's and target's data type; 0 for an indicator term."""
        spec = self.spec
        of_terms = np.array([spec.features[feature].rounding for feature in self.owner])
        of_target = spec.target.rounding if spec.target else 0
        of_targets = [of_target] * len(spec.target_positions)
        return np.asarray(np.r_[of_terms * ~self.is_indicator, of_targets])

    def _listed(self, occurs: Array) -> Array:
        """Which terms are in each group's model, (groups, terms), under treatment coding.

        Those are all numeric terms, and the indicators that occur, except each feature's first,
        its reference level. Without an intercept, the first such feature keeps all its levels.
        """
        listed: Array = occurs | ~self.is_indicator
        for place, feature in enumerate(sorted(self.spec.levels)):
            terms = self.owner == feature
            seen = occurs[:, terms]
            if place == 0 and not self.formulas.intercept:
                listed[:, terms] = seen
            else:
                is_after_reference = seen.cumsum(axis=1) > 1
                listed[:, terms] = seen & is_after_reference
        return listed
