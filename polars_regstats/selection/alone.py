"""Each feature by itself: its best shape, and whether that is more than chance.

- *shape*: a few terms, made from a column, that enter a model together; such as a line or a curve.
- *key*: a shape of levels that are too many for a matrix, so it is fitted by the mean of each.
- *feature*: as an integer, a column's position among the candidates.
- *gain*: a fall in SSE, where the target's SST is 1.
- *seeming*: passing the F test alone, if the rows were independent.
- *proven*: passing the F test in effective rows, with every design effect allowed for.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from polars_regstats.formulas import adjusted_r_squared
from polars_regstats.numeric.arrays import Array, inner
from polars_regstats.progress import Progress
from polars_regstats.scan.levels import is_id
from polars_regstats.selection.additive import AdditiveModel, Step
from polars_regstats.selection.evidence import Evidence, Test, net_gain, p_value, schwarz
from polars_regstats.selection.shapes import Shape, features_of

_AS_NAMES = 4  # times what the curve explains


class ShapeScores:
    """Each of some shapes, fitted by itself to a model's residuals.

    `gain`, `terms`, `p_value` and `promise` are (shapes,). The p-value takes the rows as
    independent, and the promise is the gain less Mallows' price for the terms.
    """

    def __init__(self, shapes: Sequence[Shape], model: AdditiveModel, progress: Progress) -> None:
        self.shapes = list(shapes)
        stage = f"{len(features_of(model.entered))} features found"
        tick = progress.stage(stage, len({shape.codes for shape in shapes}))
        found = model.terms.products(shapes, model.residuals(), tick)
        self.products = dict(zip(shapes, found, strict=True))
        self.gain = np.array([inner(products, products) for products in found], float)
        self.terms = np.array([model.terms.df(shape) for shape in shapes], int)
        self.p_value = p_value(self.gain / model.sse, self.terms, model.df_resid, model.target)
        self.promise = net_gain(self.gain, self.terms, model.sse, model.df_resid)


class Alone:
    """The scores on the target itself. Tests in effective rows are slow, so are made on demand.

    A *place* is a shape's position in `scores`. `empty` is the model of just an intercept, and
    `level` the p-value that a shape must be under.
    """

    def __init__(
        self,
        shapes: Sequence[Shape],
        empty: AdditiveModel,
        evidence: Evidence,
        chance: float,
        progress: Progress,
    ) -> None:
        """The `chance` that noise passes is shared out among the shapes, as by Bonferroni."""
        self.empty, self.evidence, self.chance = empty, evidence, chance
        self.level = chance / max(1, len(shapes))
        self.scores = scores = ShapeScores(shapes, empty, progress)
        merit = net_gain(
            scores.gain, scores.terms, sse=1, df_resid=empty.df_resid, price=schwarz(empty.terms.n)
        )
        places = self._without_amounts_as_keys()
        self.shapes = [shapes[place] for place in places]
        # Among equals, the simpler shape comes first.
        self._best_first: dict[int, list[int]] = defaultdict(list)
        for place in places[np.argsort(-merit[places].round(12), kind="stable")]:
            self._best_first[shapes[place].features[0]].append(place)
        by_promise = places[np.argsort(-scores.promise[places], kind="stable")]
        self.likeliest_first = features_of(shapes[place] for place in by_promise)
        self.seeming_features = [f for f in self.likeliest_first if self.seeming(f)]
        self._tests: dict[int, Test] = {}

    def _without_amounts_as_keys(self) -> Array:
        """The places of the shapes to search.

        Whole numbers of many values are a key only if they act as names do: their levels explain
        far more than their curve. An amount would gain a little by its levels, and mislead.
        """
        scores, df_total = self.scores, self.empty.df_resid
        adj_r2 = adjusted_r_squared(scores.gain, df_total, df_total - scores.terms)
        as_amount: dict[tuple[int, ...], float] = {}  # each number's best by a line or a curve
        for shape, r2 in zip(scores.shapes, adj_r2, strict=True):
            if shape.kind in ("line", "curve"):
                as_amount[shape.features] = max(r2, as_amount.get(shape.features, 0))
        # Only the key of a number has a bar to clear.
        bars = [as_amount.get(s.features, -np.inf) if s.is_key else -np.inf for s in scores.shapes]
        falls_short = adj_r2 < _AS_NAMES * np.array(bars)  # False for NaN, which so stays
        return np.flatnonzero(~falls_short)

    def seeming(self, feature: int) -> list[int]:
        """The places of a feature's shapes that would pass if the rows were independent."""
        return [p for p in self._best_first[feature] if self.scores.p_value[p] < self.level]

    def signal(self, feature: int, *, proven: bool, or_key: bool = True) -> Shape | None:
        """A feature's best shape that is `proven`, or else that may help; None if it has none.

        *May help* is the milder test, which ignores the rows' order and groups that were not
        named. Keys count only with `or_key`.
        """
        for place in self.seeming(feature):
            if self.scores.shapes[place].is_key and not or_key:
                continue
            test = self.test(place)
            if (test.proven if proven else test.may_help) < self.level:
                return self.scores.shapes[place]
        return None

    def best(self, feature: int) -> Shape:
        """A feature's best shape. With no signal, it is described by its values, not its gaps."""
        shapes = [self.scores.shapes[place] for place in self.seeming(feature)]
        others = (self.scores.shapes[place] for place in self._best_first[feature])
        return shapes[0] if shapes else min(others, key=lambda shape: shape.kind == "gaps")

    def explains(self, feature: int, bar: float) -> bool:
        """Whether a feature's adjusted R² reaches a high `bar`, and not by a few rows alone."""
        terms, df_total = self.empty.terms, self.empty.df_resid
        for place in self.seeming(feature):
            shape, gain = self.scores.shapes[place], self.scores.gain[place]
            if gain < bar / 2:  # too far below to be worth a closer look
                continue
            # Give the rare levels their own terms back, unless they are IDs, which fit anything.
            if shape.unpooled and not is_id(len(shape.unpooled.codes), terms.n):
                shape = shape.unpooled
                [effects] = terms.products([shape], self.empty.target.rows)
                gain = inner(effects, effects)
            r2 = adjusted_r_squared(gain, df_total, df_total - terms.df(shape))
            # Not `test`, which would remember a result from before the groups were studied.
            if r2 >= bar and self._tested(place).may_help < self.level:
                return True
        return False

    def least_p_value(self, feature: int, under: float) -> tuple[float, Shape]:
        """That of a feature's likeliest shape, times its shapes; in effective rows if `under`."""
        places = self._best_first[feature]
        place = min(places, key=self.scores.p_value.__getitem__)
        found = self.scores.p_value[place]
        # The test in effective rows is slow and only raises a p-value, so it is made just for one
        # that could still pass.
        if found * len(places) < under:
            found = self.test(place).may_help
        return found * len(places), self.scores.shapes[place]

    def slopes(self, shape: Shape) -> Array:
        """Of a shape's terms, in its fit alone."""
        return self.scores.products[shape]

    def test(self, place: int) -> Test:
        """The test of one shape, in effective rows."""
        if place not in self._tests:
            self._tests[place] = self._tested(place)
        return self._tests[place]

    def _tested(self, place: int) -> Test:
        shape = self.scores.shapes[place]
        step = Step(shape, int(self.scores.terms[place]), effects=self.slopes(shape), recipe=None)
        return self.evidence.test(self.empty, step)
