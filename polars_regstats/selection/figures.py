"""The figures of the result: shares of the variance of the target, as it was given.

- *shape*: a few terms, made from a column, that enter a model together; such as a line or a curve.
- *key*: a shape of levels that are too many for a matrix, so it is fitted by the mean of each.
- *feature*: as an integer, a column's position among the candidates.
- *pair*: two features that enter by an indicator for each cell of their coarse bins.
- *trait*: a shape that is constant within each of another feature's many levels.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from polars_regstats.formulas import adjusted_r_squared
from polars_regstats.numeric.arrays import chunks, inner
from polars_regstats.selection.additive import AdditiveModel
from polars_regstats.selection.shapes import Shape, traits_of
from polars_regstats.selection.targets import Target
from polars_regstats.selection.terms import Terms

_MOSTLY_TOGETHER = 4  # a pair enters as one if each adds so many times what either does alone


class Entry(NamedTuple):
    """A feature, or a pair that matters only together, and the model once it has entered."""

    features: list[int]
    adj_r2: float


class Figures:
    """Fits on a sample. If it favours some rows, its `rows` are those that give as much chance."""

    def __init__(self, terms: Terms, target: Target, rows: float) -> None:
        self.n = terms.n
        self._terms, self._target, self._df_total = terms, target, rows - 1

    def each_alone(self, shapes: Mapping[int, Sequence[Shape]]) -> dict[int, float]:
        """The adjusted R² of each feature, in all of some shapes."""
        # One shape is orthonormal, so its R² is ‖Tᵀy‖². Several need a fit.
        single = {f: some[0].in_full for f, some in shapes.items() if len(some) == 1}
        products = self._terms.products(list(single.values()), self._target.rows)
        found = {
            feature: self._adjusted(inner(effects, effects), self._terms.df(shape))
            for (feature, shape), effects in zip(single.items(), products, strict=True)
        }
        for feature in shapes.keys() - found.keys():
            in_full = [shape.in_full for shape in shapes[feature]]
            found[feature] = self._after(self._model(in_full), in_full)
        return found

    def in_order(
        self, shapes: Sequence[Shape], tiers: Sequence[Collection[int]]
    ) -> Iterator[Entry]:
        """Enter the features of each tier in turn, each time the one that adds most.

        A feature brings its own shapes, and its pairs with those that are in already.
        """
        waiting = [shape.in_full for shape in shapes]
        model, inside = self._model(waiting), set[int]()
        for tier in tiers:
            while left := set(tier) - inside:
                # For each feature or pair that could enter next, the shapes that it would bring.
                options: dict[tuple[int, ...], list[Shape]] = {(f,): [] for f in sorted(left)}
                for shape in waiting:
                    new = tuple(f for f in shape.features if f not in inside)
                    if left.issuperset(new):
                        options.setdefault(new, []).append(shape)
                for pair in [new for new in options if len(new) > 1]:
                    # A pair also brings what each of the two would bring alone.
                    options[pair] += options[pair[:1]] + options[pair[1:]]
                features = self._best(model, options)
                inside |= set(features)
                entering = [shape for shape in waiting if inside.issuperset(shape.features)]
                waiting = [shape for shape in waiting if shape not in entering]
                yield Entry(list(features), self._after(model, entering))

    def nearest(
        self, others: Mapping[int, Shape], kept: Sequence[Shape]
    ) -> dict[int, tuple[int, float]]:
        """For each other feature: the kept one that best explains its prediction, and that R²."""
        terms, found, features = self._terms, {}, list(others)
        if not kept or not features:
            return {}
        df = np.array([terms.df(shape) for shape in kept])[:, None]  # (kept shapes, 1)
        for some in chunks(len(features), terms.n // 8):
            shapes = [others[feature] for feature in features[some]]
            predictions = np.empty((terms.n, len(shapes)))
            for place, effects in enumerate(terms.products(shapes, self._target.rows)):
                main = effects[:, [np.square(effects).sum(axis=0).argmax()]]  # of several classes
                unit = main / (np.linalg.norm(main) or 1)
                predictions[:, place] = terms.combined([shapes[place]], unit)[:, 0]
            # (kept shapes, predictions). Each prediction has norm 1, so its R² is ‖Tᵀprediction‖².
            r2 = np.array([np.square(p).sum(axis=0) for p in terms.products(kept, predictions)])
            r2 = adjusted_r_squared(r2, terms.n - 1, np.maximum(terms.n - 1 - df, 1))
            for feature, column in zip(features[some], r2.T, strict=True):
                # Rounded, so that the first of equals wins.
                found[feature] = kept[column.round(9).argmax()].features[0], column.max()
        return found

    def _model(self, shapes: Sequence[Shape]) -> AdditiveModel:
        model = AdditiveModel(self._terms, self._target, is_reported=True)
        model.offer(shapes)
        return model

    def _best(
        self, model: AdditiveModel, options: Mapping[tuple[int, ...], list[Shape]]
    ) -> tuple[int, ...]:
        """The option that adds most to adjusted R² for each of its features; but traits first."""

        def merit(features: tuple[int, ...]) -> float:
            if not options[features]:
                return -np.inf
            gain, terms = model.joint_gain(options[features])
            # What chance would gain: a residual variance for each term.
            charge = terms * (model.sse - gain) / max(model.df_resid - terms, 1)
            return round((gain - charge) / len(features), 12)

        merits = {features: merit(features) for features in options}
        for pair in [features for features in options if len(features) > 1]:
            if merits[pair] < _MOSTLY_TOGETHER * max(merits[pair[:1]], merits[pair[1:]]):
                del merits[pair]
        best = max(merits, key=merits.__getitem__)
        # If the best has many levels, its best trait goes ahead of it, or would add nothing.
        singles = [shape for new, some in options.items() if len(new) == 1 for shape in some]
        others = [shape for shape in singles if len(shape.features) == 1 and shape.features != best]
        traits = [t.features for shape in options[best] for t in traits_of(shape, others)]
        return max(traits, key=merits.__getitem__, default=best)

    def _after(self, model: AdditiveModel, shapes: Sequence[Shape]) -> float:
        """Enter some shapes, and give the adjusted R²."""
        # Keys go last. A key refits the model as it enters, so only without one is that left to do.
        for shape in sorted(shapes, key=lambda shape: shape.is_key):
            model.enter(model.trial(shape))
        if not any(shape.is_key for shape in shapes):
            model.refit()
        return self._adjusted(1 - model.sse, sum(model.entered.values()))

    def _adjusted(self, r2: float, terms: int) -> float:
        if terms >= min(self._df_total, self._terms.n - 1):
            return np.nan
        return float(adjusted_r_squared(min(r2, 1.0), self._df_total, self._df_total - terms))
