"""A good model of each size, and the one that a criterion chooses."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_regstats.formulas import Formulas
from polars_regstats.request import limits
from polars_regstats.request.job import Job
from polars_regstats.request.options import Criterion, Search, check_choice, check_count
from polars_regstats.scan import readings
from polars_regstats.solve.criterion import Penalty
from polars_regstats.solve.exhaustive import exhaustive
from polars_regstats.solve.model import Model
from polars_regstats.solve.search import backward, fits_by_size, forward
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

_SEARCHES = {"forward": forward, "backward": backward, "exhaustive": exhaustive}


def subsets(
    job: Job, method: Search, criterion: Criterion, max_features: int | None
) -> Statistic[Model]:
    """One row for each size, up to the first that spans all that the features do."""
    check_choice("method", method, Search)
    check_choice("criterion", criterion, Criterion)
    most = len(job.with_features().columns)
    (limits.EXHAUSTIVE_FEATURES if method == "exhaustive" else limits.SEARCH_FEATURES).check(most)
    if max_features is not None:
        check_count("max_features", max_features, 0)
        most = min(most, max_features)

    def solve(model: Model) -> pl.DataFrame:
        penalty = Penalty.of(model, criterion)
        masks = _SEARCHES[method](model, penalty, most)
        sizes = [model.fit_frame(fit) | {"wanted": at} for fit, at in fits_by_size(model, masks)]
        fits = {name: np.column_stack([size[name] for size in sizes]) for name in sizes[0]}
        eligible = fits["wanted"] & model.explainable[:, None]
        members = masks[: len(sizes)].swapaxes(0, 1).reshape(-1, masks.shape[2])
        fits |= {
            "size": np.arange(len(sizes)),
            "chosen": penalty.choose(fits["sse"], fits["rank"], eligible),
        }
        frame = tidy(eligible.shape, fits | {"features": name_lists(model.labels, members)})
        return frame.filter("wanted")

    solved = FIT_FRAME | {"log_weight": FLOAT, "size": COUNT, "features": NAMES, "chosen": BOOLEAN}
    criteria = Formulas(job.intercept, job.min_samples).named("r2", "adj_r2", "aic", "bic")
    formulas = as_solved("size", "features", "n") | criteria | as_solved("chosen")
    return Statistic(readings.model, solve, solved, formulas)
