"""Forward selection among the shapes, for one reading of the target.

Each round scores every shape against the residuals, and offers the promising ones to the model.
Each step then takes the best whose gain holds up. When none does, pairs are tried, and last the
keys, so that an ID never makes the traits of its entities redundant.

The search runs twice: for the steps that are proven, and then for those that may help. If a
column of many levels has entered, or a part of a date, it also finds what would help without.

- *shape*: a few terms, made from a column, that enter a model together; such as a line or a curve.
- *key*: a shape of levels that are too many for a matrix, so it is fitted by the mean of each.
- *pool*: the shapes that may enter a model next.
- *step*: what one shape would add to a model.
- *gain*: a fall in SSE, where the target's SST is 1.
- *reading*: a form of the target that is searched: its values, its ranks or its labels.
- *feature*: as an integer, a column's position among the candidates.
- *seeming*: passing the F test alone, if the rows were independent.
- *proven*: passing the F test in effective rows, with every design effect allowed for.
- *pair*: two features that enter by an indicator for each cell of their coarse bins.
- *trait*: a shape that is constant within each of another feature's many levels.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from polars_regstats.numeric.arrays import Array
from polars_regstats.progress import Progress
from polars_regstats.selection import pairs
from polars_regstats.selection.additive import AdditiveModel, Step
from polars_regstats.selection.alone import Alone, ShapeScores
from polars_regstats.selection.evidence import Test, matters, net_gain, p_value, schwarz
from polars_regstats.selection.features import Feature
from polars_regstats.selection.shapes import Shape, features_of, traits_of

_PAIRS_CHANCE = 0.4  # that a pair of noise passes, as a share of the chance for single features
_LENIENT_LEVEL, _ROWS_A_SIGNAL = 0.1, 10
_POOL = 128  # the dense shapes that are offered in a round, and as many others
COPY = 0.9  # the R² on the kept features from which another is a near copy


class ForwardSearch:
    """A search among some of the shapes that were scored `alone`.

    A *level* is the p-value that a step must be under. A *dense* shape has at most two terms.
    `more_direct` has the shapes that would help without many levels or the parts of dates.
    """

    def __init__(
        self,
        features: Mapping[int, Feature],
        alone: Alone,
        shapes: Sequence[Shape],
        progress: Progress,
    ) -> None:
        self.model, self.alone = AdditiveModel(alone.empty.terms, alone.empty.target), alone
        self._features, self._shapes, self._progress = features, shapes, progress
        self._evidence, self._level = alone.evidence, alone.level
        self._scores, self._scored_after = alone.scores, 0
        self._seeming = set(alone.seeming_features)
        self._cells: pairs.CellSearch | None = None
        self._pairs: list[Shape] = []
        self.proven: list[Shape] = []
        self.unproven: dict[Shape, Test] = {}
        self.more_direct: list[Shape] = []

    def run(self, keep: Collection[int]) -> None:
        """Search, from the best shapes of the features to `keep`."""
        self._begin_with([self.alone.best(feature) for feature in keep])
        # Each kind of step is tried only when those before it add nothing.
        while self._steps(proven=True) or self._pair_steps() or self._key_steps(proven=True):
            pass
        self._pairs = []  # cells that are not proven could stand in for the groups themselves
        while self._steps(proven=False) or self._key_steps(proven=False):
            pass
        entered = list(self.model.entered)
        if any(map(_is_indirect, entered)):
            # Search again from the direct shapes that entered, among the direct shapes alone.
            direct = [shape for shape in self._shapes if not _is_indirect(shape)]
            without = ForwardSearch(self._features, self.alone, direct, self._progress)
            without._begin_with([shape for shape in entered if not _is_indirect(shape)])
            while without._steps(proven=False):
                pass
            self.more_direct = list(without.unproven)

    def holds_last(self, feature: int, others: Collection[int]) -> bool:
        """Whether a feature is proven to add to just some others."""
        # A search with no shapes to try, just for its model of the others.
        last = ForwardSearch(self._features, self.alone, [], self._progress)
        last._begin_with([self.alone.best(other) for other in others if other != feature])
        shape, model = self.alone.best(feature), last.model
        model.offer([shape])
        return self._evidence.test(model, model.trial(shape)).proven < self._level

    def _begin_with(self, shapes: Sequence[Shape]) -> None:
        self.model.offer(shapes)
        for shape in shapes:
            self.model.enter(self.model.trial(shape))

    def too_small(self) -> dict[int, Shape]:
        """The features that would add to the final model beyond chance, but too little."""
        gain, terms = self.model.forecast()
        is_real = self._p_values(gain, terms) < self._level
        found, kept = {}, set(features_of(self.model.entered))
        for place in np.flatnonzero(is_real & ~matters(gain, terms, self.model)):
            shape = self.model.pool[place]
            feature = shape.features[0]
            # Only features outside the model, and one shape of each.
            if feature in kept or feature in found:
                continue
            test = self._evidence.test(self.model, self.model.trial(shape))
            if test.proven < self._level and not self.is_copy(feature):
                found[feature] = shape
        return found

    def best_chances(self, under: float) -> dict[int, tuple[float, Shape]]:
        """Each feature's least p-value, alone or as the next step, times its number of shapes.

        One that is `under` a bound is tested in effective rows; the others need not be.
        """
        model, kept = self.model, set(features_of(self.model.entered))
        found = {f: self.alone.least_p_value(f, under) for f in features_of(self._shapes)}
        for least, shape in zip(self._p_values(*model.forecast()), model.pool, strict=True):
            feature = shape.features[0]
            tries = len(self._features[feature].shapes)
            if feature in kept:
                continue
            # The slow test only raises a p-value, so make it just where it could be the least.
            if tries * least < min(under, found[feature][0]):
                least = self._evidence.test(model, model.trial(shape)).may_help
                if tries * least < found[feature][0]:
                    found[feature] = tries * least, shape
        return found

    def is_copy(self, feature: int) -> bool:
        """Whether the model all but spans what a feature that is not in it would predict alone."""
        shape = self.alone.best(feature)
        # A key has too many terms to be compared in this way.
        if shape.is_key or feature in features_of(self.model.entered):
            return False
        return self.model.share_spanned(shape, self.alone.slopes(shape)) >= COPY

    def _steps(self, *, proven: bool) -> bool:
        """Add shapes of a new pool for as long as one holds up; whether any did."""
        self._offer()
        model, failed, count = self.model, set[Shape](), len(self.model.entered)
        while True:
            # After each step, forecast anew. Stop when no shape enters (the loop's `else`).
            gain, terms = model.forecast()
            for shape in self._in_turn(model.pool, gain, terms, failed, proven=proven):
                if self._entered(model.trial(shape), proven=proven):
                    break
                failed.add(shape)
            else:
                break
        if len(model.entered) > count:
            model.refit()
        return len(model.entered) > count

    def _pair_steps(self) -> bool:
        """Offer the best pairs. If they all fail, the next would too."""
        kept = set(features_of(self.model.entered))
        if self._cells is None:
            # Made once: the kept features first, and then the others by their promise alone.
            wanted = set(features_of(self._shapes))
            in_order = [feature for feature in self.alone.likeliest_first if feature in wanted]
            in_order.sort(key=lambda feature: feature not in kept)
            variables = [variable for f in in_order for variable in self._features[f].coarse]
            self._cells = pairs.CellSearch(variables, self.model, _PAIRS_CHANCE * self.alone.chance)
        offered = self._cells.promising(self.model, kept)
        self._pairs += offered
        return bool(offered) and self._steps(proven=True)

    def _key_steps(self, *, proven: bool) -> bool:
        """Add keys for as long as one holds up; whether any did."""
        model, failed, count = self.model, set[Shape](), len(self.model.entered)
        while keys := [s for s in self._shapes if s.is_key and s not in model.entered]:
            # After each step, score anew. Stop when no key enters (the loop's `else`).
            scores = ShapeScores(keys, model, self._progress)
            for key in self._in_turn(keys, scores.gain, scores.terms, failed, proven=proven):
                if self._entered(model.trial(key, scores.products[key]), proven=proven):
                    break
                failed.add(key)
            else:
                break
        return len(model.entered) > count

    def _offer(self) -> None:
        """Offer the best dense shapes, and the others that promise more than their own line."""
        model = self.model
        # The scores are of the residuals, so they are stale once a shape has entered.
        if self._scored_after < len(model.entered):
            shapes = [s for s in self._shapes if not s.is_key and s not in model.entered]
            self._scores = ShapeScores(shapes, model, self._progress)
            self._scored_after = len(model.entered)
        scores, wanted = self._scores, set(self._shapes)
        # A shape's promise is its gain, less Mallows' price for its terms.
        promise = dict(zip(scores.shapes, scores.promise, strict=True))
        of_line = {s.features: max(promise[s], 0) for s in scores.shapes if s.kind == "line"}
        dense, others = [], []
        for place in np.argsort(-scores.promise, kind="stable"):
            shape = scores.shapes[place]
            if shape.is_key or shape not in wanted:
                continue
            if model.terms.is_dense(shape):
                dense.append(shape)
            elif promise[shape] > of_line.get(shape.features, 0):
                others.append(shape)
        pool = dense[:_POOL] + others[:_POOL]
        waiting = [pair for pair in self._pairs if pair not in model.entered]
        products = [scores.products[shape] for shape in pool]
        model.offer(pool + waiting, products + model.terms.products(waiting, model.residuals()))

    def _in_turn(
        self,
        shapes: Sequence[Shape],
        gain: Array,
        terms: Array,
        failed: set[Shape],
        *,
        proven: bool,
    ) -> Iterator[Shape]:
        """The shapes that would pass if the rows were independent, in the order to test them."""
        model, kept = self.model, set(features_of(self.model.entered))
        levels = [self._mildest_level(shape, proven=proven) for shape in shapes]
        passes = (self._p_values(gain, terms) < levels) & matters(gain, terms, model)
        places = np.flatnonzero(passes).tolist()
        # A kept feature's further shapes go first, or its near copy could enter in their place.
        new = np.array([len(set(shapes[place].features) - kept) for place in places])
        merit = net_gain(gain, terms, model.sse, model.df_resid, schwarz(model.terms.n))[places]
        # Of equals, such as a column and its copy, the first in the table goes first.
        first = np.array([shapes[place].features[0] for place in places])
        # The parts of a date go last, in case the table has them as columns of its own.
        is_derived = np.array([bool(shapes[place].calendar) for place in places])
        # The last array sorts first. The merit is rounded, so that equals tie.
        order = np.lexsort((first, -merit.round(12), new, is_derived))
        hopeful = [shapes[places[at]] for at in order]
        for shape in hopeful:
            # A shape's traits go ahead of it, or it would make them redundant.
            for one in [*traits_of(shape, hopeful), shape]:
                if one not in failed:
                    yield one

    def _p_values(self, gain: Array, terms: Array) -> Array:
        return p_value(gain / self.model.sse, terms, self.model.df_resid, self.model.target)

    def _mildest_level(self, shape: Shape, *, proven: bool) -> float:
        """The p-value that a shape needs, if its feature has a signal and is no near copy.

        Such a feature is known not to be noise, so only those like it share its chance. To be kept
        as unproven it needs less still; but among many signals on few rows, one would always pass.
        """
        if self._cells and shape.kind == "interaction":
            return self._cells.level
        if shape.features[0] not in self._seeming:
            return self._level
        signals = len(self._seeming)
        # Bonferroni's rule, over just the seeming features and this one's shapes.
        strict = self.alone.chance / signals / len(self._features[shape.features[0]].shapes)
        # Where the rows for each signal are too few, it shrinks as the square of their number.
        lenient = _LENIENT_LEVEL * min(1, self.model.terms.n / _ROWS_A_SIGNAL / signals) ** 2
        return strict if proven else max(strict, lenient)

    def _entered(self, step: Step, *, proven: bool) -> bool:
        """Take a step if it holds up."""
        model, shape, feature = self.model, step.shape, step.shape.features[0]
        is_pair = shape.kind == "interaction"
        # The gain, less Mallows' price for the terms.
        repaid = net_gain(np.array(step.gain), np.array(step.terms), model.sse, model.df_resid)
        if is_pair and repaid < pairs.LEAST_SHARE * model.sse:
            return False
        if shape.is_key and proven and repaid < 0:  # a mean for each level would predict worse
            return False
        test = self._evidence.test(model, step)
        found = test.proven if proven else test.may_help  # a p-value
        if found >= self._mildest_level(shape, proven=proven):
            return False
        # It passed only at the milder level, which is for a signal that is no near copy.
        needs_a_signal = found >= self._level and not is_pair
        if needs_a_signal and (
            not self.alone.signal(feature, proven=proven) or self.is_copy(feature)
        ):
            return False
        model.enter(step)
        if proven:
            self.proven.append(shape)
        else:
            self.unproven[shape] = test
        return True


def _is_indirect(shape: Shape) -> bool:
    """Whether a later model may lack it: it may meet new levels, or not derive a date's parts."""
    return shape.has_many_levels or bool(shape.calendar)
