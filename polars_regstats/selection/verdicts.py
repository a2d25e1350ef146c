"""The whole way of `select_features`: read a sample, search it, and lay out the result.

- *feature*: as an integer, a column's position among the candidates.
- *shape*: a few terms, made from a column, that enter a model together; such as a line or a curve.
- *key*: a shape of levels that are too many for a matrix, so it is fitted by the mean of each.
- *reading*: a form of the target that is searched: its values, its ranks or its labels.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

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
from polars_regstats.selection.figures import Figures
from polars_regstats.selection.findings import Finding
from polars_regstats.selection.forward import ForwardSearch
from polars_regstats.selection.leaks import leaks
from polars_regstats.selection.sample import Sample, Sampling
from polars_regstats.selection.shapes import LEAST_GROUPS
from polars_regstats.selection.table import SCHEMA, laid_out
from polars_regstats.selection.terms import Terms
from polars_regstats.stats.report import (
    Statistic,
)
from polars_regstats.stats.subsets import check_max_features

_CHANCE = 0.05  # that a column of noise is called useful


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
            figures = _figures(target, sample, terms)
            return laid_out(columns, candidates, found, figures, keep, max_features)

    usable_job = replace(job, columns=tuple(usable.values())).with_row_numbers()
    return usable_job, Statistic(partial(Sampling, size=max_rows, seed=int(seed)), solve, SCHEMA)


def _read(
    columns: dict[int, Column], sample: Sample, keep: Collection[int], progress: Progress
) -> dict[int, Feature]:
    """Make each column of the sample a `Feature`, on several threads; by its place in the table."""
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
    evidence = Evidence(candidates, sample.target, clusters)
    readings = targets.readings(column, sample.target, terms)
    shapes = [shape for feature in candidates.values() for shape in feature.shapes]
    chance = _CHANCE / len(readings)  # each reading is another try for noise
    # One for each reading. The first is of the target as it was given.
    alone = [Alone(shapes, AdditiveModel(terms, r), evidence, chance, progress) for r in readings]
    too_good = leaks(candidates, sample.target, alone, has_classes=column.has_levels)
    likeliest = [feature for feature in alone[0].likeliest_first if feature not in too_good]
    ranks = [reading for reading in readings if reading.reading == "ranks"]
    evidence.study(likeliest, (ranks or readings)[0])  # an outlier would hide the groups
    drifts = evidence.drifts(readings[0])
    for feature, by_order in too_good.items():
        best = alone[0].best(feature)
        reason = reasons.too_good(best.kind, by_order=by_order, drifts=drifts)
        found[feature] = Finding("too good", [best], reason)
    # A search can begin only with features that have a shape, and are not left out.
    keep = [f for f in keep if f in candidates and candidates[f].shapes and f not in too_good]
    searches = []
    for reading in alone:
        shapes = [shape for shape in reading.shapes if shape.features[0] not in too_good]
        searches.append(ForwardSearch(candidates, reading, shapes, progress))
        searches[-1].run(keep)
    independent_rows = terms.n if clusters is None else len(clusters)
    few_rows = reasons.few_rows(independent_rows, are_clusters=clusters is not None)
    found |= findings.of_searches(candidates, searches, keep, too_good, few_rows, independent_rows)
    for place, finding in found.items():
        if finding.verdict == "useful":
            finding.reason = _caveat(candidates[place], finding, drifts) or finding.reason
    return found


def _drop_names_of_clusters(candidates: dict[int, Feature], clusters: Codes) -> dict[int, Finding]:
    """Levels that each lie within one cluster will not come again, so they are not searched."""
    found = {}
    for place, feature in candidates.items():
        names = [
            s for s in feature.shapes if s.kind == "levels" and s.in_full.codes.determines(clusters)
        ]
        feature.shapes = [shape for shape in feature.shapes if shape not in names]
        # A number may still help as an amount, but text has nothing else to offer.
        if names and not feature.is_number:
            feature.coarse = []
            found[place] = Finding("no signal", names, reasons.TELLS_CLUSTERS_APART)
    return found


def _caveat(feature: Feature, finding: Finding, drifts: bool) -> str | None:
    """What to know about a useful feature."""
    for shape in finding.shapes:
        if shape.in_full.is_key:
            return reasons.many_levels(len(shape.in_full.codes))
    if feature.values.dtype.is_temporal():
        parts = dict.fromkeys(part for shape in finding.shapes for part in shape.calendar)
        if parts:
            return reasons.calendar(list(parts))
    is_trend = feature.is_number and feature.distinct >= LEAST_GROUPS
    return reasons.SORTS_THE_ROWS if drifts and is_trend and feature.sorts_the_rows else None


def _figures(column: Column, sample: Sample, terms: Terms) -> Figures:
    """A sample that favours rare classes is weighted back to the table's own shares."""
    back = sample.represents  # (rows,): the table's rows that each stands for
    if back is None:
        return Figures(terms, targets.as_given(column, sample.target, terms), terms.n)
    terms = Terms(terms.n, back if sample.weights is None else back * sample.weights)
    target = targets.as_given(column, sample.target, terms)
    # Chance explains Σs²e²/(Σs·Σse²) for each term, where s is what each row stands for.
    return Figures(terms, target, back.sum() / (back @ np.vecdot(target.rows, target.rows)))
