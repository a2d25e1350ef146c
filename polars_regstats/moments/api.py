"""`Moments`: signatures and docstrings over a stored state."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import polars as pl

from polars_regstats.fit import Fit
from polars_regstats.moments import arrow, parallel, parquet, storage
from polars_regstats.moments.listing import Paths
from polars_regstats.moments.merging import merged
from polars_regstats.moments.stored import Selection, Stored
from polars_regstats.request.columns import together
from polars_regstats.request.options import (
    InSample,
    IntoColumn,
    IntoColumns,
    Method,
    RowNulls,
    check_choice,
)
from polars_regstats.request.request import Request
from polars_regstats.stats import (
    coefficients,
    correlation,
    fit,
    importance,
    redundancy,
    screen,
    subsets,
)


class Moments:
    """The immutable, mergeable summary of the rows complete in some numeric columns.

    Its size does not depend on the number of rows. Its methods are those of `RegStats`, for any
    of its columns by name or selector, and give DataFrames; the groups and weights are those
    that it was made with. It pickles.

    Examples
    --------
    >>> monday, tuesday = df.head(5).regstats.moments(), df.tail(3).regstats.moments()
    >>> (monday + tuesday).r2("sales")
    shape: (1, 1)
    ┌──────────┐
    │ r2       │
    │ ---      │
    │ f64      │
    ╞══════════╡
    │ 0.907028 │
    └──────────┘
    """

    __slots__ = ("_stored",)

    def __init__(self, summary: Stored) -> None:
        self._stored = summary

    def __repr__(self) -> str:
        summary = self._stored
        parts = [f"n={self.n}", f"columns={self.columns}"]
        if summary.keys:
            parts += [
                f"group_by={[key.label for key in summary.keys]}",
                f"groups={summary.groups.height}",
            ]
        if summary.weights is not None:
            parts.append(f"weights={summary.weights!r}")
        return f"Moments({', '.join(parts)})"

    def __add__(self, other: Moments) -> Moments:
        return Moments.merge([self, other]) if isinstance(other, Moments) else NotImplemented

    @property
    def n(self) -> int:
        """The complete rows, over all groups.

        Examples
        --------
        >>> df.regstats.moments().n
        8
        """
        return int(self._stored.factor.n.sum())

    @property
    def columns(self) -> list[str]:
        """The labels of the columns.

        Examples
        --------
        >>> df.regstats.moments().columns
        ['price', 'ads', 'sales']
        """
        return [column.label for column in self._stored.columns]

    @classmethod
    def merge(cls, parts: Iterable[Moments]) -> Moments:
        """The moments of all the parts' rows together, taking one part at a time.

        The parts need the same columns, keys and weights, in any order, and any groups.

        Examples
        --------
        >>> Moments.merge(part.regstats.moments() for part in df.iter_slices(3))
        Moments(n=8, columns=['price', 'ads', 'sales'])
        """

        def summary(part: object) -> Stored:
            if not isinstance(part, Moments):
                raise TypeError(f"only Moments can be merged, not {type(part)}")
            return part._stored

        return cls(merged(map(summary, parts)))

    @classmethod
    def from_polars(
        cls,
        frame: pl.DataFrame | pl.LazyFrame,
        columns: IntoColumns | None = None,
        *more_columns: IntoColumns,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: RowNulls | None = None,
    ) -> Moments:
        """Read a Polars frame; the same as `frame.regstats.moments()`.

        Examples
        --------
        >>> Moments.from_polars(df.lazy(), ["price", "sales"])
        Moments(n=8, columns=['price', 'sales'])
        """
        return cls(
            Stored.of(
                Request(frame, group_by, weights, nulls).joint(together(columns, more_columns))
            )
        )

    @classmethod
    def from_arrow(
        cls,
        source: Any,
        columns: IntoColumns | None = None,
        *more_columns: IntoColumns,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: RowNulls | None = None,
    ) -> Moments:
        """Read Arrow data once, a batch at a time. Expressions must be row-wise.

        Parameters
        ----------
        source
            A pyarrow Table, Dataset or RecordBatchReader, or any iterable of record batches.

        Examples
        --------
        >>> Moments.from_arrow(df.to_arrow().to_reader(), ["price", "sales"])
        Moments(n=8, columns=['price', 'sales'])
        """
        return cls(
            arrow.read(source, Selection(together(columns, more_columns), group_by, weights, nulls))
        )

    @classmethod
    def from_parquet(
        cls,
        source: Paths,
        columns: IntoColumns | None = None,
        *more_columns: IntoColumns,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: RowNulls | None = None,
        query: parquet.Query | None = None,
        executor: Any = None,
        progress: bool | None = None,
        storage_options: dict[str, Any] | None = None,
        hive_partitioning: bool | None = None,
        **scan_options: Any,
    ) -> Moments:
        """Read Parquet files in parts, here or on workers. Expressions must be row-wise.

        Only paths go out, and only states come back. If a part fails, the error names its file.

        Parameters
        ----------
        source
            A file, a glob or a directory, or a list of them, as for `polars.scan_parquet`. Files
            and folders below it whose names start with `_` or `.` are passed over.
        query
            A step to apply to each part, such as a filter. It must be row-wise, which cannot be
            checked: a mean or a shift would see only its own part.
        executor
            A thread pool, a spawning process pool or a Dask client; by default, this process.
        progress
            Whether to show a bar; by default, on a terminal or in a notebook when the work is long.
        storage_options
            As for `polars.scan_parquet`.
        hive_partitioning
            As for `polars.scan_parquet`: by default, on for a single directory.
        **scan_options
            Passed on to `polars.scan_parquet`. For files whose columns differ, those are `schema`,
            `extra_columns`, `missing_columns` and `cast_options`. It also takes
            `credential_provider`, `decryption`, `parallel`, `use_statistics` and `low_memory`.

        Examples
        --------
        >>> df.write_parquet(folder / "sales", partition_by="shop")
        >>> Moments.from_parquet(folder / "sales", ["price", "sales"], group_by="shop")
        Moments(n=8, columns=['price', 'sales'], group_by=['shop'], groups=2)
        """
        whole = parquet.Part.whole(
            source, hive_partitioning, storage_options=storage_options, **scan_options
        )
        selection = Selection(together(columns, more_columns), group_by, weights, nulls)
        return cls(parallel.summarise(whole, selection, query, executor, progress))

    @classmethod
    def read_parquet(cls, path: str | os.PathLike[str]) -> Moments:
        """Load what `write_parquet` stored. No code in the file is run.

        Examples
        --------
        >>> df.regstats.moments().write_parquet(folder / "state.parquet")
        >>> Moments.read_parquet(folder / "state.parquet")
        Moments(n=8, columns=['price', 'ads', 'sales'])
        """
        return cls(storage.read(path))

    def write_parquet(self, path: str | os.PathLike[str]) -> None:
        """Store the state in a local file, atomically.

        Examples
        --------
        >>> df.regstats.moments().write_parquet(folder / "state.parquet")
        """
        storage.write(self._stored, path)

    def pearson(
        self,
        columns: IntoColumns | None = None,
        *more_columns: IntoColumns,
        target: IntoColumns | None = None,
        label: str = "column",
        min_samples: int = 2,
    ) -> pl.DataFrame:
        """As `RegStats.pearson`.

        Examples
        --------
        >>> df.regstats.moments().pearson(target="sales")["sales"].round(3).to_list()
        [-0.704, 0.439]
        """
        job = self._stored.request(min_samples).correlations(
            together(columns, more_columns), target
        )
        return self._stored.answer(job, correlation.r_matrix(job, "pearson", label))

    def cov(
        self,
        columns: IntoColumns | None = None,
        *more_columns: IntoColumns,
        target: IntoColumns | None = None,
        label: str = "column",
        ddof: int = 1,
        min_samples: int = 2,
    ) -> pl.DataFrame:
        """As `RegStats.cov`.

        Examples
        --------
        >>> df.regstats.moments().cov(target="sales")["sales"].round(2).to_list()
        [-13.06, 7.71]
        """
        job = self._stored.request(min_samples).matrix(together(columns, more_columns), target)
        return self._stored.answer(job, correlation.covariance(job, label, ddof))

    def partial_corr(
        self,
        columns: IntoColumns | None = None,
        *more_columns: IntoColumns,
        target: IntoColumns | None = None,
        label: str = "column",
        min_samples: int = 2,
    ) -> pl.DataFrame:
        """As `RegStats.partial_corr`.

        Examples
        --------
        >>> df.regstats.moments().partial_corr(target="sales")["sales"].round(3).to_list()
        [-0.941, 0.903]
        """
        job = self._stored.request(min_samples).partial_correlations(
            together(columns, more_columns), target
        )
        return self._stored.answer(job, correlation.partial_correlation(job, label))

    def pairs(
        self,
        columns: IntoColumns | None = None,
        *more_columns: IntoColumns,
        method: Literal["pearson"] = "pearson",
        min_abs_r: float = 0,
        top_k: int | None = None,
        confidence: float = 0.95,
        min_samples: int = 2,
    ) -> pl.DataFrame:
        """As `RegStats.pairs`; ranks need the rows, so only Pearson's r is possible.

        Examples
        --------
        >>> df.regstats.moments().pairs(top_k=1).select("a", "b").rows()
        [('price', 'sales')]
        """
        check_choice("method", method, Literal["pearson"])
        job = self._stored.request(min_samples).correlations(together(columns, more_columns))
        statistic = correlation.pair_list(job, method, min_abs_r, top_k, confidence)
        return self._stored.answer(job, statistic)

    def r2(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        min_samples: int = 2,
        intercept: bool = True,
    ) -> pl.DataFrame:
        """As `RegStats.r2`.

        Examples
        --------
        >>> df.regstats.moments().r2("sales", "price")["r2"].round(3).item()
        0.496
        """
        job = self._stored.request(min_samples).fit(
            target, together(features, more_features), intercept=intercept
        )
        return self._stored.answer(job, fit.score(job, "r2"))

    def adj_r2(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        min_samples: int = 2,
        intercept: bool = True,
    ) -> pl.DataFrame:
        """As `RegStats.adj_r2`.

        Examples
        --------
        >>> df.regstats.moments().adj_r2("sales")["adj_r2"].round(3).item()
        0.87
        """
        job = self._stored.request(min_samples).fit(
            target, together(features, more_features), intercept=intercept
        )
        return self._stored.answer(job, fit.score(job, "adj_r2"))

    def summary(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        min_samples: int = 2,
        intercept: bool = True,
    ) -> pl.DataFrame:
        """As `RegStats.summary`.

        Examples
        --------
        >>> df.regstats.moments().summary("sales").select("n", "features", "status").rows()
        [(8, ['price', 'ads'], 'ok')]
        """
        job = self._stored.request(min_samples).fit(
            target, together(features, more_features), intercept=intercept
        )
        return self._stored.answer(job, fit.summary(job))

    def coefficients(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        confidence: float = 0.95,
        min_samples: int = 2,
        intercept: bool = True,
    ) -> pl.DataFrame:
        """As `RegStats.coefficients`.

        Examples
        --------
        >>> df.regstats.moments().coefficients("sales", "ads")["estimate"].round(3).to_list()
        [31.125, 2.25]
        """
        job = self._stored.request(min_samples).fit(
            target, together(features, more_features), intercept=intercept
        )
        return self._stored.answer(job, coefficients.coefficients(job, confidence))

    def fit(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        min_samples: int = 2,
        intercept: bool = True,
    ) -> Fit:
        """As `RegStats.fit`. Other rows must have the stored columns, ready under their labels.

        Examples
        --------
        >>> df.regstats.moments().fit("sales").score(df)["r2"].round(3).item()
        0.907
        """
        job = self._stored.request(min_samples).fit(
            target, together(features, more_features), intercept=intercept
        )
        return self._stored.fit(job)

    def compare(
        self, target: IntoColumn, models: Mapping[str, IntoColumns | None], *, min_samples: int = 2
    ) -> pl.DataFrame:
        """As `RegStats.compare`.

        Examples
        --------
        >>> df.regstats.moments().compare("sales", {"a": [], "b": None})["f"].round(1).to_list()
        [None, 24.4]
        """
        job, labels = self._stored.request(min_samples).models(target, models)
        return self._stored.answer(job, fit.compare(job, labels))

    def screen(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        min_samples: int = 2,
    ) -> pl.DataFrame:
        """As `RegStats.screen`.

        Examples
        --------
        >>> df.regstats.moments().screen("sales")["feature"].to_list()
        ['price', 'ads']
        """
        job = self._stored.request(min_samples).screen(
            target, together(features, more_features), levels=False
        )
        return self._stored.answer(job, screen.screen(job))

    def vif(
        self, features: IntoColumns | None = None, *more_features: IntoColumns, min_samples: int = 2
    ) -> pl.DataFrame:
        """As `RegStats.vif`.

        Examples
        --------
        >>> df.regstats.moments().vif(["price", "ads"])["vif"].round(3).to_list()
        [1.071, 1.071]
        """
        job = self._stored.request(min_samples).features(together(features, more_features))
        return self._stored.answer(job, redundancy.vif())

    def prune(
        self,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        target: IntoColumn | None = None,
        max_abs_r: float = 0.9,
        max_vif: float | None = None,
        min_samples: int = 3,
    ) -> pl.DataFrame:
        """As `RegStats.prune`.

        Examples
        --------
        >>> df.regstats.moments().prune(max_abs_r=0.7)["kept"].to_list()
        [True, True, False]
        """
        job = self._stored.request(min_samples).pruning(
            together(features, more_features), target, joint=max_vif is not None
        )
        return self._stored.answer(job, redundancy.prune(job, max_abs_r, max_vif))

    def importance(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        seed: int = 0,
        min_samples: int = 2,
    ) -> pl.DataFrame:
        """As `RegStats.importance`.

        Examples
        --------
        >>> df.regstats.moments().importance("sales")["shapley"].round(3).to_list()
        [0.605, 0.302]
        """
        job = self._stored.request(min_samples).fit(target, together(features, more_features))
        return self._stored.answer(job, importance.importance(job, seed))

    def subsets(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        method: Method = "forward",
        criterion: InSample = "auto",
        max_features: int | None = None,
        keep: IntoColumns | None = None,
        min_samples: int = 2,
    ) -> pl.DataFrame:
        """As `RegStats.subsets`; folds need the rows, so the criterion cannot be `"cv"`.

        Examples
        --------
        >>> df.regstats.moments().subsets("sales").filter("chosen")["features"].to_list()
        [['price', 'ads']]
        """
        check_choice("criterion", criterion, InSample)
        job, kept = self._stored.request(min_samples).search(
            target, together(features, more_features), keep, criterion
        )
        return self._stored.answer(job, subsets.subsets(job, method, criterion, max_features, kept))
