"""A good model of each size, and the one that a criterion chooses."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.formulas import Formulas
from polars_regstats.progress import progress_bar
from polars_regstats.request import limits
from polars_regstats.request.job import Job
from polars_regstats.request.options import Criterion, Method, check_choice, check_count
from polars_regstats.scan import fits
from polars_regstats.search.criterion import Penalty
from polars_regstats.search.exhaustive import exhaustive
from polars_regstats.search.path import Choice, HeldOut, Paths, Search, choose
from polars_regstats.search.stepwise import Forward, backward
from polars_regstats.solve.folds import Folds
from polars_regstats.solve.model import Model
from polars_regstats.stats.report import (
    BOOLEAN,
    COUNT,
    FIT_FRAME,
    FLOAT,
    NAMES,
    Statistic,
    as_solved,
    name_lists,
    tidy,
)


def subsets(
    job: Job, method: Method, criterion: Criterion, max_features: int | None, kept: Collection[str]
) -> Statistic[Any]:
    """One row for each size, from that of the `kept` features."""
    check_choice("method", method, Method)
    check_choice("criterion", criterion, Criterion)
    keep = np.array([column.label in kept for column in job.with_features().columns])
    most = _most_to_add(job, method, max_features, len(kept))
    start = _starter(method)
    # A costly search that adds features may stop early, unless the user has set its length.
    is_costly = criterion == "cv" or len(keep) > limits.SEARCH_FEATURES.most
    stops = is_costly and max_features is None and method in ("forward", "lasso")

    def solve(source: Model | Folds) -> pl.DataFrame:
        with progress_bar("step") as bar:

            def search(model: Model) -> Search:
                return Search(model, Penalty.of(model, criterion, keep), keep, bar.update)

            if isinstance(source, Folds):
                whole = search(source.whole)
                held_out = HeldOut(source, start(search(source.training)))
            else:
                whole = search(source)
                held_out = None
            choice = choose(whole, start(whole), most, held_out, stops=stops)
            return _rows(whole.model, choice)

    solved = FIT_FRAME | {"log_weight": FLOAT, "df_target": COUNT}
    solved |= {"size": COUNT, "features": NAMES, "added": NAMES, "chosen": BOOLEAN}
    of = Formulas(job.intercept, job.min_samples, df_target=pl.col("df_target"))
    formulas = as_solved("size", "features", "added", "n") | of.named("r2", "adj_r2", "aic", "bic")
    if criterion != "cv":
        return Statistic(fits.model, solve, solved, formulas | as_solved("chosen"))
    solved["cv_r2"] = FLOAT
    return Statistic(fits.folds, solve, solved, formulas | as_solved("cv_r2", "chosen"))


def _most_to_add(job: Job, method: Method, max_features: int | None, kept: int) -> int:
    """How many features the search may add to the `kept` ones, once its limits are checked."""
    limit = {"backward": limits.SEARCH_FEATURES, "exhaustive": limits.EXHAUSTIVE_FEATURES}
    limit.get(method, limits.TERMS).check(len(job.columns))
    check_max_features(max_features, kept)
    largest_size = len(job.columns)
    if max_features is not None:
        largest_size = min(largest_size, int(max_features))
    return largest_size - kept


def check_max_features(max_features: int | None, kept: int) -> None:
    """Require room for the features that are kept in any case."""
    if max_features is not None:
        check_count("max_features", max_features, 0)
        if max_features < kept:
            problem = f"`keep` has {kept} features, but max_features={max_features}"
            raise ValueError(hinted(problem, "count the kept features in `max_features`"))


def _starter(method: Method) -> Callable[[Search], Paths]:
    """The function that starts a search by this `method`."""
    if method == "lasso":
        from polars_regstats.search.lasso import Lasso

        return lambda search: Lasso(search).path
    if method == "forward":
        return lambda search: Forward(search).path
    return lambda search: partial(backward if method == "backward" else exhaustive, search)


def _rows(model: Model, choice: Choice) -> pl.DataFrame:
    """A row for each group and each reported size, with its fit and the names of its features."""
    path = choice.path
    by_group = model.totals() | {"df_target": model.df_target}
    sse = path.sse.T  # (groups, sizes)
    masks = path.masks.swapaxes(0, 1)  # (groups, sizes, features)
    columns = {name: values[:, None] for name, values in by_group.items()} | {
        "rank": path.rank.T,
        "ssr": 1 - sse,
        "sse": sse,
        "size": masks.sum(axis=2),
        "chosen": choice.chosen,
        "cv_r2": np.nan if choice.cv_r2 is None else choice.cv_r2,
    }
    rows = tidy(sse.shape, columns).filter(choice.reported.ravel())
    # The features that each size has, and the size before it lacks.
    added = masks.copy()
    added[:, 1:] &= ~masks[:, :-1]
    return rows.with_columns(
        features=name_lists(model.labels, masks[choice.reported]),
        added=name_lists(model.labels, added[choice.reported]),
    )
