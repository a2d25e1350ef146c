"""Forward selection among the shapes, for one target.

Each step takes the best shape whose gain holds up. When none does, pairs are tried, and then single
shapes again. Where the shapes are too many to hold, those that best explain the residuals go first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from polars_regstats.formulas import adjusted_r_squared
from polars_regstats.numeric.arrays import Array
from polars_regstats.search.growing import Forecast
from polars_regstats.selection.evidence import Standard, holds, is_gain, net_gain
from polars_regstats.selection.pairs import Pairs
from polars_regstats.selection.shapes import Shape, Variable
from polars_regstats.selection.terms import Fit, Target, Terms, count_terms

# The chance that noise is kept, shared out among the shapes and among the pairs as by Bonferroni.
_LEVEL, _PAIR_LEVEL = 0.05, 0.02
_LEAST_SHARE = 0.001  # of the SSE
_LENIENT_LEVEL, _ROWS_A_SIGNAL = 0.1, 10
COPY = 0.9  # the R² on the kept features from which another is a near copy


class Alone(NamedTuple):
    """A feature by itself, in its best shape."""

    shape: Shape
    adj_r2: float
    has_signal: bool


class Selection:
    """The search for one of so many `readings` of the target, which share the chance of noise."""

    def __init__(
        self,
        terms: Terms,
        variables: Sequence[Variable],
        target: Target,
        readings: int,
        tick: Callable[[], object],
    ) -> None:
        self.terms, self.target, self._tick = terms, target, tick
        self._variables, self._pair_level = variables, _PAIR_LEVEL / readings
        self._shapes = [shape for variable in variables for shape in variable.shapes]
        self._standard = Standard(_LEVEL / readings / max(1, len(self._shapes)), _LEAST_SHARE)
        # Shapes are ranked at Schwarz's price for a term, so that the simpler goes first.
        self._price = max(2.0, float(np.log(terms.n)))
        self._promise: dict[Shape, float] = {}
        self.alone = self._each_alone()
        # Among many signals on few rows, one would always pass by chance.
        signals = sum(found.has_signal for found in self.alone.values())
        level = _LENIENT_LEVEL * min(1, terms.n / _ROWS_A_SIGNAL / max(1, signals)) ** 2
        self._lenient = Standard(level, _LEAST_SHARE, rows=2, rows_a_term=0)

    def search(self, keep: Collection[int], leave_out: Collection[int]) -> list[Shape]:
        """The shapes that enter, in their order, beginning with the features to `keep`."""
        shapes = [shape for shape in self._shapes if shape.features[0] not in leave_out]
        start = [self.alone[f].shape for f in keep if f in self.alone and f not in leave_out]
        pool = self._shortlist(shapes, start)
        self.terms.hold([self.target.shape, *pool])
        fit = self.terms.fit(start, self.target)
        is_wide, pairs = len(pool) < len(shapes), None
        while True:
            before, fit = fit, self._extended(fit, pool, pairs)
            if is_wide and fit is not before:
                self._rank_against(fit, shapes)
                pool = self._shortlist(shapes, fit.shapes)
                continue
            kept = features_of(fit.shapes)
            pairs = pairs or self._pairs(kept, leave_out)
            if not (offered := pairs.promising(fit, set(kept))):
                return list(fit.shapes)
            if fit is before and any(shape.kind == "interaction" for shape in pool):
                return list(fit.shapes)  # the best pairs have failed, so the next would too
            pool = [*(shape for shape in pool if shape.kind != "interaction"), *offered]

    def _each_alone(self) -> dict[int, Alone]:
        found, n = {}, self.terms.n
        for batch in self.terms.batches(self._shapes, [self.target.shape]):
            empty = self.terms.fit([], self.target)
            gain, terms = self._gains(batch, self.target)
            merit = net_gain(gain, terms, empty, self._price)
            passes = is_gain(gain, terms, empty, self.target, self._standard)
            adj_r2 = np.where(
                merit > -np.inf, adjusted_r_squared(gain, n - 1, n - 1 - terms), np.nan
            )
            self._promise |= zip(batch, net_gain(gain, terms, empty), strict=True)
            places, is_gaps = defaultdict(list), [shape.kind == "gaps" for shape in batch]
            for place in np.argsort(-merit, kind="stable"):
                places[batch[place].features[0]].append(place)
            for feature, best_first in places.items():
                fits = (
                    (p, self.terms.fit([batch[p]], self.target)) for p in best_first if passes[p]
                )
                signals = (p for p, fit in fits if holds(empty, fit, self.target, self._standard))
                signal = next(signals, None)
                # Without a signal, a feature is described by its values, and not just its gaps.
                of_values = min(best_first, key=is_gaps.__getitem__)
                best = of_values if signal is None else signal
                found[feature] = Alone(batch[best], min(adj_r2[best], 1), signal is not None)
        return found

    def _gains(self, shapes: Sequence[Shape], target: Target) -> tuple[Array, Array]:
        """The share of a target that each shape explains alone, and its terms."""
        found = self.terms.growing(shapes, target).forecast()
        self._tick()
        return found.explained[0].sum(axis=1), found.terms[0]

    def _rank_against(self, fit: Fit, shapes: Sequence[Shape]) -> None:
        """Score every shape again, by what it explains of a model's residuals."""
        scale = np.sqrt(np.vecdot(fit.residuals, fit.residuals) / fit.sse)
        target = Target(self.terms.as_shape(fit.residuals), scale)
        for batch in self.terms.batches(shapes, [target.shape]):
            share, terms = self._gains(batch, target)
            self._promise |= zip(batch, net_gain(share * fit.sse, terms, fit), strict=True)

    def _shortlist(self, shapes: Sequence[Shape], entered: Sequence[Shape]) -> list[Shape]:
        """The shapes of the features that have entered, and of the best others that fit."""
        if count_terms(shapes) <= self.terms.room:
            return list(shapes)
        wanted, width = set(features_of(entered)), defaultdict[int, int](int)
        for shape in shapes:
            width[shape.features[0]] += len(shape.terms)
        room = self.terms.room
        for feature in features_of(sorted(shapes, key=self._promise.__getitem__, reverse=True)):
            if feature not in wanted and room > 0:
                wanted.add(feature)
                room -= width[feature]
        return [shape for shape in shapes if shape.features[0] in wanted]

    def _pairs(self, kept: Collection[int], leave_out: Collection[int]) -> Pairs:
        def promise(variable: Variable) -> tuple[bool, float]:
            return variable.feature in kept, max(self._promise[shape] for shape in variable.shapes)

        variables = (v for v in self._variables if v.feature not in leave_out)
        in_order = sorted(variables, key=promise, reverse=True)
        return Pairs(in_order, self.terms.root, self.target, self._pair_level)

    def _standards(
        self, shapes: Sequence[Shape], new_share: Array, pairs: Pairs | None
    ) -> list[Standard]:
        """What each shape must show, given the share of it that is new to the model.

        The strict standard keeps noise out. A feature with a signal of its own is known not to be
        noise, so it only has to add something, unless it is a near copy of what has entered.
        """
        copies = {
            shape.features[0]
            for shape, share in zip(shapes, new_share, strict=True)
            if share < 1 - COPY and shape.kind not in ("gaps", "interaction")
        }

        def standard(shape: Shape) -> Standard:
            if pairs and shape.kind == "interaction":
                return pairs.standard
            [feature] = shape.features
            is_known = self.alone[feature].has_signal and feature not in copies
            return self._lenient if is_known else self._standard

        return list(map(standard, shapes))

    def _extended(self, fit: Fit, pool: Sequence[Shape], pairs: Pairs | None) -> Fit:
        """Add shapes of the pool to a model, for as long as one holds up."""
        shapes = list(dict.fromkeys([*fit.shapes, *pool]))
        if len(shapes) == len(fit.shapes):
            return fit
        self.terms.hold([self.target.shape, *shapes])
        model = self.terms.growing(shapes, self.target, len(fit.shapes))
        while True:
            found = Forecast(*(part[0] for part in model.forecast()))
            gain, terms = found.explained.sum(axis=1) * fit.sse, found.terms
            standards = self._standards(shapes, found.new_share, pairs)
            all_standards = Standard(*np.array(standards).T)
            hopeful = np.flatnonzero(is_gain(gain, terms, fit, self.target, all_standards))
            kept = set(features_of(fit.shapes))
            # A kept feature's further shapes go first, or its near copy could enter in their place.
            new = np.array([len(set(shapes[place].features) - kept) for place in hopeful])
            merit = net_gain(gain, terms, fit, self._price)[hopeful]
            for place in hopeful[np.lexsort((-merit.round(9), new))]:
                after = self.terms.fit([*fit.shapes, shapes[place]], self.target)
                self._tick()
                if holds(fit, after, self.target, standards[place]):
                    model.enter(np.array([place]), np.ones(1, bool))
                    fit = after
                    break
            else:
                return fit


def features_of(shapes: Sequence[Shape]) -> list[int]:
    """The features of some shapes, in the order that they first appear."""
    return list(dict.fromkeys(feature for shape in shapes for feature in shape.features))
