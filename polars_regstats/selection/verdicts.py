"""Search a sample for each reading of its target, and lay out the verdict on each feature."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_regstats.progress import Progress
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.request.options import check_count
from polars_regstats.scan.workers import mapped
from polars_regstats.selection import features, findings, reasons, targets
from polars_regstats.selection.additive import AdditiveModel
from polars_regstats.selection.alone import Alone
from polars_regstats.selection.coding import Codes
from polars_regstats.selection.evidence import Evidence
from polars_regstats.selection.features import Feature
from polars_regstats.selection.figures import Entry, Figures
from polars_regstats.selection.findings import Finding
from polars_regstats.selection.forward import COPY, ForwardSearch
from polars_regstats.selection.leaks import leaks
from polars_regstats.selection.sample import Sample, Sampling
from polars_regstats.selection.shapes import Shape, features_of
from polars_regstats.selection.terms import Terms
from polars_regstats.stats.report import (
    BOOLEAN,
    COUNT,
    FLOAT,
    NAMES,
    TEXT,
    Statistic,
    sorted_descending,
)
from polars_regstats.stats.subsets import check_max_features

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
_CHANCE = 0.05  # that a column of noise is called useful
_STANDS_IN = 0.5  # the share of a feature's signal that its `duplicate_of` explains
_SURPRISING = 0.05  # an R² of a column that is dismissed
_FINEST_FIRST = ["levels", "curve", "line", "gaps", "interaction"]

Row = dict[str, Any]


def select_features(
    job: Job, kept: Collection[str], max_features: int | None, max_rows: int | None, seed: int
) -> tuple[Job, Statistic[Sample]]:
    """A row for each of the job's columns; and the job that reads just those of a usable type."""
    check_count("seed", seed, 0)
    check_max_features(max_features, len(kept))
    if max_rows is not None:
        check_count("max_rows", max_rows, 3)
    columns = job.with_features().columns
    usable = {place: c for place, c in enumerate(columns) if c.is_feature}
    keep = [place for place, column in enumerate(columns) if column.label in kept]

    def solve(sample: Sample) -> pl.DataFrame:
        [target] = job.targets
        targets.require_searchable(target, sample.target, sample.weights)
        with Progress("column") as progress:
            candidates = _read(usable, sample, keep, progress)
            terms = Terms(len(sample.target), sample.weights)
            found = _search(target, sample, candidates, terms, keep, progress)
            progress.stage("figures", 0)
            rows = [_blank_row(column, terms.n) for column in columns]
            steps = _fill_in(rows, candidates, found, _figures(target, sample, terms), keep)
        return _table(rows, _within_limit(rows, steps, keep, max_features))

    reading = replace(job, columns=tuple(usable.values())).with_row_numbers()
    return reading, Statistic(partial(Sampling, size=max_rows, seed=int(seed)), solve, SCHEMA)


def _read(
    columns: dict[int, Column], sample: Sample, keep: Collection[int], progress: Progress
) -> dict[int, Feature]:
    values = dict(zip(columns, sample.features, strict=True))

    def read(place: int) -> Feature:
        is_kept = place in keep
        return features.read(
            place, columns[place], values[place], sample.rows_read, is_kept=is_kept
        )

    tick = progress.stage("reading", len(columns))
    return dict(
        zip(columns, mapped(read, list(columns), 2 * len(sample.target), tick), strict=True)
    )


def _search(
    column: Column,
    sample: Sample,
    candidates: dict[int, Feature],
    terms: Terms,
    keep: Sequence[int],
    progress: Progress,
) -> dict[int, Finding]:
    """The finding on each feature that has a shape."""
    found: dict[int, Finding] = {}
    clusters = sample.clusters
    if clusters is not None:
        found = _drop_names_of_clusters(candidates, clusters)
    evidence, readings = (
        Evidence(candidates, sample.target, clusters),
        targets.readings(column, sample.target, terms),
    )
    shapes = [shape for feature in candidates.values() for shape in feature.shapes]
    chance = _CHANCE / len(readings)
    alone = [Alone(shapes, AdditiveModel(terms, r), evidence, chance, progress) for r in readings]
    likeliest = alone[0].likeliest_first
    evidence.find_groups(
        likeliest, readings[-1] if readings[-1].reading == "ranks" else readings[0]
    )
    too_good = leaks(candidates, sample.target, alone, has_classes=column.has_levels)
    for feature, by_order in too_good.items():
        best = alone[0].best(feature)
        reason = reasons.too_good(best.kind, by_order=by_order, drifts=evidence.drifts(readings[0]))
        found[feature] = Finding("too good", [best], reason)
    keep = [f for f in keep if f in candidates and candidates[f].shapes and f not in too_good]
    searches = []
    for reading in alone:
        shapes = [shape for shape in reading.shapes if shape.features[0] not in too_good]
        searches.append(ForwardSearch(candidates, reading, shapes, progress))
        searches[-1].run(keep)
    independent_rows = terms.n if clusters is None else len(clusters)
    found |= findings.of_searches(candidates, searches, keep, too_good, independent_rows)
    for place, finding in found.items():
        if finding.verdict == "useful" and not finding.reason:
            finding.reason = _caveat(candidates[place], finding, evidence.drifts(readings[0]))
    return found


def _drop_names_of_clusters(candidates: dict[int, Feature], clusters: Codes) -> dict[int, Finding]:
    """Levels that each lie within one cluster will not come again, so they are not searched."""
    found = {}
    for place, feature in candidates.items():
        names = [
            s for s in feature.shapes if s.kind == "levels" and s.in_full.codes.determines(clusters)
        ]
        feature.shapes = [shape for shape in feature.shapes if shape not in names]
        if names and not feature.is_number:
            feature.coarse = []
            found[place] = Finding("no signal", names, reasons.TELLS_CLUSTERS_APART)
    return found


