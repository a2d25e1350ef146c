"""Take features in the order that they enter the lasso path, which is scikit-learn's."""

from __future__ import annotations

import warnings

import numpy as np

from polars_regstats.errors import hinted
from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.tolerances import TIE
from polars_regstats.solve.growth import Growth
from polars_regstats.solve.ranking import falling
from polars_regstats.solve.search import Search

try:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lars_path
except ModuleNotFoundError as error:
    hint = "install the `sklearn` extra of polars-regstats"
    raise ModuleNotFoundError(hinted("the lasso needs scikit-learn", hint)) from error

_FIRST_KNOTS = 64
# LARS ends where a correlation over the rows is under 1e-7; this makes that 1e-10 of the target.
_TARGET_SCALE = 1e3


class Lasso(Growth):
    """A feature enters with its first term. The kept features bear no penalty."""

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._kept = self.basis.residuals
        self._knot = np.full(self.spent.shape, np.inf)  # at which each feature enters
        self._knots = np.zeros(len(self.model))  # how far each path is known; inf for all of it

    def next_features(self) -> Array:
        """The next feature on the path that adds a term."""
        while True:
            knot = np.where(self.spent, np.inf, self._knot)
            lacks = np.isinf(knot).all(axis=1)
            self.spent[lacks & np.isinf(self._knots)] = True
            if len(short := np.flatnonzero(lacks & ~self.spent.all(axis=1))):
                for group in short.tolist():
                    self._follow(group, max(_FIRST_KNOTS, 4 * int(self._knots[group])))
                continue
            best: Array = knot.argmin(axis=1)
            self.trial(np.unique(best))
            if (lacks | ~self.spent[np.arange(len(best)), best]).all():
                return best

    def _follow(self, group: int, knots: int) -> None:
        matrix, kept = self.model.design.matrix[group], self._kept[..., group]
        terms = np.flatnonzero(
            ~self.search.keep[self.model.owner] & self.model.design.offered()[group]
        )
        terms = terms[~_are_copies(matrix[:, terms])]
        columns = matrix[:, [*terms, -1]]
        columns -= kept.T @ (kept @ columns)
        x, y = columns[:, :-1], columns[:, -1] * (len(columns) * _TARGET_SCALE)
        # It warns of a term that is aliased, and passes over it.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            slopes = lars_path(x, y, method="lasso", max_iter=knots)[2]
        entered = (slopes != 0).any(axis=1)
        features, first = self.model.owner[terms[entered]], (slopes[entered] != 0).argmax(axis=1)
        np.minimum.at(self._knot[group], features, first)
        self._knots[group] = knots if slopes.shape[1] > knots else np.inf


def _are_copies(columns: Array) -> Array:
    """Which unit columns equal an earlier one but for sign; rounding would choose between them.

    Copies have the same projection on any vector, so they are neighbours in that order.
    """
    probe = np.random.default_rng(0).normal(size=len(columns))
    order = falling(np.zeros(columns.shape[1]), np.abs(probe @ columns) / np.linalg.norm(probe))
    copies = np.zeros(len(order), bool)
    copies[order[1:]] = np.abs(np.vecdot(columns.T[order[1:]], columns.T[order[:-1]])) > 1 - TIE
    return copies
