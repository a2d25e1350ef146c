"""The exceptions and the warning that users meet."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl


class _Brief(Exception):
    """Polars appends the expression that failed, which for ours is a page of internal ones."""

    def __str__(self) -> str:
        return super().__str__().partition("\n\nThis error occurred in the following")[0]


class ArgumentError(_Brief, ValueError):
    """An argument does not suit the columns that it meets."""


class LabelError(_Brief, pl.exceptions.DuplicateError):
    """Two columns have one label."""


class ColumnTypeError(_Brief, pl.exceptions.SchemaError, TypeError):
    """A column has a type that its role cannot use."""


class DataError(_Brief, pl.exceptions.InvalidOperationError, ValueError):
    """The rows hold something that the call refuses, such as a negative weight."""


class LimitError(_Brief, pl.exceptions.InvalidOperationError, ValueError):
    """The job is past one of the stated limits."""


class RowLossWarning(UserWarning):
    """A result lost over a tenth of its rows to missing values, and `nulls` was not given."""


def hinted(problem: str, hint: str) -> str:
    """Word an error as Polars does: the cause, then the way out."""
    return f"{problem}\n\nHint: {hint}."


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's own code that called us."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("polars", "numpy")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def raise_if(condition: pl.Expr, message: pl.Expr) -> pl.Expr:
    """An expression that is true, but fails with the message where the condition holds.

    A plan without Python can raise an error only by a cast that fails.
    """
    return pl.when(condition).then(message).cast(pl.Int8).is_null()


def missing_values(label: str) -> str:
    """Word the refusal under `nulls="raise"`, which both kernels share."""
    return hinted(
        f"column {label!r} has missing values (null or NaN), and nulls='raise'",
        "fill them, or pass nulls='listwise' to drop their rows",
    )


def target_as_feature(label: str) -> str:
    """Word the refusal of a fit on its own target, which frames and expressions share."""
    return hinted(f"the target {label!r} is also named as a feature", "remove it from the features")


def negative_weights(label: str) -> str:
    """Word the refusal of a negative weight, which both kernels share."""
    return hinted(
        f"weights {label!r} has a negative value",
        "weights must be 0 or more; filter or clip them first",
    )


@contextmanager
def needing(extra: str, problem: str) -> Iterator[None]:
    """Around the imports of an extra: if they fail, say how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        hint = f"install the `{extra}` extra of polars-regstats"
        raise ModuleNotFoundError(hinted(problem, hint)) from error
