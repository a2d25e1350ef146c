"""Recognise numbers that were read as text, and write the code that converts them."""

from __future__ import annotations

import re

import polars as pl

# A number as a spreadsheet may write it: signs, currency, grouping, either decimal mark, a unit.
_DIGITS = (
    r"(\d+([.,]\d*)?|[.,]\d+"
    r"|\d{1,3}(,\d{2,3})*,\d{3}(\.\d*)?|\d{1,3}(\.\d{3})+(,\d*)?|\d{1,3}([\s'’_]\d{3})+([.,]\d*)?"
    r")([eE][-+]?\d+)?"
)
# "12 kg", "12kg" and "12 GB" have a unit, while "12A" and "2Story" are names.
_UNIT = r"(\s*[a-zµ°][a-zA-Z/²³]{0,11}|\s+[A-Z][a-zA-Z]{0,3})"
_NUMBER = rf"^[-+−–(<>~'=\"\s\p{{Sc}}]*{_DIGITS}{_UNIT}?[-)%\"\s\p{{Sc}}]*$"
_ORDINAL_OR_DATE = r"\d(st|nd|rd|th| (Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\w*)\s*$"
_BOOLEAN = r"(?i)^\s*(true|false)\s*$"
_NO_VALUE = r"(?i)^\s*(|na|n/a|n\.a\.|nan|null|none|nil|missing|[-+]?inf|#\D.*|[-–—.?]+|\\N)\s*$"

# A reader would have parsed these, so a column of nothing else is text on purpose: codes.
PLAIN = r"^([0-9]+|true|false)$"

_VALUE = pl.col("value")
_IS_NUMBER = (
    _VALUE.str.contains(_NUMBER) & ~_VALUE.str.contains(_ORDINAL_OR_DATE)
) | _VALUE.str.contains(_BOOLEAN)


def census(values: pl.LazyFrame) -> pl.LazyFrame:
    """Judge String columns by their distinct values; a row for each `column` that has any.

    - `mostly_numbers`: markers such as "NA" aside, most values are numbers
    - `plain`: all of them are plain digits
    - `misread`: mostly numbers, but neither plain nor with many words, as ticket numbers have
    - `odd`: a value that kept a reader from parsing the column
    """
    distinct = values.unpivot(variable_name="column").drop_nulls().unique(maintain_order=True)
    number, plain = pl.col("number"), pl.col("plain")
    parses = plain | _VALUE.cast(pl.Float64, strict=False).is_not_null()
    kinds = distinct.with_columns(
        number=_IS_NUMBER, plain=_VALUE.str.contains(PLAIN), gap=_VALUE.str.contains(_NO_VALUE)
    )
    counts = kinds.group_by("column", maintain_order=True).agg(
        plain.all(),
        numbers=number.sum(),
        words=(~number & ~pl.col("gap")).sum(),
        odd=pl.coalesce(_VALUE.filter(~fine).first() for fine in (number, parses, plain)),
    )
    numbers, words = pl.col("numbers"), pl.col("words")
    few_words = words <= (numbers / 20).clip(3)
    return counts.with_columns(
        mostly_numbers=numbers > words, misread=(numbers > words) & ~plain & few_words
    )


def split(values: pl.Series) -> tuple[list[str], list[str]]:
    """The distinct values that are numbers, and the others."""
    distinct = values.alias("value").drop_nulls().unique(maintain_order=True).to_frame()
    numbers, others = distinct.filter(_IS_NUMBER), distinct.filter(~_IS_NUMBER)
    return numbers["value"].to_list(), others["value"].to_list()


def conversion(numbers: list[str]) -> str:
    """The method calls that turn numbers written like these into Float64, and the rest null."""
    written, steps = "\n".join(numbers), []

    def step(needed: str, code: str) -> None:
        if re.search(needed, written, re.MULTILINE):
            steps.append(code)

    if any(re.match(_BOOLEAN, number) for number in numbers):
        to_number = ".replace({'true': '1', 'false': '0'})"
        return f".str.strip_chars().str.to_lowercase(){to_number}.cast(pl.Float64, strict=False)"
    step(r"\d\s*[^\W\d][^\d\n]*$|°", r".str.replace(r'[\p{L}°/²³]+\s*$', '')")
    step(r"(?![0-9])\d", ".str.normalize('NFKC')")
    step(r"(?![-+.,()−–°/\n])[\W_]", r""".str.replace_all(r'[\s\p{Sc}%<>~=_’\x22\x27]', '')""")
    step(r"[(−–]|- *$", r".str.replace(r'^[(−–](.*?)\)?$|^(.*)-$', '-$1$2')")
    # A comma before exactly three digits is taken to group them, unless another shows otherwise.
    if re.search(r",(\d{1,2}|\d{4,})(?![\d,])|\.\d{3}[.,]|(?<![\d,])(0?|\d{4,}),", written):
        step(r"\.\d{3}[.,]", ".str.replace_all('.', '', literal=True)")
        step(",", ".str.replace(',', '.')")
    else:
        step(",", ".str.replace_all(',', '')")
        step(r"\.\d{3}\.", ".str.replace_all('.', '', literal=True)")
    return "".join(steps) + ".cast(pl.Float64, strict=False)"
