"""Take features in the order that they enter the lasso path, which is scikit-learn's.

A *term* is one column of the design, and its `owner` is its feature. A *knot* is a penalty at which
the set of nonzero slopes changes; LARS finds the knots from the greatest down. A feature is
*exhausted* once it can add no term.
"""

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
        self._kept = self.basis.residuals  # the kept features' basis, (directions, rows, groups)
        self._entry = np.zeros(self.exhausted.shape)  # the penalty at which each feature enters
        self._knots = np.zeros(len(self.model))  # how far each path is known; inf for all of it

    def next_features(self) -> Array:
        """The next feature on the path that adds a term."""
        while True:
            # (groups, features). The greatest penalty enters first; 0 stands for no known entry.
            entry = np.where(self.exhausted, 0, self._entry)
            none_known = ~entry.any(axis=1)
            self.exhausted[none_known & np.isinf(self._knots)] = True
            # Where the known part of a path is used up, follow it further and look again.
            too_short = np.flatnonzero(none_known & ~self.exhausted.all(axis=1))
            if len(too_short):
                for group in too_short.tolist():
                    self._follow(group, max(_FIRST_KNOTS, 4 * int(self._knots[group])))
                continue
            best: Array = entry.argmax(axis=1)
            self.trial(np.unique(best))  # this marks an aliased feature as exhausted
            adds_a_term = ~self.exhausted[np.arange(len(best)), best]
            if (none_known | adds_a_term).all():
                return best

    def _follow(self, group: int, knots: int) -> None:
        """Run LARS for so many `knots`, and record the penalty at which each feature enters."""
        design = self.model.design
        owner = self.model.owner
        basis = self._kept[..., group]  # orthonormal rows that span the kept features
        terms = np.flatnonzero(~self.search.keep[owner] & design.offered()[group])

        def less_kept(columns: Array) -> Array:
            return np.asarray(columns - basis.T @ (basis @ columns))

        # Regressing the kept features out of both sides leaves them unpenalised.
        x = less_kept(design.matrix[group][:, terms])
        targets = less_kept(design.targets[group])
        x *= 1 - _TIE_BREAK * np.arange(len(terms)) ** 0.9  # no two sums of these are equal
        entry = np.zeros(len(owner))  # by term
        known_down_to = 0.0  # the penalty down to which every target's path has been followed
        # scikit-learn divides correlations by the number of rows, which `len(x)` undoes.
        for y in targets.T * (len(x) * _TARGET_SCALE):
            with warnings.catch_warnings():
                # It passes over a term that is aliased, and says so.
                warnings.filterwarnings("ignore", "Regressors in active set degenerate")
                penalties, _, slopes = lars_path(x, y, method="lasso", max_iter=knots)
            # A term enters at the knot before the first one at which its slope is not 0.
            enters_at = np.where(slopes[:, 1:] != 0, penalties[:-1], 0).max(axis=1, initial=0)
            entry[terms] = np.maximum(entry[terms], enters_at)
            was_cut_short = len(penalties) > knots
            if was_cut_short:
                known_down_to = max(known_down_to, penalties[-1])
        # A feature enters at the greatest penalty among its terms, where all the paths are known.
        np.maximum.at(self._entry[group], owner, np.where(entry > known_down_to, entry, 0))
        self._knots[group] = knots if known_down_to else np.inf
