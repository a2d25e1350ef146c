"""Which kernel runs a job."""

from __future__ import annotations

import polars as pl

from polars_regstats.job import Job
from polars_regstats.options import Kernel, check_choice

_NARROW = 6


def runs_natively(job: Job, kernel: Kernel) -> bool:
    """Whether to build the plan from expressions: by default, for a narrow lazy query.

    Such a query spends its time on decoding, and a native plan stays open to Polars' optimiser.
    Wider, or on a DataFrame, matrix products are the faster (docs/performance.md).
    """
    check_choice("kernel", kernel, Kernel)
    if kernel != "auto":
        return kernel == "expr"
    lazy = isinstance(job.frame, pl.LazyFrame)
    numbers = not any(column.has_levels for column in job.columns)
    return lazy and numbers and len(job.variables) <= _NARROW
