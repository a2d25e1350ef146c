"""The state behind `Moments`, and its stand-ins for the passes over the rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.numeric.arrays import padded
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job, Request
from polars_regstats.scan import readings as blas
from polars_regstats.scan.numbers import MOST_LIMBS
from polars_regstats.scan.row_loss import RowLoss
from polars_regstats.solve.cells import Cells
from polars_regstats.solve.model import Model
from polars_regstats.solve.pairs import Correlations, Pairs
from polars_regstats.state.factor import Factor
from polars_regstats.state.pair_sums import PairSums


@dataclass(frozen=True)
class Stored:
    """A square factor with every limb, its sorted groups, and what its columns are called."""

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
        groups, factor, _ = blas.factor(job, frames, tally)
        anchor = padded(factor.anchor, *factor.anchor.shape[:2], MOST_LIMBS)
        columns, keys = (
            tuple(Column(c.label, c.dtype) for c in role) for role in (job.columns, job.keys)
        )
        weights = job.weights.label if job.weights else None
        return cls(columns, keys, weights, groups, replace(factor, anchor=anchor))

    def request(self, min_samples: int) -> Request:
        """Resolve arguments as a frame would that had these columns and no rows."""
        # A stored time was asked for, so it is among the default columns like any other number.
        schema = {c.label: c.dtype if c.is_number else pl.Int64() for c in self.columns}
        frame = pl.DataFrame(schema=schema | {key.label: key.dtype for key in self.keys})
        return Request(frame, [key.label for key in self.keys], None, "listwise", min_samples)

    def read_factor(self, job: Job) -> tuple[pl.DataFrame, Factor]:
        """The factor of a job's variables."""
        positions = []
        for column in job.variables:
            if not isinstance(column.source, int) or column.source >= len(self.columns):
                problem = (
                    f"{column.label!r} is not one of the stored columns, which are all there is"
                )
                raise ValueError(hinted(problem, "pass it to `moments` when reading the rows"))
            positions.append(column.source)
        return self.groups, self.factor.select(positions)

    def read_model(self, job: Job) -> tuple[pl.DataFrame, Model]:
        """The model of each group."""
        return self.groups, Model(blas.spec_of(job), self.read_factor(job)[1])

    def read_pairs(self, job: Job) -> tuple[pl.DataFrame, Pairs]:
        """The sums of each pair."""
        return self.groups, Pairs.whole(
            PairSums.of_factor(self.read_factor(job)[1], len(job.targets))
        )

    def read_correlations(self, job: Job) -> tuple[pl.DataFrame, Correlations]:
        """Pearson's r of each pair."""
        return self.groups, self.read_pairs(job)[1].pearson(job.min_samples)

    def read_alone(self, job: Job) -> tuple[pl.DataFrame, tuple[Pairs, Sequence[Cells | None]]]:
        """What `screen` needs; no stored column has levels."""
        return self.groups, (self.read_pairs(job)[1], [])
