"""Recognise numbers that were read as text, and write the code that converts them."""

from __future__ import annotations

import re
from collections.abc import Sequence

import polars as pl

# A number as a spreadsheet may write it: signs, currency, grouping, either decimal mark, a unit.
_CURRENCY = r"USD|EUR|GBP|CHF|JPY|CNY|INR|[A-Z]{1,2}\$"
_DIGITS = (
    r"(?:\d+(?:[.,]\d*)?|[.,]\d+|\d{1,3}(?:,\d{2,3})*,\d{3}(?:\.\d*)?"
    r"|\d{1,3}(?:\.\d{3})+(?:,\d*)?|\d{1,3}(?:[\s'’_]\d{3})+(?:[.,]\d*)?)(?:[eE][-+]?\d+)?"
)
_UNIT = r"(?:sq )?[a-zA-Zµ°][a-zA-Z/]{0,11}[²³23]?\.?"
_NUMBER = rf"^(?:[-+−–(<>~'=\"\s\p{{Sc}}]|{_CURRENCY})*{_DIGITS}\s*({_UNIT})?[-+)%\"\s\p{{Sc}}]*$"
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_ORDINAL_TIME_OR_PHONE = rf"(?i)\d\s*(st|nd|rd|th|am|pm|{_MONTHS})$|^\+\d{{8,}}$"
_BOOLEAN = r"(?i)^\s*(true|false)\s*$"
_NO_VALUE = (
    r"(?i)^\s*[(<\[]?(|n[./]?[adr]\.?|na[nt]|null|none|nil|blank|missing|unknown|undefined|error"
    r"|no data|not (available|applicable|reported)|[-+]?inf(inity)?|#\D.*|[-–—.:?*]+|\\N)[])>]?\s*$"
)
# A bound or a subdivision names a class of numbers: ">60", "3+", or the stage "3b".
_CLASS = r"^\s*[<>]\W*\d|\d\s*(\+|plus|more)\s*$|^\d+[a-fA-F]$"
# Levels may have as many numbers as there are months. More fractions than this are measurements.
_FEW_NUMBERS, _FEW_FRACTIONS = 12, 4

# A reader would have parsed these, so a column of nothing else is text on purpose: codes.
PLAIN = r"^([0-9]+|true|false)$"
# A number or a marker of a gap matches the first of these, and a date or a time the second too.
_MAYBE_NO_WORD = rf"^(?:[^a-zA-Z]|{_CURRENCY})|(?:{_BOOLEAN})|(?:{_NO_VALUE})"
_DATE_OR_TIME = r"^[0-9]+[-:/][0-9]"
_OFFSET = r":\d\d[.\d]*\s?([-+]\d\d:?\d\d)$"
_INFERENCE_ROWS = 100  # `pl.read_csv` takes a column for String if so many first rows are empty

_VALUE = pl.col("value")


def is_number(value: pl.Expr) -> pl.Expr:
    """Whether some text is a number or a Boolean, as people write them."""
    is_figure = value.str.contains(_NUMBER) & ~value.str.contains(_ORDINAL_TIME_OR_PHONE)
    return is_figure | value.str.contains(_BOOLEAN)


def is_name(value: pl.Expr) -> pl.Expr:
    """Whether some text says what no single number does, and is no marker of a gap either."""
    return (~is_number(value) & ~value.str.contains(_NO_VALUE)) | value.str.contains(_CLASS)


