"""The *readings* of a target: as it was given and, where they show more, its ranks or labels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_regstats.errors import DataError, hinted
from polars_regstats.numeric.arrays import Array, inner
from polars_regstats.request import limits
from polars_regstats.request.columns import Column
from polars_regstats.scan.levels import could_be_labels
from polars_regstats.selection.coding import Codes, as_floats
from polars_regstats.selection.shapes import with_rare_pooled
from polars_regstats.selection.terms import Terms

_SKEWED = 0.8  # the correlation of a target with its ranks is under this
_MOST_CLASSES = 128  # the rarer ones are pooled


@dataclass(frozen=True, eq=False)
class Target:
    """Centred columns to explain, times √w, whose sums of squares add up to 1."""

    reading: str  # "values", "ranks" or "labels"
    rows: Array
    df: int = 1  # one less than its classes


def require_searchable(column: Column, y: pl.Series, weights: Array | None) -> None:
    """Refuse a target that no feature could explain."""
    if len(y) < 3:
        problem = f"has a value in only {len(y)} sample(s), or rows"
        if weights is not None:
            problem += " whose weight is above zero"
        hint = "a search needs at least 3"
    elif y.dtype.is_float() and y.is_infinite().any():
        problem, hint = "has infinite values", "filter out their rows"
    elif weights is not None and np.isinf(weights).any():
        problem, hint = "has infinite weights", "filter out their rows"
    elif (y == y[:1]).all():
        problem, hint = "is constant", "there is nothing to explain"
    elif column.has_levels and y.unique_counts().max() == 1:
        problem, hint = "has a class for each row", "pass a number, or classes that repeat"
    else:
        return
    raise DataError(hinted(f"target {column.label!r} {problem}", hint))


def as_given(column: Column, y: pl.Series, terms: Terms) -> Target:
    """The target whose variance the figures are shares of."""
    if column.has_levels:
        return _of_classes(Codes.of_levels(y), terms)
    return _of_numbers("values", as_floats(y), terms)


def readings(column: Column, y: pl.Series, terms: Terms) -> list[Target]:
    """The targets to search, of which the first is as it was given, but for its rare classes."""
    found = []
    if not column.has_levels:
        found.append(as_given(column, y, terms))
        ranks = _of_numbers("ranks", y.rank().to_numpy(), terms)
        # Both are centred and of norm 1, so their inner product is their correlation.
        if inner(ranks.rows, found[0].rows) < _SKEWED:
            found.append(ranks)
    if column.has_levels or could_be_labels(y):
        classes = Codes.of_levels(y)
        pooled = with_rare_pooled(classes)
        # If all the classes are rare, pooling would leave nothing to explain.
        found.append(_of_classes(pooled if len(pooled) > 1 else classes, terms))
    return found


def _of_numbers(reading: str, y: Array, terms: Terms) -> Target:
    y = y / 2 - y[0] / 2  # halved, so that no difference overflows
    y /= np.abs(y).max()
    return Target(reading, _standardised(y[:, None], terms))


def _of_classes(classes: Codes, terms: Terms) -> Target:
    """As in `Model`, each class's indicator over the root of its share. R² is then Pillai's."""
    rank_by_size = np.argsort(np.argsort(-classes.counts, kind="stable"))  # 0 is the commonest
    classes = classes.pooled(rank_by_size >= _MOST_CLASSES)
    limits.SHAPES.check(4 * terms.n * len(classes))  # the search keeps a few such arrays
    # (classes, columns): row k is what a row of class k holds.
    columns = np.diag(np.bincount(classes.of_row, terms.weights) ** -0.5)
    if len(classes) == 2:
        columns = columns[:, :1]  # once centred, the second is a multiple of the first
    return Target("labels", _standardised(columns[classes.of_row], terms), len(classes) - 1)


def _standardised(columns: Array, terms: Terms) -> Array:
    """Centre (rows, columns) in place; give them times √w, with a total sum of squares of 1."""
    weights = np.ones(terms.n) if terms.weights is None else terms.weights
    columns -= weights @ columns / weights.sum()
    columns = terms.rooted(columns)
    columns /= np.linalg.norm(columns)
    return columns
