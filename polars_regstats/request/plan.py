"""What a user's query does, from Polars' own account of it. No other module reads a plan's text.

A source, a step or a function that is not listed here is taken to give other rows each time; a
source or a step, also to be costly.
"""

from __future__ import annotations

import re
from functools import cached_property

import polars as pl

# The steps, as their labels begin in the graph of a plan.
_COLUMNAR_FILES = ("Parquet SCAN", "Ipc SCAN")
_FILES = (*_COLUMNAR_FILES, "Csv SCAN", "NDJson SCAN", "Lines SCAN")
_IN_ORDER = (
    *("TABLE", "π", "WITH COLUMNS", "FILTER", "SLICE", "ROW INDEX", "EXPLODE", "UNNEST"),
    *("UNPIVOT", "hint.", "UNION[maintain_order: true", "HCONCAT", "CACHE"),
)
_REORDERING = ("JOIN", "UNION")
_COSTLY = ("SORT", "AGG", "DISTINCT", "OPAQUE_PYTHON")

# The graph has one line for each step, whatever the names and the literals in it.
_STEP = re.compile(r'^ *\S+\[label="(.*)', re.MULTILINE)
_NAME_OR_LITERAL = re.compile(r'SCAN \[.*|"(?s:.*?)"(?=[]),.\s]|$)')
_CALL = re.compile(r"\b(?:([a-z]+)\.)?([a-z]\w*)\(")  # any namespace, and the function
# These give the very same values each time. A sum may not: threads change its last digits.
_STEADY_NAMESPACES = {"str", "dt", "cat", "bin", "name", "cs"}
_STEADY = {
    *("col", "nth", "alias", "element", "field", "field_by_name", "as_struct", "len", "int_range"),
    *("cast", "strict_cast", "to_physical", "when", "then", "otherwise", "coalesce"),
    *("not", "is_null", "is_not_null", "is_nan", "is_not_nan", "is_finite", "is_infinite"),
    *("is_in", "is_between", "fill_null", "replace", "replace_strict", "clip", "get"),
    *("abs", "sign", "negate", "round", "floor", "ceil", "pow", "sqrt", "cbrt", "exp"),
    *("log", "log1p", "sin", "cos", "tan", "tanh", "shift", "diff", "min", "max"),
    *(f"{name}_horizontal" for name in ("all", "any", "min", "max", "sum", "mean")),
}


class Plan:
    """The query behind a frame; a DataFrame has none."""

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self._query = frame if isinstance(frame, pl.LazyFrame) else None

    @property
    def reads_files(self) -> bool:
        """Whether some of its time goes to decoding."""
        return any(step.startswith(_FILES) for step in self._steps)

    @property
    def is_known(self) -> bool:
        """Whether it has no source such as a database or a stream, which Polars may not share."""
        return self._has_only(*_FILES, *_IN_ORDER, *_REORDERING, *_COSTLY)

    @property
    def is_in_memory(self) -> bool:
        """Whether there is no file to decode, and no other source to stream."""
        return self.is_known and not self.reads_files

    @property
    def is_cached(self) -> bool:
        """Whether the user has agreed, by `.cache()`, to its rows being held in memory."""
        return any(step.startswith("CACHE") for step in self._steps)

    @property
    def has_cheap_head(self) -> bool:
        """Whether its first rows can be read apart, at little cost and no loss."""
        return self._has_only(*_FILES, *_IN_ORDER, *_REORDERING)

    @property
    def has_cheap_tail(self) -> bool:
        """Whether its last row can be found without computing the others."""
        return self._has_only(*_FILES, "TABLE", "π", "WITH COLUMNS", "ROW INDEX")

    @property
    def may_be_a_sheet(self) -> bool:
        """Whether it may hold what a spreadsheet saved, and can be looked at cheaply."""
        is_columnar = any(step.startswith(_COLUMNAR_FILES) for step in self._steps)
        return self.has_cheap_head and not is_columnar

    @property
    def is_repeatable(self) -> bool:
        """Whether a second read is cheap, and gives the same rows."""
        if self._query is None:
            return True
        return self._has_only(*_FILES, *_IN_ORDER) and not _varies(
            self._query.explain(optimized=False)
        )

    @cached_property
    def _steps(self) -> list[str]:
        if self._query is None:
            return []
        graph = self._query.show_graph(optimized=False, raw_output=True, plan_stage="ir")
        return _STEP.findall(graph) or ["unknown"]

    def _has_only(self, *steps: str) -> bool:
        return all(step.startswith(steps) for step in self._steps)


def is_repeatable(expr: pl.Expr) -> bool:
    """Whether an expression gives the very same values each time."""
    return not _varies(str(expr))


def count_shifts(expr: pl.Expr) -> int:
    """How many times an expression calls `shift`."""
    return _functions(str(expr)).count(".shift")


def has_field_scope(expr: pl.Expr) -> bool:
    """Whether it calls `struct.with_fields`, within which `pl.field` means that struct's fields."""
    return ".with_fields(" in _functions(str(expr))


def _varies(text: str) -> bool:
    calls = _CALL.findall(_functions(text))
    return not all(space in _STEADY_NAMESPACES or name in _STEADY for space, name in calls)


def _functions(text: str) -> str:
    return _NAME_OR_LITERAL.sub("", text)
