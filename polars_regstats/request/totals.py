"""Refuse a last row that is labelled as a total, and holds the sum of a column."""

from __future__ import annotations

import re
from collections.abc import Sequence

import polars as pl

from polars_regstats.errors import DataError, hinted, raise_if
from polars_regstats.request.columns import Column

_TOTAL = r"(?i)^\W*((grand |sub)?totals?|totale|totaal|sum(me)?|gesamt|合計|合计|итого)\W*$"
_ROUNDING = 1e-3  # a sheet may show fewer digits than it added up


def require_none(
    rows: pl.DataFrame | pl.LazyFrame, labels: Sequence[Column], numbers: Sequence[Column]
) -> None:
    """Look at the last row's `labels`, and only if one says "total", add up the `numbers`."""
    if not (labels and numbers):
        return
    last = rows.tail(1) if isinstance(rows, pl.DataFrame) else rows.tail(1).collect()
    words = {label: last.item(0, label.source) for label in labels if last.height}  # type: ignore[arg-type]
    if suspects := [label for label, word in words.items() if word and re.match(_TOTAL, word)]:
        message = rows.lazy().select(_complaint(suspects, numbers)).collect().item()
        if message:
            raise DataError(message)


def native_verdict(
    rows: pl.LazyFrame, labels: Sequence[Column], numbers: Sequence[Column]
) -> pl.LazyFrame:
    """The same without Python: a row that is `ok`, or else an error."""
    message = pl.col("message")
    found = rows.select(message=_complaint(labels, numbers))
    return found.select(ok=raise_if(message.is_not_null(), message))


def _complaint(labels: Sequence[Column], numbers: Sequence[Column]) -> pl.Expr:
    """Aggregate the words of the refusal; null if the last row is no total."""
    summed = pl.coalesce(pl.when(_ends_in_sum(c)).then(pl.lit(repr(c.label))) for c in numbers)
    template = hinted(
        "the last row, '{}', holds the total of {}",
        "leave it out with `frame.filter({}.ne_missing('{}'))`",
    )
    complaints = []
    for label in labels:
        word = label.expr.last()
        complaint = pl.format(template, word, summed, pl.lit(label.code), word)
        complaints.append(pl.when(word.str.contains(_TOTAL), pl.len() > 2).then(complaint))
    return pl.coalesce(complaints)


def _ends_in_sum(column: Column) -> pl.Expr:
    values = column.expr.cast(pl.Float64).fill_nan(None)
    others = values.sum() - values.last()
    return (others / values.last() - 1).abs() < _ROUNDING
