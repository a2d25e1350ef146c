"""Hand the rows of all an expression's groups to NumPy in one call."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_regstats import limits
from polars_regstats.columns import Column, listed
from polars_regstats.errors import hinted, target_as_feature
from polars_regstats.formulas import Formulas
from polars_regstats.kernels.workers import Workers, quietly
from polars_regstats.options import IntoColumn, IntoColumns
from polars_regstats.state.arrays import Array
from polars_regstats.state.blocks import Runs
from polars_regstats.state.factor import Factor
from polars_regstats.state.model import Spec
from polars_regstats.state.numbers import Numbers
from polars_regstats.state.table import Table


@dataclass(frozen=True)
class Groups:
    """The features and then the target, with the rows of each group together."""

    numbers: Numbers
    runs: Runs
    spec: Spec

    def factor(self) -> Factor:
        """The factor of each group."""
        table: Table[Factor] = Table()
        count, width = len(self.runs.ids), len(self.numbers.columns)
        with Workers() as workers:
            for ids, block in self.runs.blocks(self.numbers, (width + 1) ** 2):
                workers.submit(partial(Factor.of, block), partial(table.absorb, ids, groups=count))
        table.cover(Factor.of, width)
        return table.state(np.arange(count))

    def with_min_samples(self, min_samples: int) -> Spec:
        """The fit, under a rule for its rows."""
        return replace(self.spec, formulas=Formulas(True, min_samples))


def literal(column: IntoColumn) -> pl.Expr:
    """An expression, or the column with exactly this name."""
    return cs.by_name(column).as_expr() if isinstance(column, str) else column


def flattened(features: Iterable[IntoColumns]) -> list[IntoColumn]:
    """The features, whether they were given one by one or in lists."""
    items = [item for feature in features for item in listed("features", feature)]
    if not items:
        raise ValueError(hinted("no feature is given", "pass at least one name or expression"))
    return items


def typed(role: str, expr: pl.Expr, dtype: pl.DataType) -> Column:
    """A single expression whose type is known, which must be a number."""
    column = Column(expr.meta.output_name(), dtype, expr)
    column.require_number(role)
    return column


def for_each_target(
    target: pl.Expr, features: list[IntoColumn], plan: Callable[[Column], pl.Expr], *, fit: bool
) -> pl.Expr:
    """Plan for each target once its type is known; in a `fit`, it cannot be its own feature."""

    def checked(expr: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        y = typed("target", expr, dtype)
        if fit and any(expr.meta.eq(pl.col(f) if isinstance(f, str) else f) for f in features):
            raise ValueError(target_as_feature(y.label))
        return plan(y)

    return target.pipe_with_dtype(checked)


def on_groups(
    target: Column,
    features: list[IntoColumn],
    weights: IntoColumn | None,
    compute: Callable[[Groups], pl.Series],
    *,
    per_row: bool = False,
    single: bool = False,
) -> pl.Expr:
    """Compute a value for each group, or for each row; `single` allows only one feature."""
    taken = target.expr.meta.root_names()
    if weights is not None:
        [weights] = listed("weights", weights)
        taken += [weights] if isinstance(weights, str) else weights.meta.root_names()
    parts = [_without(feature, taken) for feature in features]
    parts += [target.expr, *([] if weights is None else [literal(weights)])]
    packed = pl.struct(pl.struct(part).alias(str(i)) for i, part in enumerate(parts))

    def plan(rows: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        columns = [Column(f.name, f.dtype) for part in dtype.fields for f in part.dtype.fields]  # type: ignore[attr-defined]
        if weights is not None:
            columns.pop().require_number("weights")
        spec = Spec(columns[:-1], target, Formulas(True, 1), {})
        for feature in spec.features:
            feature.require_number("feature")
        limits.TERMS.check(len(spec.features))
        if not spec.features or (single and len(spec.features) > 1):
            wanted = "one column" if single else "at least one column"
            raise ValueError(f"expected {wanted} beside the target, not {len(spec.features)}")
        run = partial(_run, spec, weights is not None, compute, per_row)
        # Each group's rows become one list, so an elementwise call sees many groups at once.
        out = pl.List(pl.Float64) if per_row else pl.Float64
        values = rows.implode().map_batches(run, out, is_elementwise=True)
        return values.explode(empty_as_null=False) if per_row else values

    return packed.pipe_with_dtype(plan).alias(target.label)


def _without(feature: IntoColumn, taken: list[str]) -> pl.Expr:
    if isinstance(feature, str) or feature.meta.is_column():
        return literal(feature)
    if feature.meta.is_column_selection():
        return feature.meta.as_selector() - cs.by_name(taken)
    return feature


@quietly
def _run(
    spec: Spec,
    weighted: bool,
    compute: Callable[[Groups], pl.Series],
    per_row: bool,
    lists: pl.Series,
) -> pl.Series:
    lengths: Array = lists.list.len().fill_null(0).to_numpy().astype(np.int64)
    parts = lists.explode(empty_as_null=False, keep_nulls=False).struct.unnest()
    series = [column for part in parts for column in part.struct.unnest()]
    weights = series.pop() if weighted else None
    groups = Groups(Numbers.of(series, weights), Runs.consecutive(lengths), spec)
    values = compute(groups)
    if not per_row:
        return values
    import pyarrow as pa

    offsets = np.append(groups.runs.starts, lengths.sum())
    return pl.Series(pa.LargeListArray.from_arrays(offsets, values.to_arrow()))
