"""Refuse a table whose first rows show that it was misread: numbers as text, or a row of totals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import polars as pl

from polars_regstats.errors import DataError, hinted, raise_if, warn
from polars_regstats.request import hints, text, totals
from polars_regstats.request.columns import Column, with_unique_aliases
from polars_regstats.request.plan import Plan

FIRST_ROWS = 10_000
_VARIETY = 500  # the values of each sort that are judged among the later rows

_LEFT_OUT = "numbers were read as text, and the default columns would leave them out"
_AS_LEVELS = f"for levels, add `{hints.TO_LEVELS}`"
_WITHOUT = "to go on without them, pass `cs.numeric()`, with `| cs.boolean()` for any flags"


def checked(
    frame: pl.DataFrame | pl.LazyFrame,
    plan: Plan,
    labels: Sequence[Column],
    numbers: Sequence[Column],
    *,
    defaults: bool,
    native: bool,
    reads_digits: bool = False,
) -> pl.DataFrame | pl.LazyFrame:
    """The frame, after a check on a job's `numbers` and the `labels` that have no role in it.

    Only `defaults` can pass over a column unasked. A lazy frame is checked as it runs, and for a
    `native` plan without Python. A job that `reads_digits` as numbers is not warned of those.
    """
    texts = [label for label in labels if defaults and label.dtype == pl.String]
    if isinstance(frame, pl.DataFrame):
        if texts:
            _require_numbers_parsed(texts, [_series(frame, c) for c in texts], frame.schema)
        totals.require_none(frame, labels, numbers)
        return frame
    may_end_in_total = labels and numbers and plan.may_be_a_sheet
    if not (texts or may_end_in_total):
        return frame
    # Polars shares a costly query between the check and the job by itself, but not any source.
    rows = frame if plan.is_known else frame.cache()
    if native:
        verdicts = (
            [_native_verdict(texts, rows.select(with_unique_aliases(texts)))] if texts else []
        )
        if may_end_in_total:
            verdicts.append(totals.native_verdict(rows, labels, numbers))
        verdicts = list(map(_passed, verdicts))
        if plan.has_cheap_head:
            # Polars would share the scan between the check and the job, and so decode all the
            # text. But it shares only the largest step that is used twice, so use each one twice.
            verdicts = [verdict.join(verdict, how="cross") for verdict in verdicts]
    else:
        inputs = rows.select(with_unique_aliases([*labels, *numbers]))
        # One more row than is judged shows whether there are others.
        head = inputs.head(FIRST_ROWS + 1)
        whole = inputs if may_end_in_total and plan.has_cheap_tail else None
        check = partial(
            _check_head, labels, numbers, texts, frame.collect_schema(), whole, reads_digits
        )
        if plan.has_cheap_head:  # read it apart, within the step
            head, check = pl.LazyFrame({"ok": [True]}), partial(_collect_and_check, head, check)
        verdicts = [_passed(head.map_batches(check, schema={"ok": pl.Boolean}))]
    for verdict in verdicts:
        rows = rows.join(verdict, how="cross", maintain_order="left")
    return rows


def _passed(verdict: pl.LazyFrame) -> pl.LazyFrame:
    """One row and no column. The filter keeps Polars from skipping the check."""
    return verdict.filter("ok").drop("ok")


def _collect_and_check(
    head: pl.LazyFrame, check: Callable[[pl.DataFrame], pl.DataFrame], _: pl.DataFrame
) -> pl.DataFrame:
    return check(head.collect())


def peek(frame: pl.DataFrame | pl.LazyFrame, column: Column) -> pl.Series | None:
    """The first values of a column, to word an error; None if they are not cheap to read."""
    query = frame.lazy().select(column.expr.alias("c"))
    return query.head(FIRST_ROWS).collect().to_series() if Plan(query).has_cheap_head else None


def _series(frame: pl.DataFrame, column: Column) -> pl.Series:
    assert isinstance(column.source, int)
    return frame.to_series(column.source).alias("c")


def _check_head(
    labels: Sequence[Column],
    numbers: Sequence[Column],
    texts: Sequence[Column],
    schema: pl.Schema,
    whole: pl.LazyFrame | None,
    reads_digits: bool,
    head: pl.DataFrame,
) -> pl.DataFrame:
    """The `head` has the `labels`, then the `numbers`. The `whole` is given if its end is cheap."""
    is_whole = head.height <= FIRST_ROWS
    if texts:
        values = [head.to_series(labels.index(column)) for column in texts]
        undecided = _require_numbers_parsed(texts, values, schema)
        if not (is_whole or reads_digits):
            _warn_of_undecided(undecided)
    if (rows := head if is_whole else whole) is not None:
        moved = [column.computed(place) for place, column in enumerate([*labels, *numbers])]
        totals.require_none(rows, moved[: len(labels)], moved[len(labels) :])
    return pl.DataFrame({"ok": [True]})


def _warn_of_undecided(columns: Sequence[Column]) -> None:
    """The later rows of a longer source could show digits to be numbers."""
    if columns:
        named = ", ".join(repr(column.label) for column in columns)
        problem = (
            f"the first {FIRST_ROWS:,} rows cannot tell whether {named} holds numbers or codes,"
            " so it is taken for codes, and left out of the numbers"
        )
        convert = f"for numbers, cast it first, with `{columns[0].code}{text.conversion([])}`"
        warn(hinted(problem, f"{convert}; {_AS_LEVELS}; {_WITHOUT}"), UserWarning)


def _require_numbers_parsed(
    texts: Sequence[Column], values: Sequence[pl.Series], schema: pl.Schema
) -> list[Column]:
    """The first rows settle a column that has words; in any other, look for more in the rest.

    Give the columns that even all these rows leave undecided.
    """
    are_words = text.are_plainly_words([column.head(FIRST_ROWS) for column in values])
    doubtful = [i for i, is_settled in enumerate(are_words) if not is_settled]
    if not doubtful:
        return []
    texts, rows = [texts[i] for i in doubtful], pl.DataFrame({str(i): values[i] for i in doubtful})
    sample = rows.head(FIRST_ROWS)
    found = text.census(sample.lazy()).collect()
    has_words = (pl.col("words") > 0) & ~pl.col("are_levels")  # later rows may have more numbers
    settled = found.filter(pl.col("misread") | has_words)["column"]
    if rows.height > FIRST_ROWS and len(settled) < rows.width:
        rest = map(_variety, rows.drop(settled.to_list()).slice(FIRST_ROWS))
        sample = pl.concat([sample, *rest], how="diagonal")
        found = text.census(sample.lazy()).collect()
    odd_values = dict(found.filter("misread").select("column", "odd").rows())
    misread = {name: c for name, c in zip(rows.columns, texts, strict=True) if name in odd_values}
    if misread:
        named = ", ".join(f"{c.label!r} holds {odd_values[name]!r}" for name, c in misread.items())
        by_code = {c.code: sample[name] for name, c in misread.items()}
        mend = hints.or_levels(hints.misread_numbers(by_code), by_code)
        cause = hints.misread_file(schema)
        raise DataError(hinted(f"{_LEFT_OUT}: {named}", cause or f"{mend}; {_WITHOUT}"))
    decided = set(found.filter(pl.col("padded") | (pl.col("words") > 0))["column"])
    return [c for name, c in zip(rows.columns, texts, strict=True) if name not in decided]


def _variety(values: pl.Series) -> pl.DataFrame:
    """Some plain digits, and the first few other values."""
    plain = values.str.contains(text.PLAIN)
    others = values.filter(~plain).unique(maintain_order=True)
    return pl.concat([values.filter(plain).head(_VARIETY), others.head(_VARIETY)]).to_frame()


def _native_verdict(texts: Sequence[Column], rows: pl.LazyFrame) -> pl.LazyFrame:
    """A native plan cannot warn, so it also looks for other values than digits in all the rows."""
    labels = {name: repr(c.label) for name, c in zip(rows.collect_schema(), texts, strict=True)}
    is_plain = pl.all().str.contains(text.PLAIN)
    rest = (
        rows.select(
            pl.all().filter(wanted).head(_VARIETY).extend_constant(None, _VARIETY).head(_VARIETY)
        )
        for wanted in (is_plain, ~is_plain)
    )
    misread = text.census(pl.concat([rows.head(FIRST_ROWS), *rest])).filter("misread")
    named = pl.format("{} holds '{}'", pl.col("column").replace_strict(labels), "odd")
    convert = "for numbers, read the file with `null_values=`, or convert them"
    ways = (
        pl.when(pl.col("has_names").any())
        .then(pl.lit(f"{_AS_LEVELS}; {convert}"))
        .otherwise(pl.lit(f"{convert}; {_AS_LEVELS}"))
    )
    template = hinted(f"{_LEFT_OUT}: {{}}", f"{{}}; {_WITHOUT}")
    message = pl.format(template, named.str.join(", "), ways)
    return misread.select(ok=raise_if(pl.len() > 0, message))
