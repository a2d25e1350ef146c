"""A least-squares fit on shapes, which grows a step at a time.

The terms T that have entered are known by their inner products alone. Gram-Schmidt on those gives
an orthonormal basis Q = TW. Keys have too many terms for that, so they are fitted by
conjugate gradients.

- *shape*: a few terms, made from a column, that enter a model together; such as a line or a curve.
- *key*: a shape of levels that are too many for a matrix, so it is fitted by the mean of each.
- *pool*: the shapes that may enter a model next.
- *step*: what one shape would add to a model.
- *gain*: a fall in SSE, where the target's SST is 1.
- *recipe*: the matrix that makes orthonormal what the model does not span of a shape's terms.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from polars_regstats.numeric.arrays import Array, inner, padded, quotient
from polars_regstats.numeric.tolerances import CONVERGED, SHAPE_NOISE
from polars_regstats.search.growing import Remainders
from polars_regstats.selection.shapes import Shape
from polars_regstats.selection.targets import Target
from polars_regstats.selection.terms import Terms, inverse_root

_EXACT_ITERATIONS, _MOST_ITERATIONS = 25, 200
_MOST_DIRECTIONS = 4  # of a target of classes, in which a step's rows are looked at


class Step(NamedTuple):
    """What a shape would add to a model."""

    shape: Shape
    terms: int
    effects: Array  # (new directions, target's columns): the new part of Qᵀy
    recipe: Array | None  # (the shape's terms, new directions); None if it is fitted by itself

    @property
    def gain(self) -> float:
        """The fall in SSE."""
        return inner(self.effects, self.effects)


class AdditiveModel:
    """A model of a target whose SST is 1, and a *pool* of shapes that may enter it next.

    With X the pool's terms and e the residuals, `_products` is Xᵀe, (pool's terms, target's
    columns), and `_along` is QᵀX, (directions of Q, pool's terms). `_w` is W, (entered terms,
    directions of Q). `_places` has each shape's slice of the pool's terms.
    """

    def __init__(self, terms: Terms, target: Target, *, is_reported: bool = False) -> None:
        """A model whose R² `is_reported` fits its keys more closely than a search needs."""
        self._exact_iterations = _EXACT_ITERATIONS if is_reported else 0
        self.terms, self.target, self.sse = terms, target, 1.0
        self.entered: dict[Shape, int] = {}  # in their order, with the terms that each added
        self._shapes: list[Shape] = []  # those that are no keys
        self._keys: list[Shape] = []
        self._w = np.zeros((0, 0))
        # The residuals are these rows less T times these slopes, which is computed on demand.
        self._rows, self._slopes = target.rows, np.zeros((0, target.rows.shape[1]))
        self.offer([], [])

    @property
    def df_resid(self) -> int:
        """The rows, less the intercept and the terms."""
        return self.terms.n - 1 - sum(self.entered.values())

    def residuals(self) -> Array:
        """What the model leaves of the target."""
        if self._slopes.any():
            self._rows = self._rows - self.terms.combined(self._shapes, self._slopes)
            self._slopes = np.zeros_like(self._slopes)
        return self._rows

    def offer(self, shapes: Sequence[Shape], products: Sequence[Array] | None = None) -> None:
        """Replace the pool by some shapes, but for the keys, which are tried without being in it.

        `products` are those of the new pool's shapes with the residuals, if they are known.
        """
        self.pool = pool = [shape for shape in shapes if not shape.is_key]
        widths = [self.terms.width(shape) for shape in pool]
        self.terms.hold(pool)
        ends = np.cumsum(widths)
        self._places = {s: np.s_[e - w : e] for s, e, w in zip(pool, ends, widths, strict=True)}
        if products is None:
            products = self.terms.products(pool, self.residuals())
        self._products = _stacked(products, self._rows.shape[1])  # Xᵀe
        crosses = [self.terms.cross(shape, pool) for shape in self._shapes]
        self._along = self._w.T @ _stacked(crosses, sum(widths))  # QᵀX
        # For each of the pool's terms, the position of its shape.
        owner = np.arange(len(pool)).repeat(widths)
        self._remainders = Remainders(owner, len(pool), ridge=10 * SHAPE_NOISE**2)
        self._subtracted = 0  # the directions of Q that the remainders allow for

    def forecast(self) -> tuple[Array, Array]:
        """The fall in SSE that each shape of the pool would give, and the terms it would add."""
        # `Remainders` serves many models at once, along its first axis. Here there is just one, so
        # [None] adds that axis and [0] takes it off.
        self._remainders.subtract(self._along[self._subtracted :].T[None])
        self._subtracted = len(self._along)
        live = np.array([[shape not in self.entered for shape in self.pool]], bool)
        found = self._remainders.forecast(self._products[None], live)
        explained = found.explained[0]  # (shapes, target's columns)
        return explained.sum(axis=1), found.terms[0]

    def trial(self, shape: Shape, products: Array | None = None) -> Step:
        """The step of a shape of the pool; or of a key, by the variance between its levels.

        Neither allows for what a key shares with other terms, so beside a key a gain is a floor.
        """
        if shape.is_key:
            if products is None:
                [products] = self.terms.products([shape], self.residuals())
            # The key spans each entered shape that is constant within its levels, so the terms of
            # those are not new.
            within = (n for s, n in self.entered.items() if shape.codes.determines(s.codes))
            terms = 0 if self._is_absorbed(shape) else self.terms.df(shape) - sum(within)
            return Step(shape, max(terms, 0), effects=products, recipe=None)
        along = self._along[:, self._places[shape]]
        # The shape's terms X are orthonormal, so X - QQᵀX has the Gram matrix I - (QᵀX)ᵀQᵀX.
        recipe = inverse_root(np.eye(along.shape[1]) - along.T @ along)
        terms = 0 if self._is_absorbed(shape) else recipe.shape[1]
        return Step(shape, terms, recipe.T @ self._products[self._places[shape]], recipe)

    def joint_gain(self, shapes: Sequence[Shape]) -> tuple[float, int]:
        """The fall in SSE that several shapes would give together, and their terms."""
        steps = [self.trial(shape) for shape in shapes if shape.is_key or len(shapes) == 1]
        if steps:  # a key spans the other shapes of its feature
            best = max(steps, key=lambda step: step.gain)
            return best.gain, best.terms
        places = np.r_[*(self._places[shape] for shape in shapes)]
        gram = np.concatenate([self.terms.cross(shape, shapes) for shape in shapes])
        # With X all their terms, and R the recipe of XᵀX - (QᵀX)ᵀQᵀX, the gain is ‖RᵀXᵀe‖².
        recipe = inverse_root(gram - self._along[:, places].T @ self._along[:, places])
        return float(np.square(recipe.T @ self._products[places]).sum()), recipe.shape[1]

    def share_spanned(self, shape: Shape, slopes: Array) -> float:
        """The R², on the terms that have entered, of a shape's terms times some slopes."""
        self.terms.hold([shape])
        # R² = ‖QᵀXβ‖²/‖Xβ‖², where ‖Xβ‖ = ‖β‖ since the shape's terms X are orthonormal.
        along = self._w.T @ self.terms.cross(shape, self._shapes).T @ slopes
        return quotient(inner(along, along), inner(slopes, slopes))

    def rows_of(self, step: Step) -> tuple[Array, Array, Array]:
        """What a step adds to the fit; its shape's own part of that; and the residuals before it.

        For a target of classes, these are in the few directions that gain most.
        """
        main = np.ones((1, 1))  # (target's columns, directions); each result is (rows, directions)
        if step.effects.shape[1] > 1:
            _, directions = np.linalg.eigh(step.effects.T @ step.effects)  # by rising gain
            main = directions[:, -min(_MOST_DIRECTIONS, len(step.effects)) :]
        effects, before = step.effects @ main, self._rows.dot(main)
        if self._slopes.any():
            # The latest steps have not been taken off the stored rows yet.
            before -= self.terms.combined(self._shapes, self._slopes @ main)
        if step.recipe is None:
            # It is fitted by itself, so all that it adds is its own.
            own = self.terms.combined([step.shape], effects)
            return own, own, before
        # The slopes of the terms that have entered, and then those of the shape's own.
        of_others, of_own = np.split(self._new_w(step) @ effects, [len(self._w)])
        own = self.terms.combined([step.shape], of_own)
        return own + self.terms.combined(self._shapes, of_others), own, before

    def enter(self, step: Step) -> None:
        """Take a step that was tried on the model as it is now."""
        self.entered[step.shape] = max(step.terms - self._shared_terms(step.shape), 0)
        if step.recipe is None:
            # A key, which is not made part of Q.
            self._keys.append(step.shape)
            self.refit()
            return
        own, new_w = self._along[:, self._places[step.shape]], self._new_w(step)
        # With S the shape's terms and R its recipe, Q gains the directions q = (S - QQᵀS)R. So QᵀX
        # gains the rows qᵀX = Rᵀ(SᵀX - (QᵀS)ᵀQᵀX), and Xᵀe falls by Xᵀq·qᵀy.
        along = step.recipe.T @ (self.terms.cross(step.shape, self.pool) - own.T @ self._along)
        self._along = np.concatenate([self._along, along])
        self._products -= along.T @ step.effects
        self._w = np.hstack([padded(self._w, len(new_w)), new_w])
        self._slopes = padded(self._slopes, len(new_w)) + new_w @ step.effects
        self._shapes.append(step.shape)
        self.sse = max(self.sse - step.gain, 0.0)

    def refit(self) -> None:
        """Fit the keys and the other terms together. Until then, each takes the others as fixed.

        Let Z be the keys' terms, and B = ZᵀQ. With Q partialled out, as by Frisch and Waugh, the
        keys' effects α change by the solution of (ZᵀZ - BBᵀ)α = Zᵀe - BQᵀe.
        """
        if not self._keys:
            return
        terms, keys, rows = self.terms, self._keys, self.residuals()
        crosses = np.concatenate([terms.cross(key, self._shapes) for key in keys])
        b = crosses @ self._w

        def by_keys(rows: Array) -> Array:
            return np.concatenate(terms.products(keys, rows))

        def normal_matrix_times(effects: Array) -> Array:
            # ZᵀZ = I for a single key.
            among_keys = effects if len(keys) == 1 else by_keys(terms.combined(keys, effects))
            return np.asarray(among_keys - b @ (b.T @ effects))

        along = self._w.T @ _stacked(terms.products(self._shapes, rows), rows.shape[1])
        effects = self._solved(normal_matrix_times, by_keys(rows) - b @ along)
        # The other terms' slopes change by W(Qᵀe - Bᵀα), where `along` is Qᵀe.
        slopes = np.concatenate([self._w @ (along - b.T @ effects), effects])
        self._rows = rows = rows - terms.combined([*self._shapes, *keys], slopes)
        self.sse = inner(rows, rows)
        self._products = _stacked(terms.products(self.pool, rows), rows.shape[1])

    def _solved(self, matrix_times: Callable[[Array], Array], right: Array) -> Array:
        """The conjugate gradient method. Each key is orthonormal, so it needs few iterations.

        It solves A·solution = right, where `matrix_times` multiplies by A. `left` is right -
        A·solution, and `size` its squared norm. An iteration lowers SSE by length·size.
        """
        solution, left, direction = np.zeros_like(right), right, right
        size = inner(left, left)
        for iteration in range(_MOST_ITERATIONS):
            if size < CONVERGED:
                break
            change = matrix_times(direction)
            length = size / inner(direction, change)
            solution += length * direction
            # Keys that nearly determine each other converge slowly, so stop once a step lowers SSE
            # by a small part of what one term would by chance.
            if iteration >= self._exact_iterations and length * size < self.sse / self.terms.n / 4:
                break
            left = left - length * change
            size, last_size = inner(left, left), size
            direction = left + size / last_size * direction
        return solution

    def _new_w(self, step: Step) -> Array:
        """The columns that a step adds to W: its terms less their projections, made orthonormal."""
        assert step.recipe is not None
        own = self._along[:, self._places[step.shape]]
        # (S - QQᵀS)R = [T S]·[-WQᵀS·R; R], for the shape's terms S and its recipe R.
        return np.concatenate([-self._w @ (own @ step.recipe), step.recipe])

    def _is_absorbed(self, shape: Shape) -> bool:
        """Whether a shape is constant within the levels of a key that has entered."""
        return any(key.codes.determines(shape.codes) for key in self._keys)

    def _shared_terms(self, shape: Shape) -> int:
        """Crossed levels span one thing twice for each set of rows that only they connect.

        Gram-Schmidt finds that for the others. For a key it is counted against the largest levels.
        """
        crossed = [
            other
            for other in self.entered
            if other.kind == shape.kind == "levels"
            and (other.is_key or shape.is_key)
            and not shape.codes.determines(other.codes)
        ]
        if not crossed:
            return 0
        # Less 1 for the intercept, which was never counted among their terms.
        return shape.codes.components(max(crossed, key=lambda other: len(other.codes)).codes) - 1


def _stacked(blocks: Sequence[Array], columns: int) -> Array:
    """Some blocks of (terms, columns), one under another; (0, columns) if there are none."""
    return np.concatenate([np.zeros((0, columns)), *blocks])
