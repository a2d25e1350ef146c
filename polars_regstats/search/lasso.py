"""Take features in the order that they enter the lasso path, which is scikit-learn's."""

from __future__ import annotations

import warnings

import numpy as np

from polars_regstats.errors import needing
from polars_regstats.numeric.arrays import Array
from polars_regstats.search.path import Search
from polars_regstats.search.stepwise import NestedModels

with needing("sklearn", "the lasso needs scikit-learn"):
    from sklearn.linear_model import lars_path

_FIRST_KNOTS = 64
# LARS ends where a correlation over the rows is under 1e-7; this makes that 1e-10 of the target.
_TARGET_SCALE = 1e3
# LARS loses its way where two terms tie, so each is a little shorter than the one before it.
_TIE_BREAK = 1e-8


class Lasso(NestedModels):
    """A feature enters with its first term. The kept features bear no penalty.

    The classes of a target each have a path, at one common penalty.
    """

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._kept = self.basis.residuals
        self._entry = np.zeros(self.exhausted.shape)  # the penalty at which each feature enters
        self._knots = np.zeros(len(self.model))  # how far each path is known; inf for all of it

    def next_features(self) -> Array:
        """The next feature on the path that adds a term."""
        while True:
            entry = np.where(self.exhausted, 0, self._entry)
            lacks = ~entry.any(axis=1)
            self.exhausted[lacks & np.isinf(self._knots)] = True
            if len(short := np.flatnonzero(lacks & ~self.exhausted.all(axis=1))):
                for group in short.tolist():
                    self._follow(group, max(_FIRST_KNOTS, 4 * int(self._knots[group])))
                continue
            best: Array = entry.argmax(axis=1)
            self.trial(np.unique(best))
            if (lacks | ~self.exhausted[np.arange(len(best)), best]).all():
                return best

    def _follow(self, group: int, knots: int) -> None:
        design, owner, kept = self.model.design, self.model.owner, self._kept[..., group]
        terms = np.flatnonzero(~self.search.keep[owner] & design.offered()[group])
        x, targets = (
            columns - kept.T @ (kept @ columns)
            for columns in (design.matrix[group][:, terms], design.targets[group])
        )
        x *= 1 - _TIE_BREAK * np.arange(len(terms)) ** 0.9  # no two sums of these are equal
        entry, known_down_to = np.zeros(len(owner)), 0.0
        for y in targets.T * (len(x) * _TARGET_SCALE):
            with warnings.catch_warnings():
                # It passes over a term that is aliased, and says so.
                warnings.filterwarnings("ignore", "Regressors in active set degenerate")
                penalties, _, slopes = lars_path(x, y, method="lasso", max_iter=knots)
            first = np.where(slopes[:, 1:] != 0, penalties[:-1], 0).max(axis=1, initial=0)
            entry[terms] = np.maximum(entry[terms], first)
            if len(penalties) > knots:
                known_down_to = max(known_down_to, penalties[-1])
        np.maximum.at(self._entry[group], owner, entry * (entry > known_down_to))
        self._knots[group] = knots if known_down_to else np.inf
