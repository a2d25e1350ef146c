"""The ways in which a column may relate to the target, each a few terms of a linear model.

A column gives one *variable*; a date also gives its weekday, month and hour. A variable holds
numbers from 0 to 1, or the codes of levels, and -1 in its gaps. Its *shapes* are expressions of it:

| shape | terms |
|---|---|
| line | x |
| curve | x clipped to each stretch between its knots: a broken line, or linear spline |
| levels | an indicator for each value but one |
| gaps | the indicator of the gaps, which the other shapes include |
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import polars as pl

from polars_regstats.native.rows import as_number
from polars_regstats.numeric.arrays import Array
from polars_regstats.request import text
from polars_regstats.request.columns import Column
from polars_regstats.scan.levels import require_not_numbers

GAP = -1
MOST_LEVELS = 64
_MOST_VALUES_AS_LEVELS = 32
_CALENDAR = {
    pl.Date: ["weekday", "month"],
    pl.Datetime: ["weekday", "month", "hour"],
    pl.Time: ["hour"],
}


@dataclass(frozen=True, eq=False)
class Shape:
    """Some terms that enter a model together, and the features that they come from."""

    kind: str
    features: tuple[int, ...]
    terms: Sequence[pl.Expr]


@dataclass(frozen=True, eq=False)
class Variable:
    """A column that is ready for its shapes to be evaluated."""

    feature: int
    values: pl.Series  # under a name of its own
    shapes: list[Shape]
    edges: Array  # where each of its bins but the first begins, for pairs


def least_rows(n: int) -> int:
    """The rows that a level needs, to have a term of its own."""
    return int(np.clip(n // 20, 2, 5))


def variables_of(
    feature: int, column: Column, values: pl.Series, rows_read: int
) -> list[Variable] | str:
    """The variables of a column or, if it can have none, its verdict."""
    name = f"{feature}"
    values = values.alias(name)
    if column.dtype == pl.String and (times := text.as_times(values)) is not None:
        column, values = replace(column, dtype=times.dtype), times
    if column.has_levels or isinstance(column.dtype, pl.Boolean):
        if column.has_levels:
            require_not_numbers(column, values.unique(maintain_order=True), allow_codes=True)
        distinct = values.n_unique()
        if distinct > 1 and distinct >= 0.9 * len(values):
            return "identifier"
        return (
            [_of_levels(feature, level_codes(values, MOST_LEVELS))] if distinct > 1 else "constant"
        )
    if column.dtype.is_integer() and _is_counter(values, rows_read):
        return "identifier"
    found = [_of_numbers(feature, scaled(values))]
    for part in _CALENDAR.get(type(column.dtype), ()):
        codes = getattr(values.dt, part)().fill_null(GAP).alias(f"{name} {part}")
        found.append(_of_levels(feature, codes))
    return [variable for variable in found if variable.shapes] or "constant"


def level_codes(values: pl.Series, most: int) -> pl.Series:
    """Number the levels from the commonest down. Those after the first `most` share a code."""
    names = values.cast(pl.String)
    counts = (
        names.drop_nulls().value_counts(name="n").sort("n", names.name, descending=[True, False])
    )
    common = counts.to_series()[:most]
    codes = names.cast(pl.Enum(common), strict=False).to_physical().cast(pl.Int16)
    return codes.fill_null(most).set(names.is_null(), GAP)


def scaled(values: pl.Series) -> pl.Series:
    """Numbers or times, from 0 to 1, once any wild ones are clipped.

    Set aside 0.2% of the distinct values at each end, and at least one. An end is *wild* if it
    lies further from the rest than their whole range, as 9999 for "unknown" does.
    """
    numbers = values.to_frame().select(as_number(Column("", values.dtype, 0))).to_series()
    if numbers.dtype.is_integer() and (numbers.min() or 0) > 2**52:  # type: ignore[operator]
        numbers -= numbers.sort(nulls_last=True)[:1]  # Float64 would round their differences away
    x = numbers.cast(pl.Float64).to_numpy() / 2  # so that no range overflows
    distinct, _ = _counted(x[np.isfinite(x)])
    low, high = distinct[[0, -1]] if len(distinct) else (0, 0)
    if len(distinct) > 7:
        aside = max(1, len(distinct) // 500)
        inner_low, inner_high = distinct[aside], distinct[-1 - aside]
        low = inner_low if inner_low - low > inner_high - inner_low else low
        high = inner_high if high - inner_high > inner_high - inner_low else high
    x = (x.clip(low, high) - low) / (high - low or 1)
    x[np.isnan(x)] = GAP
    return pl.Series(values.name, x)


def indicators(codes: pl.Expr, values: Array, counts: Array) -> list[pl.Expr]:
    """One for each value that has enough rows; the others together are the reference."""
    common = values[counts >= least_rows(counts.sum())].tolist()
    return [codes == value for value in common[len(common) == len(values) :]]


def _is_counter(values: pl.Series, rows_read: int) -> bool:
    """Whether integers fill their range, yet hardly repeat: far less than by the birthday rule."""
    known = values.drop_nulls()
    n, span = len(known), known.max() - known.min() + 1 if len(known) else 0  # type: ignore[operator]
    if not 0 < 0.9 * n <= span <= 10 * rows_read:
        return False
    repeats_by_chance = n * n / (2 * span)
    return bool(repeats_by_chance >= 10 and n - known.n_unique() <= repeats_by_chance / 20)


def _of_levels(feature: int, codes: pl.Series) -> Variable:
    x, (values, counts) = pl.col(codes.name), _counted(codes.to_numpy())
    terms = {"gaps": _gaps(x, values), "levels": indicators(x, values, counts)}
    if len(values) > 1 and not terms["levels"]:  # no level is common, so there is little to find
        terms["levels"] = [x == int(values[-1])]
    return _variable(feature, codes, terms, _edges(values, counts))


def _of_numbers(feature: int, numbers: pl.Series) -> Variable:
    x, (values, counts) = pl.col(numbers.name), _counted(numbers.to_numpy())
    gaps, known = _gaps(x, values), values != GAP
    terms = {"gaps": gaps}
    if known.sum() > 1:
        terms["line"] = [x.clip(0), *gaps]
    knots = _pieces(counts[known].sum())
    if known.sum() > knots + 2:
        # A value at either end that many rows share, such as 0 for "none", gets a step.
        is_shared = counts[known][[0, -1]] >= max(least_rows(len(numbers)), len(numbers) / 100)
        steps = [x == end for end in np.flatnonzero(is_shared).tolist()]
        inner = _quantiles(values[known][1:-1], counts[known][1:-1], knots + 1).tolist()
        terms["curve"] = [*(x.clip(*ends) for ends in pairwise([0, *inner, 1])), *steps, *gaps]
    if 2 < known.sum() <= _MOST_VALUES_AS_LEVELS and counts.mean() >= least_rows(len(numbers)):
        terms["levels"] = indicators(x, values, counts)
    return _variable(feature, numbers, terms, _edges(values, counts))


def _variable(
    feature: int, values: pl.Series, terms: dict[str, list[pl.Expr]], edges: Array
) -> Variable:
    shapes = [Shape(kind, (feature,), some) for kind, some in terms.items() if some]
    return Variable(feature, values, shapes, edges)


def _counted(values: Array) -> tuple[Array, Array]:
    """The distinct values in rising order, and the rows of each."""
    return np.unique(values, return_counts=True)  # asked for counts, it sorts and does not hash


def _gaps(x: pl.Expr, values: Array) -> list[pl.Expr]:
    return [x == GAP] if len(values) > 1 and values[0] == GAP else []


def _pieces(n: int) -> int:
    """How finely so many rows can be cut: ∛n/2.5, from 2 to 8."""
    return int(np.clip(round(n ** (1 / 3) / 2.5), 2, 8))


def _quantiles(values: Array, counts: Array, parts: int) -> Array:
    """The distinct values at which to cut some counted ones into equal parts."""
    running = counts.cumsum()
    return np.unique(values[running.searchsorted(running[-1] * np.arange(1, parts) / parts)])


def _edges(values: Array, counts: Array) -> Array:
    """Bins of about equal size. The gaps have their own, as has each value if they are few."""
    known, bins = values != GAP, _pieces(counts.sum())
    if known.sum() <= bins + 1:
        return values[1:]
    ends = values.searchsorted(_quantiles(values[known], counts[known], bins))
    return np.unique(
        values[np.r_[[1] * (not known[0]), ends + 1].clip(max=len(values) - 1).astype(int)]
    )
