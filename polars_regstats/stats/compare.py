"""Several models on their common rows, each tested against the one before."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import polars as pl

from polars_regstats.formulas import Formulas, f_statistic
from polars_regstats.request.job import Job
from polars_regstats.scan import readings
from polars_regstats.solve.model import Model
from polars_regstats.stats import tails
from polars_regstats.stats.report import COUNT, FIT_FRAME, FLOAT, TEXT, Statistic, as_solved, tidy


def compare(job: Job, models: Mapping[str, list[str]]) -> Statistic[Model]:
    """A model *contains* another if adding that one's features would not raise its rank."""
    labels = [column.label for column in job.columns]
    members = np.array([np.isin(labels, features) for features in models.values()])

    def solve(model: Model) -> pl.DataFrame:
        masks = members[:, model.owner]
        fits = [model.fit_frame(model.design.fit(mask)) for mask in masks]
        columns = {
            name: np.column_stack([fit[name] for fit in fits]) for name in solved if name in fits[0]
        }
        rank, sse = columns["rank"], columns["sse"]
        joint = rank.copy()  # the rank of each model together with the one before it
        for place, (before, mask) in enumerate(pairwise(masks), 1):
            if (before & ~mask).any():
                joint[:, place] = model.design.fit(before | mask).rank
        added = np.diff(rank, prepend=rank[:, :1]) * (joint == rank)
        gain = -np.diff(sse, prepend=sse[:, :1])
        return tidy(
            rank.shape, columns | {"model": list(models), "added": added, "gain": gain.clip(0)}
        )

    of, added = Formulas(True, job.min_samples), pl.col("added")
    f = f_statistic(pl.col("gain"), added, pl.col("sse"), of.df_resid)
    f = pl.when(added > 0, of.testable).then(f)
    solved = FIT_FRAME | {"log_weight": FLOAT, "model": TEXT, "added": COUNT, "gain": FLOAT}
    formulas = as_solved("model", "n") | of.named("df_model", "r2", "adj_r2", "aic", "bic")
    formulas |= {"f": f, "p_value": tails.f_upper(f, added, of.df_resid)}
    return Statistic(readings.model, solve, solved, formulas)
