"""Refuse a table whose first rows show that it was misread: numbers as text, or a row of totals."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

import polars as pl

from polars_regstats import hints, text
from polars_regstats.columns import Column
from polars_regstats.errors import DataError, hinted, never

FIRST_ROWS = 10_000
_MOSTLY_ENOUGH = 500

_LEFT_OUT = "numbers were read as text, and the default columns would leave them out"
_WAYS_ON = f"for levels, add `{hints.TO_LEVELS}`; to go on without them, pass `cs.numeric()`"
_TOTAL = re.compile(
    r"\W*((grand |sub)?totals?|totale|totaal|sum(me)?|gesamt|合計|合计|итого)\W*", re.I
)
# A Python source may give its rows only once, and these steps read all rows to give the first.
_COSTLY_HEAD = re.compile("PYTHON|SORT|AGGREGATE|UNIQUE")


def checked(
    frame: pl.DataFrame | pl.LazyFrame,
    texts: Sequence[Column],
    numbers: Sequence[Column],
    *,
    native: bool,
) -> pl.DataFrame | pl.LazyFrame:
    """The frame, after a check on `texts` and `numbers`; a lazy one is checked as it runs.

    The check of a `native` plan has no Python in it.
    """
    if isinstance(frame, pl.DataFrame):
        if texts:
            _require_numbers_parsed(texts, frame.select(_by_position(texts)), frame.schema)
        _require_no_total(frame, numbers)
        return frame
    if not texts:
        return frame
    rereads = _has_cheap_head(frame)
    rows = frame if rereads else frame.cache()
    head = rows.select(_by_position([*texts, *numbers])).head(FIRST_ROWS)
    check = partial(_check_head, texts, numbers, frame.collect_schema())
    if native:
        verdict = _native_verdict(texts, head)
    elif rereads:
        # Within the plan, Polars would share the scan, and so decode all of the text.
        verdict = pl.LazyFrame({"ok": [True]}).map_batches(lambda _: check(head.collect()))
    else:
        verdict = head.map_batches(check, schema={"ok": pl.Boolean})
    return rows.join(verdict.filter("ok").drop("ok"), how="cross", maintain_order="left")


def peek(frame: pl.DataFrame | pl.LazyFrame, column: Column) -> pl.Series | None:
    """The first values of a column, to word an error; None if they are not cheap to read."""
    query = frame.lazy().select(column.expr.alias("c"))
    return query.head(FIRST_ROWS).collect().to_series() if _has_cheap_head(query) else None


def _require_no_total(frame: pl.DataFrame, numbers: Sequence[Column]) -> None:
    """Refuse a last row that is labelled as a total, and holds the sum of one of the `numbers`."""
    if frame.height < 3:
        return
    labels = (frame.to_series(i)[-1] for i, t in enumerate(frame.dtypes) if t == pl.String)
    label = next((label for label in labels if label and _TOTAL.fullmatch(label)), None)
    if label is None:
        return
    for column in numbers:
        values = frame.select(column.expr.cast(pl.Float64).alias("c")).to_series()
        if values[-1] and abs(values[:-1].sum() / values[-1] - 1) < 1e-3:
            problem = f"the last row, {label!r}, holds the total of {column.label!r}"
            raise DataError(hinted(problem, "leave it out with `frame.head(-1)`"))


def _by_position(columns: Sequence[Column]) -> list[pl.Expr]:
    return [column.expr.alias(f"c{i}") for i, column in enumerate(columns)]


def _has_cheap_head(frame: pl.LazyFrame) -> bool:
    return not _COSTLY_HEAD.search(frame.explain(optimized=False))


def _check_head(
    texts: Sequence[Column], numbers: Sequence[Column], schema: pl.Schema, head: pl.DataFrame
) -> pl.DataFrame:
    _require_numbers_parsed(texts, head[:, : len(texts)], schema)
    if head.height < FIRST_ROWS:
        moved = [Column(c.label, c.dtype, i) for i, c in enumerate(numbers, len(texts))]
        _require_no_total(head, moved)
    return pl.DataFrame({"ok": [True]})


def _require_numbers_parsed(texts: Sequence[Column], rows: pl.DataFrame, schema: pl.Schema) -> None:
    """A few rows settle most columns; where those are all plain digits, look for anything else."""
    sample = rows.head(_MOSTLY_ENOUGH)
    found = text.census(sample.lazy()).collect()
    unsettled = set(rows.columns) - set(found.filter(~pl.col("plain"))["column"])
    if unsettled and rows.height > sample.height:
        later = (rows[name].slice(sample.height) for name in unsettled)
        odd = [c.filter(~c.str.contains(text.PLAIN)).head(sample.height).to_frame() for c in later]
        sample = pl.concat([sample, *odd], how="diagonal")
        found = text.census(sample.lazy()).collect()
    odd_values = dict(found.filter("misread").select("column", "odd").rows())
    misread = {name: c for name, c in zip(rows.columns, texts, strict=True) if name in odd_values}
    if misread:
        named = ", ".join(f"{c.label!r} holds {odd_values[name]!r}" for name, c in misread.items())
        mend = hints.misread_numbers({c.code: sample[name] for name, c in misread.items()})
        cause = hints.misread_file(schema)
        raise DataError(hinted(f"{_LEFT_OUT}: {named}", cause or f"{mend}; {_WAYS_ON}"))


def _native_verdict(texts: Sequence[Column], head: pl.LazyFrame) -> pl.LazyFrame:
    labels = {f"c{i}": repr(column.label) for i, column in enumerate(texts)}
    misread = text.census(head.select(list(labels))).filter("misread")
    named = pl.format("{} holds '{}'", pl.col("column").replace_strict(labels), "odd")
    hint = f"read the file with `null_values=`, or convert them; {_WAYS_ON}"
    message = pl.format(hinted(f"{_LEFT_OUT}: {{}}", hint), named.str.join(", "))
    return misread.select(ok=never(pl.len() > 0, message))
