"""The formulas, each written once.

The functions use operators alone, so they serve Polars expressions and NumPy arrays alike.
`Formulas` applies them to a fit, and says where each is undefined.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl


def centred(sum_xy: Any, sum_x: Any, mean_y: Any) -> Any:
    """Sxy = Σ(x - x̄)(y - ȳ) = Σxy - ȳ·Σx."""
    return sum_xy - sum_x * mean_y


def pearson_r(s_xy: Any, norm_x: Any, norm_y: Any) -> Any:
    """Pearson's r = Sxy / (√Sxx·√Syy); a *norm* is such a root."""
    return s_xy / norm_x / norm_y


def r_squared(ssr: Any, sse: Any) -> Any:
    """R² = SSR/SST, where SST = SSR + SSE."""
    return ssr / (ssr + sse)


def adjusted_r_squared(r2: Any, df_total: Any, df_resid: Any) -> Any:
    """Adjusted R² = 1 - (1 - R²)(n - 1)/(n - p - 1)."""
    return 1 - (1 - r2) * df_total / df_resid


def f_statistic(ssr: Any, df_model: Any, sse: Any, df_resid: Any) -> Any:
    """F = (SSR/p) / (SSE/(n - p - 1))."""
    return (ssr / df_model) / (sse / df_resid)


def sums_from_r(r: Any) -> dict[str, Any]:
    """For a fit on one feature, SSR/SST = r² and SSE/SST = 1 - r²."""
    return {"ssr": r * r, "sse": (1 - r) * (1 + r)}


def covariance_divisor(weight: Any, at_ddof_1: Any, ddof: int) -> Any:
    """Σw - ddof·Σw²/Σw, from Σw and its value at ddof=1, which the states keep."""
    return (1 - ddof) * weight + ddof * at_ddof_1


def merged_cov_divisor(
    divisors: tuple[Any, Any], shares: tuple[Any, Any], first_weight: Any
) -> Any:
    """Σw - Σw²/Σw = 2·Σ_{i<j} wᵢwⱼ/Σw for two sets of rows, given their shares of the weight."""
    return divisors[0] * shares[0] + (divisors[1] + 2 * first_weight) * shares[1]


