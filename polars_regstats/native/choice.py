"""Which kernel runs a job."""

from __future__ import annotations

import re

import polars as pl

from polars_regstats.request.job import Job

# The most columns at which native aggregates take at most 1.25 times as long (docs/large-data.md).
_NARROW, _NARROW_BY_GROUP = 6, 6
_MANY_ROWS = 500_000

# After these a second read may be costly, or give other rows, or other last digits of a key.
_UNREPEATABLE = re.compile(
    r"PYTHON|JOIN|UNIQUE|AGGREGATE|SORT|python_udf|\.(over|sample|shuffle|mean|sum|std|var)\b"
)


def runs_natively(job: Job, *, fit: bool) -> bool:
    """Whether to reduce the rows by expressions, which `auto` does for a narrow job.

    A narrow lazy query spends its time on decoding. A DataFrame has none to do, so matrix products
    are the faster, for all but a large, unweighted `fit` by group.
    """
    if job.kernel != "auto":
        return job.kernel == "expr"
    most = _NARROW_BY_GROUP if fit and job.keys else _NARROW
    if len(job.variables) > most or any(column.has_levels for column in job.columns):
        return False
    if isinstance(job.frame, pl.DataFrame):
        large = job.frame.height >= _MANY_ROWS and len(job.variables) <= _NARROW
        if not (large and fit and job.keys and not job.weights):
            return False
    query = job.given.explain(optimized=False) if isinstance(job.given, pl.LazyFrame) else ""
    return not _UNREPEATABLE.search(query + "".join(str(key.expr) for key in job.keys))
