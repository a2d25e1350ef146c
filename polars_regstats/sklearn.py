"""`select_features` and `subsets` as scikit-learn selectors; these need the `sklearn` extra."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import polars as pl
import polars.selectors as cs
import pyarrow as pa

from polars_regstats.errors import DataError, hinted, needing, warn
from polars_regstats.frame import RegStats
from polars_regstats.numeric.arrays import Array
from polars_regstats.request.options import Criterion, FitNulls, Method
from polars_regstats.scan.levels import as_classes, could_be_labels

with needing("sklearn", "the selector needs scikit-learn"):
    from sklearn import get_config
    from sklearn.base import BaseEstimator
    from sklearn.feature_selection import SelectorMixin
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

__all__ = ["FeatureSelector", "SubsetSelector"]

_CANDIDATES = (
    cs.numeric() | cs.boolean() | cs.temporal() | cs.string(include_categorical=True) | cs.enum()
)


class _Selector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Takes a Polars, pandas, Arrow or NumPy table; a subclass chooses among its columns."""

    def fit(self, X: Any, y: Any) -> Self:
        """Search the columns of `X` for those that explain `y`.

        Examples
        --------
        >>> from polars_regstats.sklearn import SubsetSelector
        >>> SubsetSelector().fit(df["price", "ads"].to_numpy(), df["sales"]).get_support()
        array([ True,  True])
        """
        return self._fitted(X, y)

    def _fitted(self, X: Any, y: Any, **by_row: Any) -> Self:
        """Each of `by_row` is None, or has a value for each row."""
        table = self._table(X, y)
        given = {"y": y} | {name: values for name, values in by_row.items() if values is not None}
        columns = {name: _series(values) for name, values in given.items()}
        for name, values in columns.items():
            if len(values) != table.height:
                raise ValueError(f"`X` has {table.height:,} rows, but `{name}` has {len(values):,}")
        target = columns.pop("y").alias("y")
        is_text = target.dtype in (pl.String, pl.Binary)
        kept = self._choose(table, as_classes(target) if is_text else target, columns)
        self.support_ = pl.Series(table.columns).is_in(kept.implode()).to_numpy()
        return self

    def transform(self, X: Any) -> Any:
        """The chosen columns.

        Examples
        --------
        >>> from polars_regstats.sklearn import SubsetSelector
        >>> features = df.drop("sales")
        >>> SubsetSelector(max_features=2).fit(features, df["sales"]).transform(features).columns
        ['price', 'ads']
        """
        if not _is_frame(X):
            return super().transform(X)
        places = self.get_support(indices=True).tolist()
        validate_data(self, X, skip_check_array=True, reset=False)
        if isinstance(X, pa.Table | pa.RecordBatch):
            chosen = X.select(places)
        elif isinstance(X, pl.DataFrame):
            chosen = X[:, places] if places else pl.DataFrame(height=X.height)
        else:
            return X.iloc[:, places]
        # scikit-learn would take a Polars frame to pandas by way of one array.
        own = getattr(self, "_sklearn_output_config", {})
        wants_pandas = own.get("transform", get_config()["transform_output"]) == "pandas"
        return chosen.to_pandas() if wants_pandas else chosen

    @abstractmethod
    def _choose(
        self, table: pl.DataFrame, target: pl.Series, by_row: dict[str, pl.Series]
    ) -> pl.Series:
        """The names of the columns to keep."""

    def _table(self, X: Any, y: Any) -> pl.DataFrame:
        """A frame keeps its types; anything else must be numbers."""
        validate_data(self, X, y, skip_check_array=True)
        if isinstance(X, pl.DataFrame | pa.Table | pa.RecordBatch):
            return pl.DataFrame(X)
        array = (
            X if _is_frame(X) else validate_data(self, _unmasked(X), ensure_all_finite="allow-nan")
        )
        names = list(getattr(self, "feature_names_in_", (f"x{i}" for i in range(array.shape[1]))))
        if _is_frame(X):
            return pl.DataFrame({name: _series(X.iloc[:, i]) for i, name in enumerate(names)})
        return pl.DataFrame(_for_polars(array), names, orient="row")

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.allow_nan = True
        return tags


