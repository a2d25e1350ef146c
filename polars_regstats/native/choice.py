"""Which kernel runs a job."""

from __future__ import annotations

import re

import polars as pl

from polars_regstats.request.job import Job

# The most columns at which native aggregates took at most 1.25 times as long as matrix products.
# An unweighted lazy fit may have more, where decoding or grouping takes most of its time.
_NARROW, _NARROW_FIT, _NARROW_FIT_BY_GROUP = 5, 8, 11
_MANY_ROWS = 500_000

# After these a second read may be costly, or give other rows, or other last digits of a key.
_UNREPEATABLE = re.compile(
    r"PYTHON|JOIN|UNIQUE|AGGREGATE|SORT|python_udf|\.(over|sample|shuffle|mean|sum|std|var)\b"
)


def runs_natively(job: Job, *, fit: bool) -> bool:
    """Whether to reduce the rows by expressions, which `auto` does for a narrow job."""
    if job.kernel != "auto":
        return job.kernel == "expr"
    plain_fit, width = fit and not job.weights, len(job.variables)
    if width > _NARROW_FIT_BY_GROUP or job.nulls == "level" or not job.columns:
        return False
    if any(column.has_levels or column.is_binary for column in job.variables):
        return False
    query = "".join(str(key.expr) for key in job.keys) + job.query
    # A DataFrame has nothing to decode, so matrix products win at all but a large fit by group.
    frame = job.frame
    if isinstance(frame, pl.DataFrame) and not (
        plain_fit and job.keys and len(frame) >= _MANY_ROWS
    ):
        return False
    on_files, most = " SCAN [" in query, _NARROW
    if plain_fit and isinstance(frame, pl.LazyFrame) and (on_files or job.keys):
        most = _NARROW_FIT_BY_GROUP if on_files and job.keys else _NARROW_FIT
    return width <= most and not _UNREPEATABLE.search(query)
