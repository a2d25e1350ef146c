"""Join a pass to a statistic: at once for a DataFrame, at `collect()` for a LazyFrame."""

from __future__ import annotations

from collections.abc import Callable

import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.request.job import Job
from polars_regstats.request.options import Correlation, check_choice
from polars_regstats.scan import readings as blas
from polars_regstats.scan.ranks import Ranked
from polars_regstats.scan.workers import quietly
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.model import Model, Spec
from polars_regstats.solve.pairs import Correlations
from polars_regstats.state.factor import Factor
from polars_regstats.stats.report import Source, Statistic

Read = Callable[[Job], tuple[pl.DataFrame, Source]]
Result = pl.DataFrame | pl.LazyFrame

read_pairs = blas.pairs
read_alone = blas.alone


def run(job: Job, read: Read[Source], statistic: Statistic[Source]) -> Result:
    """Answer with the job's own kind of frame."""
    schema = statistic.schema(job)
    if isinstance(job.frame, pl.DataFrame):
        return answer(job, read, statistic)
    # The scan runs inside one node that is not streamable: `pl.defer`, or a collect within a
    # streamable function, would deadlock under `collect_all`.
    return pl.LazyFrame({"start": [True]}).map_batches(
        lambda _: answer(job, read, statistic), schema=schema
    )


@quietly
def answer(job: Job, read: Read[Source], statistic: Statistic[Source]) -> pl.DataFrame:
    """Read the rows now, and compute the result."""
    return statistic.answer(job, *read(job))


def read_factor(job: Job) -> tuple[pl.DataFrame, Factor]:
    """The factor of each group."""
    keys, factor, _ = blas.factor(job)
    return keys, factor


def read_model(job: Job) -> tuple[pl.DataFrame, Model]:
    """The model of each group."""
    keys, factor, spec = blas.factor(job)
    return keys, Model(spec, factor)


def read_folds(job: Job) -> tuple[pl.DataFrame, tuple[Cells, Spec]]:
    """The factor of each fold of each group."""
    keys, factor, spec = blas.factor(job)
    folds = Cells.of(keys, factor)
    return folds.keys, (folds, spec)


def correlations(job: Job, method: Correlation) -> Read[Correlations]:
    """The pass for one kind of correlation."""
    check_choice("method", method, Correlation)
    if job.weights and method != "pearson":
        raise ValueError(hinted(f"{method} takes no `weights`", "use method='pearson'"))

    def read(job: Job) -> tuple[pl.DataFrame, Correlations]:
        if method == "pearson":
            keys, pairs = blas.pairs(job)
            return keys, pairs.pearson(job.min_samples)
        ranked = Ranked(job)
        return ranked.keys, ranked.spearman() if method == "spearman" else ranked.kendall()

    return read
