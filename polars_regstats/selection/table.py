"""Lay out the result: a row for each feature, with its verdict and its figures.

- *feature*: as an integer, a column's position among the candidates.
- *shape*: a few terms, made from a column, that enter a model together; such as a line or a curve.
- *key*: a shape of levels that are too many for a matrix, so it is fitted by the mean of each.
- *pair*: two features that enter by an indicator for each cell of their coarse bins.
- *counter*: whole numbers that fill their range and hardly repeat, as row numbers do.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_regstats.request.columns import Column
from polars_regstats.selection import reasons
from polars_regstats.selection.features import Feature
from polars_regstats.selection.figures import Figures
from polars_regstats.selection.findings import Finding
from polars_regstats.selection.forward import COPY
from polars_regstats.selection.shapes import Shape, features_of
from polars_regstats.stats.report import (
    BOOLEAN,
    COUNT,
    FLOAT,
    NAMES,
    TEXT,
    sorted_descending,
)

VERDICTS = [
    *("useful", "unproven", "too good", "redundant", "negligible", "no signal"),
    *("constant", "identifier", "unsupported"),
]
SCHEMA: dict[str, pl.DataType] = {
    "feature": TEXT,
    "kept": BOOLEAN,
    "verdict": pl.Enum(VERDICTS),
    "shape": TEXT,
    **dict.fromkeys(["r2_alone", "r2_gain", "adj_r2"], FLOAT),
    "duplicate_of": TEXT,
    "interacts_with": NAMES,
    "n": COUNT,
    "reason": TEXT,
}
_STANDS_IN = 0.5  # the share of a feature's signal that its `duplicate_of` explains
_SURPRISING, _LARGE = 0.05, 0.2  # the R² of a counter, and of a column with no signal
_FINEST_FIRST = ["levels", "curve", "line", "gaps", "interaction"]

Row = dict[str, Any]


def laid_out(
    columns: Sequence[Column],
    candidates: Mapping[int, Feature],
    found: dict[int, Finding],
    figures: Figures,
    keep: Sequence[int],
    max_features: int | None,
) -> pl.DataFrame:
    """The kept features in their order, and then the others by `r2_alone`.

    `rows` has a dict for each column, in the table's order. Each stage fills in more of it.
    """
    rows = [_blank_row(column, figures.n) for column in columns]
    for place, feature in candidates.items():
        rows[place] |= _verdict(feature, found.get(place))
    # An identifier whose gaps say nothing gets only the figure of its count, if it is a counter.
    found = {f: finding for f, finding in found.items() if rows[f]["verdict"] != "identifier"}
    alone = _add_r2_alone(rows, candidates, found, figures)  # the shapes of each figure
    steps = _add_gains(rows, found, figures, keep)  # the features that enter, in their order
    for place, finding in found.items():
        if finding.verdict != "no signal":
            partners = [rows[f]["feature"] for f in features_of(finding.shapes) if f != place]
            shape = _kind(
                [*finding.shapes, *alone[place]], rows[place], has_own=bool(finding.own_shapes)
            )
            rows[place] |= {"shape": shape, "interacts_with": partners}
    _name_duplicates(rows, found, alone, figures, [f for step in steps for f in step])

    kept = _within_limit(rows, steps, keep, max_features)
    # `sorted_descending` sorts within groups, and here all the rows are in one.
    table = pl.DataFrame(rows, SCHEMA).with_columns(kept=pl.row_index().is_in(kept), group=0)
    others = sorted_descending(table.filter(~pl.col("kept")), pl.col("r2_alone"))
    return pl.concat([table[kept], others])


def _blank_row(column: Column, n: int) -> Row:
    verdict = "constant" if isinstance(column.dtype, pl.Null) else "unsupported"
    return dict.fromkeys(SCHEMA) | {
        "feature": column.label,
        "verdict": verdict,
        "interacts_with": [],
        "n": n,
    }


def _verdict(feature: Feature, finding: Finding | None) -> Row:
    """An identifier is dismissed unless its gaps have a signal."""
    if feature.is_identifier and (not finding or finding.verdict == "no signal"):
        return {"verdict": "identifier"}
    if finding:
        return {"verdict": finding.verdict, "reason": finding.reason}
    return {"verdict": "constant" if feature.distinct < 2 else "no signal"}


def _add_r2_alone(
    rows: list[Row], candidates: Mapping[int, Feature], found: dict[int, Finding], figures: Figures
) -> dict[int, list[Shape]]:
    """Give the shapes that each figure is of."""
    alone = {}
    for place, finding in found.items():
        shapes = [*finding.own_shapes, *filter(None, [finding.only_alone])]
        # A feature that was found only in pairs is described by its last shape.
        alone[place] = shapes or candidates[place].shapes[-1:]
    for place, r2 in figures.each_alone(alone).items():
        row = rows[place]
        row["r2_alone"] = None if np.isnan(r2) else r2
        if row["verdict"] == "no signal" and r2 >= _LARGE:
            row["reason"] = row["reason"] or reasons.BY_CHANCE

    counters = {f: c.of_counter for f, c in candidates.items() if c.of_counter and f not in found}
    lines = figures.each_alone({f: shapes[:1] for f, shapes in counters.items()})
    curves = figures.each_alone({f: shapes[-1:] for f, shapes in counters.items()})
    # Chance gives more on few rows. A counter has its line's R², unless its curve's is far higher.
    surprising = _SURPRISING + 10 / figures.n
    for place, line in lines.items():
        r2 = curves[place] if curves[place] > line + surprising else line
        rows[place] |= {"r2_alone": r2, "reason": reasons.counter(r2) if r2 >= surprising else None}
    return alone


def _add_gains(
    rows: list[Row], found: dict[int, Finding], figures: Figures, keep: Sequence[int]
) -> list[list[int]]:
    """Give each feature what it adds to those above it, and the features in that order.

    A pair may enter together, and then shares its gain.
    """

    def having(verdict: str) -> list[int]:
        return [f for f, finding in found.items() if finding.verdict == verdict]

    # These are in no model, so have no gain. They are listed first, the strongest at the top.
    too_good = sorted(having("too good"), key=lambda f: -(rows[f]["r2_alone"] or 0))
    named = [f for f in keep if f in found and f not in too_good]
    tiers = [named, having("useful"), having("unproven")]
    shapes = dict.fromkeys(s for tier in tiers for f in tier for s in found[f].shapes)
    entries = list(figures.in_order(list(shapes), tiers))

    total, is_below_a_key = 0.0, False
    for features, adj_r2 in entries:
        if np.isnan(adj_r2):  # no degree of freedom is left
            break
        gain = (adj_r2 - total) / len(features)
        for feature in features:
            total += gain
            row, finding = rows[feature], found[feature]
            row |= {"r2_gain": gain, "adj_r2": min(total, 1.0)}
            # It adds at most a twentieth of what it explains alone.
            adds_little = gain <= max(row["r2_alone"] or 0, 0) / 20
            if is_below_a_key and adds_little and not row["reason"]:
                row["reason"] = reasons.BESIDE_A_KEY
            is_below_a_key |= any(shape.has_many_levels for shape in finding.shapes)
    return [*([feature] for feature in too_good), *(entry.features for entry in entries)]


def _kind(shapes: Sequence[Shape], row: Row, *, has_own: bool) -> str:
    """How a feature relates to the target: by the finest of its shapes, or mostly in a pair."""
    kinds = [shape.kind for shape in shapes]
    # It has no shape of its own, or alone explains under a quarter of what it adds.
    is_weak_alone = not has_own or 4 * (row["r2_alone"] or 0) < (row["r2_gain"] or 0)
    if "interaction" in kinds and is_weak_alone:
        return "interaction"
    return min(kinds, key=_FINEST_FIRST.index)


def _name_duplicates(
    rows: list[Row],
    found: dict[int, Finding],
    alone: dict[int, list[Shape]],
    figures: Figures,
    kept: list[int],
) -> None:
    """Name the kept feature that stands in for each redundant one, if a single one does.

    A feature with no signal alone is redundant too, if it is a near copy of one that is kept for
    what it does beside others.
    """

    def others(verdict: str) -> dict[int, Shape]:
        return {f: alone[f][0] for f in found if rows[f]["verdict"] == verdict and f not in kept}

    stand_ins = [s for f in kept if rows[f]["verdict"] != "no signal" for s in alone[f]]
    for feature, (nearest, r2) in figures.nearest(others("redundant"), stand_ins).items():
        if r2 >= _STANDS_IN:
            rows[feature]["duplicate_of"] = rows[nearest]["feature"]
        else:
            rows[feature]["reason"] = reasons.TOGETHER
    # The kept features that matter mostly in a pair. Their copies show no signal alone either.
    in_pairs = [s for s in stand_ins if rows[s.features[0]]["shape"] == "interaction"]
    for feature, (nearest, r2) in figures.nearest(others("no signal"), in_pairs).items():
        if r2 >= COPY:
            rows[feature] |= {"verdict": "redundant", "shape": "interaction", "reason": None}
            rows[feature]["duplicate_of"] = rows[nearest]["feature"]


def _within_limit(
    rows: list[Row], steps: list[list[int]], keep: Sequence[int], most: int | None
) -> list[int]:
    """The features to keep: those that were named, and the first others that have a place."""
    kept, room = [], (len(rows) if most is None else most) - len(keep)
    for step in steps:
        # A step is a feature or a pair, which fits whole or not at all. Named ones are counted
        # already.
        room -= len(set(step) - set(keep))
        for feature in step:
            if room >= 0 or feature in keep:
                kept.append(feature)
            else:
                rows[feature] |= {"r2_gain": None, "adj_r2": None}
    # A named feature may be in no step, as a constant is not.
    return kept + [feature for feature in keep if feature not in kept]
