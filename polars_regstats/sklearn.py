"""`subsets` as a scikit-learn feature selector; this needs the `sklearn` extra."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from polars_regstats.errors import DataError, hinted
from polars_regstats.frame import RegStats
from polars_regstats.numeric.arrays import Array
from polars_regstats.request.options import Criterion, FitNulls, Method

try:
    from sklearn.base import BaseEstimator
    from sklearn.feature_selection import SelectorMixin
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ModuleNotFoundError as error:
    hint = "install the `sklearn` extra of polars-regstats"
    raise ModuleNotFoundError(hinted("the selector needs scikit-learn", hint)) from error

__all__ = ["SubsetSelector"]

_MOST_NUMBERED_CLASSES, _LEAST_ROWS_A_CLASS = 50, 5


class SubsetSelector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Keep the features that `RegStats.subsets` chooses, from a Polars, pandas or NumPy table.

    Every column is a candidate, categorical ones too, unless `folds` or `weights` names it. The
    columns of an array are named `x0`, `x1` and so on. The other options are those of `subsets`.

    Parameters
    ----------
    classes
        Whether the numbers in `y` are labels. By default they are if they count up from -1, 0 or 1
        without a gap, to at most 50 values with five rows each on average. Text always is.

    Attributes
    ----------
    path_
        The result of `subsets`.
    support_
        Whether each column was chosen.

    Examples
    --------
    >>> from polars_regstats.sklearn import SubsetSelector
    >>> selector = SubsetSelector(max_features=2).fit(df.drop("sales"), df["sales"])
    >>> selector.get_feature_names_out().tolist()
    ['price', 'ads']
    """

    def __init__(
        self,
        *,
        method: Method = "forward",
        criterion: Criterion = "auto",
        max_features: int | None = None,
        keep: str | Sequence[str] | None = None,
        folds: int | str = 5,
        seed: int = 0,
        weights: str | None = None,
        nulls: FitNulls | None = None,
        min_samples: int = 2,
        classes: bool | None = None,
    ) -> None:
        self.method, self.criterion, self.max_features = method, criterion, max_features
        self.keep, self.folds, self.seed, self.weights = keep, folds, seed, weights
        self.nulls, self.min_samples, self.classes = nulls, min_samples, classes

    def fit(self, X: Any, y: Any) -> Self:
        """Search the columns of `X` for those that explain `y`.

        Examples
        --------
        >>> from polars_regstats.sklearn import SubsetSelector
        >>> SubsetSelector().fit(df["price", "ads"].to_numpy(), df["sales"]).get_support()
        array([ True,  True])
        """
        table, target = self._table(X, y), self._target(y)
        if len(target) != table.height:
            raise ValueError(f"`X` has {table.height:,} rows, but `y` has {len(target):,}")
        name = "y"
        while name in table.columns:
            name += "_"
        options = self.get_params()
        del options["classes"]
        self.path_ = RegStats(table.with_columns(target.alias(name))).subsets(
            name, pl.all(), **options
        )
        chosen = self.path_.filter("chosen")["features"]
        if chosen.is_empty():
            problem = f"no model fits the {self.path_['n'][0]:,} sample(s) that are complete"
            hint = "`y` must vary and all values be finite; for gaps, pass nulls='level'"
            raise DataError(hinted(problem, hint))
        self.support_ = pl.Series(table.columns).is_in(chosen).to_numpy()
        return self

    def _table(self, X: Any, y: Any) -> pl.DataFrame:
        """A frame keeps its types; anything else must be numbers."""
        validate_data(self, X, y, skip_check_array=True)
        if isinstance(X, pl.DataFrame):
            return X
        if hasattr(self, "feature_names_in_"):
            return pl.DataFrame({name: _series(X[name]) for name in self.feature_names_in_})
        array = validate_data(self, X, ensure_all_finite="allow-nan")
        return pl.DataFrame(array, [f"x{i}" for i in range(array.shape[1])], orient="row")

    def _target(self, y: Any) -> pl.Series:
        target = _series(y).alias("y")
        if not self._has_labels(target):
            return target
        known = target.fill_nan(None) if target.dtype.is_float() else target
        return known.cast(pl.String).cast(pl.Categorical)

    def _has_labels(self, target: pl.Series) -> bool:
        if self.classes is not None or not target.dtype.is_numeric():
            return bool(self.classes)
        values = target.cast(pl.Float64).drop_nulls().drop_nans().unique().sort().to_numpy()
        most = min(_MOST_NUMBERED_CLASSES, len(target) / _LEAST_ROWS_A_CLASS)
        if not (2 < len(values) <= most and values[0] in (-1, 0, 1)):
            return False
        if (np.diff(values) != 1).any():
            return False
        if self.method == "forward" and self.criterion != "cv":
            return True
        problem = "`y` looks like class labels, but this search can only take it as a number"
        hint = "for classes, use method='forward' with another criterion; else pass classes=False"
        warnings.warn(hinted(problem, hint), UserWarning, stacklevel=4)
        return False

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.allow_nan = True
        return tags


def _series(values: Any) -> pl.Series:
    """A column; a pandas `category` is levels, whatever the type of its categories."""
    if isinstance(values, pl.Series):
        return values
    if getattr(getattr(values, "dtype", None), "name", None) == "category":
        levels = getattr(values, "array", values)
        names, codes = list(map(str, levels.categories)), pl.Series(levels.codes)
        return pl.Series(names, dtype=pl.Enum(names)).gather(codes.set(codes < 0, None))
    if hasattr(values, "iloc") and values.ndim == 1 and values.dtype != object:
        return pl.Series(values)
    array = column_or_1d(values, warn=True)
    return pl.Series(pa.array(array, from_pandas=True))  # which takes NaN among text for a gap
