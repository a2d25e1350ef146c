"""The `regstats` namespace of expressions: signatures and docstrings."""

from __future__ import annotations

import polars as pl

from polars_regstats.request.options import IntoColumn, IntoColumns


class ExprRegStats:
    """Statistics of an expression: `expr.regstats`, or `ExprRegStats(expr)` for a type checker.

    The expression is the target, and names the result. Values and rules are those of the frame
    methods, but features must be numbers. They work in `select`, `agg`, `over`,
    `group_by_dynamic` and `rolling`, and hold the rows that they read.

    | argument | meaning |
    |---|---|
    | `weights` | Precision weights. A row whose weight is 0 or missing does not count. |
    | `window_size` | The last so many rows, incomplete ones included; None for all so far. |
    | `min_samples` | With fewer complete rows than this, the result is null. |

    For a window, `min_samples` defaults to `window_size` or, if that is None, to the number of
    features plus 2.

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
        from polars_regstats.columnwise import residuals

        return residuals.residuals(self._expr, features, weights)

    def rolling_pearson(
        self, other: IntoColumn, *, window_size: int | None, min_samples: int | None = None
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
        from polars_regstats.columnwise import windows

        return windows.rolling("pearson", self._expr, [other], window_size, min_samples)

    def rolling_slope(
        self, x: IntoColumn, *, window_size: int | None, min_samples: int | None = None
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
        from polars_regstats.columnwise import windows

        return windows.rolling("slope", self._expr, [x], window_size, min_samples)

    def rolling_r2(
        self, *features: IntoColumns, window_size: int | None, min_samples: int | None = None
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
        from polars_regstats.columnwise import windows

        return windows.rolling("r2", self._expr, features, window_size, min_samples)
