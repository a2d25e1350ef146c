"""What one call asks for, resolved and checked before any row is read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import polars as pl

from polars_regstats.errors import hinted
from polars_regstats.request import hints
from polars_regstats.request.columns import (
    Column,
    present,
    with_unique_aliases,
)
from polars_regstats.request.options import (
    Frame,
    IntoColumns,
    Kernel,
    ScreenNulls,
)
from polars_regstats.request.plan import Plan, is_repeatable

NO_PLAN = Plan(pl.DataFrame())
_INDEX = "\0index"
ROW_NUMBER = pl.col(_INDEX).cast(pl.UInt64)  # from 0; for a job `with_row_numbers`


class PanelKeys(NamedTuple):
    """Keys of the rows that make no groups in the result."""

    absorbed: tuple[Column, ...] = ()  # those after the first also lead `columns`, as levels
    clusters: tuple[Column, ...] = ()
    time: Column | None = None  # for HAC errors; it is then the only one of the `clusters`


class InnerKey(NamedTuple):
    """Splits each group further, into *cells*: its folds, or the classes of its target."""

    column: Column
    random_folds: int = 0  # how many, if we deal them


_NO_PANEL = PanelKeys()

# What to do when many rows are lost to gaps. A fit can also suggest making the gaps a level.
OnRowLoss: TypeAlias = Literal["accept", "warn", "suggest levels"]


@dataclass(frozen=True)
class Job:
    """The frame, the role of each column, and the rules for the rows."""

    frame: pl.DataFrame | pl.LazyFrame
    columns: tuple[Column, ...]
    targets: tuple[Column, ...] = ()
    keys: tuple[Column, ...] = ()
    weights: Column | None = None
    panel: PanelKeys = _NO_PANEL
    inner_key: InnerKey | None = None
    row: Column | None = None  # each row's number, where their order matters: a stream has none
    nulls: ScreenNulls = "listwise"
    on_row_loss: OnRowLoss = "accept"
    min_samples: int = 2
    intercept: bool = True
    kernel: Kernel = "auto"
    plan: Plan = NO_PLAN  # of the frame, before any check was added
    defaulted: bool = False  # the columns are the default ones

    @property
    def variables(self) -> tuple[Column, ...]:
        """The columns, then the targets."""
        return self.columns + self.targets

    @cached_property
    def inputs(self) -> tuple[Column, ...]:
        """Every column that is read, in the order that a pass gets them."""
        weights = (self.weights,) if self.weights else ()
        row = (self.row,) if self.row else ()
        panel_keys = self.panel.absorbed + self.panel.clusters
        return self.keys + self.variables + panel_keys + weights + self.inner_keys + row

    @property
    def inner_keys(self) -> tuple[Column, ...]:
        """The column of the inner key, if there is one."""
        return (self.inner_key.column,) if self.inner_key else ()

    @property
    def cell_keys(self) -> tuple[Column, ...]:
        """The keys, then the inner keys."""
        return self.keys + self.inner_keys

    @property
    def across(self) -> tuple[Column, ...]:
        """The columns across the top of a matrix: the targets or, with none, the `columns`."""
        return self.targets or self.columns

    @property
    def is_repeatable(self) -> bool:
        """Whether a second read is cheap, and gives the same values of all the inputs."""
        computed = (c.source for c in self.inputs if isinstance(c.source, pl.Expr))
        return self.plan.is_repeatable and all(map(is_repeatable, computed))

    @property
    def key_names(self) -> list[str]:
        """The positional names that the keys go by until the result is labelled."""
        return [f"k{position}" for position in range(len(self.keys))]

    @cached_property
    def places(self) -> list[int]:
        """Where each input stands in `rows`: in the order of the frame's own columns.

        A Parquet scan whose columns are selected in another order takes twice the memory.
        """
        known = {name: at for at, name in enumerate(self.frame.collect_schema())}

        def position(source: int | pl.Expr | None) -> int:
            if not isinstance(source, pl.Expr):
                return source or 0
            return min((known.get(name, 0) for name in source.meta.root_names()), default=0)

        positions = [position(column.source) for column in self.inputs]
        inputs_in_order = sorted(range(len(positions)), key=positions.__getitem__)
        place_of = {number: place for place, number in enumerate(inputs_in_order)}
        return [place_of[number] for number in range(len(positions))]

    def rows(self) -> pl.LazyFrame:
        """The user's plan, continued with the inputs under positional names."""
        frame, inputs = self._selection(self.frame.lazy())
        return frame.select(self.in_place(inputs))

    def in_place(self, exprs: Iterable[pl.Expr]) -> list[pl.Expr]:
        """An expression for each input, in the order of `places`."""
        return [expr for _, expr in sorted(zip(self.places, exprs, strict=True))]

    def evaluate(self, frame: pl.DataFrame) -> list[pl.Series]:
        """The inputs, from a frame with the job's schema."""
        positions = [column.source for column in self.inputs if isinstance(column.source, int)]
        if len(positions) < len(self.inputs):
            frame, inputs = self._selection(frame)
            return frame.select(inputs).get_columns()
        return list(map(frame.to_series, positions))

    def _selection(self, frame: Frame) -> tuple[Frame, list[pl.Expr]]:
        """The inputs; and their frame, with each expression of several outputs computed once."""
        bundles: dict[str, pl.Expr] = {}  # by the prefix of their outputs' names
        columns = []
        for column in self.inputs:
            if column.bundle:
                prefix = f"\0{id(column.bundle[0])}:"
                bundles[prefix] = column.bundle[0]
                column = column.computed(pl.col(prefix + column.label))
            columns.append(column)
        if bundles:
            frame = frame.with_columns(e.name.prefix(prefix) for prefix, e in bundles.items())
        keys, others = columns[: len(self.keys)], columns[len(self.keys) :]
        inputs = [key.expr.alias(name) for key, name in zip(keys, self.key_names, strict=True)]
        inputs += with_unique_aliases(others)
        return self._numbered(frame, inputs) if self.row else (frame, inputs)

    def _numbered(self, frame: Frame, inputs: list[pl.Expr]) -> tuple[Frame, list[pl.Expr]]:
        """Compute the user's own inputs, and then add the row index that the others need.

        As an expression beside them, an index would make Polars read ahead without limit.
        """

        def is_own(expr: pl.Expr) -> bool:
            return _INDEX not in expr.meta.root_names()

        frame = frame.select(e for e in self.in_place(inputs) if is_own(e)).with_row_index(_INDEX)
        return frame, [pl.col(e.meta.output_name()) if is_own(e) else e for e in inputs]

    def with_features(self) -> Job:
        """The same job, for a statistic that has nothing to say without a feature."""
        if not self.columns:
            raise nothing_usable("features", [], self.frame.collect_schema())
        return self

    def with_any_classes(self) -> Job:
        """The same job, for a statistic that takes a target of any number of classes."""
        return replace(self, targets=tuple(replace(t, is_binary=False) for t in self.targets))

    def with_row_numbers(self) -> Job:
        """The same job, with the `row` among its inputs."""
        return replace(self, row=Column("row", pl.UInt64(), ROW_NUMBER))

    def with_listwise_targets(self) -> Job:
        """Restate listwise deletion as pairwise, by blanking the targets of incomplete rows."""
        if self.nulls != "listwise":
            return self
        complete = pl.all_horizontal(present(c.expr, c.dtype) for c in self.variables)
        targets = (t.computed(pl.when(complete).then(t.expr)) for t in self.targets)
        return replace(self, targets=tuple(targets), nulls="pairwise")


def nothing_usable(argument: str, wanted: IntoColumns | None, schema: pl.Schema) -> ValueError:
    """The error for an argument that gives no column."""
    cause = "none is numeric or Boolean" if wanted is None else "it selects none"
    problem = f"no usable column for `{argument}`: {cause}, beside those with another role"
    hint = hints.misread_file(schema) or f"name some in `{argument}`"
    return ValueError(hinted(problem, f"{hint}; {hints.overview(schema)}"))
