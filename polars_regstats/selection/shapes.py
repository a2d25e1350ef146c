"""The ways in which a column may relate to the target, each a few terms of a linear model.

Most terms depend on a row's code alone, so a *shape* is a small matrix, (codes, terms).

| shape | terms |
|---|---|
| line | the values themselves |
| curve | a broken line in the ranks, the bins' medians, and a step at a value that stands out |
| curve | for a skewed number, also its ranks alone |
| levels | an indicator for each value but one |
| gaps | the indicator of the gaps, which the other shapes include |
| interaction | an indicator for each cell of two columns' coarse bins |

Levels that are too many for a matrix are a *key*, which is fitted by the mean of each.

- *code*: a small integer for each row of a column: its bin or its level.
- *gap*: a missing value.
- *feature*: as an integer, a column's position among the candidates.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from polars_regstats.numeric.arrays import Array
from polars_regstats.selection.coding import Codes, Distribution, least_rows

LEAST_GROUPS = 16  # fewer values than this, as the months are, are never taken for entities
_MOST_LEVELS_IN_A_MATRIX = 64
_MOST_STEPS, _MOST_PIECES = 6, 8
_SKEWED = 0.9  # the correlation of a number with its ranks is under this


@dataclass(frozen=True, eq=False)
class Shape:
    """Some terms that enter a model together, and the features that they come from."""

    kind: str
    features: tuple[int, ...]
    codes: Codes
    matrix: Array | None  # None for a key
    line: Callable[[], Array] | None = None  # gives one more term, which comes first; NaN in gaps
    unpooled: Shape | None = None  # with a term for each rare level too, as `adj_r2` has
    calendar: tuple[str, ...] = ()  # the parts of a time that it is made of, such as its weekday

    @property
    def is_key(self) -> bool:
        """Whether it has a mean for each of many levels."""
        return self.matrix is None

    @property
    def has_many_levels(self) -> bool:
        """Whether its levels could be entities, of which new ones may come."""
        return self.kind == "levels" and len(self.codes) >= LEAST_GROUPS and not self.calendar

    @property
    def in_full(self) -> Shape:
        """The shape whose figures are reported."""
        return self.unpooled or self


def features_of(shapes: Iterable[Shape]) -> list[int]:
    """The features of some shapes, in the order that they first appear."""
    return list(dict.fromkeys(feature for shape in shapes for feature in shape.features))


def traits_of(shape: Shape, others: Iterable[Shape]) -> list[Shape]:
    """If a shape has many levels: the other features' shapes that are constant within each.

    It would make them redundant, though they alone say something of a level that was not seen.
    """
    if not shape.has_many_levels:
        return []
    return [
        other
        for other in others
        if other.features != shape.features
        # Levels that are just as many would be the same levels under other names.
        and (other.kind != "levels" or len(other.codes) < len(shape.codes))
        and shape.in_full.codes.determines(other.codes)
    ]


def of_gaps(feature: int, codes: Codes) -> Shape:
    """The indicator of the last code."""
    is_last_code = np.eye(len(codes), 1)[::-1]  # (codes, 1)
    return Shape("gaps", (feature,), codes, is_last_code)


def of_cells(features: tuple[int, ...], codes: Codes, kind: str = "levels") -> Shape:
    """An indicator for each code but the first."""
    is_key = len(codes) > _MOST_LEVELS_IN_A_MATRIX and kind == "levels"
    return Shape(kind, features, codes, None if is_key else np.eye(len(codes))[:, 1:])


def of_levels(feature: int, codes: Codes) -> list[Shape]:
    """The levels, with the rare ones pooled; nothing if that leaves just one."""
    pooled = with_rare_pooled(codes)
    if len(pooled) < 2:
        return []
    shape = of_cells((feature,), pooled)
    # If no levels were pooled, the figures need no fuller shape.
    if pooled is codes:
        return [shape]
    return [replace(shape, unpooled=of_cells((feature,), codes))]


def with_rare_pooled(codes: Codes) -> Codes:
    """Pool the levels of a few rows; if those are most of the table, just the levels of one row."""
    n = len(codes.of_row)
    is_rare = codes.counts < least_rows(n)
    if 2 * codes.counts[is_rare].sum() > n:
        is_rare = codes.counts == 1
    return codes.pooled(is_rare)


def of_curves(feature: int, codes: Codes, values: Distribution, bounds: Array) -> list[Shape]:
    """The curves of a number whose bins begin at some ranks, the `bounds`."""
    known, counts = len(values.ordered), np.diff(bounds)
    middles = (bounds[:-1] + bounds[1:]) // 2
    # For each bin: its middle rank as a share of the known values, and its median.
    ranks, medians = (bounds[:-1] + counts / 2) / known, values.ordered[middles]
    is_finite = np.isfinite(medians)
    medians = np.where(is_finite, medians, 0) / 2  # so that no difference overflows
    # Centre them, and scale them to ±1 unless they are all 0.
    medians -= medians[len(medians) // 2]
    medians /= np.abs(medians).max() or 1

    def curve(*terms: Array) -> Shape:
        """Each term has a value for each bin. Gaps have the last code, and one more term."""
        matrix = np.zeros((len(codes), len(terms) + bool(values.gaps)))
        matrix[: len(counts), : len(terms)] = np.transpose(terms)
        matrix[len(counts) :, -1] = 1
        return Shape("curve", (feature,), codes, matrix)

    curves = []
    # A line serves badly where there are infinities or a long tail, so try the ranks alone.
    if not is_finite.all() or _correlation(ranks, medians, counts) < _SKEWED:
        curves.append(curve(ranks))
    count = min(pieces(known) + 1, _MOST_PIECES)
    if len(counts) > count + 2:  # on fewer bins, it would just be a mean for each
        # A piece rises over its own stretch of the ranks, and is flat outside it.
        stretches = (ranks.clip(*ends) for ends in pairwise(np.arange(count + 1) / count))
        steps = (np.arange(len(counts)) == place for place in _steps(values, bounds))
        curves.append(curve(*stretches, medians, *steps))
    return curves


def pieces(n: int) -> int:
    """How finely so many rows can be cut: ∛n/2.5, from 2 to 8."""
    return min(max(round(float(n ** (1 / 3)) / 2.5), 2), _MOST_PIECES)


def _steps(values: Distribution, bounds: Array) -> Array:
    """The bins of the values that stand out, such as 0 for "none", or 9999 for "unknown".

    Many rows share such a value, and it lies at an end or is three times as common as most.
    """
    shared = values.shared  # positions among the distinct values
    if not len(shared):
        return shared
    counts = values.counts
    is_common = counts[shared] >= 3 * np.median(counts)
    is_at_an_end = np.isin(shared, [0, len(counts) - 1])
    stands_out = is_common | is_at_an_end
    places = shared[stands_out]
    places = places[np.argsort(-counts[places], kind="stable")[:_MOST_STEPS]]
    # Each has a bin to itself, which ends at the rank where the value's rows end.
    return np.asarray(bounds.searchsorted(counts.cumsum()[places]) - 1)


def _correlation(a: Array, b: Array, counts: Array) -> float:
    """Pearson's r, where each pair (a, b) occurs `counts` times."""
    a, b = (x - x @ counts / counts.sum() for x in (a, b))
    return float((a * b) @ counts / np.sqrt((a * a) @ counts * ((b * b) @ counts)))
