"""The `regstats` namespace of DataFrame and LazyFrame: signatures and docstrings.

Each method imports what it runs, which keeps NumPy out of `import polars_regstats`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic

from polars_regstats.request.columns import require_row_wise, together
from polars_regstats.request.job import Job
from polars_regstats.request.options import (
    Correlation,
    Criterion,
    FitNulls,
    Frame,
    IntoColumn,
    IntoColumns,
    Kernel,
    Method,
    Nulls,
    RowNulls,
    ScreenNulls,
    Vcov,
    check_frame,
)
from polars_regstats.request.request import Request

if TYPE_CHECKING:
    from polars_regstats.fit import Fit
    from polars_regstats.moments import Moments
    from polars_regstats.plot import Plot
    from polars_regstats.stats.report import Statistic


class RegStats(Generic[Frame]):
    """Statistics of a frame: `frame.regstats`, or `RegStats(frame)` for a type checker.

    A DataFrame gives a DataFrame. A LazyFrame gives a LazyFrame, and no row is read until it is
    collected. What the schema shows to be wrong is raised at the call; the rest at `collect()`.

    The methods share these arguments. Those that name columns take names, selectors or
    expressions. `columns` and `features` may also follow one another: `r2("y", "a", "b")`.

    | argument | meaning |
    |---|---|
    | `target` | The column to explain: a number, or classes. Two are the indicator of the second. |
    | `features` | Numbers or levels; by default all other numbers and Booleans; `[]` for none. |
    | `group_by` | Keys, by which the result is sorted. Other expressions stay within a group. |
    | `weights` | Precision weights. A row whose weight is 0 or missing does not count. |
    | `nulls` | Use the rows complete `"pairwise"` or `"listwise"`, or `"raise"` an error. |
    | `nulls="level"` | In a fit or `screen`, keep every row that has a target: a gap is a level. |
    | `nulls=None` | Listwise, with a `RowLossWarning` if over a tenth of the rows are lost. |
    | `min_samples` | With fewer complete rows than this, the result is null. |
    | `intercept` | Whether the fit has one. Without it, R² is uncentred, as in R. |
    | `kernel` | `"auto"`; `"expr"` for a plan without Python; `"blas"` for a single read. |

    Examples
    --------
    The examples on this page use this frame.

    >>> df = pl.DataFrame(
    ...     {
    ...         "shop": ["a", "a", "a", "a", "b", "b", "b", "b"],
    ...         "price": [4.0, 5.5, 6.0, 8.0, 3.5, 5.0, 7.5, 9.0],
    ...         "ads": [2, 5, 1, 4, 3, 1, 6, 2],
    ...         "sales": [41, 44, 29, 30, 52, 38, 45, 24],
    ...     }
    ... )
    >>> RegStats(df).r2("sales")
    shape: (1, 1)
    ┌──────────┐
    │ r2       │
    │ ---      │
    │ f64      │
    ╞══════════╡
    │ 0.907028 │
    └──────────┘
    """

    def __init__(self, frame: Frame) -> None:
        check_frame(frame)
        self._of: Frame = frame

    @property
    def _frame(self) -> Frame:
        """Polars caches the namespace on the frame: a cycle, after which `del df` frees nothing."""
        vars(self._of).pop("regstats", None)
        return self._of

    def pearson(
        self,
        columns: IntoColumns | None = None,
        *more_columns: IntoColumns,
        target: IntoColumns | None = None,
        label: str = "column",
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: Nulls = "pairwise",
        min_samples: int = 2,
        kernel: Kernel = "auto",
    ) -> Frame:
        """Pearson's r for each pair of columns, as a matrix.

        Parameters
        ----------
        columns, *more_columns
            The rows of the matrix; by default every numeric and Boolean column.
        target
            One or more columns to head the matrix, in place of `columns`.
        label
            The name of the column that labels the rows.

        Examples
        --------
        >>> df.regstats.pearson()
        shape: (3, 4)
        ┌────────┬───────────┬──────────┬───────────┐
        │ column ┆ price     ┆ ads      ┆ sales     │
        │ ---    ┆ ---       ┆ ---      ┆ ---       │
        │ str    ┆ f64       ┆ f64      ┆ f64       │
        ╞════════╪═══════════╪══════════╪═══════════╡
        │ price  ┆ 1.0       ┆ 0.256685 ┆ -0.704279 │
        │ ads    ┆ 0.256685  ┆ 1.0      ┆ 0.43885   │
        │ sales  ┆ -0.704279 ┆ 0.43885  ┆ 1.0       │
        └────────┴───────────┴──────────┴───────────┘
        >>> df.regstats.pearson(target="sales", group_by="shop")
        shape: (4, 3)
        ┌──────┬────────┬───────────┐
        │ shop ┆ column ┆ sales     │
        │ ---  ┆ ---    ┆ ---       │
        │ str  ┆ str    ┆ f64       │
        ╞══════╪════════╪═══════════╡
        │ a    ┆ price  ┆ -0.688847 │
        │ a    ┆ ads    ┆ 0.45549   │
        │ b    ┆ price  ┆ -0.771559 │
        │ b    ┆ ads    ┆ 0.451754  │
        └──────┴────────┴───────────┘
        """
        from polars_regstats.stats import correlation

        request = Request(self._frame, group_by, weights, nulls, min_samples, kernel)
        job = request.correlations(together(columns, more_columns), target)
        return self._run(job, correlation.r_matrix(job, "pearson", label))

    def cov(
        self,
        columns: IntoColumns | None = None,
        *more_columns: IntoColumns,
        target: IntoColumns | None = None,
        label: str = "column",
        ddof: int = 1,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: Nulls = "pairwise",
        min_samples: int = 2,
        kernel: Kernel = "auto",
    ) -> Frame:
        """The covariance of each pair of columns, laid out as for `pearson`.

        Parameters
        ----------
        columns, *more_columns
            The rows of the matrix; by default every numeric and Boolean column.
        target
            One or more columns to head the matrix, in place of `columns`.
        label
            The name of the column that labels the rows.
        ddof
            The divisor is n - ddof; with weights, Σw - ddof·Σw²/Σw.

        Examples
        --------
        >>> df.regstats.cov("price", "sales")
        shape: (2, 3)
        ┌────────┬──────────┬──────────┐
        │ column ┆ price    ┆ sales    │
        │ ---    ┆ ---      ┆ ---      │
        │ str    ┆ f64      ┆ f64      │
        ╞════════╪══════════╪══════════╡
        │ price  ┆ 3.816964 ┆ -13.0625 │
        │ sales  ┆ -13.0625 ┆ 90.125   │
        └────────┴──────────┴──────────┘
        """
        from polars_regstats.stats import correlation

        request = Request(self._frame, group_by, weights, nulls, min_samples, kernel)
        job = request.matrix(together(columns, more_columns), target)
        return self._run(job, correlation.covariance(job, label, ddof))

    def spearman(
        self,
        columns: IntoColumns | None = None,
        *more_columns: IntoColumns,
        target: IntoColumns | None = None,
        label: str = "column",
        group_by: IntoColumns | None = None,
        nulls: Nulls = "pairwise",
        min_samples: int = 2,
    ) -> Frame:
        """Spearman's rank correlation, laid out as for `pearson`.

        Ties get their average rank, within each pair's complete rows. An Enum that you name
        is ranked in its order. Holds whole columns.

        Parameters
        ----------
        columns, *more_columns
            The rows of the matrix; by default every numeric and Boolean column.
        target
            One or more columns to head the matrix, in place of `columns`.
        label
            The name of the column that labels the rows.

        Examples
        --------
        >>> df.regstats.spearman(target="sales")
        shape: (2, 2)
        ┌────────┬───────────┐
        │ column ┆ sales     │
        │ ---    ┆ ---       │
        │ str    ┆ f64       │
        ╞════════╪═══════════╡
        │ price  ┆ -0.642857 │
        │ ads    ┆ 0.578355  │
        └────────┴───────────┘
        """
        from polars_regstats.stats import correlation

        request = Request(self._frame, group_by, None, nulls, min_samples)
        job = request.correlations(together(columns, more_columns), target, ranks=True)
        return self._run(job, correlation.r_matrix(job, "spearman", label))

    def kendall(
        self,
        columns: IntoColumns | None = None,
        *more_columns: IntoColumns,
        target: IntoColumns | None = None,
        label: str = "column",
        group_by: IntoColumns | None = None,
        nulls: Nulls = "pairwise",
        min_samples: int = 2,
    ) -> Frame:
        """Kendall's tau-b, laid out as for `pearson`.

        Each pair takes O(n log n) time. An Enum that you name is ranked in its order. Holds whole
        columns.

        Parameters
        ----------
        columns, *more_columns
            The rows of the matrix; by default every numeric and Boolean column.
        target
            One or more columns to head the matrix, in place of `columns`.
        label
            The name of the column that labels the rows.

        Examples
        --------
        >>> df.regstats.kendall(target="sales")
        shape: (2, 2)
        ┌────────┬─────────┐
        │ column ┆ sales   │
        │ ---    ┆ ---     │
        │ str    ┆ f64     │
        ╞════════╪═════════╡
        │ price  ┆ -0.5    │
        │ ads    ┆ 0.44475 │
        └────────┴─────────┘
        """
        from polars_regstats.stats import correlation

        request = Request(self._frame, group_by, None, nulls, min_samples)
        job = request.correlations(together(columns, more_columns), target, ranks=True)
        return self._run(job, correlation.r_matrix(job, "kendall", label))

    def partial_corr(
        self,
        columns: IntoColumns | None = None,
        *more_columns: IntoColumns,
        target: IntoColumns | None = None,
        label: str = "column",
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: RowNulls | None = None,
        min_samples: int = 2,
    ) -> Frame:
        """The correlation of each pair once the other `columns` are accounted for.

        A cell is null where those determine either variable. Targets are never controls.

        Parameters
        ----------
        columns, *more_columns
            The rows of the matrix; by default every numeric and Boolean column.
        target
            One or more columns to head the matrix, in place of `columns`.
        label
            The name of the column that labels the rows.

        Examples
        --------
        >>> df.regstats.partial_corr(target="sales")
        shape: (2, 2)
        ┌────────┬───────────┐
        │ column ┆ sales     │
        │ ---    ┆ ---       │
        │ str    ┆ f64       │
        ╞════════╪═══════════╡
        │ price  ┆ -0.940666 │
        │ ads    ┆ 0.903066  │
        └────────┴───────────┘
        """
        from polars_regstats.stats import correlation

        job = Request(self._frame, group_by, weights, nulls, min_samples).partial_correlations(
            together(columns, more_columns), target
        )
        statistic = correlation.partial_correlation(job, label)
        return self._run(job, statistic)

    def pairs(
        self,
        columns: IntoColumns | None = None,
        *more_columns: IntoColumns,
        method: Correlation = "pearson",
        min_abs_r: float = 0,
        top_k: int | None = None,
        confidence: float = 0.95,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: Nulls = "pairwise",
        min_samples: int = 2,
    ) -> Frame:
        """Each pair of columns once, strongest first.

        Gives `a`, `b`, `n`, `r`, `p_value`, `ci_low` and `ci_high`.

        Parameters
        ----------
        columns, *more_columns
            By default, every numeric and Boolean column.
        method
            The rank methods take no weights, and give no interval.
        min_abs_r
            Leave out the weaker pairs and, if above 0, the undefined ones.
        top_k
            Keep this many pairs of each group.
        confidence
            The level of the interval, which is Fisher's.

        Examples
        --------
        >>> df.regstats.pairs(top_k=2).select("a", "b", "r", "p_value")
        shape: (2, 4)
        ┌───────┬───────┬───────────┬──────────┐
        │ a     ┆ b     ┆ r         ┆ p_value  │
        │ ---   ┆ ---   ┆ ---       ┆ ---      │
        │ str   ┆ str   ┆ f64       ┆ f64      │
        ╞═══════╪═══════╪═══════════╪══════════╡
        │ price ┆ sales ┆ -0.704279 ┆ 0.051161 │
        │ ads   ┆ sales ┆ 0.43885   ┆ 0.276699 │
        └───────┴───────┴───────────┴──────────┘
        """
        from polars_regstats.stats import correlation

        request = Request(self._frame, group_by, weights, nulls, min_samples)
        job = request.correlations(together(columns, more_columns), ranks=method != "pearson")
        statistic = correlation.pair_list(job, method, min_abs_r, top_k, confidence)
        return self._run(job, statistic)

    def r2(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: FitNulls | None = None,
        min_samples: int = 2,
        intercept: bool = True,
        kernel: Kernel = "auto",
    ) -> Frame:
        """R² = SSR/SST of the least-squares fit of `target` on all the `features`.

        For a target of k classes it is Pillai's trace over k - 1.

        Examples
        --------
        >>> df.regstats.r2("sales", "price", group_by="shop")
        shape: (2, 2)
        ┌──────┬──────────┐
        │ shop ┆ r2       │
        │ ---  ┆ ---      │
        │ str  ┆ f64      │
        ╞══════╪══════════╡
        │ a    ┆ 0.474511 │
        │ b    ┆ 0.595303 │
        └──────┴──────────┘
        """
        from polars_regstats.stats import fit

        request = Request(self._frame, group_by, weights, nulls, min_samples, kernel)
        job = request.r2(target, together(features, more_features), intercept=intercept)
        return self._run(job, fit.score(job, "r2"))

    def adj_r2(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: FitNulls | None = None,
        min_samples: int = 2,
        intercept: bool = True,
        kernel: Kernel = "auto",
    ) -> Frame:
        """Adjusted R² = 1 - (1 - R²)(n - 1)/(n - p - 1), where p counts the terms kept.

        Examples
        --------
        >>> df.lazy().regstats.adj_r2("sales", "price", "ads", "shop").collect()
        shape: (1, 1)
        ┌──────────┐
        │ adj_r2   │
        │ ---      │
        │ f64      │
        ╞══════════╡
        │ 0.997518 │
        └──────────┘
        """
        from polars_regstats.stats import fit

        request = Request(self._frame, group_by, weights, nulls, min_samples, kernel)
        job = request.r2(target, together(features, more_features), intercept=intercept)
        return self._run(job, fit.score(job, "adj_r2"))

    def cv_r2(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        folds: int | IntoColumn = 5,
        seed: int = 0,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: FitNulls | None = None,
        min_samples: int = 2,
    ) -> Frame:
        """Cross-validated R² = 1 - (held-out SSE over all folds)/SST, from one pass.

        Parameters
        ----------
        folds
            An integer deals the rows into so many pseudo-random folds of equal size, by their
            positions. After a lazy `join`, `unique` or `group_by`, sort the rows to fix those.
            Rows in time order need contiguous folds; a warning says so where they look it.
        seed
            Picks the pseudo-random folds.

        Examples
        --------
        >>> df.regstats.cv_r2("sales", folds=4)
        shape: (1, 1)
        ┌──────────┐
        │ cv_r2    │
        │ ---      │
        │ f64      │
        ╞══════════╡
        │ 0.829162 │
        └──────────┘
        """
        from polars_regstats.stats import holdout

        request = Request(self._frame, group_by, weights, nulls, min_samples)
        job = request.folded_fit(target, together(features, more_features), folds, seed)
        return self._run(job, holdout.cross_validate())

    def summary(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        absorb: IntoColumns | None = None,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: FitNulls | None = None,
        min_samples: int = 2,
        intercept: bool = True,
    ) -> Frame:
        """The fit as a whole, in one row for each group.

        Gives `n`, `n_dropped`, `r2`, `adj_r2`, `sst`, `ssr`, `sse`, `sigma`, `df_model`,
        `df_resid`, `f`, `p_value`, `aic`, `bic`, `features` (those in the fit), `aliased` (the
        features or single levels left out) and `status` (`"ok"`, or why `r2` is null).

        Parameters
        ----------
        absorb
            As in `coefficients`. The figures are those of a fit with an indicator for each value,
            and `within_r2` is R² of what the keys leave.

        Examples
        --------
        >>> df.regstats.summary("sales").select("n", "r2", "f", "p_value", "status")
        shape: (1, 5)
        ┌─────┬──────────┬───────────┬──────────┬────────┐
        │ n   ┆ r2       ┆ f         ┆ p_value  ┆ status │
        │ --- ┆ ---      ┆ ---       ┆ ---      ┆ ---    │
        │ i64 ┆ f64      ┆ f64       ┆ f64      ┆ str    │
        ╞═════╪══════════╪═══════════╪══════════╪════════╡
        │ 8   ┆ 0.907028 ┆ 24.389848 ┆ 0.002636 ┆ ok     │
        └─────┴──────────┴───────────┴──────────┴────────┘
        """
        from polars_regstats.stats import fit

        request = Request(self._frame, group_by, weights, nulls, min_samples)
        job = request.fit(
            target, together(features, more_features), intercept=intercept, absorb=absorb
        )
        return self._run(job, fit.summary(job))

    def coefficients(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        confidence: float = 0.95,
        vcov: Vcov = "classical",
        cluster: IntoColumns | None = None,
        time: IntoColumn | None = None,
        lags: int | None = None,
        absorb: IntoColumns | None = None,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: FitNulls | None = None,
        min_samples: int = 2,
        intercept: bool = True,
    ) -> Frame:
        """The estimate of each term of the fit; null for an aliased one.

        Gives `term`, `estimate`, `std_error`, `t`, `p_value`, `ci_low` and `ci_high`.

        Parameters
        ----------
        confidence
            The level of the interval.
        vcov
            `"HC0"` to `"HC3"` allow for unequal variances. `"HAC"` also allows for errors that are
            correlated over time, by Newey and West's method. These and `cluster` read twice.
        cluster
            A key within which the errors may be correlated, as in a panel; two are two-way.
        time
            For `"HAC"`, the key that orders the rows. Rows at one time may be correlated too.
        lags
            For `"HAC"`, how many distinct times apart the errors may be correlated.
        absorb
            Keys, each of whose values gets an effect that is not reported. Put the key with the
            most values first. A row that has such a value to itself is dropped.

        Examples
        --------
        >>> df.regstats.coefficients("sales", ["price", "shop"]).select("term", "estimate", "t")
        shape: (3, 3)
        ┌─────────────┬───────────┬───────────┐
        │ term        ┆ estimate  ┆ t         │
        │ ---         ┆ ---       ┆ ---       │
        │ str         ┆ f64       ┆ f64       │
        ╞═════════════╪═══════════╪═══════════╡
        │ (intercept) ┆ 56.944444 ┆ 6.250911  │
        │ price       ┆ -3.565012 ┆ -2.509608 │
        │ shop[b]     ┆ 5.086879  ┆ 0.979723  │
        └─────────────┴───────────┴───────────┘
        """
        from polars_regstats.stats import coefficients

        request = Request(self._frame, group_by, weights, nulls, min_samples)
        job = request.fit(
            target,
            together(features, more_features),
            intercept=intercept,
            absorb=absorb,
            cluster=cluster,
            time=time,
        )
        return self._run(job, coefficients.coefficients(job, confidence, vcov, lags))

    def fit(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: FitNulls | None = None,
        min_samples: int = 2,
        intercept: bool = True,
    ) -> Fit:
        """Read the rows now, and keep a model that predicts and scores other rows.

        Expressions must be row-wise, since they are applied to those rows too.

        Examples
        --------
        >>> model = df.head(6).regstats.fit("sales", ["price", "ads"])
        >>> df.tail(2).select("sales", model.predict())
        shape: (2, 2)
        ┌───────┬────────────┐
        │ sales ┆ prediction │
        │ ---   ┆ ---        │
        │ i64   ┆ f64        │
        ╞═══════╪════════════╡
        │ 45    ┆ 37.719873  │
        │ 24    ┆ 17.837209  │
        └───────┴────────────┘
        """
        from polars_regstats.fit import Fit
        from polars_regstats.scan import fits

        request = Request(self._frame, group_by, weights, nulls, min_samples)
        job: Job = request.fit(target, together(features, more_features), intercept=intercept)
        hint = "it would mean something else on new rows, so compute it first, in `with_columns`"
        require_row_wise((*job.keys, *job.variables), self._frame.collect_schema(), hint)
        return Fit(job, *fits.model(job).now())

    def compare(
        self,
        target: IntoColumn,
        models: Mapping[str, IntoColumns | None],
        *,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: FitNulls | None = None,
        min_samples: int = 2,
    ) -> Frame:
        """Fit several models on the rows that they have in common, in one pass.

        Gives `model`, `n`, `df_model`, `r2`, `adj_r2`, `aic`, `bic`, and the `f` and `p_value` of
        each against the one before; null unless it contains that one.

        Parameters
        ----------
        models
            The features of each model, by its name.

        Examples
        --------
        >>> models = {"mean": [], "price": ["price"], "both": ["price", "ads"]}
        >>> df.regstats.compare("sales", models).select("model", "adj_r2", "f", "p_value")
        shape: (3, 4)
        ┌───────┬──────────┬───────────┬──────────┐
        │ model ┆ adj_r2   ┆ f         ┆ p_value  │
        │ ---   ┆ ---      ┆ ---       ┆ ---      │
        │ str   ┆ f64      ┆ f64       ┆ f64      │
        ╞═══════╪══════════╪═══════════╪══════════╡
        │ mean  ┆ 0.0      ┆ null      ┆ null     │
        │ price ┆ 0.41201  ┆ 5.904966  ┆ 0.051161 │
        │ both  ┆ 0.869839 ┆ 22.104503 ┆ 0.00533  │
        └───────┴──────────┴───────────┴──────────┘
        """
        from polars_regstats.stats import fit

        job, labels = Request(self._frame, group_by, weights, nulls, min_samples).models(
            target, models
        )
        return self._run(job, fit.compare(job, labels))

    def screen(
        self,
        target: IntoColumn,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: ScreenNulls = "pairwise",
        min_samples: int = 2,
    ) -> Frame:
        """Each feature fitted alone, best first, at a cost linear in the features.

        Gives `feature`, `n`, `r` (null for levels), `r2`, `adj_r2`, `p_value` and `q_value`
        (Benjamini-Hochberg, within each group). By default it takes levels as well as numbers,
        and a column with too many levels, such as an ID, gets nulls.

        The target may have any number of classes. Where it and a feature each have two values,
        the p-value is Fisher's exact one.

        Examples
        --------
        >>> df.regstats.screen("sales", ["shop", "price", "ads"]).drop("n", "p_value")
        shape: (3, 5)
        ┌─────────┬───────────┬──────────┬───────────┬──────────┐
        │ feature ┆ r         ┆ r2       ┆ adj_r2    ┆ q_value  │
        │ ---     ┆ ---       ┆ ---      ┆ ---       ┆ ---      │
        │ str     ┆ f64       ┆ f64      ┆ f64       ┆ f64      │
        ╞═════════╪═══════════╪══════════╪═══════════╪══════════╡
        │ price   ┆ -0.704279 ┆ 0.496009 ┆ 0.41201   ┆ 0.153484 │
        │ ads     ┆ 0.43885   ┆ 0.19259  ┆ 0.058021  ┆ 0.415049 │
        │ shop    ┆ null      ┆ 0.044581 ┆ -0.114656 ┆ 0.615718 │
        └─────────┴───────────┴──────────┴───────────┴──────────┘
        """
        from polars_regstats.stats import screen

        request = Request(self._frame, group_by, weights, nulls, min_samples)
        job = request.screen(target, together(features, more_features), levels=True)
        return self._run(job, screen.screen(job))

    def vif(
        self,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: FitNulls | None = None,
        min_samples: int = 2,
    ) -> Frame:
        """The variance inflation factor of each feature.

        Gives `feature`, `vif` (the raw GVIF for levels; inf where the others determine it), `df`
        and `aliased`. Dropping all the aliased features loses nothing; earlier features win.

        Examples
        --------
        >>> df.regstats.vif(["price", "ads", "shop"])
        shape: (3, 4)
        ┌─────────┬──────────┬─────┬─────────┐
        │ feature ┆ vif      ┆ df  ┆ aliased │
        │ ---     ┆ ---      ┆ --- ┆ ---     │
        │ str     ┆ f64      ┆ i64 ┆ bool    │
        ╞═════════╪══════════╪═════╪═════════╡
        │ price   ┆ 1.082735 ┆ 1   ┆ false   │
        │ ads     ┆ 1.071338 ┆ 1   ┆ false   │
        │ shop    ┆ 1.011397 ┆ 1   ┆ false   │
        └─────────┴──────────┴─────┴─────────┘
        """
        from polars_regstats.stats import redundancy

        job = Request(self._frame, group_by, weights, nulls, min_samples).features(
            together(features, more_features)
        )
        return self._run(job, redundancy.vif())

    def prune(
        self,
        features: IntoColumns | None = None,
        *more_features: IntoColumns,
        target: IntoColumn | None = None,
        max_abs_r: float = 0.9,
        max_vif: float | None = None,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: ScreenNulls | None = None,
        min_samples: int = 3,
    ) -> Frame:
        """Which features to keep, once the constant and the redundant ones are dropped.

        Gives `feature`, `kept`, and for a duplicate the nearest kept one, `duplicate_of`, and
        their `r`. By default each r uses the pair's complete rows, of which two would always
        give ±1, and the VIFs use the rows complete in every feature.

        Parameters
        ----------
        target
            A number or classes. The features are judged and listed by falling `adj_r2` against
            it, but those that lack over half the rows come last. Without one, in the order given.
        max_abs_r
            Drop a number whose |r| with one that is already kept is over this.
        max_vif
            Then drop the feature of the highest `vif`, until none is over this. Only this step
            drops categorical features. Where there are no VIFs, `kept` is null.

        Examples
        --------
        >>> df.with_columns(cents=pl.col("price") * 100).regstats.prune(target="sales")
        shape: (3, 4)
        ┌─────────┬───────┬──────────────┬──────┐
        │ feature ┆ kept  ┆ duplicate_of ┆ r    │
        │ ---     ┆ ---   ┆ ---          ┆ ---  │
        │ str     ┆ bool  ┆ str          ┆ f64  │
        ╞═════════╪═══════╪══════════════╪══════╡
        │ price   ┆ true  ┆ null         ┆ null │
        │ cents   ┆ false ┆ price        ┆ 1.0  │
        │ ads     ┆ true  ┆ null         ┆ null │
        └─────────┴───────┴──────────────┴──────┘

        """
        from polars_regstats.stats import redundancy

        request = Request(self._frame, group_by, weights, nulls, min_samples)
        job = request.pruning(together(features, more_features), target, joint=max_vif is not None)
        return self._run(job, redundancy.prune(job, max_abs_r, max_vif))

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
    ) -> Frame:
        """Share R² out among the features, largest share first.

        Gives `feature`, `r2_alone`, `r2_unique` (lost when it is dropped), `shapley` (LMG; sums
        to R²), `shapley_std_error` and `adj_shapley` (sums to adjusted R²). The order is by the
        last, which charges a feature for its levels. The shares are exact up to 20 features, and
        sampled above. The default features and `nulls` are those of `subsets`.

        Parameters
        ----------
        seed
            Fixes the sampled orders of entry.

        Examples
        --------
        >>> df.regstats.importance("sales", ["price", "ads"]).drop("shapley_std_error")
        shape: (2, 5)
        ┌─────────┬──────────┬───────────┬──────────┬─────────────┐
        │ feature ┆ r2_alone ┆ r2_unique ┆ shapley  ┆ adj_shapley │
        │ ---     ┆ ---      ┆ ---       ┆ ---      ┆ ---         │
        │ str     ┆ f64      ┆ f64       ┆ f64      ┆ f64         │
        ╞═════════╪══════════╪═══════════╪══════════╪═════════════╡
        │ price   ┆ 0.496009 ┆ 0.714438  ┆ 0.605224 ┆ 0.611914    │
        │ ads     ┆ 0.19259  ┆ 0.411019  ┆ 0.301805 ┆ 0.257925    │
        └─────────┴──────────┴───────────┴──────────┴─────────────┘
        """
        from polars_regstats.stats import importance

        job = Request(self._frame, group_by, weights, nulls, min_samples).importance(
            target, together(features, more_features)
        )
        return self._run(job, importance.importance(job, seed))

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
    ) -> Frame:
        """A good model of each size, all on the same rows.

        Gives `size`, `features`, `added` (those that the model before lacks), `n`, `r2`, `adj_r2`,
        `aic`, `bic` and `chosen`. The target may have any number of classes.

        By default the candidates are the other numbers, Booleans and categorical columns, and a gap
        is a level. A categorical column with over 2,000 levels, or nearly one for each row, is left
        out with a warning unless you name it in full.

        Parameters
        ----------
        method
            How to search. `"lasso"` takes the features in the order that they enter the lasso
            path, and refits each size by least squares; it needs the `sklearn` extra.
        criterion
            What compares the models, and picks the `chosen` one. `"auto"` is BIC where rows are
            plentiful, and else also pays for the search, which would find a model in noise.
            `"cv"` repeats the search without each fold, and adds the held-out `cv_r2` of each size.
        max_features
            The largest size to report. Without it, a forward or lasso search by `"cv"`, or among
            over 500 features, stops once it is far past the best size.
        keep
            Features that every model has.
        folds
            As in `cv_r2`.
        seed
            As in `cv_r2`.

        Examples
        --------
        >>> df.regstats.subsets("sales", ["price", "ads"]).select("features", "r2", "bic", "chosen")
        shape: (3, 4)
        ┌──────────────────┬──────────┬───────────┬────────┐
        │ features         ┆ r2       ┆ bic       ┆ chosen │
        │ ---              ┆ ---      ┆ ---       ┆ ---    │
        │ list[str]        ┆ f64      ┆ f64       ┆ bool   │
        ╞══════════════════╪══════════╪═══════════╪════════╡
        │ []               ┆ 0.0      ┆ 61.803229 ┆ false  │
        │ ["price"]        ┆ 0.496009 ┆ 58.401102 ┆ false  │
        │ ["price", "ads"] ┆ 0.907028 ┆ 46.958448 ┆ true   │
        └──────────────────┴──────────┴───────────┴────────┘
        """
        from polars_regstats.stats import subsets

        request = Request(self._frame, group_by, weights, nulls, min_samples)
        job, kept = request.search(
            target, together(features, more_features), keep, criterion, folds, seed
        )
        return self._run(job, subsets.subsets(job, method, criterion, max_features, kept))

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
    ) -> Frame:
        """Which columns of a raw table are useful for the target: a verdict for each.

        The candidates are all the other columns, whatever their type, and no row is lost to a
        feature's gap. It finds lines, curves, levels, telling gaps and pairs that matter together.
        Evidence is counted in effective rows, which allows for panels, weights and time order.

        The kept features come first: the `too good`, those of `keep`, the `useful` and the
        `unproven`, each being the one that adds most to those above it. The rest go by `r2_alone`.

        | column | meaning |
        |---|---|
        | `feature`, `kept` | its name, and whether to use it |
        | `verdict` | `useful`, `unproven` or `too good`, which are kept; or else `redundant`, |
        | | `negligible`, `no signal`, `constant`, `identifier` or `unsupported` |
        | `shape` | `line`, `curve`, `levels`, `gaps` or `interaction`; null without a signal |
        | `r2_alone` | its adjusted R² alone, in that shape |
        | `r2_gain`, `adj_r2` | the adjusted R² that it adds, and that of the model so far |
        | `duplicate_of` | for a redundant feature, the kept one that has half its signal or more |
        | `interacts_with` | the features with which it entered as a pair |
        | `n` | the rows searched |
        | `reason` | where a verdict or a figure would surprise, what was seen and what to do |

        A feature that alone all but determines the target is `too good`: check it for a leak. The
        others are judged without it, and it is not in `adj_r2`.

        Parameters
        ----------
        target
            A number, a Boolean or classes. A skewed number is also searched by its ranks, and whole
            numbers as labels. The figures are always of the target as it was given.
        keep
            Features to keep, whatever their verdict. The others are judged beside them.
        max_features
            The most to keep. Later ones have their verdict all the same, but are not `kept`.
        cluster
            A key whose rows are not independent, such as the firm in a panel. Pass it if you will
            predict for new clusters: no column is then kept just for telling these apart.
        max_rows
            A longer table is read once, and searched on a sample of this size, which keeps the
            rows' order and does not starve a rare class. `None` searches all the rows.
        seed
            Fixes that sample, for rows in one order. A lazy `join`, `unique` or `group_by` has
            none, so pass it `maintain_order`, or sort after it.

        Examples
        --------
        >>> x = pl.int_range(200)
        >>> table = pl.select(id=x, size=x % 21, coin=x % 2, cost=(x % 21 - 9) ** 2 + x % 53)
        >>> table.regstats.select_features("cost").select("feature", "kept", "verdict", "shape")
        shape: (3, 4)
        ┌─────────┬───────┬────────────┬───────┐
        │ feature ┆ kept  ┆ verdict    ┆ shape │
        │ ---     ┆ ---   ┆ ---        ┆ ---   │
        │ str     ┆ bool  ┆ enum       ┆ str   │
        ╞═════════╪═══════╪════════════╪═══════╡
        │ size    ┆ true  ┆ useful     ┆ curve │
        │ id      ┆ false ┆ identifier ┆ null  │
        │ coin    ┆ false ┆ no signal  ┆ null  │
        └─────────┴───────┴────────────┴───────┘
        """
        from polars_regstats.selection.verdicts import select_features

        job, kept = Request(self._frame, weights=weights).selection(
            target, together(features, more_features), keep, cluster
        )
        return self._run(*select_features(job, kept, max_features, max_rows, seed))

    def moments(
        self,
        columns: IntoColumns | None = None,
        *more_columns: IntoColumns,
        group_by: IntoColumns | None = None,
        weights: IntoColumn | None = None,
        nulls: RowNulls | None = None,
    ) -> Moments:
        """Read the rows now, and keep a small state that can be merged, stored and asked.

        Parameters
        ----------
        columns, *more_columns
            Numbers; only the rows complete in all of them count.

        Examples
        --------
        >>> df.regstats.moments(group_by="shop")
        Moments(n=8, columns=['price', 'ads', 'sales'], group_by=['shop'], groups=2)
        """
        from polars_regstats.moments import Moments

        return Moments.from_polars(
            self._frame,
            together(columns, more_columns),
            group_by=group_by,
            weights=weights,
            nulls=nulls,
        )

    @property
    def plot(self) -> Plot:
        """Altair charts; these need the `plot` extra, and read the rows at once.

        Examples
        --------
        >>> chart = df.regstats.plot.heatmap()
        """
        from polars_regstats.plot import Plot

        return Plot(self._frame)

    def _run(self, job: Job, statistic: Statistic[Any]) -> Frame:
        from polars_regstats.execute import run

        return run(job, statistic)  # type: ignore[return-value]  # the kind that it was given
