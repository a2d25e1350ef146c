"""Give a factor its meaning: which columns are terms, in which units, and how exact."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_regstats.formulas import Formulas
from polars_regstats.numeric import anchor
from polars_regstats.numeric.arrays import Array, padded, ratio
from polars_regstats.numeric.linalg import norms
from polars_regstats.numeric.tolerances import ARITHMETIC_NOISE
from polars_regstats.request.columns import Column
from polars_regstats.solve.aliasing import noise
from polars_regstats.solve.design import Design, LeastSquares
from polars_regstats.state.factor import Factor


class Level(NamedTuple):
    """One level of a feature, and the position of its indicator among all indicators."""

    name: str
    indicator: int


@dataclass(frozen=True)
class Spec:
    """What is fitted: the factor's variables are the features, then the target if there is one."""

    features: Sequence[Column]
    target: Column | None
    formulas: Formulas
    levels: Mapping[int, Sequence[Level]]  # by feature, the reference first

    def terms(self) -> tuple[list[str], Array, Array]:
        """Each term's name, its feature, and its column of the factor after the ones."""
        names: list[str] = []
        owner: list[int] = []
        position: list[int] = []
        variables = len(self.features) + (self.target is not None)
        for feature, column in enumerate(self.features):
            levels = self.levels.get(feature, ())
            if column.has_levels:
                names += [f"{column.label}[{level.name}]" for level in levels]
                position += [variables + level.indicator for level in levels]
            else:
                names.append(column.label)
                position.append(feature)
            owner += [feature] * (len(names) - len(owner))
        return names, np.array(owner, int), np.array(position, int)


class Model:
    """The design of each group of a factor, and the way back to the data's units.

    Arrays are (groups, terms + 1), the target last; without a target that column is 0.
    """

    def __init__(self, spec: Spec, factor: Factor) -> None:
        self.spec, self.formulas = spec, spec.formulas
        self.names, self.owner, position = spec.terms()
        self.factor = factor = factor.widened(2 + int(position.max(initial=0)))
        self._position = np.append(position, len(spec.features) if spec.target else 0)
        self.finite = np.asarray(
            ~factor.infinite.any(axis=1) & np.isfinite(factor.chol).all(axis=(1, 2))
        )
        columns = [*(spec.features[feature] for feature in self.owner), spec.target]
        rounding = np.array([column.rounding if column else 0 for column in columns])

        origin = padded(anchor.value(factor.anchor), len(factor), factor.width - 1)[
            :, self._position
        ]
        centred, offset = factor.centred()
        offset, root = offset[:, self._position], np.sqrt(factor.weight)[:, None]
        self.mean = origin + offset
        if spec.formulas.intercept:
            self._shift, matrix = offset, centred[..., self._position]
            norm = norms(matrix, axis=1)
            anchored, uncentred = np.hypot(norm, root * offset), np.hypot(norm, root * self.mean)
        else:
            self._shift = -origin
            matrix = (
                factor.chol[..., 1 + self._position] + factor.chol[..., :1] * origin[:, None, :]
            )
            norm = anchored = uncentred = norms(matrix, axis=1)

        self.listed = self._listed(anchored[:, :-1] > 0)
        # An indicator has no anchor, so centring a constant one leaves rounding, not 0.
        live = (norm > ARITHMETIC_NOISE * anchored) & self.finite[:, None]
        live[:, :-1] &= self.listed
        live[:, -1] &= spec.target is not None
        self.norm = np.where(live, norm, 0)
        matrix = ratio(matrix, self.norm[:, None, :])
        matrix[~self.finite] = 0
        relative = np.where(live, ratio(noise(rounding, uncentred, anchored), self.norm), 0)
        self.design = Design(matrix, relative, np.maximum(factor.n - spec.formulas.intercept, 0))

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

    def fit_frame(self, fit: LeastSquares) -> dict[str, Array]:
        """The columns that `Formulas` reads."""
        columns = {
            "n": self.factor.n,
            "rank": fit.rank,
            "ssr": fit.ssr,
            "sse": fit.sse,
            "norm": self.norm[:, -1],
            "finite": self.finite,
            "log_weight": self.factor.log_weight,
        }
        if len(self.owner) == 1:
            columns |= {"r": fit.slopes()[:, 0], "x_norm": self.norm[:, 0]}
        return columns

    def residuals(self, slopes: Array, rows: Array, groups: Array | slice = np.s_[:]) -> Array:
        """The residuals of other rows, in the layout and from the anchors of this factor's R.

        A level that this factor's rows lack gets the weighted mean effect of its feature.
        """
        norm, shift, share = self.norm[groups], self._shift[groups], self.mean[groups, :-1]
        scaled = ratio(slopes[groups], norm[:, :-1])
        recipe = np.zeros((len(norm), rows.shape[-1]))
        recipe[:, 0] = -np.vecdot(scaled, shift[:, :-1])
        if self.spec.levels:
            unseen = np.isin(self.owner, list(self.spec.levels)) & (share == 0)
            scaled = np.where(unseen, self.per_feature(scaled * share)[:, self.owner], scaled)
        recipe[:, 1 + self._position[:-1]] = scaled
        predicted = (rows @ recipe[..., None])[..., 0] * norm[:, -1:]
        actual = rows[..., 1 + self._position[-1]] - rows[..., 0] * shift[:, -1:]
        return np.asarray(actual - predicted)

    def _listed(self, occurs: Array) -> Array:
        """Every number, and the levels that occur in each group, less its reference."""
        listed = np.ones_like(occurs)
        keeps_all = not self.formulas.intercept
        for feature in sorted(self.spec.levels):
            terms = self.owner == feature
            seen = occurs[:, terms]
            listed[:, terms] = seen if keeps_all else seen & (seen.cumsum(axis=1) > 1)
            keeps_all = False
        return listed
