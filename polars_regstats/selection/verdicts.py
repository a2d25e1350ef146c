"""Search a sample for each reading of its target, and give each feature its verdict."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_regstats.errors import DataError, hinted
from polars_regstats.formulas import adjusted_r_squared
from polars_regstats.progress import progress_bar
from polars_regstats.request.columns import Column
from polars_regstats.request.folds import is_sorted
from polars_regstats.request.job import Job
from polars_regstats.request.options import check_count
from polars_regstats.scan.levels import could_be_labels
from polars_regstats.scan.workers import Workers
from polars_regstats.selection.forward import COPY, Alone, Selection, features_of
from polars_regstats.selection.sample import Sample, Sampling
from polars_regstats.selection.shapes import Shape, Variable, level_codes, scaled, variables_of
from polars_regstats.selection.terms import Target, Terms
from polars_regstats.solve.design import sequential_gains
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

VERDICTS = ["useful", "too good", "redundant", "no signal", "constant", "identifier", "unsupported"]
SCHEMA: dict[str, pl.DataType] = {
    "feature": TEXT,
    "kept": BOOLEAN,
    "verdict": pl.Enum(VERDICTS),
    "shape": TEXT,
    **dict.fromkeys(["r2_alone", "r2_gain", "adj_r2"], FLOAT),
    "duplicate_of": TEXT,
    "interacts_with": NAMES,
    "n": COUNT,
}
_TOO_GOOD = 0.99
_MOST_CLASSES = 128  # rarer ones are merged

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
        targets = _readings(job, sample)
        rows, variables = [_blank_row(c, len(sample.target)) for c in columns], list[Variable]()

        def note(place: int, found: list[Variable] | str) -> None:
            if isinstance(found, str):
                rows[place]["verdict"] = found
            else:
                variables.extend(found)
            bar.update()

        with progress_bar("step") as bar:
            with Workers() as workers:
                for (place, column), values in zip(usable.items(), sample.features, strict=True):
                    describe = partial(variables_of, place, column, values, sample.rows_read)
                    workers.submit(describe, partial(note, place))
            order = _judge(rows, sample, variables, targets, keep, bar.update)
        return _table(rows, _within_limit(rows, order, keep, max_features))

    reading = replace(job, columns=tuple(usable.values())).with_row_numbers()
    return reading, Statistic(partial(Sampling, size=max_rows, seed=int(seed)), solve, SCHEMA)


def _blank_row(column: Column, n: int) -> Row:
    verdict = "constant" if isinstance(column.dtype, pl.Null) else "unsupported"
    return {
        "feature": column.label,
        "kept": False,
        "verdict": verdict,
        "interacts_with": [],
        "n": n,
    }


def _readings(job: Job, sample: Sample) -> list[Target]:
    """The target as a number or as classes; as both, if it has whole numbers that may be labels."""
    [column], y, weights = job.targets, sample.target, sample.weights
    problem = None
    if len(y) < 3:
        problem, hint = (
            f"has a value in only {len(y)} sample(s), or rows",
            "a search needs at least 3",
        )
    elif y.dtype.is_float() and y.is_infinite().any():
        problem, hint = "has infinite values", "filter out their rows"
    elif weights is not None and np.isinf(weights).any():
        problem, hint = "has infinite weights", "filter out their rows"
    elif y.n_unique() == 1:
        problem, hint = "is constant", "there is nothing to explain"
    elif column.has_levels and y.unique_counts().max() == 1:
        problem, hint = "has a class for each row", "pass a number, or classes that repeat"
    if problem:
        raise DataError(hinted(f"target {column.label!r} {problem}", hint))

    def in_order(values: pl.Series) -> bool:
        return bool(values.to_frame().select(is_sorted(pl.first(), values.dtype)).item())

    readings = []
    if not column.has_levels:
        number = scaled(y)
        readings.append(
            Target(Shape("target", (), [pl.lit(number)]), np.ones(1), 1, in_order(number))
        )
    if column.has_levels or could_be_labels(y):
        codes = level_codes(y, _MOST_CLASSES)
        counts = np.bincount(codes.to_numpy())
        classes = np.flatnonzero(counts > 1)  # a class of one row has nothing to generalise
        # As in `Model`: each indicator is over the root of its share, so its SST is 1 - share.
        weight = np.bincount(codes.to_numpy(), weights)
        left, df = 1 - weight[classes] / weight.sum(), max(1, len(classes) - 1)
        if len(counts) == 2:
            classes, left = classes[:1], left[:1]
        shape = Shape("target", (), [pl.lit(codes) == code for code in classes.tolist()])
        readings.append(Target(shape, np.sqrt(left / left.sum()), df, in_order(codes)))
    return readings


def _judge(
    rows: list[Row],
    sample: Sample,
    variables: Sequence[Variable],
    targets: Sequence[Target],
    keep: Sequence[int],
    tick: Callable[[], object],
) -> list[list[int]]:
    """Fill in the rows. Give the features to keep in their order; a pair may enter together."""
    terms = Terms((v.values for v in variables), len(sample.target), sample.weights)
    selections = [Selection(terms, variables, target, len(targets), tick) for target in targets]
    alone = {
        feature: max((s.alone[feature] for s in selections), key=lambda a: (a.has_signal, a.adj_r2))
        for feature in sorted(selections[0].alone)
    }
    leaks = [f for f, found in alone.items() if found.has_signal and found.adj_r2 >= _TOO_GOOD]
    searches = [selection.search(keep, leaks) for selection in selections]

    # The figures are those of the reading that is explained best. The other's features follow.
    terms.hold([*(t.shape for t in targets), *(shape for found in searches for shape in found)])
    best = int(np.argmin([terms.fit(s, t).sse for s, t in zip(searches, targets, strict=True)]))
    entered = searches.pop(best)
    entered += [
        s for found in searches for s in found if set(s.features) - set(features_of(entered))
    ]
    steps = _enter(rows, terms, entered, targets[best])

    for feature, found in alone.items():
        row = rows[feature]
        row["r2_alone"] = None if np.isnan(found.adj_r2) else found.adj_r2
        own = [shape for shape in entered if feature in shape.features]
        is_forced = feature in keep and len(own) == 1 and not found.has_signal
        if own and not is_forced:
            partners = [rows[f]["feature"] for f in features_of(own) if f != feature]
            kind = _kind(own, is_weak_alone=4 * found.adj_r2 < row["r2_gain"])
            row |= {"verdict": "useful", "shape": kind, "interacts_with": partners}
        elif found.has_signal:
            row |= {
                "verdict": "too good" if feature in leaks else "redundant",
                "shape": found.shape.kind,
            }
        else:
            row["verdict"] = "no signal"
    others = {f: a for f, a in alone.items() if f not in leaks and f not in features_of(entered)}
    stand_ins = [*entered, *(alone[feature].shape for feature in leaks)]
    _name_duplicates(
        rows, selections[best], others, [alone[f].shape for f in features_of(stand_ins)] + stand_ins
    )
    return [*([feature] for feature in leaks), *steps]


def _enter(rows: list[Row], terms: Terms, entered: list[Shape], target: Target) -> list[list[int]]:
    """Give each feature what it adds to those before it, in all its shapes. A pair shares that."""
    steps: list[list[int]] = []
    step_of: dict[int, int] = {}
    for shape in entered:
        if new := [feature for feature in shape.features if feature not in step_of]:
            step_of |= dict.fromkeys(new, len(steps))
            steps.append(new)
    if not steps:
        return steps
    shapes = sorted(entered, key=lambda shape: max(step_of[f] for f in shape.features))
    owner = np.array([max(step_of[f] for f in s.features) for s in shapes for _ in s.terms])
    design, total = terms.candidates(shapes, target).design, 0.0
    [gains] = sequential_gains(design, owner, np.arange(len(steps))[None])[1]
    for step, gain in zip(steps, np.nan_to_num(gains, posinf=0, neginf=0), strict=True):
        for feature in step:
            total += gain / len(step)
            rows[feature] |= {"r2_gain": gain / len(step), "adj_r2": min(total, 1.0)}
    return steps


def _kind(shapes: Sequence[Shape], *, is_weak_alone: bool) -> str:
    """How a feature relates to the target: by the finest of the shapes in which it entered."""
    kinds = [shape.kind for shape in shapes]
    if "interaction" in kinds and (is_weak_alone or kinds[0] == "interaction"):
        return "interaction"
    return min(kinds, key=["levels", "curve", "line", "gaps", "interaction"].index)


def _name_duplicates(
    rows: list[Row], selection: Selection, others: dict[int, Alone], stand_ins: list[Shape]
) -> None:
    """Find the kept feature that best explains what each other one predicts alone."""
    terms, target = selection.terms, selection.target
    stand_ins = [shape for shape in dict.fromkeys(stand_ins) if len(shape.features) == 1]
    shapes = [found.shape for found in others.values()] if stand_ins else []
    for batch in terms.batches(shapes, [target.shape, *stand_ins]):
        actual, predictions = terms.fit([], target).residuals, []
        for shape in batch:
            fitted = actual - terms.fit([shape], target).residuals
            predictions.append(fitted[np.vecdot(fitted, fitted).argmax()])
        predicted = Target(terms.as_shape(np.array(predictions)), np.ones(len(batch)))
        terms.hold([target.shape, *stand_ins, predicted.shape])
        r2, df, *_ = (part[0] for part in terms.growing(stand_ins, predicted).forecast())
        r2 = adjusted_r_squared(r2, terms.n - 1, np.maximum(terms.n - 1 - df[:, None], 1))
        for shape, column in zip(batch, r2.T, strict=True):
            row, nearest = rows[shape.features[0]], stand_ins[column.argmax()].features[0]
            is_copy = column.max() >= COPY and rows[nearest]["verdict"] != "no signal"
            if row["verdict"] == "redundant" or is_copy:
                row |= {"verdict": "redundant", "duplicate_of": rows[nearest]["feature"]}
                row.setdefault("shape", rows[nearest].get("shape"))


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
