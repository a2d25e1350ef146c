"""A job and a statistic become a result: at once for a DataFrame, and else as a plan.

    the user's query -> select the inputs -> reduce -> solve -> formulas

*Reduce* and *solve* are native expressions where those are about as fast, and else the two Python
steps of `scan.node`.
"""

from __future__ import annotations

from functools import partial

import polars as pl

from polars_regstats.native.choice import runs_natively
from polars_regstats.request.job import Job
from polars_regstats.scan import node
from polars_regstats.scan.reading import Source
from polars_regstats.second_read import mended
from polars_regstats.stats.report import Statistic


def run(job: Job, statistic: Statistic[Source]) -> pl.DataFrame | pl.LazyFrame:
    """Answer with the job's own kind of frame."""
    statistic.names(job)  # refuses a clash before any row is read
    is_eager = isinstance(job.frame, pl.DataFrame)
    if statistic.native and runs_natively(job, fit="sse" in statistic.solved):
        (aggregates, solve), schema = statistic.native(job), statistic.schema(job)

        def finish(groups: pl.DataFrame) -> pl.DataFrame:
            return mended(job, statistic, solve(groups.lazy()).collect(engine="in-memory"))

        if job.kernel == "auto":
            plan = node.by_group(aggregates, finish, schema, job.key_names)
        else:
            plan = solve(aggregates)
        result = statistic.close(job, plan.select(list(schema)))
        return result.collect() if is_eager else result
    if is_eager:
        return statistic.close(job, statistic.answer(statistic.read(job).own_rows()))
    plan = node.scanned(partial(statistic.read, job), statistic.answer, statistic.schema(job))
    return statistic.close(job, plan)
