"""Refuse a last row that is labelled as a total, and holds the sum of a column."""

from __future__ import annotations

import re
from collections.abc import Sequence

import polars as pl

from polars_regstats.errors import DataError, hinted, raise_if
from polars_regstats.request.columns import Column

_TOTAL = r"(?i)\b((sub)?totals?|totale|totaal|sum(me)?|all|overall|gesamt|合計|合计|итого)\b"
_LAST_ROWS = 5  # blank rows and notes may follow a total
_ROUNDING = 1e-3  # a sheet may show fewer digits than it added up


def require_none(
    rows: pl.DataFrame | pl.LazyFrame, labels: Sequence[Column], numbers: Sequence[Column]
) -> None:
    """Look at the `labels` of the last rows, and only if one says "total", add up the `numbers`."""
    if not (labels and numbers):
        return
    last = rows.tail(_LAST_ROWS)
    columns = (last if isinstance(last, pl.DataFrame) else last.collect()).get_columns()
    suspects = []
    for label in labels:
        assert isinstance(label.source, int)
        if re.search(_TOTAL, "\n".join(filter(None, columns[label.source].to_list()))):
            suspects.append(label)
    if suspects and (message := rows.lazy().select(_complaint(suspects, numbers)).collect().item()):
        raise DataError(message)


def native_verdict(
    rows: pl.LazyFrame, labels: Sequence[Column], numbers: Sequence[Column]
) -> pl.LazyFrame:
    """The same without Python: a row that is `ok`, or else an error."""
    message = pl.col("message")
    found = rows.select(message=_complaint(labels, numbers))
    return found.select(ok=raise_if(message.is_not_null(), message))


def _complaint(labels: Sequence[Column], numbers: Sequence[Column]) -> pl.Expr:
    """Aggregate the words of the refusal; null if the rows end in no total."""
    template = hinted(
        "the last row, '{}', holds the total of {}",
        "leave it out with `frame.filter({}.ne_missing('{}'))`",
    )
    complaints = []
    for label in labels:
        words = label.expr.cast(pl.String)
        is_total = words.str.contains(_TOTAL).fill_null(False)
        word = words.filter(is_total).last()
        summed = (pl.when(_adds_up(c, is_total)).then(pl.lit(repr(c.label))) for c in numbers)
        complaint = pl.format(template, word, pl.coalesce(summed), pl.lit(label.code), word)
        complaints.append(pl.when(is_total.tail(_LAST_ROWS).any()).then(complaint))
    return pl.coalesce(complaints)


def _adds_up(column: Column, is_total: pl.Expr) -> pl.Expr:
    """Aggregate whether the last row that `is_total` holds the sum of two or more plain rows."""
    values = column.expr.cast(pl.Float64).fill_nan(None)
    parts, total = values.filter(~is_total), values.filter(is_total).last()
    return ((parts.sum() / total - 1).abs() < _ROUNDING) & ((parts != 0).sum() > 1)