def census(values: pl.LazyFrame) -> pl.LazyFrame:
    """Judge String columns by their distinct values; a row for each `column`.

    - `words`: how many are neither numbers nor markers such as "NA"
    - `mostly_numbers`: more are numbers than words
    - `padded`: they are digits of one width with leading zeros, as postcodes are
    - `misread`: mostly numbers, and neither codes nor among many words, as ticket numbers are
    - `are_levels`: a few numbers stand beside a name, so they too count as words
    - `has_names`: converting it to numbers would erase or merge a value, such as "other" or "3+"
    - `odd`: a value that kept a reader from parsing the column
    """
    rows = values.with_row_index("row").unpivot(index="row", variable_name="column").drop_nulls()
    kinds = rows.unique(["column", "value"], keep="first", maintain_order=True).with_columns(
        number=is_number(_VALUE), unit=_unit(_VALUE), plain=_VALUE.str.contains(PLAIN)
    )
    number, plain = pl.col("number"), pl.col("plain")
    parses = plain | _VALUE.cast(pl.Float64, strict=False).is_not_null()
    width = _VALUE.filter(number).str.len_bytes()
    numbers, words = _numbers_and_words(_VALUE, number, pl.col("unit"))
    counts = kinds.group_by("column", maintain_order=True).agg(
        plain.all(),
        numbers=numbers,
        words=words,
        are_levels=_are_levels(_VALUE, number),
        has_names=is_name(_VALUE).any(),
        padded=_VALUE.str.contains(r"^0\d{3,}$").any() & (width.min() == width.max()),
        late=pl.col("row").min() >= _INFERENCE_ROWS,
        odd=pl.coalesce(
            _VALUE.filter(~fine).first() for fine in (number, parses, plain, _VALUE.is_null())
        ),
    )
    numbers, words = pl.col("numbers"), pl.col("words")
    codes = (plain & ~pl.col("late")) | pl.col("padded")
    return counts.with_columns(
        mostly_numbers=numbers > words,
        misread=(numbers > words) & ~codes & (words <= (numbers / 20).clip(3)),
    )


def are_mostly_numbers(distinct: pl.Expr) -> pl.Expr:
    """Aggregate whether more of some distinct values are numbers than words."""
    numbers, words = _numbers_and_words(distinct, is_number(distinct), _unit(distinct))
    return numbers > words


def _unit(value: pl.Expr) -> pl.Expr:
    """The unit after a number, in lower case and in the singular."""
    unit = value.str.extract(_NUMBER).str.to_lowercase().str.replace(r"\Bs?\.?$|\.$", "")
    return pl.when(is_number(value)).then(unit)


