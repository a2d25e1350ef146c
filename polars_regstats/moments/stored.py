"""The state behind `Moments`, which stands in for its rows; and the arguments that select those."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.fit import Fit
from polars_regstats.numeric import anchor
from polars_regstats.request.columns import Column, listed, require_row_wise
from polars_regstats.request.job import Job
from polars_regstats.request.options import IntoColumn, IntoColumns, RowNulls
from polars_regstats.request.request import Request
from polars_regstats.scan import fits
from polars_regstats.scan.passes import Pass, Source, StreamingPass
from polars_regstats.scan.row_loss import RowLoss
from polars_regstats.scan.workers import ignoring_float_errors
from polars_regstats.state.factor import Factor
from polars_regstats.stats.report import Statistic


@dataclass(frozen=True)
class Stored:
    """A square factor with complete anchors, its sorted groups, and what its columns are called."""

    columns: tuple[Column, ...]
    keys: tuple[Column, ...]
    weights: str | None
    groups: pl.DataFrame
    factor: Factor

    @classmethod
    def of(
        cls, job: Job, frames: Iterable[pl.DataFrame] | None = None, tally: RowLoss | None = None
    ) -> Stored:
        """Read the job's frame, or `frames` in its place."""
        for key in job.keys:
            if key.label in {column.label for column in job.columns}:
                problem = f"{key.label!r} is both a column and a key"
                raise pl.exceptions.DuplicateError(hinted(problem, "`.alias()` one of them"))
        reading = fits.factor(job, tally)
        groups, factor = reading.now() if frames is None else reading.of(frames)
        anchors = anchor.complete(factor.anchor, (column.dtype for column in job.columns))
        columns, keys = (
            tuple(Column(c.label, c.dtype) for c in role) for role in (job.columns, job.keys)
        )
        weights = job.weights.label if job.weights else None
        square = replace(factor, anchor=anchors).widened(factor.width, factor.width)
        return cls(columns, keys, weights, groups, square)

    def request(self, min_samples: int) -> Request:
        """Resolve arguments as a frame would that had these columns and no rows."""
        # A stored time was asked for, so it is among the default columns like any other number.
        schema = {c.label: c.dtype if c.is_number else pl.Int64() for c in self.columns}
        frame = pl.DataFrame(schema=schema | {key.label: key.dtype for key in self.keys})
        return Request(frame, [key.label for key in self.keys], None, "raise", min_samples)

    def answer(self, job: Job, statistic: Statistic[Source]) -> pl.DataFrame:
        """Compute a statistic."""
        return statistic.close(job, statistic.solution(*self._read(statistic.new_pass(job))))

    def fit(self, job: Job) -> Fit:
        """A model for rows that have the stored columns, in their own types."""
        found, stored = self._read(fits.model(job)), {c.label: c for c in self.columns}
        columns, targets = (
            tuple(stored[c.label] for c in role) for role in (job.columns, job.targets)
        )
        weights = None if self.weights is None else Column(self.weights, pl.Float64())
        job = replace(job, columns=columns, targets=targets, weights=weights, nulls="listwise")
        return Fit(replace(job, on_row_loss="warn"), *found)

    @ignoring_float_errors
    def _read(self, reading: Pass[Source]) -> tuple[pl.DataFrame, Source]:
        """Take each of its reductions from the factor, in place of the rows."""
        assert isinstance(reading, StreamingPass)
        results = [(self.groups, r.of_factor(self._select(r.columns))) for r in reading.reductions]
        return reading.combine(results)

    def _select(self, columns: Sequence[Column]) -> Factor:
        positions = []
        for column in columns:
            if not isinstance(column.source, int) or column.source >= len(self.columns):
                problem = (
                    f"{column.label!r} is not one of the stored columns, which are all there is"
                )
                raise ValueError(hinted(problem, "pass it to `moments` when reading the rows"))
            positions.append(column.source)
        return self.factor.select(positions)


class Selection:
    """Columns, keys and weights, to be resolved against each part."""

    def __init__(
        self,
        columns: IntoColumns | None,
        group_by: IntoColumns | None,
        weights: IntoColumn | None,
        nulls: RowNulls | None,
    ) -> None:
        self._columns = None if columns is None else listed("columns", columns)
        self._keys = None if group_by is None else listed("group_by", group_by)
        self._weights, self._nulls = weights, nulls

    def job(self, frame: pl.DataFrame | pl.LazyFrame) -> Job:
        """Resolve them, refusing an expression whose values depend on where the parts are cut."""
        request = Request(frame, self._keys, self._weights, self._nulls)
        job = request.joint(self._columns)
        hint = "compute it in a Polars frame, and call `frame.regstats.moments()`"
        require_row_wise(job.inputs, frame.collect_schema(), hint)
        return job

    def judged(self, first_rows: pl.DataFrame) -> Job:
        """Resolve them for a source that begins with these rows, and check its text now."""
        job = self.job(first_rows.lazy())
        if job.defaulted:
            job.frame.lazy().head(1).collect()
        return job
