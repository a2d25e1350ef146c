"""Which kernel runs a job."""

from __future__ import annotations

import polars as pl

from polars_regstats.request.job import Job
from polars_regstats.request.options import Kernel, check_choice

_NARROW = 6
_MANY_ROWS = 500_000


def runs_natively(job: Job, kernel: Kernel, *, fit: bool) -> bool:
    """Whether to build the plan from expressions, which by default takes a narrow job.

    A narrow lazy query spends its time on decoding, and a native plan stays open to Polars'
    optimiser. On a DataFrame, matrix products are the faster for all but a large, unweighted
    `fit` by group (docs/performance.md).
    """
    check_choice("kernel", kernel, Kernel)
    if kernel != "auto":
        return kernel == "expr"
    if len(job.variables) > _NARROW or any(column.has_levels for column in job.columns):
        return False
    if isinstance(job.frame, pl.LazyFrame):
        # A Python source may give its rows only once, and a native plan may need them twice.
        return "PYTHON SCAN" not in job.frame.explain(optimized=False)
    return fit and bool(job.keys) and not job.weights and job.frame.height >= _MANY_ROWS
