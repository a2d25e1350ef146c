"""Read a raw column as a candidate for the search: what it holds, and so which shapes it has.

- *code*: a small integer for each row of a column: its bin or its level.
- *shape*: a few terms, made from a column, that enter a model together; such as a line or a curve.
- *gap*: a missing value.
- *counter*: whole numbers that fill their range and hardly repeat, as row numbers do.
- *pair*: two features that enter by an indicator for each cell of their coarse bins.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_regstats.numeric.arrays import Array
from polars_regstats.request import dates, text
from polars_regstats.request.columns import Column
from polars_regstats.scan.levels import is_id, require_not_numbers
from polars_regstats.selection import shapes
from polars_regstats.selection.coding import Codes, Distribution, as_floats, least_rows
from polars_regstats.selection.shapes import LEAST_GROUPS, Shape

_ROWS_A_GROUP = 1.2  # the least size, as the average row finds it, of groups worth allowing for
_YEARS = 1600, 2100
_NEARLY_ALL = 0.9  # the share of the rows in which an identifier has a different value
_NO_PART = 24  # for a gap in a time; it is over any weekday, month or hour
_CALENDAR = {
    pl.Date: ["weekday", "month"],
    pl.Datetime: ["weekday", "month", "hour"],
    pl.Time: ["hour"],
}


class Coarse(NamedTuple):
    """A few bins of a feature, for pairs: the bin of each of its codes."""

    feature: int
    codes: Codes
    bins: Array
    calendar: tuple[str, ...] = ()


@dataclass(eq=False)
class Feature:
    """A column that is ready to be searched."""

    place: int
    values: pl.Series
    shapes: list[Shape] = field(default_factory=list)
    coarse: list[Coarse] = field(default_factory=list)  # a date has several
    distinct: int = 0  # values, of which a gap is one
    repeats: bool = False  # whether many rows share their value with others
    is_identifier: bool = False
    of_counter: list[Shape] = field(default_factory=list)  # are reported, but not searched

    @property
    def is_number(self) -> bool:
        """Whether its values have an order."""
        return not isinstance(self.values.dtype, pl.String | pl.Categorical | pl.Enum)

    @property
    def has_groups(self) -> bool:
        """Whether its values could be those of entities: they are many, and they repeat."""
        return self.repeats and self.distinct >= LEAST_GROUPS

    @cached_property
    def groups(self) -> Codes:
        """The rows that share a value."""
        if self.is_number:
            return Codes.of_hashes(as_floats(self.values))
        return Codes.of_levels(self.values)

    @cached_property
    def sorts_the_rows(self) -> bool:
        """Whether the table is sorted by it; levels may come in any order."""
        known = self.values.drop_nulls()
        if self.is_number:
            return known.is_sorted() or known.is_sorted(descending=True)
        # Each level is one unbroken run. The runs are numbered from 0.
        return known.rle_id().max() == known.n_unique() - 1


def read(
    place: int, column: Column, values: pl.Series, rows_read: int, *, is_kept: bool
) -> Feature:
    """A column of the sample. If it `is_kept` by the user, a counter is a number like any other."""
    if column.has_levels:
        values = _parsed(column, values)
    feature = Feature(place, values)
    if feature.is_number:
        # A counter's range is bounded by the rows read, so with none, nothing is a counter.
        _add_numbers(feature, rows_read=0 if is_kept else rows_read)
    else:
        _add_levels(feature)
    return feature


def _parsed(column: Column, values: pl.Series) -> pl.Series:
    """Text that holds times or whole numbers, as those; any other as it is."""
    names = values.drop_nulls().unique(maintain_order=True)
    if (times := dates.parsed(column, names.cast(pl.String))) is not None:
        return values.cast(pl.String).replace_strict(names.cast(pl.String), times, default=None)
    if column.dtype == pl.String and text.are_whole_numbers(names):
        return values.cast(pl.Int128)
    require_not_numbers(column, names, allow_codes=True)
    return values


def _add_levels(feature: Feature) -> None:
    """Give text its shapes, and its coarse bins for pairs."""
    values, place = feature.values, feature.place
    codes, gaps = feature.groups, values.null_count()
    names = len(codes) - bool(gaps)  # the distinct values; the gaps have the last code
    _note_values(feature, codes.counts[:names], gaps)
    feature.is_identifier = names > 1 and names >= _NEARLY_ALL * (len(values) - gaps)
    if names and gaps:
        feature.shapes.append(
            shapes.of_gaps(place, Codes.of(values.is_null().to_numpy().astype(int)))
        )
    if names > 1 and not feature.is_identifier:
        feature.shapes += shapes.of_levels(place, codes)
        # Levels have no order, so bin them by size; then put the bins back in the codes' order.
        commonest_first = np.argsort(-codes.counts, kind="stable")
        in_turn = _coarse_bins(codes.counts[commonest_first], len(values))
        feature.coarse.append(Coarse(place, codes, in_turn[np.argsort(commonest_first)]))


def _add_numbers(feature: Feature, rows_read: int) -> None:
    """Give a number or a time its shapes, and its coarse bins for pairs."""
    x, place = as_floats(feature.values), feature.place
    values = Distribution(x)
    _note_values(feature, values.counts, values.gaps)
    if feature.distinct < 2:  # a constant
        return
    bounds = values.bin_bounds()
    codes = values.binned(x, bounds)
    gaps = shapes.of_gaps(place, codes)
    feature.shapes += [gaps] if values.gaps else []
    if len(values.counts) < 2:  # one value, so only the gaps can tell anything
        return
    least, most = values.ordered[[0, -1]]
    is_finite = bool(np.isfinite(least) and np.isfinite(most))
    is_whole = is_finite and _are_whole(values.ordered)
    median = values.ordered[len(values.ordered) // 2]
    line = partial(_line, feature.values, median, least, most)
    # (codes, 1), the indicator of the last code, if there are gaps; otherwise (codes, 0).
    gap_terms = np.eye(len(codes), min(values.gaps, 1))[::-1]
    of_line = Shape("line", (place,), codes, gap_terms, line)
    if is_whole and not feature.values.dtype.is_temporal() and _is_counter(values, rows_read):
        feature.is_identifier = True
        # Its line, and its finest curve if it has any.
        feature.of_counter = [of_line, *shapes.of_curves(place, codes, values, bounds)[-1:]]
        return
    feature.shapes += [of_line] if is_finite else []
    # A line fits two values exactly, unless one is infinite.
    if len(values.counts) > 2 or not is_finite:
        feature.shapes += shapes.of_curves(place, codes, values, bounds)
    # Levels too: for a few values with enough rows each, or for whole numbers that repeat.
    if 2 < len(values.counts) < LEAST_GROUPS and len(x) >= feature.distinct * least_rows(len(x)):
        feature.shapes += shapes.of_levels(place, codes)
    elif is_whole and len(values.counts) >= LEAST_GROUPS and not is_id(feature.distinct, len(x)):
        # The bins serve as levels if each value has its own.
        levels = codes if len(codes) == feature.distinct else Codes.of_whole_numbers(x, least, most)
        feature.shapes += shapes.of_levels(place, levels)
    bins = _coarse_bins(np.diff(bounds), len(x))
    # The gaps get one more bin, which the slice drops if they have no code.
    feature.coarse.append(Coarse(place, codes, np.append(bins, bins[-1] + 1)[: len(codes)]))
    _add_calendar(feature)


def _add_calendar(feature: Feature) -> None:
    """A date's weekday, month and hour, as levels. Its gaps are one more."""
    for name in _CALENDAR.get(type(feature.values.dtype), ()):
        part = getattr(feature.values.dt, name)()
        codes = Codes.of(part.fill_null(_NO_PART).to_numpy().astype(np.intp))
        if part.drop_nulls().n_unique() > 1:
            feature.shapes += (
                replace(s, calendar=(name,)) for s in shapes.of_levels(feature.place, codes)
            )
            bins = _coarse_bins(codes.counts, len(part))
            feature.coarse.append(Coarse(feature.place, codes, bins, (name,)))


