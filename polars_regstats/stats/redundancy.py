"""How far the other features determine each one, and dropping those that are redundant.

A *number* is a numeric feature, as against one with levels. A *reduction* is one summary that a
pass makes of the rows, and its result is (the groups' keys, their state). Sums of pairs are
(groups, numbers, numbers), so their diagonal describes each number alone.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_regstats.errors import DataError, hinted
from polars_regstats.numeric.arrays import Array
from polars_regstats.numeric.tolerances import TIE
from polars_regstats.request.job import Job
from polars_regstats.request.options import check_above, check_share
from polars_regstats.scan import fits
from polars_regstats.scan.fits import model
from polars_regstats.scan.pairs import pair_reductions
from polars_regstats.scan.passes import Results, StreamingPass
from polars_regstats.solve.dependence import Dependence, drop_inflated, inflation
from polars_regstats.solve.model import Model
from polars_regstats.state.pair_sums import Pairs
from polars_regstats.stats.report import BOOLEAN, COUNT, FLOAT, TEXT, Statistic, tidy
from polars_regstats.stats.screen import screen
from polars_regstats.stats.univariate import LevelsPass, UnivariateFits, univariate_fits


def vif() -> Statistic[Model]:
    """Fox and Monette's GVIF, which for a single term is 1/(1 - R²)."""

    def solve(model: Model) -> pl.DataFrame:
        dependence = Dependence.of(model.design)
        usable = model.usable[:, None]
        varies = model.per_feature(model.design.offered()) > 0
        columns = {
            "feature": model.labels,
            "vif": np.where(varies & usable, inflation(model, dependence), np.nan),
            "df": model.per_feature(model.listed),
            "aliased": np.where(usable, model.per_feature(dependence.fit.kept) == 0, np.nan),
        }
        return tidy(varies.shape, columns)

    solved = {"feature": TEXT, "vif": FLOAT, "df": COUNT, "aliased": BOOLEAN}
    return Statistic(fits.model, solve, solved)


class Redundancy(NamedTuple):
    """What `prune` reads."""

    groups: int
    numbers: Pairs
    univariate: UnivariateFits | None
    model: Model | None


def redundancy(job: Job, *, joint: bool) -> StreamingPass[Redundancy]:
    """The pairs of the numbers; with a target, each feature alone; if `joint`, their model."""
    features = replace(job, targets=())
    numbers = [column for column in job.columns if not column.has_levels]
    tiles, among = pair_reductions(features, numbers) if numbers else ([], [])
    univariate = univariate_fits(job) if job.targets else None
    listwise = replace(features, nulls="listwise" if job.nulls == "pairwise" else job.nulls)
    # With nothing else to read, the model is still needed, to find the groups.
    together = model(listwise) if joint or not (univariate or among) else None
    # One pass makes all the reductions: those `before` the pairs, the pairs, and one `after`.
    before, after = (list(part.reductions) if part else [] for part in (univariate, together))

    def combine(results: Results) -> tuple[pl.DataFrame, Redundancy]:
        keys, _ = results[0]
        screened = None
        if univariate:
            keys, screened = univariate.combine(results[: len(before)])
        sums = [state for _, state in results[len(before) :][: len(among)]]
        fitted = None
        if together:
            _, factor = results[-1]
            together.review(factor)
            _, fitted = together.combine(results[-1:])
        groups = keys.height if keys.width else 1  # without keys, all the rows are one group
        return keys, Redundancy(groups, Pairs(tiles, sums, symmetric=True), screened, fitted)

    inputs = replace(univariate.job, nulls=job.nulls) if univariate else job
    return LevelsPass(inputs, [*before, *among, *after], combine)


