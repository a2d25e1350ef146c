"""Give a factor its meaning: which columns are terms, in which units, and how exact."""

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
    gaps: Mapping[int, int] = field(default_factory=dict)  # by number, the indicator of its gaps
    classes: Sequence[Level] = ()  # of a target that has levels
    left_out: Container[int] = ()  # features that had too many levels, and so have no terms

    @property
    def target_positions(self) -> list[int]:
        """The target's columns of the factor after the ones; of two classes, just the second."""
        classes = self.classes if len(self.classes) > 2 else self.classes[-1:]
        indicators = [len(self.features) + 1 + level.indicator for level in classes]
        return indicators or [len(self.features) if self.target else 0]

    def terms(self) -> tuple[list[str], Array, Array]:
        """Each term's name, its feature, and its column of the factor after the ones."""
        names: list[str] = []
        owner: list[int] = []
        position: list[int] = []
        variables = len(self.features) + (self.target is not None)
        for feature, column in enumerate(self.features):
            levels = self.levels.get(feature, ())
            if not column.has_levels:
                names.append(column.label)
                position.append(feature)
                levels = [Level(None, self.gaps[feature])] if feature in self.gaps else []
            for name, indicator in levels:
                names.append(f"{column.label}[{'missing' if name is None else name}]")
                position.append(variables + indicator)
            owner += [feature] * (len(names) - len(owner))
        return names, np.array(owner, int), np.array(position, int)


class Absorbed(NamedTuple):
    """What a model of the variation within some keys needs to know of the rest."""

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
        self.spec, self.formulas, self.absorbed = spec, spec.formulas, absorbed
        self.names, self.owner, position = spec.terms()
        self.position = np.append(position, spec.target_positions)
        terms = len(position)
        self.factor = factor = factor.widened(2 + int(self.position.max()))
        self.is_indicator = position >= factor.anchor.shape[1]
        self.is_effect = np.array([spec.features[at].is_effect for at in self.owner], bool)
        self.finite = np.asarray(
            ~factor.infinite.any(axis=1) & np.isfinite(factor.chol).all(axis=(1, 2))
        )
        rounding = np.array([spec.features[feature].rounding for feature in self.owner])
        of_target = [spec.target.rounding if spec.target else 0] * len(spec.target_positions)
        rounding = np.r_[rounding * ~self.is_indicator, of_target]

        origin = padded(anchor.value(factor.anchor), len(factor), factor.width - 1)[
            :, self.position
        ]
        (matrix, offset), root = factor.centred(self.position), np.sqrt(factor.weight)[:, None]
        self.mean, self._offset = origin + offset, offset
        if spec.formulas.intercept:
            self.shift, norm = offset, norms(matrix, axis=1)
            anchored = np.hypot(norm, root * offset)
            uncentred = np.hypot(
                absorbed.norm[:, self.position] if absorbed else norm, root * self.mean
            )
        else:
            self.shift = -origin
            matrix = factor.chol[..., 1 + self.position] + factor.chol[..., :1] * origin[:, None, :]
            norm = anchored = uncentred = norms(matrix, axis=1)

        self.listed = self._listed(anchored[:, :terms] > 0)
        # An indicator has no anchor, so centring a constant one leaves rounding, not 0.
        live = (norm > ARITHMETIC_NOISE * anchored) & self.finite[:, None]
        live[:, :terms] &= self.listed
        live[:, terms:] &= spec.target is not None
        self.norm: Array = np.where(live, norm, 0)  # what each column is divided by
        self.df_target, self.target_norm = np.ones(len(factor), int), self.norm[:, -1]
        if len(spec.classes) > 2:
            count = live[:, terms:].sum(axis=1)
            self.df_target, self.target_norm = np.maximum(count - 1, 1), root[:, 0] * (count > 1)
            scale = anchored[:, terms:] * np.sqrt(self.df_target)[:, None]
            self.norm[:, terms:] = np.where(live[:, terms:], scale, 0)
        matrix /= nonzero(self.norm)[:, None, :]
        matrix[~self.finite] = 0
        relative = np.where(live, noise(rounding, uncentred / norm, anchored / norm), 0)
        relative = np.c_[relative[:, :terms], relative[:, terms:].max(axis=1)]
        intercepts = absorbed.levels[0] if absorbed else spec.formulas.intercept
        design = Design(matrix, relative, np.maximum(factor.n - intercepts, 0))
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
            # The fit with an indicator for each key, of which this model is the part within.
            norm, inner = self.absorbed.norm[:, self.position[-1]], self.target_norm
            sse = fit.sse * ratio(inner, norm) ** 2
            rank = fit.rank + np.maximum(self.absorbed.levels[0] - 1, 0)
            columns |= {"rank": rank, "ssr": 1 - sse, "sse": sse, "norm": norm}
            ssr = fit.ssr
            if self.is_effect.any():  # what is within starts from what all the keys leave
                left = self.design.fit(self.is_effect).sse
                ssr, inner = left - fit.sse, inner * np.sqrt(left)
            columns |= {"within_ssr": ssr, "within_sse": fit.sse, "within_norm": inner}
        elif len(self.owner) == 1:
            columns |= {"r": fit.slopes()[0, :, 0], "x_norm": self.norm[:, 0]}
        return columns

    def effects(self, slopes: Array, groups: Array | slice = np.s_[:]) -> tuple[Array, Array]:
        """The slope of each term on its own scale, and the mean effect of each feature.

        A level or a gap that this factor's rows lack gets the latter.
        """
        terms = len(self.owner)
        scaled = ratio(slopes[:, groups], self.norm[groups, :terms])
        means = self._offset[groups, :terms]
        mean_effect = self.per_feature(scaled * means)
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
        terms, width = len(self.owner), rows.shape[-1]
        norm, shift = self.norm[groups], self.shift[groups]
        recipe = np.zeros((len(slopes), len(norm), self.factor.width))
        recipe[..., 0] = -np.vecdot(ratio(slopes[:, groups], norm[:, :terms]), shift[:, :terms])
        recipe[..., 1 + self.position[:terms]] = self.effects(slopes, groups)[0]
        recipe = np.moveaxis(recipe, 0, 2)
        predicted = rows @ recipe[:, :width]
        for code in codes:
            places = (width + code.astype(int)).clip(0, self.factor.width - 1)  # a null's is junk
            predicted += np.take_along_axis(recipe, places[..., None], axis=1)
        predicted *= norm[:, None, terms:]
        actual = rows[..., 1 + self.position[terms:]] - rows[..., :1] * shift[:, None, terms:]
        return np.asarray(actual - predicted)

    def _listed(self, occurs: Array) -> Array:
        """Every number, and the gaps and levels that occur in each group, less the reference."""
        listed: Array = occurs | ~self.is_indicator
        keeps_all = not self.formulas.intercept
        for feature in sorted(self.spec.levels):
            terms = self.owner == feature
            seen = occurs[:, terms]
            listed[:, terms] = seen if keeps_all else seen & (seen.cumsum(axis=1) > 1)
            keeps_all = False
        return listed
