"""The types of the public options, and the checks on their values."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import timedelta
from numbers import Integral, Real
from typing import Literal, TypeAlias, TypeVar, get_args

import polars as pl

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)

IntoColumn: TypeAlias = str | pl.Expr
IntoColumns: TypeAlias = IntoColumn | Iterable[IntoColumn]

Nulls: TypeAlias = Literal["pairwise", "listwise", "raise"]
RowNulls: TypeAlias = Literal["listwise", "raise"]
FitNulls: TypeAlias = Literal[RowNulls, "level"]
ScreenNulls: TypeAlias = Literal[Nulls, "level"]
Vcov: TypeAlias = Literal["classical", "HC0", "HC1", "HC2", "HC3", "HAC"]
WindowSize: TypeAlias = int | str | timedelta | None
Closed: TypeAlias = Literal["right", "left", "both", "none"]
Kernel: TypeAlias = Literal["auto", "expr", "blas"]
Correlation: TypeAlias = Literal["pearson", "spearman", "kendall"]
Method: TypeAlias = Literal["forward", "backward", "exhaustive", "lasso"]
InSample: TypeAlias = Literal["auto", "adj_r2", "aic", "bic"]
Criterion: TypeAlias = Literal[InSample, "cv"]


def check_choice(name: str, value: object, choices: object) -> None:
    """Require one of the values of a `Literal`."""
    if value not in get_args(choices):
        listed = ", ".join(map(repr, get_args(choices)))
        raise ValueError(f"`{name}` must be one of {listed}, not {value!r}")


def check_count(name: str, value: object, least: int) -> None:
    """Require a whole number of at least `least`."""
    expected = f"`{name}` must be an integer of at least {least}, not {value!r}"
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(expected)
    if int(value) < least:
        raise ValueError(expected)


def check_share(name: str, value: object, *, ends: bool) -> None:
    """Require a number between 0 and 1; `ends` admits those two as well."""
    span = "from 0 to 1" if ends else "strictly between 0 and 1"
    expected = f"`{name}` must be a number {span}, not {value!r}"
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(expected)
    if not (0 < float(value) < 1 or (ends and value in (0, 1))):
        raise ValueError(expected)


def check_above(name: str, value: object, bound: float) -> None:
    """Require a finite number above a `bound`."""
    expected = f"`{name}` must be a finite number above {bound}, not {value!r}"
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(expected)
    if not bound < float(value) < float("inf"):
        raise ValueError(expected)


def check_type(name: str, value: object, kind: type) -> None:
    """Require an instance of `kind`, so that the text "False" is never taken as true."""
    if not isinstance(value, kind):
        raise TypeError(f"`{name}` must be a {kind.__name__}, not {value!r}")


def check_frame(frame: object) -> None:
    """Require a Polars frame."""
    if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
        raise TypeError(f"expected a Polars DataFrame or LazyFrame, not {type(frame)}")
