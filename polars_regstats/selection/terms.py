"""Evaluate shapes on the sample, and make them into a design for least squares."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array, chunks, padded, ratio
from polars_regstats.numeric.tolerances import SHAPE_NOISE, SHAPE_RIDGE, TIE
from polars_regstats.request import limits
from polars_regstats.scan.workers import Workers
from polars_regstats.search.growing import GrowingModel
from polars_regstats.selection.shapes import Shape
from polars_regstats.solve.design import Design
from polars_regstats.solve.model import Candidates

# The terms that are offered to one search, unless they would hold too many values.
_LEAST_ROOM, _MOST_ROOM, _MOST_VALUES = 256, 1200, 2**26
_BATCH = 128  # terms that are scored together, where all are too many


@dataclass(frozen=True, eq=False)
class Target:
    """One or more columns to explain. Each is its term, at norm 1, times its `scale`."""

    shape: Shape
    scale: Array
    df: int = 1  # one less than its classes
    is_sorted: bool = False


class Fit(NamedTuple):
    """A model of a target whose SST is 1."""

    shapes: tuple[Shape, ...]
    sse: float
    rank: int
    residuals: Array  # (target's columns, rows), times √w


class Terms:
    """Holds the terms of some shapes, and their inner products, until others replace them.

    Each term is centred, multiplied by √w and scaled to norm 1. Float32 is enough to hold it, and
    halves the memory; the products are summed in Float64.
    """

    def __init__(self, variables: Iterable[pl.Series], n: int, weights: Array | None) -> None:
        self._frame, self.n = pl.DataFrame([pl.Series("row", np.arange(n)), *variables]), n
        self.root = np.ones(n) if weights is None else np.sqrt(weights / weights.max())
        self.room = int(np.clip(_MOST_VALUES // n, _LEAST_ROOM, _MOST_ROOM))
        self._held: dict[Shape, Array] = {}
        self._places: dict[Shape, range] = {}
        self._gram = np.zeros((0, 0))

    def hold(self, shapes: Iterable[Shape]) -> None:
        """Hold just these; only what is new is computed."""
        wanted = dict.fromkeys(shapes)
        old = [shape for shape in self._held if shape in wanted]
        new = [shape for shape in wanted if shape not in self._held]
        width, known = count_terms(wanted), count_terms(old)
        limits.SHAPES.check(width * self.n)
        gram, self._held = padded(self._gram_of(old), width, width), {s: self._held[s] for s in old}
        self._held |= zip(new, self._evaluated(new), strict=True)
        for rows in chunks(self.n, width // 2) if new else ():
            block = self._stacked(self._held, rows)
            gram[known:] += block[known:] @ block.T
        gram[:known, known:] = gram[known:, :known].T
        ends = np.cumsum([len(shape.terms) for shape in self._held])
        self._places = {
            s: range(e - len(s.terms), e) for s, e in zip(self._held, ends, strict=True)
        }
        self._gram = gram

    def batches(self, shapes: Sequence[Shape], beside: Sequence[Shape]) -> Iterator[list[Shape]]:
        """Hold some shapes in turn, `beside` others; all at once if there is room for them."""
        batches: list[list[Shape]] = [[]]
        is_wide = count_terms(shapes) > self.room
        for shape in shapes:
            # The shapes of one feature stay together.
            if (
                is_wide
                and count_terms(batches[-1]) > _BATCH
                and shape.features != batches[-1][-1].features
            ):
                batches.append([])
            batches[-1].append(shape)
        for batch in filter(None, batches):
            self.hold([*beside, *batch])
            yield batch

    def candidates(self, shapes: Sequence[Shape], target: Target) -> Candidates:
        """Some held shapes as the features of a design, whose rows are their factor's."""
        gram, width = self._gram_of([*shapes, target.shape]), count_terms(shapes)
        norm = np.sqrt(gram.diagonal())
        gram[np.diag_indices_from(gram)] += SHAPE_RIDGE  # shapes overlap, so it is singular
        matrix = np.linalg.cholesky(gram[None], upper=True)
        matrix *= ratio(np.r_[np.ones(width), target.scale], norm)
        noise = SHAPE_NOISE * np.r_[norm[:width] > 0, 1][None]
        owner = np.arange(len(shapes)).repeat([len(shape.terms) for shape in shapes])
        design = Design(matrix, noise, np.array([self.n - 1]))
        return Candidates(design, owner, len(shapes), np.ones(1, bool))

    def growing(self, shapes: Sequence[Shape], target: Target, entered: int = 0) -> GrowingModel:
        """A model of the first few `entered` shapes, to which the others may be added."""
        keep = np.arange(len(shapes)) < entered
        return GrowingModel(self.candidates(shapes, target), keep, ridge=10 * SHAPE_NOISE**2)

    def fit(self, shapes: Sequence[Shape], target: Target) -> Fit:
        """The least-squares fit on some held shapes."""
        residuals = self._held[target.shape] * target.scale[:, None]
        if not shapes:
            return Fit((), 1.0, 0, residuals)
        design, start = self.candidates(shapes, target).design, 0
        # The ridge lets every term take part, so none counts against the rows.
        fit = replace(design, df_total=design.df_total + design.terms).decompose(design.offered())
        rank = np.count_nonzero(np.abs(fit.chol[0].diagonal()[: fit.rank[0]]) > SHAPE_NOISE)
        slopes = fit.slopes()[:, 0].astype(np.float32)
        for shape in shapes:
            residuals -= slopes[:, start : start + len(shape.terms)] @ self._held[shape]
            start += len(shape.terms)
        return Fit(tuple(shapes), float(fit.sse[0]), int(rank), residuals)

    def as_shape(self, rows: Array) -> Shape:
        """Some columns of values that are multiplied by √w already, such as residuals."""
        return Shape("given", (), [pl.lit(pl.Series(ratio(row, self.root))) for row in rows])

    def _gram_of(self, shapes: Iterable[Shape]) -> Array:
        places = np.array([place for shape in shapes for place in self._places[shape]], int)
        return np.asarray(self._gram[places[:, None], places])

    def _stacked(self, shapes: Iterable[Shape], rows: slice) -> Array:
        return np.asarray(
            np.concatenate([self._held[shape][:, rows] for shape in shapes], dtype=np.float64)
        )

    def _evaluated(self, shapes: Sequence[Shape]) -> list[Array]:
        found = [np.empty((len(shape.terms), self.n), np.float32) for shape in shapes]
        terms = [term for shape in shapes for term in shape.terms]
        places, weights = [row for array in found for row in array], self.root**2

        def evaluate(some: slice) -> None:
            named = (term.cast(pl.Float64).alias(str(i)) for i, term in enumerate(terms[some]))
            values = self._frame.select(named).to_numpy(order="fortran", writable=True).T
            means = values @ weights / weights.sum()
            values -= means[:, None]
            values *= self.root
            norms = np.sqrt(np.vecdot(values, values))
            norms *= norms > TIE * np.abs(means) * np.sqrt(self.n)  # a constant leaves rounding
            for place, row, scale in zip(places[some], values, ratio(1, norms), strict=True):
                np.multiply(row, scale, out=place)

        with Workers() as workers:
            for some in chunks(len(terms), 2 * self.n) if terms else ():
                workers.submit(partial(evaluate, some))
        return found


def count_terms(shapes: Iterable[Shape]) -> int:
    """The terms of some shapes."""
    return sum(len(shape.terms) for shape in shapes)