def prune(job: Job, max_abs_r: float, max_vif: float | None) -> Statistic[Redundancy]:
    """A row for each feature, in the order that they were judged."""
    check_share("max_abs_r", max_abs_r, ends=True)
    if max_vif is not None:
        check_above("max_vif", max_vif, 1)
    labels = pl.Series([column.label for column in job.columns], dtype=TEXT)
    numbers = np.flatnonzero([not column.has_levels for column in job.columns])

    def solve(source: Redundancy) -> pl.DataFrame:
        shape = source.groups, len(labels)
        # Each group's features, in the order of judging: as given or, with a target, best first.
        order = np.broadcast_to(np.arange(len(labels)), shape)
        if source.univariate:
            # On a few rows, chance alone would put a feature first, and others would go for it.
            is_sparse = (2 * pl.col("n") < pl.col("n").max().over("group")).fill_null(True)
            ranked = (
                screen(job)
                .solve(source.univariate)
                .sort("group", is_sparse, maintain_order=True)["feature"]
            )
            order = ranked.cast(pl.Enum(labels)).to_physical().to_numpy().reshape(shape).astype(int)
        # By (group, feature): whether it stays, the feature that it duplicates, and their r.
        kept, twin, r = np.ones(shape, bool), np.full(shape, np.nan), np.full(shape, np.nan)
        if len(numbers):
            _require_finite(job, numbers, source)
            matrix = source.numbers.pearson(job.min_samples).r
            varies = source.numbers.read(lambda sums: sums.x_norm != 0).diagonal(axis1=1, axis2=2)
            turn = np.argsort(order, axis=1)  # when each feature is judged
            among = np.argsort(turn[:, numbers], axis=1)  # the order of the numbers alone
            kept[:, numbers], nearest, r[:, numbers] = _drop_correlated(
                matrix, varies, among, max_abs_r
            )
            twin[:, numbers] = numbers[nearest]
        if source.model is not None and max_vif is not None:
            kept = drop_inflated(source.model, kept, order, max_vif)
            # A group that cannot be fitted has no VIF, so what is left there is undecided.
            kept = np.where(kept & ~source.model.usable[:, None], np.nan, kept)
        columns = {"kept": kept, "twin": np.where(np.isnan(r), np.nan, twin), "r": r}
        in_order = {name: np.take_along_axis(values, order, 1) for name, values in columns.items()}
        frame = tidy(shape, in_order | {"feature": labels.gather(order.ravel())})
        return frame.with_columns(duplicate_of=labels.gather(frame["twin"].cast(pl.UInt32)))

    solved = {"feature": TEXT, "kept": BOOLEAN, "duplicate_of": TEXT, "r": FLOAT}
    return Statistic(partial(redundancy, joint=max_vif is not None), solve, solved)


def _require_finite(job: Job, numbers: Array, source: Redundancy) -> None:
    """A column with ±inf has no r, so neither keeping it nor dropping it would be a finding."""
    by_group = source.numbers.read(lambda sums: sums.finite).diagonal(axis1=1, axis2=2)
    is_finite = by_group.all(axis=0)
    infinite = [job.columns[number] for number in numbers[~is_finite]]
    if source.univariate and not source.univariate.numbers.read(lambda sums: sums.finite).all():
        infinite = infinite or list(job.targets)  # if no feature is to blame, the target is
    if infinite:
        named = ", ".join(repr(column.label) for column in infinite)
        if job.weights and not is_finite.any():  # one infinite weight spoils every column
            named += f" or the weights {job.weights.label!r}"
        problem = f"infinite values in {named} leave no correlation to prune by"
        as_gaps = f"{infinite[0].code}.replace([float('inf'), float('-inf')], None)"
        raise DataError(hinted(problem, f"make them gaps, as by `{as_gaps}`"))


def _drop_correlated(
    matrix: Array, varies: Array, order: Array, most: float
) -> tuple[Array, Array, Array]:
    """Which numbers are kept; and for each duplicate, the nearest kept before it and their r.

    Taken in `order`, a number is a duplicate if its |r| with one already kept is above `most`.
    `matrix` holds r, as (groups, numbers, numbers); the other arrays are (groups, numbers).
    """
    groups, kept = np.arange(len(matrix)), np.zeros(varies.shape, bool)
    nearest, r = np.zeros(varies.shape, int), np.full(varies.shape, np.nan)
    for place, number in enumerate(order.T):
        earlier = order[:, : place + 1]  # and itself, not yet kept, so that there is always one
        with_earlier = matrix[groups[:, None], number[:, None], earlier]
        # |r| with each earlier number, or 0 if that was dropped. Of near ties, the first is `top`.
        strength = np.nan_to_num(np.abs(with_earlier)) * kept[groups[:, None], earlier]
        top = (strength >= strength.max(axis=1, keepdims=True) - TIE).argmax(axis=1)
        is_duplicate = strength[groups, top] > most + TIE
        kept[groups, number] = varies[groups, number] & ~is_duplicate
        nearest[groups, number] = earlier[groups, top]
        r[groups, number] = np.where(is_duplicate, with_earlier[groups, top], np.nan)
    return kept, nearest, r