def _numbers_and_words(value: pl.Expr, number: pl.Expr, unit: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """Count each among some distinct values.

    "1 kg", "2 kg" and "3 kg" are numbers, while "3G" and "4G" or "1a", "2b" and "3c" are names.
    """
    measures, units = unit.count(), unit.drop_nulls().n_unique()
    abbreviated = unit.str.len_chars().max() <= 3
    spaced = (unit.is_not_null() & value.str.contains(r"\d[\s.,]|\p{Sc}")).any()
    alike = (units == 1) | (abbreviated & (units < measures.clip(0, 4)))
    measured = alike & (measures >= pl.when(spaced).then(3).otherwise(5))
    names = pl.when(measured).then(0).otherwise(measures)
    names = pl.when(_are_levels(value, number)).then(number.sum()).otherwise(names)
    return number.sum() - names, (~number & ~value.str.contains(_NO_VALUE)).sum() + names


def _are_levels(value: pl.Expr, number: pl.Expr) -> pl.Expr:
    """Aggregate whether a few numbers stand beside a name, as the grades 9 to 12 do by "other"."""
    fractions = (number & value.str.contains(r"[.,]\d")).sum()
    are_few = number.sum().is_between(1, _FEW_NUMBERS) & (fractions <= _FEW_FRACTIONS)
    return are_few & is_name(value).any()


def are_plainly_words(columns: Sequence[pl.Series]) -> Sequence[bool]:
    """For each column, whether half its distinct values are words. It often spares a `census`."""
    rows = pl.DataFrame({str(place): values for place, values in enumerate(columns)})
    distinct = pl.all().unique().drop_nulls()
    is_word = ~distinct.str.contains(_MAYBE_NO_WORD) | distinct.str.contains(_DATE_OR_TIME)
    return rows.select((is_word.mean() >= 0.5).fill_null(False)).row(0)


def is_gap(values: pl.Series) -> pl.Series:
    """Whether each text is a marker of a gap, such as "NA"."""
    return values.str.contains(_NO_VALUE)


def are_whole_numbers(values: pl.Series) -> bool:
    """Whether all of some text is digits. Leading zeros would show it to be codes."""
    return values.str.contains(r"^(0|-?[1-9][0-9]{0,36})$").all()


def mostly_numbers(values: pl.Series) -> bool:
    """Whether more of the distinct values are numbers than words."""
    if all(are_plainly_words([values])):
        return False
    distinct = values.alias("value").drop_nulls().unique().to_frame()
    return bool(distinct.select(are_mostly_numbers(_VALUE)).item())


def first_name(values: pl.Series) -> str | None:
    """The first value that converting to numbers would erase or merge, if there is one."""
    names = values.alias("value").to_frame().filter(is_name(_VALUE))
    return names.item(0, 0) if names.height else None


def sorts_as_times(values: pl.Series) -> bool:
    """Whether alphabetical order is the order in time, as for "2020-01-31", "2020Q1" or "t07".

    The values must differ only in their digits, and not in their offset from UTC. Those digits must
    begin with a year, or be one short number.
    """
    layouts = values.str.replace_all(r"\d", "0") + values.str.extract(_OFFSET).fill_null("")
    year_first = r"^\D*(1[5-9]|2[01])\d\d($|\D|0[1-9]|1[0-2])"
    is_in_order = (
        values.str.contains(year_first).all() or values.str.contains(r"^\D*\d{1,3}\D*$").all()
    )
    return layouts.drop_nulls().n_unique() < 2 and is_in_order


def split(values: pl.Series) -> tuple[list[str], list[str]]:
    """The distinct values that look like numbers, and the others."""
    distinct = values.alias("value").drop_nulls().unique(maintain_order=True).to_frame()
    numbers, others = distinct.filter(is_number(_VALUE)), distinct.filter(~is_number(_VALUE))
    return numbers["value"].to_list(), others["value"].to_list()


def mixed_units(numbers: list[str]) -> list[str]:
    """The units, if dropping them would put these numbers on different scales."""
    found = pl.DataFrame({"value": numbers}, {"value": pl.String}).select(_unit(_VALUE)).to_series()
    units = found.drop_nulls().unique(maintain_order=True).to_list()
    multiplies = found.has_nulls() and units in (["k"], ["m"], ["b"], ["bn"])
    return units if len(units) > 1 or multiplies else []


def conversion(numbers: list[str]) -> str:
    """The method calls that turn numbers written like these into Float64, and the rest null."""
    written, steps = "\n".join(numbers), []

    def step(needed: str, code: str) -> None:
        if re.search(needed, written, re.MULTILINE):
            steps.append(code)

    if any(re.match(_BOOLEAN, number) for number in numbers):
        to_number = ".replace({'true': '1', 'false': '0'})"
        return f".str.strip_chars().str.to_lowercase(){to_number}.cast(pl.Float64, strict=False)"
    step(rf"\d\s*{_UNIT}\W*$(?<![eE]\d)", rf".str.replace(r'(\d)\s*{_UNIT}(\W*)$', '$1$2')")
    step(_CURRENCY, r".str.replace(r'[A-Z]+', '')")
    step(r"(?![0-9])\d", ".str.normalize('NFKC')")
    step(r"(?![-+.,()−–°/\n])[\W_]", r""".str.replace_all(r'[\s\p{Sc}%<>~=_’\x22\x27]', '')""")
    step(r"\+ *$", ".str.strip_suffix('+')")
    step(r"[(−–]|- *$", r".str.replace(r'^[(−–](.*?)\)?$|^(.*)-$', '-$1$2')")
    # A comma before exactly three digits is taken to group them, unless another shows otherwise.
    decimal_comma = r",(\d{1,2}|\d{4,})(?![\d,])|\.\d{3}([.,]|\s*€)|(?<![\d,])(0?|\d{4,}),"
    if re.search(decimal_comma, written) and not re.search(r"\.\d{1,2}(?!\d)", written):
        step(r"\.", ".str.replace_all('.', '', literal=True)")
        step(",", ".str.replace(',', '.')")
    elif re.search(r",\d{1,2}(?![\d,])", written):
        step(",", ".str.replace(',', '.')")
    else:
        step(",", ".str.replace_all(',', '')")
    return "".join(steps) + ".cast(pl.Float64, strict=False)"