class FeatureSelector(_Selector):
    """Keep the columns that `RegStats.select_features` keeps, from a Polars, pandas or NumPy table.

    Every column is a candidate, unless `weights` names it. The columns of an array are named `x0`,
    `x1` and so on. A frame comes out as a frame, with its types. The options are those of
    `select_features`.

    Attributes
    ----------
    verdicts_
        The result of `select_features`.
    support_
        Whether each column was kept.

    Examples
    --------
    >>> from polars_regstats.sklearn import FeatureSelector
    >>> x = pl.int_range(200)
    >>> table = pl.select(size=x % 21, coin=x % 2, cost=(x % 21 - 9) ** 2 + x % 53)
    >>> FeatureSelector().fit_transform(table.drop("cost"), table["cost"]).columns
    ['size']
    """

    def __init__(
        self,
        *,
        keep: str | Sequence[str] | None = None,
        max_features: int | None = None,
        weights: str | None = None,
        max_rows: int | None = 100_000,
        seed: int = 0,
    ) -> None:
        self.keep, self.max_features, self.weights = keep, max_features, weights
        self.max_rows, self.seed = max_rows, seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search the columns of `X` for those that explain `y`, and warn of any that is `too good`.

        Parameters
        ----------
        sample_weight
            A weight for each row, in place of the option `weights`.
        groups
            A key for each row, as `cluster` in `select_features`. In a pipeline, scikit-learn's
            metadata routing hands both on after `set_fit_request`.

        Examples
        --------
        >>> from polars_regstats.sklearn import FeatureSelector
        >>> x = pl.int_range(200)
        >>> table = pl.select(size=x % 21, cost=x % 21 + x % 11, shop=x // 10)
        >>> FeatureSelector().fit(table[["size"]], table["cost"], groups=table["shop"]).support_
        array([ True])
        """
        if sample_weight is not None and self.weights is not None:
            raise ValueError(hinted("`sample_weight` and `weights` are both given", "pass one"))
        return self._fitted(X, y, sample_weight=sample_weight, groups=groups)

    def _choose(
        self, table: pl.DataFrame, target: pl.Series, by_row: dict[str, pl.Series]
    ) -> pl.Series:
        rows, name = _joined(table, target)
        options = self.get_params()
        for given, option in (("sample_weight", "weights"), ("groups", "cluster")):
            if given in by_row:
                rows, options[option] = _joined(rows, by_row[given].alias(given))
        self.verdicts_ = RegStats(rows).select_features(name, **options)
        kept = self.verdicts_.filter("kept")
        if leaks := kept.filter(verdict="too good")["feature"].to_list():
            problem = (
                f"{', '.join(map(repr, leaks))} alone all but determines `y`, and is handed on"
            )
            hint = "if it is computed from `y`, or is not known when you predict, drop it from `X`"
            warn(hinted(problem, hint), UserWarning)
        return kept["feature"]


class SubsetSelector(_Selector):
    """Keep the features that `RegStats.subsets` chooses, from a Polars, pandas or NumPy table.

    Every number, time and categorical column is a candidate, unless `folds` or `weights` names it.
    The columns of an array are named `x0`, `x1` and so on. A frame comes out as a frame, with its
    types. The other options are those of `subsets`.

    Parameters
    ----------
    classes
        Whether the numbers in `y` are labels. Text always is. By default, whole numbers with at
        most 50 values, and five rows each on average, are searched both as labels and as counts,
        and a feature that either search chooses is kept.

    Attributes
    ----------
    path_
        The result of `subsets`; of two searches, the one that chose more features.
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
        nulls: FitNulls | None = "level",
        min_samples: int = 2,
        classes: bool | None = None,
    ) -> None:
        self.method, self.criterion, self.max_features = method, criterion, max_features
        self.keep, self.folds, self.seed, self.weights = keep, folds, seed, weights
        self.nulls, self.min_samples, self.classes = nulls, min_samples, classes

    def _choose(
        self, table: pl.DataFrame, target: pl.Series, by_row: dict[str, pl.Series]
    ) -> pl.Series:
        paths = [self._search(table, reading) for reading in self._readings(target)]
        self.path_ = max(paths, key=lambda path: path.filter("chosen")["size"].item())
        # Should two searches choose too many, those that entered first have the places.
        chosen = pl.concat(map(_in_order_of_entry, paths)).sort("size", maintain_order=True)[
            "added"
        ]
        return chosen.unique(maintain_order=True)[: self.max_features]

    def _readings(self, target: pl.Series) -> list[pl.Series]:
        """The target as classes, as a number, or as both."""
        if self.classes is False or not (self.classes or could_be_labels(target)):
            return [target]
        return [as_classes(target)] if self.classes else [as_classes(target), target]

    def _search(self, table: pl.DataFrame, target: pl.Series) -> pl.DataFrame:
        options = self.get_params()
        del options["classes"]
        rows, name = _joined(table, target)
        path = RegStats(rows).subsets(name, _CANDIDATES, **options)
        if not path["chosen"].any():
            problem = f"no model fits the {path['n'][0]:,} sample(s) that are complete"
            raise DataError(hinted(problem, "`y` must vary, and all values be finite"))
        return path


def _joined(table: pl.DataFrame, column: pl.Series) -> tuple[pl.DataFrame, str]:
    """The table with one more column, and the name that this has there."""
    name = column.name
    while name in table.columns:
        name += "_"
    return table.with_columns(column.alias(name)), name


def _in_order_of_entry(path: pl.DataFrame) -> pl.DataFrame:
    """The chosen features as `added`, with the `size` at which each first entered."""
    entries = path.select("size", "added").explode("added", empty_as_null=False)
    return entries.filter(pl.col("added").is_in(path.filter("chosen")["features"]))


def _is_frame(table: Any) -> bool:
    is_pandas = hasattr(table, "iloc") and table.ndim == 2
    return is_pandas or isinstance(table, pl.DataFrame | pa.Table | pa.RecordBatch)


def _unmasked(values: Any) -> Any:
    """scikit-learn would read the values under a mask."""
    return values.astype(float).filled(np.nan) if np.ma.is_masked(values) else values


def _for_polars(values: Any) -> Any:
    """Polars has no float that is longer than Float64."""
    return values.astype(np.float64) if values.dtype == np.longdouble else values


def _series(values: Any) -> pl.Series:
    """A column; a pandas `category` is levels, whatever the type of its categories."""
    if isinstance(values, pl.Series | pa.Array | pa.ChunkedArray):
        return pl.Series(values)
    if getattr(getattr(values, "dtype", None), "name", None) == "category":
        levels = getattr(values, "array", values)
        names, codes = list(map(str, levels.categories)), pl.Series(levels.codes)
        return pl.Series(names, dtype=pl.Enum(names)).gather(codes.set(codes < 0, None))
    if hasattr(values, "iloc") and values.ndim == 1 and values.dtype != object:
        return pl.Series(_for_polars(values))
    array = _for_polars(column_or_1d(_unmasked(values), warn=True))
    return pl.Series(pa.array(array, from_pandas=True))  # which takes NaN among text for a gap
