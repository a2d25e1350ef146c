"""Rewrite a user's expression to read the fields of a struct in place of a frame's columns."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from polars_regstats.request.plan import has_field_scope


class Leaf(NamedTuple):
    """A column or a selector within an expression, and the columns that it stands for."""

    expr: pl.Expr
    names: list[str]
    expands: bool  # into one output for each column, unlike the input of `sum_horizontal`


def find_leaves(expr: pl.Expr, wanted: Sequence[int], schema: pl.Schema) -> Iterator[Leaf]:
    """Each column and each selector that the `wanted` outputs of an expression read."""
    empty, numbers = pl.LazyFrame(schema=schema), itertools.count()

    def outputs(part: pl.Expr) -> list[str]:
        return empty.select(part).collect_schema().names()

    def selectors(part: pl.Expr, expands: bool) -> Iterator[Leaf]:
        if not part.meta.has_multiple_outputs():
            return
        inputs = part.meta.pop(schema=schema)
        numbered = part.name.map(lambda _: str(next(numbers)))  # so that no two names clash
        expands = expands and len(outputs(numbered)) == count
        if not inputs and part.meta.is_column_selection():
            names = outputs(part)
            yield Leaf(part, [names[output] for output in wanted] if expands else names, expands)
        for one in inputs:
            yield from selectors(one, expands)

    # Polars also lists the element of a `list.filter` among the roots, under an empty name.
    roots = (name for name in expr.meta.root_names() if name in schema)
    yield from (Leaf(pl.col(name), [name], False) for name in roots)
    if expr.meta.has_multiple_outputs():
        count = len(outputs(expr))
        yield from selectors(expr, count > 1)


def reading_fields(
    expr: pl.Expr, leaves: Sequence[Leaf], read: Mapping[str, pl.DataType]
) -> pl.Expr | None:
    """The expression with a `pl.field` for each of its leaves; None if it cannot be rewritten.

    Polars has no call for this. But it serialises an expression by serialising its parts, so one
    part's bytes can take the place of another's.
    """
    if not leaves:
        return expr
    if has_field_scope(expr):  # there, a `pl.field` would read the user's own struct
        return None
    swaps = {(leaf.expr.meta.serialize(), pl.field(leaf.names).meta.serialize()) for leaf in leaves}
    fields = dict(swaps)
    if len(fields) < len(swaps):  # one selector stands for other columns in two places
        return None
    try:
        pattern = re.compile(b"|".join(map(re.escape, fields)))
        content = pattern.sub(lambda found: fields[found[0]], expr.meta.serialize())
        rewritten = pl.Expr.deserialize(io.BytesIO(content))
        # It must find all that it reads among the fields, so try it with no column beside them.
        trial = pl.first().struct.with_fields(pl.struct(rewritten).alias("\0"))
        pl.LazyFrame(schema={"\0": pl.Struct(read)}).select(trial).collect()
    except pl.exceptions.PolarsError:  # such as for a Python function that does not pickle
        return None
    return rewritten
