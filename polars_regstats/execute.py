"""A job and a statistic become a result: at once for a DataFrame, and else as a plan.

    the user's query -> select the inputs -> reduce -> solve -> formulas

*Reduce* and *solve* are native expressions where those are about as fast, and else the two Python
steps of `scan.node`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import polars as pl

from polars_regstats.native import fit as native_fit
from polars_regstats.native import pairs as native_pairs
from polars_regstats.native.choice import runs_natively
from polars_regstats.native.second_read import mended
from polars_regstats.request.job import Job
from polars_regstats.scan import node
from polars_regstats.scan.reading import Source
from polars_regstats.stats import correlation, fit
from polars_regstats.stats.report import Statistic

Result = pl.DataFrame | pl.LazyFrame


def run(job: Job, statistic: Statistic[Source]) -> Result:
    """Answer by matrix products, with the job's own kind of frame."""
    statistic.names(job)  # refuses a clash before any row is read
    if isinstance(job.frame, pl.DataFrame):
        return statistic.close(job, statistic.solution(*statistic.read(job).now()))
    plan = node.scanned(partial(statistic.read, job), statistic.solution, statistic.schema(job))
    return statistic.close(job, plan)


def score(job: Job, name: str) -> Result:
    """`r2` or `adj_r2`."""
    return _by_either_kernel(job, fit.score(job, name), native_fit.fit_frame, is_fit=True)


def pearson(job: Job, label: str) -> Result:
    """The matrix of Pearson's r."""
    return _by_either_kernel(job, correlation.r_matrix(job, "pearson", label), native_pairs.matrix)


def covariance(job: Job, label: str, ddof: int) -> Result:
    """The matrix of covariances."""
    native = partial(native_pairs.matrix, ddof=ddof)
    return _by_either_kernel(job, correlation.covariance(job, label, ddof), native)


def _by_either_kernel(
    job: Job,
    statistic: Statistic[Source],
    native: Callable[[Job], pl.LazyFrame],
    *,
    is_fit: bool = False,
) -> Result:
    if not runs_natively(job, fit=is_fit):
        return run(job, statistic)
    plan, schema = native(job), statistic.schema(job)
    if job.kernel == "auto":
        plan = node.by_group(plan, partial(mended, job, statistic), schema, job.key_names)
    result = statistic.close(job, plan.select(list(schema)))
    return result.collect() if isinstance(job.frame, pl.DataFrame) else result