def _caveat(feature: Feature, finding: Finding, drifts: bool) -> str | None:
    """What to know about a useful feature."""
    for shape in finding.shapes:
        if shape.in_full.is_key:
            return reasons.many_levels(len(shape.in_full.codes))
    is_trend = feature.is_number and feature.has_groups | (feature.distinct > 15)
    return reasons.SORTS_THE_ROWS if drifts and is_trend and feature.sorts_the_rows else None


def _figures(column: Column, sample: Sample, terms: Terms) -> Figures:
    """A sample that favours rare classes is weighted back to the table's own shares."""
    back = sample.represents
    if back is None:
        return Figures(terms, targets.as_given(column, sample.target, terms), terms.n)
    terms = Terms(terms.n, back if sample.weights is None else back * sample.weights)
    target = targets.as_given(column, sample.target, terms)
    # Chance explains Σs²e²/(Σs·Σse²) for each term, where s is what each row stands for.
    return Figures(terms, target, back.sum() / (back @ np.vecdot(target.rows, target.rows)))


def _blank_row(column: Column, n: int) -> Row:
    verdict = "constant" if isinstance(column.dtype, pl.Null) else "unsupported"
    return {"feature": column.label, "verdict": verdict, "interacts_with": [], "n": n}


def _fill_in(
    rows: list[Row],
    candidates: dict[int, Feature],
    found: dict[int, Finding],
    figures: Figures,
    keep: Sequence[int],
) -> list[list[int]]:
    """Fill in the rows. Give the features to keep in their order; a pair may enter together."""
    alone = {f: finding.own_shapes for f, finding in found.items()}
    for place, feature in candidates.items():
        finding = found.get(place)
        if feature.is_identifier and (not finding or finding.verdict == "no signal"):
            found.pop(place, None)
            rows[place]["verdict"] = "identifier"
            if feature.line_of_identifier:
                alone[place] = [feature.line_of_identifier]
        elif finding:
            rows[place] |= {"verdict": finding.verdict, "reason": finding.reason}
            alone[place] = alone[place] or feature.shapes[-1:]
        else:
            rows[place]["verdict"] = "constant" if feature.distinct < 2 else "no signal"
    for place, r2 in figures.each_alone(alone).items():
        rows[place]["r2_alone"] = None if np.isnan(r2) else r2
        if rows[place]["verdict"] == "identifier" and r2 >= _SURPRISING + 10 / rows[place]["n"]:
            rows[place]["reason"] = reasons.counter(r2)

    def having(verdict: str) -> list[int]:
        return [f for f, finding in found.items() if finding.verdict == verdict]

    too_good = sorted(having("too good"), key=lambda f: -(rows[f]["r2_alone"] or 0))
    tiers = [
        [f for f in keep if f in found and f not in too_good],
        having("useful"),
        having("unproven"),
    ]
    inside = {feature for tier in tiers for feature in tier}
    shapes = list(dict.fromkeys(s for f in found if f in inside for s in found[f].shapes))
    entries = list(figures.in_order(shapes, tiers))
    _add_gains(rows, entries, found)
    for place, finding in found.items():
        if finding.verdict != "no signal":
            partners = [rows[f]["feature"] for f in features_of(finding.shapes) if f != place]
            rows[place] |= {"shape": _kind(finding.shapes, rows[place]), "interacts_with": partners}
    _name_duplicates(
        rows, found, alone, figures, [*(f for e in entries for f in e.features), *too_good]
    )
    return [*([feature] for feature in too_good), *(entry.features for entry in entries)]


def _add_gains(rows: list[Row], entries: Sequence[Entry], found: dict[int, Finding]) -> None:
    """Give each feature what it adds to those above it. A pair shares that."""
    total, is_below_a_key = 0.0, False
    for features_, adj_r2 in entries:
        if np.isnan(adj_r2):  # no degree of freedom is left
            return
        gain = (adj_r2 - total) / len(features_)
        for feature in features_:
            total += gain
            row = rows[feature]
            row |= {"r2_gain": gain, "adj_r2": min(total, 1.0)}
            if is_below_a_key and not row["reason"] and gain <= max(row["r2_alone"] or 0, 0) / 20:
                row["reason"] = reasons.BESIDE_A_KEY
            is_below_a_key |= any(shape.in_full.is_key for shape in found[feature].shapes)


def _kind(shapes: Sequence[Shape], row: Row) -> str:
    """How a feature relates to the target: by the finest of its shapes, or mostly in a pair."""
    kinds = [shape.kind for shape in shapes]
    if "interaction" in kinds and 4 * (row["r2_alone"] or 0) < (row.get("r2_gain") or 0):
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
        room -= len(set(step) - set(keep))
        for feature in step:
            if room >= 0 or feature in keep:
                kept.append(feature)
            else:
                rows[feature] |= {"r2_gain": None, "adj_r2": None}
    return kept + [feature for feature in keep if feature not in kept]


def _table(rows: list[Row], kept: list[int]) -> pl.DataFrame:
    """The kept features in their order, and then the others by `r2_alone`."""
    table = pl.DataFrame(rows, SCHEMA).with_columns(kept=pl.row_index().is_in(kept), group=0)
    return pl.concat(
        [table[kept], sorted_descending(table.filter(~pl.col("kept")), pl.col("r2_alone"))]
    )
