"""The `plot` namespace: signatures and docstrings."""

from __future__ import annotations

import polars as pl

from polars_regstats.plot.common import Chart
from polars_regstats.plot.heatmap import heatmap
from polars_regstats.plot.models import importance_bars, kept_bars, path
from polars_regstats.plot.scatter import scatter
from polars_regstats.request.columns import together
from polars_regstats.request.options import (
    Correlation,
    Criterion,
    FitNulls,
    IntoColumn,
    IntoColumns,
    Method,
    Nulls,
)
from polars_regstats.request.request import Request
from polars_regstats.selection.verdicts import select_features
from polars_regstats.stats.subsets import subsets


class Plot:
    """Charts of a frame: `frame.regstats.plot`. The shared arguments are those of `RegStats`.

    Where no figure is defined, a `DataError` says why.
    """

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self._frame = frame

    def heatmap(
        self,
        columns: IntoColumns | None = None,
        *more_columns: IntoColumns,
        target: IntoColumns | None = None,
        method: Correlation = "pearson",
        cluster: bool = False,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: Nulls = "pairwise",
        min_samples: int = 2,
    ) -> Chart:
        """The correlation matrix, on a scale fixed at -1 to 1, with its values where they fit.

        Against a `target`, the strongest come first; over two classes have a column each.

        Parameters
        ----------
        method
            The kind of correlation.
        cluster
            Put alike columns together, by average linkage on 1 - |r|.

        Examples
        --------
        >>> df.regstats.plot.heatmap(cluster=True).save(folder / "heatmap.html")
        """
        job = Request(self._frame, group_by, weights, nulls, min_samples).correlations(
            together(columns, more_columns), target, ranks=method != "pearson"
        )
        return heatmap(job, method, cluster=cluster)

    def scatter(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        max_points: int = 500,
        seed: int = 0,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: Nulls = "pairwise",
        min_samples: int = 2,
    ) -> Chart:
        """A panel for each feature, strongest first, with its line, r and R² from all the rows.

        A feature with levels shows them by their mean. A target of classes gets a strip
        for each, with the feature's mean; against levels, it shows each level's class shares among
        all the rows. A lazy source is read twice.

        Parameters
        ----------
        max_points
            The size of the sample that is drawn, beside the ten rows at each end of each axis.
        seed
            Fixes that sample.

        Examples
        --------
        >>> df.regstats.plot.scatter("sales").save(folder / "scatter.html")
        """
        job = Request(self._frame, group_by, weights, nulls, min_samples).screen(
            target, together(features, more_features), levels=False
        )
        return scatter(job, max_points, seed)

    def importance(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        seed: int = 0,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: FitNulls | None = "level",
        min_samples: int = 2,
    ) -> Chart:
        """Bars of each feature's `adj_shapley`, `r2_unique` and `r2_alone`, on their own scales.

        Examples
        --------
        >>> df.regstats.plot.importance("sales").save(folder / "importance.html")
        """
        job = Request(self._frame, group_by, weights, nulls, min_samples).importance(
            target, together(features, more_features)
        )
        return importance_bars(job, seed)

    def select_features(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        keep: IntoColumns | None = None,
        max_features: int | None = None,
        cluster: IntoColumn | None = None,
        weights: IntoColumn | None = None,
        max_rows: int | None = 100_000,
        seed: int = 0,
    ) -> Chart:
        """The features that `RegStats.select_features` keeps: what each adds, and explains alone.

        The colour is the verdict, and the tooltip has the `reason`.

        Examples
        --------
        >>> df.regstats.plot.select_features("sales", keep="price").save(folder / "kept.html")
        """
        job, kept = Request(self._frame, weights=weights).selection(
            target, together(features, more_features), keep, cluster
        )
        return kept_bars(*select_features(job, kept, max_features, max_rows, seed))

    def subsets(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        method: Method = "forward",
        criterion: Criterion = "auto",
        max_features: int | None = None,
        keep: IntoColumns | None = None,
        folds: int | IntoColumn = 5,
        seed: int = 0,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: FitNulls | None = "level",
        min_samples: int = 2,
    ) -> Chart:
        """R², adjusted R² and any held-out R² of `RegStats.subsets` by size, and the chosen size.

        Each step is labelled with the features that it added.

        Examples
        --------
        >>> df.regstats.plot.subsets("sales").save(folder / "subsets.html")
        """
        request = Request(self._frame, group_by, weights, nulls, min_samples)
        job, kept = request.search(
            target, together(features, more_features), keep, criterion, folds, seed
        )
        return path(job, subsets(job, method, criterion, max_features, kept))
