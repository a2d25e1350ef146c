"""The rows to draw: a seeded sample, and the extremes, which are what people look for."""

from __future__ import annotations

import polars as pl

from polars_regstats.native.rows import as_number
from polars_regstats.plot.common import caption
from polars_regstats.request.columns import Column
from polars_regstats.request.job import Job
from polars_regstats.request.options import check_count

_EXTREMES = 10  # at each end of each axis


class Points:
    """A job's target as `y` and its columns as `x0`, `x1`, ..., read in flat memory."""

    def __init__(self, job: Job, size: int, seed: int) -> None:
        check_count("max_points", size, 1)
        check_count("seed", seed, 0)
        self._job, self._size = job, size
        values = {f"x{i}": _drawn(column) for i, column in enumerate(job.columns)}
        values |= {name: key.expr for name, key in zip(job.key_names, job.keys, strict=True)}
        weight = _drawn(job.weights) if job.weights else pl.lit(1)
        rows = job.frame.lazy().select(**values, y=_drawn(job.targets[0]), weight=weight)
        rows = rows.with_row_index("row").with_columns(luck=pl.col("row").hash(seed))
        rows = rows.filter(pl.col("y").is_not_null(), pl.col("weight") > 0)
        # Whatever is drawn from all the rows would also be drawn from its own batch.
        found = rows.map_batches(self._candidates, streamable=True).collect(engine="streaming")
        found = self._candidates(found).sort("row")
        keys = found.select(job.key_names).rows() if job.keys else [()] * found.height
        self.rows = found.with_columns(
            group=pl.Series([caption(job, key) for key in keys], dtype=pl.String)
        )

    def points(self, position: int) -> pl.DataFrame:
        """The rows to draw for one column, as `x`; an `extreme` one is not of the sample."""
        rows = self._among(self.rows, [position])
        return rows.select("group", "y", x=f"x{position}", extreme=self.is_extreme)

    @property
    def is_extreme(self) -> pl.Expr:
        """Among rows that are all drawn, those that luck did not pick."""
        return pl.col("luck").rank("ordinal") > self._size

    def _candidates(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self._among(rows, list(range(len(self._job.columns))))

    def _among(self, rows: pl.DataFrame, positions: list[int]) -> pl.DataFrame:
        picks = []
        for position in positions:
            x, y, luck = f"x{position}", "y", "luck"
            complete = rows.select("row", x, y, luck).drop_nulls(x)
            picks.append(complete.bottom_k(self._size, by=luck)["row"])
            for axis in (name for name in (x, y) if rows.schema[name] != pl.String):
                for end in (complete.top_k, complete.bottom_k):
                    picks.append(end(_EXTREMES, by=[axis, luck])["row"])
        return rows.filter(pl.col("row").is_in(pl.concat(picks).implode()))


def shown(drawn: int, rows: int) -> str:
    """Say how many of the rows are drawn."""
    return (
        f"all {rows:,} rows" if drawn >= rows else f"{drawn:,} of {rows:,} rows; ▲ added extremes"
    )


def _drawn(column: Column) -> pl.Expr:
    if column.has_levels:
        return column.expr.cast(pl.String)
    value = as_number(column).cast(pl.Float64)
    return pl.when(value.is_finite()).then(value)