def _note_values(feature: Feature, counts: Array, gaps: int) -> None:
    feature.distinct = len(counts) + bool(gaps)
    feature.repeats = 1 < len(counts) < len(feature.values) - gaps and repeat(counts)


def repeat(counts: Array) -> bool:
    """Whether groups of these sizes are worth allowing for."""
    # Σn²/Σn is the size of the average row's group.
    return bool(counts @ counts >= _ROWS_A_GROUP * counts.sum())


def _line(values: pl.Series, median: float, least: float, most: float) -> Array:
    """The values less their median, within ±2. Scaling by a power of 2 rounds nothing."""
    # frexp gives the largest size's binary exponent. At -1000 or more, the scale is finite.
    scale = 2.0 ** -max(int(np.frexp(max(-least, most))[1]), -1000)
    x = as_floats(values) * scale
    x -= median * scale
    return x


def _are_whole(x: Array) -> bool:
    # Every 64th value first, which settles most columns of fractions.
    return all((some == np.rint(some)).all() for some in (x[::64], x))


def _is_counter(values: Distribution, rows_read: int) -> bool:
    """Whether whole numbers fill their range, yet repeat far less than by the birthday rule."""
    least, most = values.ordered[[0, -1]]
    n, span = len(values.ordered), most - least + 1
    # The range must hold about a value for each row, and not be far wider than the table is long.
    # Years fill their range too, but they are a measure.
    if not 0.9 * n <= span <= 10 * rows_read or _YEARS[0] <= least <= most <= _YEARS[1]:
        return False
    repeats_by_chance = n * n / (2 * span)
    # Chance must give enough repeats for their lack to show, and at most a twentieth occur.
    return bool(repeats_by_chance >= 10 and n - len(values.counts) <= repeats_by_chance / 20)


def _coarse_bins(counts: Array, n: int) -> Array:
    """Merge neighbouring codes into a few bins of about equal size, unless they are few already."""
    count = shapes.pieces(n)
    if len(counts) <= count + 1:
        return np.arange(len(counts))
    # Each code goes to the bin of its middle row. The bins are then renumbered, to skip empty ones.
    middles = (counts.cumsum() - counts / 2) / counts.sum()
    bins = (middles * count).astype(int)
    return np.asarray(np.cumsum(np.diff(bins, prepend=bins[0]) > 0))
