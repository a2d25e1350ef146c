"""The `regstats` namespace of expressions: signatures and docstrings."""

from __future__ import annotations

import polars as pl

from polars_regstats.request.options import Closed, IntoColumn, IntoColumns, WindowSize


class ExprRegStats:
    """Statistics of an expression: `expr.regstats`, or `ExprRegStats(expr)` for a type checker.

    The expression is the target, and names the result. Values and rules are those of the frame
    methods; `r2`, `adj_r2` and `residuals` take categorical features, and the rest numbers. They
    work in `select`, `agg`, `over`, `group_by_dynamic` and `rolling`, and hold the rows they read.

    | argument | meaning |
    |---|---|
    | `weights` | Precision weights. A row whose weight is 0 or missing does not count. |
    | `window_size` | The last so many rows, or with `by` a duration; None for all so far. |
    | `by` | Times or integers that measure the window, as in Polars' `rolling_*_by`. |
    | `closed` | Which ends of a window in time belong to it; `"left"` leaves out the present. |
    | `half_life` | A row's weight halves every so many rows, incomplete ones included. |
    | `min_samples` | With fewer complete rows than this, the result is null. |

    For a window of so many rows, `min_samples` defaults to `window_size`. For any other, it
    defaults to the number of features plus 2.

    Examples
    --------
    >>> df.select(ExprRegStats(pl.col("sales")).r2("price", "ads"))
    shape: (1, 1)
    ┌──────────┐
    │ sales    │
    │ ---      │
    │ f64      │
    ╞══════════╡
    │ 0.907028 │
    └──────────┘
    """

    def __init__(self, expr: pl.Expr) -> None:
        if not isinstance(expr, pl.Expr):
            raise TypeError(f"expected a Polars expression, not {type(expr)}")
        self._expr = expr

    def pearson(
        self, other: IntoColumn, *, weights: IntoColumn | None = None, min_samples: int = 2
    ) -> pl.Expr:
        """Pearson's r with another column.

        Examples
        --------
        >>> df.group_by("shop").agg(pl.col("sales").regstats.pearson("price")).sort("shop")
        shape: (2, 2)
        ┌──────┬───────────┐
        │ shop ┆ sales     │
        │ ---  ┆ ---       │
        │ str  ┆ f64       │
        ╞══════╪═══════════╡
        │ a    ┆ -0.688847 │
        │ b    ┆ -0.771559 │
        └──────┴───────────┘
        """
        from polars_regstats.columnwise import aggregates

        return aggregates.aggregate("pearson", self._expr, [other], weights, min_samples)

    def spearman(self, other: IntoColumn, *, min_samples: int = 2) -> pl.Expr:
        """Spearman's rank correlation with another column; an Enum is ranked in its order.

        Examples
        --------
        >>> df.group_by("shop").agg(pl.col("sales").regstats.spearman("price")).sort("shop")
        shape: (2, 2)
        ┌──────┬───────┐
        │ shop ┆ sales │
        │ ---  ┆ ---   │
        │ str  ┆ f64   │
        ╞══════╪═══════╡
        │ a    ┆ -0.6  │
        │ b    ┆ -0.8  │
        └──────┴───────┘
        """
        from polars_regstats.columnwise import aggregates

        return aggregates.spearman(self._expr, other, min_samples)

    def r2(
        self, *features: IntoColumns, weights: IntoColumn | None = None, min_samples: int = 2
    ) -> pl.Expr:
        """R² of the least-squares fit on the features.

        Examples
        --------
        >>> df.group_by("shop").agg(pl.col("sales").regstats.r2("price", "ads")).sort("shop")
        shape: (2, 2)
        ┌──────┬──────────┐
        │ shop ┆ sales    │
        │ ---  ┆ ---      │
        │ str  ┆ f64      │
        ╞══════╪══════════╡
        │ a    ┆ 0.999956 │
        │ b    ┆ 0.999971 │
        └──────┴──────────┘
        """
        from polars_regstats.columnwise import aggregates

        return aggregates.aggregate("r2", self._expr, features, weights, min_samples)

    def adj_r2(
        self, *features: IntoColumns, weights: IntoColumn | None = None, min_samples: int = 2
    ) -> pl.Expr:
        """Adjusted R² of the least-squares fit on the features.

        Examples
        --------
        >>> df.select(pl.col("sales").regstats.adj_r2("price", "ads"))
        shape: (1, 1)
        ┌──────────┐
        │ sales    │
        │ ---      │
        │ f64      │
        ╞══════════╡
        │ 0.869839 │
        └──────────┘
        """
        from polars_regstats.columnwise import aggregates

        return aggregates.aggregate("adj_r2", self._expr, features, weights, min_samples)

    def slope(
        self, x: IntoColumn, *, weights: IntoColumn | None = None, min_samples: int = 2
    ) -> pl.Expr:
        """The slope of the least-squares line on `x`.

        Examples
        --------
        >>> df.group_by("shop").agg(pl.col("sales").regstats.slope("price")).sort("shop")
        shape: (2, 2)
        ┌──────┬───────────┐
        │ shop ┆ sales     │
        │ ---  ┆ ---       │
        │ str  ┆ f64       │
        ╞══════╪═══════════╡
        │ a    ┆ -3.175573 │
        │ b    ┆ -3.739726 │
        └──────┴───────────┘
        """
        from polars_regstats.columnwise import aggregates

        return aggregates.aggregate("slope", self._expr, [x], weights, min_samples)

    def r2_score(
        self, prediction: IntoColumn, *, weights: IntoColumn | None = None, min_samples: int = 2
    ) -> pl.Expr:
        """1 - SSE/SST of given predictions; negative if they do worse than the mean.

        Examples
        --------
        >>> df.select(pl.col("sales").regstats.r2_score(60 - 4 * pl.col("price")))
        shape: (1, 1)
        ┌──────────┐
        │ sales    │
        │ ---      │
        │ f64      │
        ╞══════════╡
        │ 0.424609 │
        └──────────┘
        """
        from polars_regstats.columnwise import aggregates

        return aggregates.aggregate("r2_score", self._expr, [prediction], weights, min_samples)

    def residuals(self, *features: IntoColumns, weights: IntoColumn | None = None) -> pl.Expr:
        """What the least-squares fit leaves of each row; null where the row is incomplete.

        Examples
        --------
        >>> df.select(pl.col("sales").regstats.residuals("price").over("shop")).head(3)
        shape: (3, 1)
        ┌───────────┐
        │ sales     │
        │ ---       │
        │ f64       │
        ╞═══════════╡
        │ -0.954198 │
        │ 6.80916   │
        │ -6.603053 │
        └───────────┘
        """
        from polars_regstats.columnwise import aggregates

        return aggregates.residuals(self._expr, features, weights)

    def rolling_pearson(
        self,
        other: IntoColumn,
        *,
        window_size: WindowSize,
        min_samples: int | None = None,
        by: IntoColumn | None = None,
        closed: Closed = "right",
    ) -> pl.Expr:
        """Pearson's r with another column, in each window.

        Examples
        --------
        >>> df.select(pl.col("sales").regstats.rolling_pearson("price", window_size=4)).head(5)
        shape: (5, 1)
        ┌───────────┐
        │ sales     │
        │ ---       │
        │ f64       │
        ╞═══════════╡
        │ null      │
        │ null      │
        │ null      │
        │ -0.688847 │
        │ -0.859185 │
        └───────────┘
        """
        from polars_regstats.columnwise import spans, windows

        window = spans.Window(window_size, min_samples, by, closed)
        return windows.rolling("pearson", self._expr, [other], window)

    def rolling_slope(
        self,
        x: IntoColumn,
        *,
        window_size: WindowSize,
        min_samples: int | None = None,
        by: IntoColumn | None = None,
        closed: Closed = "right",
    ) -> pl.Expr:
        """The slope on `x`, in each window.

        Examples
        --------
        >>> df.select(pl.col("sales").regstats.rolling_slope("price", window_size=4)).head(5)
        shape: (5, 1)
        ┌───────────┐
        │ sales     │
        │ ---       │
        │ f64       │
        ╞═══════════╡
        │ null      │
        │ null      │
        │ null      │
        │ -3.175573 │
        │ -5.195122 │
        └───────────┘
        """
        from polars_regstats.columnwise import spans, windows

        window = spans.Window(window_size, min_samples, by, closed)
        return windows.rolling("slope", self._expr, [x], window)

    def rolling_r2(
        self,
        *features: IntoColumns,
        window_size: WindowSize,
        min_samples: int | None = None,
        by: IntoColumn | None = None,
        closed: Closed = "right",
    ) -> pl.Expr:
        """R² of the fit on the features in each window, at a cost independent of its length.

        Examples
        --------
        >>> df.select(pl.col("sales").regstats.rolling_r2("price", "ads", window_size=None)).head(5)
        shape: (5, 1)
        ┌──────────┐
        │ sales    │
        │ ---      │
        │ f64      │
        ╞══════════╡
        │ null     │
        │ null     │
        │ null     │
        │ 0.999956 │
        │ 0.958063 │
        └──────────┘
        """
        from polars_regstats.columnwise import spans, windows

        window = spans.Window(window_size, min_samples, by, closed)
        return windows.rolling("r2", self._expr, features, window)

    def rolling_coefficients(
        self,
        *features: IntoColumns,
        window_size: WindowSize,
        min_samples: int | None = None,
        by: IntoColumn | None = None,
        closed: Closed = "right",
    ) -> pl.Expr:
        """A struct of `(intercept)` and each feature's slope, in each window; null where aliased.

        Examples
        --------
        >>> betas = pl.col("sales").regstats.rolling_coefficients("price", "ads", window_size=5)
        >>> df.select(betas.struct.unnest()).tail(2)
        shape: (2, 3)
        ┌─────────────┬───────────┬──────────┐
        │ (intercept) ┆ price     ┆ ads      │
        │ ---         ┆ ---       ┆ ---      │
        │ f64         ┆ f64       ┆ f64      │
        ╞═════════════╪═══════════╪══════════╡
        │ 60.274378   ┆ -5.812592 ┆ 4.467057 │
        │ 58.319639   ┆ -4.765008 ┆ 3.415442 │
        └─────────────┴───────────┴──────────┘
        """
        from polars_regstats.columnwise import spans, windows

        window = spans.Window(window_size, min_samples, by, closed)
        return windows.rolling("coefficients", self._expr, features, window)

    def ewm_pearson(self, other: IntoColumn, *, half_life: float, min_samples: int = 2) -> pl.Expr:
        """Pearson's r with another column, over the rows so far, with weights that decay.

        An incomplete row repeats the figure before it, as in pandas' `ewm(halflife=).corr`.

        Examples
        --------
        >>> df.select(pl.col("sales").regstats.ewm_pearson("price", half_life=3)).tail(2)
        shape: (2, 1)
        ┌───────────┐
        │ sales     │
        │ ---       │
        │ f64       │
        ╞═══════════╡
        │ -0.438028 │
        │ -0.726896 │
        └───────────┘
        """
        from polars_regstats.columnwise import decay

        return decay.decaying("pearson", self._expr, other, half_life, min_samples)

    def ewm_slope(self, x: IntoColumn, *, half_life: float, min_samples: int = 2) -> pl.Expr:
        """The slope on `x`, over the rows so far, with weights that decay.

        Examples
        --------
        >>> df.select(pl.col("sales").regstats.ewm_slope("price", half_life=3)).tail(2)
        shape: (2, 1)
        ┌───────────┐
        │ sales     │
        │ ---       │
        │ f64       │
        ╞═══════════╡
        │ -2.054307 │
        │ -3.652301 │
        └───────────┘
        """
        from polars_regstats.columnwise import decay

        return decay.decaying("slope", self._expr, x, half_life, min_samples)
