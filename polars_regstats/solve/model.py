"""Give a factor its meaning: which columns are terms, in which units, and how exact."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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
from polars_regstats.solve.design import Design, LeastSquares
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
    classes: Sequence[Level] = ()  # of a target that has levels; it is the indicator of the last

    @property
    def target_position(self) -> int:
        """The target's column of the factor after the ones."""
        if self.classes:
            return len(self.features) + 1 + self.classes[-1].indicator
        return len(self.features) if self.target else 0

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

    keys: Array  # how many each group has
    total: Model


class Model:
    """The design of each group of a factor, and the way back to the data's units.

    Arrays are (groups, terms + 1), the target last; without a target that column is 0.
    """

    norm: Array
    has_many_classes = False

    def __init__(self, spec: Spec, factor: Factor, absorbed: Absorbed | None = None) -> None:
        self.spec, self.formulas, self.absorbed = spec, spec.formulas, absorbed
        self.names, self.owner, position = spec.terms()
        self.position = np.append(position, spec.target_position)
        self.factor = factor = factor.widened(2 + int(self.position.max()))
        self.is_indicator = position >= factor.anchor.shape[1]
        self.finite = np.asarray(
            ~factor.infinite.any(axis=1) & np.isfinite(factor.chol).all(axis=(1, 2))
        )
        columns = [*(spec.features[feature] for feature in self.owner), spec.target]
        rounding = (
            np.array([column.rounding if column else 0 for column in columns])
            * np.r_[~self.is_indicator, 1]
        )

        origin = padded(anchor.value(factor.anchor), len(factor), factor.width - 1)[
            :, self.position
        ]
        (matrix, offset), root = factor.centred(self.position), np.sqrt(factor.weight)[:, None]
        self.mean, self._offset = origin + offset, offset
        if spec.formulas.intercept:
            self.shift, norm = offset, norms(matrix, axis=1)
            anchored = np.hypot(norm, root * offset)
            uncentred = np.hypot(absorbed.total.norm if absorbed else norm, root * self.mean)
        else:
            self.shift = -origin
            matrix = factor.chol[..., 1 + self.position] + factor.chol[..., :1] * origin[:, None, :]
            norm = anchored = uncentred = norms(matrix, axis=1)

        self.listed = self._listed(anchored[:, :-1] > 0)
        # An indicator has no anchor, so centring a constant one leaves rounding, not 0.
        live = (norm > ARITHMETIC_NOISE * anchored) & self.finite[:, None]
        live[:, :-1] &= self.listed
        live[:, -1] &= spec.target is not None
        self.norm = np.where(live, norm, 0)
        matrix /= nonzero(self.norm)[:, None, :]
        matrix[~self.finite] = 0
        relative = np.where(live, noise(rounding, uncentred / norm, anchored / norm), 0)
        intercepts = absorbed.keys if absorbed else spec.formulas.intercept
        self.design = Design(matrix, relative, np.maximum(factor.n - intercepts, 0))
        # An orthonormal basis of what is to be explained, and its dimension.
        self.responses, self.df_target = matrix[..., -1:], np.ones(len(factor), int)

    def __len__(self) -> int:
        return len(self.factor)

    @property
    def labels(self) -> list[str]:
        """The names of the features."""
        return [feature.label for feature in self.spec.features]

    @property
    def usable(self) -> Array:
        """Which groups have enough rows, all finite."""
        return np.asarray(self.finite & (self.factor.n >= self.formulas.min_samples))

    @property
    def explainable(self) -> Array:
        """Which groups have an R²."""
        return np.asarray(self.usable & (self.norm[:, -1] > 0))

    def per_feature(self, by_term: Array) -> Array:
        """Sum the last axis over the terms of each feature."""
        ends = np.searchsorted(self.owner, np.arange(len(self.spec.features) + 1))
        out = np.zeros((*by_term.shape[:-1], len(ends) - 1), np.result_type(by_term, int))
        filled = np.diff(ends) > 0
        if filled.any():
            out[..., filled] = np.add.reduceat(by_term, ends[:-1][filled], -1, dtype=out.dtype)
        return out

    def totals(self) -> dict[str, Array]:
        """The columns of the fit frame that no choice of features changes."""
        return {
            "n": self.factor.n,
            "norm": self.norm[:, -1],
            "finite": self.finite,
            "log_weight": self.factor.log_weight,
        }

    def fit_frame(self, fit: LeastSquares) -> dict[str, Array]:
        """The columns that `Formulas` reads."""
        columns = self.totals() | {"rank": fit.rank, "ssr": fit.ssr, "sse": fit.sse}
        if self.absorbed:
            # The fit with an indicator for each key, of which this model is the part within.
            norm = self.absorbed.total.norm[:, -1]
            sse = fit.sse * ratio(self.norm[:, -1], norm) ** 2
            rank = fit.rank + np.maximum(self.absorbed.keys - 1, 0)
            within = {"within_ssr": fit.ssr, "within_sse": fit.sse, "within_norm": columns["norm"]}
            columns |= within | {"rank": rank, "ssr": 1 - sse, "sse": sse, "norm": norm}
        elif len(self.owner) == 1:
            columns |= {"r": fit.slopes()[:, 0], "x_norm": self.norm[:, 0]}
        return columns

    def effects(self, slopes: Array, groups: Array | slice = np.s_[:]) -> tuple[Array, Array]:
        """The slope of each term on its own scale, and the mean effect of each feature.

        A level or a gap that this factor's rows lack gets the latter.
        """
        scaled, means = ratio(slopes[groups], self.norm[groups, :-1]), self._offset[groups, :-1]
        mean_effect = self.per_feature(scaled * means)
        unseen = self.is_indicator & (means == 0)
        return np.where(unseen, mean_effect[:, self.owner], scaled), mean_effect

    def residuals(
        self,
        slopes: Array,
        rows: Array,
        groups: Array | slice = np.s_[:],
        codes: Sequence[Array] = (),
    ) -> Array:
        """The residuals of other rows, in the layout and from the anchors of this factor's R.

        In place of indicators, unweighted rows may have their positions, as `codes` by feature.
        """
        norm, shift, width = self.norm[groups], self.shift[groups], rows.shape[-1]
        recipe = np.zeros((len(norm), self.factor.width))
        recipe[:, 0] = -np.vecdot(ratio(slopes[groups], norm[:, :-1]), shift[:, :-1])
        recipe[:, 1 + self.position[:-1]] = self.effects(slopes, groups)[0]
        predicted = (rows @ recipe[:, :width, None])[..., 0]
        for code in codes:
            places = (width + code.astype(int)).clip(0, self.factor.width - 1)  # a null's is junk
            predicted += np.take_along_axis(recipe, places, axis=1)
        predicted *= norm[:, -1:]
        actual = rows[..., 1 + self.position[-1]] - rows[..., 0] * shift[:, -1:]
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