@dataclass(frozen=True)
class Formulas:
    """The statistics of a fit as expressions, each null where it is undefined.

    They read the *fit frame*, which every solver gives, with a row for each model:

    - `n`: the rows used; `rank`: the terms kept, without the intercept
    - `ssr` and `sse`: the explained and residual sums of squares, in any common unit
    - `norm`: √SST, so that huge and tiny targets neither overflow nor vanish
    - `finite`: whether the model is clear of infinite values
    - `log_weight`: Σ log w, for the information criteria alone
    - `r` and `x_norm`: for a fit on one feature, its standardised slope and its norm

    A target of k classes counts as `df_target` = k - 1 numbers of one variance. Their sums of
    squares add, and `norm` is that of one of them.
    """

    intercept: bool
    min_samples: int
    column: Callable[[str], pl.Expr] = pl.col
    df_target: pl.Expr | int = 1

    @cached_property
    def usable(self) -> pl.Expr:
        """Whether there are enough rows, all finite."""
        return (self.column("n") >= self.min_samples) & self.column("finite")

    @cached_property
    def status(self) -> pl.Expr:
        """Why R² is null, or "ok"."""
        return pl.coalesce(
            pl.when(self.column("n") < self.min_samples).then(pl.lit("too few rows")),
            pl.when(~self.column("finite")).then(pl.lit("infinite values")),
            pl.when(self.column("norm") == 0).then(pl.lit("constant target")),
            pl.lit("ok"),
        )

    @cached_property
    def df_model(self) -> pl.Expr:
        """The model's degrees of freedom."""
        return pl.when(self.usable).then(self.column("rank"))

    @cached_property
    def df_resid(self) -> pl.Expr:
        """The residual degrees of freedom."""
        return self.column("n") - int(self.intercept) - self.df_model

    @cached_property
    def testable(self) -> pl.Expr:
        """Whether there is a residual variance to test against; an exact fit leaves none."""
        return (self.df_resid > 0) & (self.column("sse") > 0)

    @cached_property
    def r2(self) -> pl.Expr:
        """The share of the target's variance that the fit explains."""
        return self._explainable(r_squared(self.column("ssr"), self.column("sse")).clip(0, 1))

    @cached_property
    def adj_r2(self) -> pl.Expr:
        """R², penalised for the terms spent."""
        df_total = self.column("n") - int(self.intercept)
        return pl.when(self.df_resid > 0).then(adjusted_r_squared(self.r2, df_total, self.df_resid))

    @cached_property
    def r2_score(self) -> pl.Expr:
        """1 - SSE/SST for predictions from elsewhere, whose `sse` is in units of SST."""
        return self._explainable(1 - self.column("sse"))

    @cached_property
    def pearson(self) -> pl.Expr:
        """Pearson's r, from a fit on one feature."""
        return self._explainable(
            pl.when(self.column("rank") > 0).then(self.column("r").clip(-1, 1))
        )

    @cached_property
    def slope(self) -> pl.Expr:
        """The slope of a fit on one feature."""
        slope = self.column("r") * self.column("norm") / self.column("x_norm")
        return pl.when(self.df_model > 0).then(slope)

    @cached_property
    def sst(self) -> pl.Expr:
        """The total sum of squares."""
        return pl.when(self.usable).then(self.column("norm") ** 2)

    @cached_property
    def ssr(self) -> pl.Expr:
        """The explained sum of squares."""
        return self._root("ssr") ** 2

    @cached_property
    def sse(self) -> pl.Expr:
        """The residual sum of squares."""
        return self._root("sse") ** 2

    @cached_property
    def sigma(self) -> pl.Expr:
        """The residual standard error."""
        return pl.when(self.df_resid > 0).then(self._root("sse") / self.df_resid.sqrt())

    @cached_property
    def f(self) -> pl.Expr:
        """The F statistic of the model against the one without features."""
        rank = self.column("rank")
        f = self._explainable(
            f_statistic(self.column("ssr"), rank, self.column("sse"), self.df_resid)
        )
        return pl.when(rank > 0, self.testable).then(f)

    @cached_property
    def f_test(self) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
        """F and its two degrees of freedom, of which k classes have k - 1 times as many."""
        return self.f, self.df_model * self.df_target, self.df_resid * self.df_target

    @cached_property
    def aic(self) -> pl.Expr:
        """Akaike's criterion, as R has it."""
        return self._penalised_deviance(pl.lit(2.0))

    @cached_property
    def bic(self) -> pl.Expr:
        """Schwarz's criterion, as R has it."""
        return self._penalised_deviance(self.column("n").log())

    def named(self, *names: str) -> dict[str, pl.Expr]:
        """Some of the formulas, by name."""
        return {name: getattr(self, name) for name in names}

    def _explainable(self, value: pl.Expr) -> pl.Expr:
        return pl.when(self.usable & (self.column("norm") > 0)).then(value)

    def _share(self, part: str) -> pl.Expr:
        total = self.column("ssr") + self.column("sse")
        return self._explainable((self.column(part) / total).clip(0, 1))

    def _root(self, part: str) -> pl.Expr:
        return pl.when(self.usable).then(
            self._share(part).fill_null(0).sqrt() * self.column("norm")
        )

    def _penalised_deviance(self, price: pl.Expr) -> pl.Expr:
        """n·(log(2π·SSE/n) + 1) - Σ log w, and a price for each coefficient and the variance."""
        n = self.column("n")
        log_variance = self._share("sse").log() - n.log() + 2 * self.column("norm").log()
        deviance = n * (math.log(2 * math.pi) + log_variance + 1) - self.column("log_weight")
        coefficients = self.column("rank") + int(self.intercept)
        cost = (deviance + price * coefficients) * self.df_target + price
        return pl.when(self.testable).then(cost)
