"""Which kernel runs a job."""

from __future__ import annotations

import polars as pl

from polars_regstats.request.job import Job
from polars_regstats.request.plan import is_repeatable

# The most columns at which native aggregates took at most 1.25 times as long as matrix products.
# An unweighted lazy fit may have more, where decoding or grouping takes most of its time.
_NARROW, _NARROW_FIT, _NARROW_FIT_BY_GROUP = 5, 8, 11
_MANY_ROWS = 500_000


def runs_natively(job: Job, *, fit: bool) -> bool:
    """Whether to reduce the rows by expressions, which `auto` does for a narrow job."""
    if job.kernel != "auto":
        return job.kernel == "expr"
    plain_fit, width = fit and not job.weights, len(job.variables)
    if width > _NARROW_FIT_BY_GROUP or job.nulls == "level" or not job.columns:
        return False
    if any(column.has_levels or column.is_binary for column in job.variables):
        return False
    # A DataFrame has nothing to decode, so matrix products win at all but a large fit by group.
    frame = job.frame
    if isinstance(frame, pl.DataFrame) and not (
        plain_fit and job.keys and len(frame) >= _MANY_ROWS
    ):
        return False
    on_files, most = job.plan.reads_files, _NARROW
    if plain_fit and isinstance(frame, pl.LazyFrame) and (on_files or job.keys):
        most = _NARROW_FIT_BY_GROUP if on_files and job.keys else _NARROW_FIT
    # Groups whose rounding a native plan cannot bound are read again.
    return width <= most and job.plan.is_repeatable and all(is_repeatable(k.expr) for k in job.keys)
