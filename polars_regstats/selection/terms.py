"""Inner products of the shapes' terms, from sums by code. No table of all the terms is built.

Each shape's terms are made orthonormal, and are centred. If A and B are the matrices of two shapes,
and C is the crosstab of their codes, their inner products are AᵀCB. A shape of one or two terms is
quicker to hold as *dense* columns, whose inner products come from one matrix product.

Columns of rows, such as residuals, are (rows, columns), and are multiplied by √w.

- *code*: a small integer for each row of a column: its bin or its level.
- *shape*: a few terms, made from a column, that enter a model together; such as a line or a curve.
- *key*: a shape of levels that are too many for a matrix, so it is fitted by the mean of each.
- *root*: √w, the square roots of the weights, as (rows, 1); None without weights.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from polars_regstats.numeric.arrays import Array, padded, ratio
from polars_regstats.numeric.keyed import indicator_matrix
from polars_regstats.numeric.tolerances import SHAPE_NOISE
from polars_regstats.request import limits
from polars_regstats.scan.workers import mapped
from polars_regstats.selection.coding import Codes
from polars_regstats.selection.shapes import Shape

_MOST_DENSE_TERMS = 2


class Terms:
    """The terms of any shapes, on some weighted rows.

    A shape's *basis* is (codes, terms): the value of each orthonormal term at each code, before √w.
    Its *line*, if it has one, is one more term, which comes first. A shape is *held* once it has
    been passed to `hold`.
    """

    def __init__(self, n: int, weights: Array | None) -> None:
        self.n = n
        self.weights = None if weights is None else weights / weights.max()
        self.root = None if self.weights is None else np.sqrt(self.weights)[:, None]
        self._bases: dict[Shape, Any] = {}
        self._lines: dict[Shape, tuple[float, float]] = {}  # the mean, and 1 over the norm
        self._dense: list[Array] = []  # blocks of (terms, rows)
        self._dense_places: dict[Shape, range] = {}
        self._dense_terms: list[Array] = []  # the rows of those blocks
        self._dense_gram = np.zeros((0, 0))
        self._crosses: dict[tuple[Shape, Shape], Array] = {}

    def rooted(self, columns: Array) -> Array:
        """Some columns times √w."""
        return columns if self.root is None else columns * self.root

    def width(self, shape: Shape) -> int:
        """The columns of a shape. A key has one for each level, and so one more than its df."""
        return int(self._basis(shape).shape[1]) + (shape.line is not None)

    def df(self, shape: Shape) -> int:
        """The terms that a shape adds to an intercept."""
        return self.width(shape) - shape.is_key

    def is_dense(self, shape: Shape) -> bool:
        """Whether it is held as columns, once it is held."""
        return self.width(shape) <= _MOST_DENSE_TERMS

    def products(
        self, shapes: Sequence[Shape], rows: Array, tick: Callable[[int], object] = bool
    ) -> list[Array]:
        """Tᵀrows for the terms T of each shape, as (terms, columns).

        `rows` is (rows, columns). `tick` counts progress; its default does nothing.
        """
        # The rows carry one √w, and the bases none. A second √w makes the weight w.
        weighted = self.rooted(rows)

        def of_one_column(alike: list[Shape]) -> list[Array]:
            """Shapes with the same codes share one pass for the sums by code."""
            has_bins = any(self._basis(shape).shape[1] for shape in alike)
            no_terms = rows[:0]  # (0, columns): the products of a shape that has no terms
            # A line with no gaps has an empty basis, and needs no sums.
            sums = _sums(alike[0].codes, weighted) if has_bins else no_terms
            found = []
            for shape in alike:
                basis = self._basis(shape)
                parts = [self._line(shape)[None] @ rows] if shape.line else []
                parts += [basis.T @ sums] if basis.shape[1] else []
                found.append(np.concatenate([no_terms, *parts]))
            return found

        runs = [list(alike) for _, alike in groupby(shapes, lambda shape: shape.codes)]
        return [one for run in mapped(of_one_column, runs, rows.size, tick) for one in run]

    def combined(self, shapes: Sequence[Shape], slopes: Array) -> Array:
        """T·slopes, where T is the terms of all the shapes, side by side.

        `slopes` is (terms, columns), and the result (rows, columns).
        """
        total, at = np.zeros((self.n, slopes.shape[1])), 0
        # The slopes of the dense terms are gathered, for one matrix product with each block.
        on_dense = np.zeros((len(self._dense_terms), slopes.shape[1]))
        lines = []
        for shape in shapes:
            end = at + self.width(shape)
            own, at = slopes[at:end], end
            if shape in self._dense_places:
                on_dense[self._dense_places[shape]] += own
                continue
            if shape.line:
                # The line is the first term; any others are those of the basis.
                lines.append((shape, own[0]))
                own = own[1:]
            if len(own):
                total += (self._basis(shape) @ own).take(shape.codes.of_row, axis=0)
        # Only the terms by code lack √w. The lines and the dense terms have it already.
        total = self.rooted(total)
        for shape, slope in lines:
            total += self._line(shape)[:, None] * slope
        for block in self._dense:
            used = np.flatnonzero(on_dense[: len(block)].any(axis=1))
            if len(used):
                # One slice over all the terms in use is a view, so nothing is copied.
                some = np.s_[used[0] : used[-1] + 1]
                total += block[some].T @ on_dense[some]
            on_dense = on_dense[len(block) :]
        return total

    def leverage(self, shape: Shape) -> Array:
        """The diagonal of TTᵀ: how much each row counts in a fit on the shape alone."""
        basis = self._basis(shape)
        # hᵢ = wᵢ·Σⱼ basis[code of i, j]² + lineᵢ², since the terms are orthonormal.
        leverage = np.asarray((basis * basis).sum(axis=1)).take(shape.codes.of_row)
        leverage = leverage if self.weights is None else leverage * self.weights
        return np.asarray(leverage + self._line(shape) ** 2 if shape.line else leverage)

    def hold(self, shapes: Sequence[Shape]) -> None:
        """Make the narrow ones of some shapes ready for `cross`.

        Their terms become one new block, (terms, rows), and the Gram matrix of all dense terms
        grows.
        """
        new = [s for s in shapes if self.is_dense(s) and s not in self._dense_places]
        if not new:
            return
        known = count = len(self._dense_terms)
        starts = {}  # the first row of each shape in the new block
        for shape in new:
            starts[shape], count = count - known, count + self.width(shape)
        limits.SHAPES.check(count * self.n)
        block = np.empty((count - known, self.n))

        def fill(shape: Shape) -> None:
            at = starts[shape]
            if shape.line:
                block[at], at = self._line(shape), at + 1
            for place, term in enumerate(self._basis(shape).T, at):
                column = term.take(shape.codes.of_row)[:, None]  # (rows, 1)
                block[place] = self.rooted(column)[:, 0]

        mapped(fill, new, self.n)
        for shape, start in starts.items():
            self._dense_places[shape] = range(known + start, known + start + self.width(shape))
        self._dense.append(block)
        self._dense_terms.extend(block)
        gram = self._dense_gram = padded(self._dense_gram, count, count)
        # The new terms with all the terms; then the old with the new, by symmetry.
        gram[known:] = np.hstack([block @ other.T for other in self._dense])
        gram[:known, known:] = gram[known:, :known].T

    def cross(self, shape: Shape, others: Sequence[Shape]) -> Array:
        """The inner products of a held shape's terms with those of some other held shapes.

        They are (its terms, the others' terms side by side). Two dense shapes have theirs in the
        Gram matrix. Any other two are summed by code once, and remembered.
        """
        places = self._dense_places
        by_code = [other for other in others if shape not in places or other not in places]
        missing = [other for other in by_code if (shape, other) not in self._crosses]
        for other, block in zip(
            missing, mapped(lambda o: self._by_code(shape, o), missing, self.n), strict=True
        ):
            self._crosses[shape, other], self._crosses[other, shape] = block, block.T
        if shape not in places:
            blocks = [self._crosses[shape, other] for other in others]
        else:
            gram = self._dense_gram[places[shape]]
            blocks = [
                gram[:, places[o].start : places[o].stop]
                if o in places
                else self._crosses[shape, o]
                for o in others
            ]
        no_others = np.zeros((self.width(shape), 0))  # the result if `others` is empty
        return np.concatenate([no_others, *blocks], axis=1)

    def _by_code(self, a: Shape, b: Shape) -> Array:
        """The inner products of two shapes, of which at most one is dense.

        They are (a's terms, b's terms). With A and B the bases, that is Aᵀ·(the sums of b's columns
        by a's codes) if b is dense, and otherwise AᵀCB, where C is the weight in each cell of their
        codes.
        """
        if a in self._dense_places:
            return self._by_code(b, a).T  # so that the dense one is always b
        if b in self._dense_places:
            columns = (self._dense_terms[place][:, None] for place in self._dense_places[b])
            # A dense column carries one √w. A second makes the weight w.
            sums = [_sums(a.codes, self.rooted(column)) for column in columns]
            no_terms = np.zeros((len(a.codes), 0))  # b may have none
            return np.asarray(self._basis(a).T @ np.hstack([no_terms, *sums]))
        cells = a.codes.of_row * np.intp(len(b.codes)) + b.codes.of_row
        crosstab = np.bincount(cells, weights=self.weights, minlength=len(a.codes) * len(b.codes))
        return np.asarray(self._basis(a).T @ crosstab.reshape(len(a.codes), -1) @ self._basis(b))

    def _basis(self, shape: Shape) -> Any:
        """A shape's matrix, centred and orthonormal; for a key, a sparse diagonal one."""
        if shape not in self._bases:
            self._bases[shape] = self._orthonormal(shape)
        return self._bases[shape]

    def _orthonormal(self, shape: Shape) -> Any:
        """The basis B, (codes, terms), with Bᵀ·diag(each code's weight)·B = I."""
        if shape.matrix is not None and not shape.matrix.size:
            return shape.matrix  # a line with no gaps has no terms by code
        codes = shape.codes
        weight = codes.counts if self.weights is None else np.bincount(codes.of_row, self.weights)
        if shape.matrix is None:
            from scipy.sparse import diags_array

            # A key's indicators share no row, so they need only be scaled. They are not centred.
            return diags_array(ratio(1, np.sqrt(weight)), format="csr")
        matrix = shape.matrix - weight @ shape.matrix / weight.sum()
        gram = matrix.T @ (matrix * weight[:, None])
        # Bring each term to norm 1 first, so that one tolerance for rounding fits all.
        scale = ratio(1, np.sqrt(gram.diagonal()))
        return (matrix * scale) @ inverse_root(gram * scale * scale[:, None])

    def _line(self, shape: Shape) -> Array:
        """The values, centred and at norm 1. The gaps hold 0, so it is orthogonal to those."""
        if shape in self._dense_places:
            # It is stored already, as the shape's first term.
            return self._dense_terms[self._dense_places[shape][0]]
        # Otherwise it is made from the column, as (rows,).
        assert shape.line
        x = shape.line()
        # A line's basis is the indicator of its gaps, so an empty basis means no gaps.
        gaps = np.isnan(x) if self._basis(shape).size else None
        # Only these two numbers are remembered. The values are made afresh, to save memory.
        mean, scale = self._lines.get(shape, (None, None))
        if mean is None:
            known = np.s_[:] if gaps is None else ~gaps
            mean = np.average(
                x[known], weights=None if self.weights is None else self.weights[known]
            )
        x -= mean
        if gaps is not None:
            x[gaps] = 0
        x = self.rooted(x[:, None])[:, 0]
        if scale is None:
            scale = float(ratio(1, np.sqrt(x @ x)))
            self._lines[shape] = mean, scale
        x *= scale
        return x


def inverse_root(gram: Array) -> Array:
    """V with VᵀGV = I, for terms of norm 1 at most. What is mere rounding gets no column."""
    squares, directions = np.linalg.eigh(gram)
    is_new = squares > SHAPE_NOISE**2
    return np.asarray(directions[:, is_new] / np.sqrt(squares[is_new]))


def _sums(codes: Codes, rows: Array) -> Array:
    """The sum of the rows of each code, (codes, columns)."""
    if rows.shape[1] == 1:
        return np.bincount(codes.of_row, weights=rows[:, 0], minlength=len(codes))[:, None]
    return np.asarray(indicator_matrix(codes.of_row.astype(np.int32), len(codes)) @ rows)
